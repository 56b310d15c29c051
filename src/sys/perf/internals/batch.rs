// SPDX-License-Identifier: GPL-2.0

//! Samples from records that were written some time ago, by the task that is running.

use super::{
    overflow::{follow_frequency, run_overflow_handler},
    sample::Details,
};
use crate::sys::{
    bindings::{self, x86_perf_regs},
    percpu::ThisCpu,
    perf::{
        branch::BranchStack,
        event::Event,
        fields::{CALLCHAIN, ORIGIN, TIME},
        instruction::Instruction,
        slots::Scheduled,
    },
    x86,
};
use core::{marker::PhantomData, mem::MaybeUninit, ptr};
use kernel::{prelude::*, time::NSEC_PER_MSEC};

impl<D> Event<D> {
    /// The size of the ring that its samples go to, or 0 if there is none.
    pub(crate) fn ring_bytes(&self, _cpu: &ThisCpu) -> u64 {
        // SAFETY: The event keeps its owner alive. A ring is freed by RCU, which waits while interrupts are
        // off.
        unsafe { bindings::rpmu_perf_ring_bytes(self.private().delivery.owner) }
    }
}

/// Tells the time of a value that this CPU's time-stamp counter has had.
///
/// The kernel does not export its own conversion. This one goes back from the present, and so errs only by
/// the time between its two reads: never to before the truth, nor to after the present.
pub(crate) struct Clock {
    tsc: u64,
    /// As [`x86::clock`] has it.
    pub(crate) now: u64,
    /// The same as perf has it.
    perf_now: u64,
    /// Nanoseconds for 2^32 cycles.
    scale: u64,
}

impl Clock {
    /// From now.
    pub(crate) fn read(_cpu: &ThisCpu) -> Self {
        /// In cycles. Two reads are further apart only if something has come between them.
        const CLOSE: u64 = 1 << 14;

        let (mut tsc, mut perf_now, mut gap) = (0, 0, u64::MAX);
        for _ in 0..3 {
            // SAFETY: An NMI handler may read the clock.
            let (before, now, after) = (x86::tsc(), unsafe { bindings::local_clock() }, x86::tsc());
            if after.wrapping_sub(before) <= gap {
                (tsc, perf_now, gap) = (before, now, after.wrapping_sub(before));
            }
            if gap < CLOSE {
                break;
            }
        }
        // SAFETY: The kernel writes the rate whole.
        let rate = unsafe { (&raw const bindings::tsc_khz).read_volatile() };
        let scale = ((NSEC_PER_MSEC as u64) << 32).checked_div(rate.into());
        Self {
            tsc,
            now: x86::clock(),
            perf_now,
            scale: scale.unwrap_or(0),
        }
    }

    /// How many nanoseconds ago that was.
    pub(crate) fn age_of(&self, tsc: u64) -> u64 {
        let cycles = u128::from(self.tsc.saturating_sub(tsc));
        (cycles.wrapping_mul(self.scale.into()) >> 32) as u64
    }
}

/// Gives a sample the call chain that the perf tool needs before a call stack of branch records: the mark
/// of user mode, and the instruction. The stack has moved on, so there is nothing to unwind.
///
/// # Safety
///
/// `data` must be an initialized sample of `event`, and not be used once `chain` has gone.
#[inline(always)]
unsafe fn add_callchain(
    event: *mut bindings::perf_event,
    data: *mut bindings::perf_sample_data,
    ip: u64,
    chain: &mut MaybeUninit<[u64; 3]>,
) {
    // SAFETY: By the contract. A `struct perf_callchain_entry` is a length and so many words.
    unsafe {
        let attr = &raw const (*event).attr;
        let is_left_out = bindings::perf_event_attr::exclude_callchain_user_raw(attr) != 0;
        let length = match is_left_out || x86::is_kernel_address(ip) {
            true => 0,
            false => 2,
        };
        let chain = chain.write([length, bindings::PERF_CONTEXT_USER as u64, ip]);
        (*data).callchain = chain.as_mut_ptr().cast();
        (*data).dyn_size = (*data).dyn_size.wrapping_add(8 * (1 + length));
        (*data).sample_flags |= CALLCHAIN;
    }
}

/// Samples of one task. What they have in common is found out once for each run of an event's.
///
/// # Invariants
///
/// `known` has only flags of fields that are initialized in `data`, for the event `last`.
pub(crate) struct Batch<'a> {
    data: MaybeUninit<bindings::perf_sample_data>,
    registers: x86_perf_regs,
    /// Whether those have a record's general registers.
    has_registers: bool,
    last: *mut bindings::perf_event,
    known: u64,
    clock: &'a Clock,
    _cpu: PhantomData<&'a ThisCpu>,
}

impl<'a> Batch<'a> {
    /// With no sample yet.
    #[inline(always)]
    pub(crate) fn new(_cpu: &'a ThisCpu, clock: &'a Clock) -> Self {
        Self {
            data: MaybeUninit::uninit(),
            registers: x86_perf_regs::zeroed(),
            has_registers: false,
            last: ptr::null_mut(),
            known: 0,
            clock,
            _cpu: PhantomData,
        }
    }

    /// Has perf take a sample, for a `period` that ended at `tsc`. Returns false if it had to be dropped, as
    /// a user-only one of the kernel is.
    ///
    /// It goes to the event's handler alone, even if the event [is watched](Event::is_watched) by now.
    #[inline(always)]
    pub(crate) fn add<D>(
        &mut self,
        event: &Scheduled<'_, D>,
        (period, tsc): (u64, u64),
        instruction: &Instruction<'_>,
        branches: Option<&mut BranchStack>,
    ) -> bool {
        let (raw, age) = (event.as_raw(), self.clock.age_of(tsc));
        let Some(handler) = event.private().delivery.handler else {
            return false;
        };
        if x86::is_kernel_address(instruction.ip) && !event.counts_kernel() {
            return false;
        }
        if event.has_frequency() {
            follow_frequency(event, period, self.clock.now.wrapping_sub(age));
        }
        if self.has_registers && instruction.registers.is_none() {
            self.registers = x86_perf_regs::zeroed();
        }
        self.has_registers = instruction.registers.is_some();
        instruction.set_mode(&mut self.registers);
        instruction.set_recorded(&mut self.registers);

        let mut details = Details {
            instruction: Some((instruction, &self.registers)),
            branches,
        };
        let (data, mut chain) = (self.data.as_mut_ptr(), MaybeUninit::uninit());
        // SAFETY: The event is added on this CPU, and interrupts are off. perf reads a field only if its flag
        // is set, and by the invariant those of `known` are initialized. It only reads the registers.
        unsafe {
            details.begin(raw, data, period);
            if (*raw).attr.sample_type & CALLCHAIN != 0 {
                add_callchain(raw, data, instruction.ip, &mut chain);
            }
            (*data).time = self.clock.perf_now.saturating_sub(age);
            (*data).sample_flags |= TIME | if self.last == raw { self.known } else { 0 };
            let registers = (&raw const self.registers.regs).cast_mut();
            run_overflow_handler(raw, data, registers, handler);
            // INVARIANT: perf sets each flag with its field.
            (self.last, self.known) = (raw, (*data).sample_flags & ORIGIN);
        }
        true
    }
}
