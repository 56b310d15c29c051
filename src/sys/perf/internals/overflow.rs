// SPDX-License-Identifier: GPL-2.0

//! `perf_event_overflow()` for a module. The kernel does not export that function.
//!
//! For most events it comes down to adjusting the period and calling the overflow handler, and this
//! file does that itself. Those with a BPF program, a signal or a limit go through `perf_tp_event()`,
//! which is exported, leads to the same code, and never asks whether an event is a tracepoint. This
//! file undoes each thing that it does because it thinks so. Documentation/internals.rst lists
//! them.

use super::{frequency, sample::Details};
use crate::sys::{
    bindings,
    local::Local,
    perf::{
        attr::Attr,
        branch::BranchStack,
        event::{Delivery, Event},
        fields::{ADDRESS, UNWINDING},
        instruction::Instruction,
        slots::Scheduled,
    },
    pt_regs::PtRegs,
};
use core::{mem::MaybeUninit, ptr};
use kernel::ffi::c_ulong;

type RawEvent = *mut bindings::perf_event;

/// Whether the event's samples hold a period that perf does not vary. For those, `perf_tp_event()`
/// reports the count that it was given as the period.
///
/// # Safety
///
/// `event` must be alive.
unsafe fn reports_fixed_period(event: RawEvent) -> bool {
    // SAFETY: By the contract. Neither field ever changes.
    unsafe {
        (*event).attr.sample_type & u64::from(bindings::PERF_SAMPLE_PERIOD) != 0
            && bindings::perf_event_attr::freq_raw(&raw const (*event).attr) == 0
    }
}

/// Puts [`complete_sample`] in front of the event's overflow handler, if it needs that.
///
/// # Safety
///
/// `event` must be at the end of the `event_init` of a PMU that has accepted it with a `D`, and
/// `attr` must be its own.
pub(in crate::sys::perf) unsafe fn set_up<D>(event: RawEvent, attr: &Attr) -> Delivery {
    static ALWAYS: usize = 1;

    let has_details = attr.precision() != 0 || attr.branch_request().is_some();
    // SAFETY: By the contract nobody else can see the event. It keeps its parent alive, and a
    // parent with the same PMU has been accepted by it.
    unsafe {
        let parent = (*event).parent;
        // An inherited event starts with its parent's handler, which is wrapped already.
        let handler = if !parent.is_null() && (*parent).pmu == (*event).pmu {
            Event::<D>::from_raw(parent).private().delivery.handler
        } else {
            (*event).overflow_handler
        };
        if has_details || reports_fixed_period(event) {
            (*event).overflow_handler = Some(complete_sample::<D>);
        }
        Delivery {
            handler,
            owner: if parent.is_null() { event } else { parent },
            needs_more: match bindings::rpmu_acts_on_overflow(event)
                || attr.names_xmm().contains(&true)
            {
                true => (&raw const ALWAYS).cast(),
                false => bindings::rpmu_perf_event_fasync(event).cast(),
            },
            details: Local::new(ptr::null_mut()),
        }
    }
}

/// # Safety
///
/// Only perf may call this, as the overflow handler of an event that has a `D`.
unsafe extern "C" fn complete_sample<D>(
    raw: RawEvent,
    data: *mut bindings::perf_sample_data,
    regs: *mut bindings::pt_regs,
) {
    // SAFETY: By the contract the arguments are valid, and they are the true handler's. Details are
    // there only while `through_tracing` lends them.
    unsafe {
        let event = Event::<D>::from_raw(raw);
        let delivery = &event.private().delivery;
        if reports_fixed_period(raw) {
            (*data).period = event.last_period().get();
        }
        if let Some(details) = delivery.details.get().cast::<Details<'_>>().as_mut() {
            details.amend(raw, data);
            // perf has taken the address for a SIGTRAP before the sample had one.
            if (*data).sample_flags & (*raw).attr.sample_type & ADDRESS != 0 {
                (*raw).pending_addr = (*data).addr as c_ulong;
            }
        }
        if let Some(handler) = delivery.handler {
            handler(raw, data, regs);
        }
    }
}

/// The one indirect call of a sample has a name, by which the test of the NMI's path knows it.
///
/// # Safety
///
/// The arguments must be right for the handler.
#[inline(never)]
pub(super) unsafe fn run_overflow_handler(
    event: RawEvent,
    data: *mut bindings::perf_sample_data,
    regs: *mut bindings::pt_regs,
    handler: unsafe extern "C" fn(
        RawEvent,
        *mut bindings::perf_sample_data,
        *mut bindings::pt_regs,
    ),
) {
    // SAFETY: By the contract.
    unsafe { handler(event, data, regs) }
}

/// Gives a sample to the event's true overflow handler.
///
/// # Safety
///
/// `event` must be running on this CPU with interrupts off, and `delivery` must be its own.
#[inline(always)]
unsafe fn call_handler(
    (event, delivery): (RawEvent, &Delivery),
    period: u64,
    regs: &PtRegs,
    details: Option<&mut Details<'_>>,
) {
    let mut data = MaybeUninit::<bindings::perf_sample_data>::uninit();
    let data = data.as_mut_ptr();
    // SAFETY: By the contract. perf reads a further field only if its flag is set.
    unsafe {
        match details {
            Some(details) => details.begin(event, data, period),
            None => bindings::rpmu_perf_sample_data_init(data, period),
        }
        if let Some(handler) = delivery.handler {
            run_overflow_handler(event, data, regs.as_raw(), handler);
        }
    }
}

impl<D> Event<D> {
    /// Whether perf must see each overflow as it happens, as for a BPF program, a signal or a limit.
    #[inline(always)]
    pub(crate) fn is_watched(&self) -> bool {
        let (raw, delivery) = (self.as_raw(), &self.private().delivery);
        // SAFETY: The event is alive and keeps its parent, whose `fasync` it may use, so.
        // Each of these is one word.
        unsafe {
            (&raw const (*raw).prog).read_volatile().addr()
                | delivery.needs_more.read_volatile().addr()
                | (&raw const (*raw).event_limit.counter).read_volatile() as usize
                != 0
        }
    }
}

impl<D> Scheduled<'_, D> {
    /// Has perf take a sample, for a `period` that has just ended and is already in the event's
    /// count. `now` is in nanoseconds. Returns false if the sample had to be dropped, as a user-only
    /// one is unless `regs` are user mode's.
    ///
    /// The event must be running, and its [PMU enabled](Event::is_pmu_disabled). perf does not
    /// throttle these samples. It may call the driver's `read` and `stop`.
    #[inline(always)]
    pub(crate) fn overflow(&self, period: u64, now: u64, regs: &PtRegs) -> bool {
        self.deliver(period, now, regs, None)
    }

    /// The same, with what the hardware has recorded. `regs` are the interrupt's.
    #[inline(always)]
    pub(crate) fn overflow_with(
        &self,
        (period, now, regs): (u64, u64, &PtRegs),
        instruction: Option<&Instruction<'_>>,
        branches: Option<&mut BranchStack>,
    ) -> bool {
        let Some(instruction) = instruction else {
            let instruction = None;
            return self.deliver(
                period,
                now,
                regs,
                Some(&mut Details {
                    instruction,
                    branches,
                }),
            );
        };
        let (mut place, unwinding);
        place = MaybeUninit::uninit();
        let own = instruction.own_registers(regs, &mut place);
        // SAFETY: The event is alive, and this attribute never changes.
        let shown = match unsafe { (*self.as_raw()).attr.sample_type } & UNWINDING {
            0 => own,
            _ => {
                unwinding = instruction.for_unwinding(own, regs);
                &unwinding
            }
        };
        // SAFETY: They begin with a `struct pt_regs`, which perf only reads.
        let shown = unsafe { &*ptr::from_ref(shown).cast::<PtRegs>() };
        let instruction = Some((instruction, own));
        self.deliver(
            period,
            now,
            shown,
            Some(&mut Details {
                instruction,
                branches,
            }),
        )
    }

    #[inline(always)]
    fn deliver(
        &self,
        period: u64,
        now: u64,
        regs: &PtRegs,
        details: Option<&mut Details<'_>>,
    ) -> bool {
        let (raw, delivery) = (self.as_raw(), &self.private().delivery);
        if !regs.is_user() && !self.counts_kernel() {
            return false;
        }
        if self.is_watched() {
            return through_tracing(self, period, regs, details);
        }
        if self.has_frequency() {
            follow_frequency(self, period, now);
        }
        // SAFETY: By the invariant the event is added on this CPU, and interrupts are off.
        unsafe { call_handler((raw, delivery), period, regs, details) };
        true
    }
}

#[inline(never)]
pub(super) fn follow_frequency<D>(event: &Event<D>, period: u64, now: u64) {
    let raw = event.as_raw();
    // SAFETY: The event is alive, and perf changes these words only on this CPU while it runs.
    let [stamp, wanted, frequency] = unsafe {
        [
            &raw mut (*raw).hw.freq_time_stamp,
            &raw mut (*raw).hw.sample_period,
            &raw mut (*raw).attr.__bindgen_anon_1.sample_freq,
        ]
        .map(|word| Local::from_raw(word))
    };
    let elapsed = now.wrapping_sub(stamp.get());
    stamp.set(now);
    wanted.set(frequency::next_period(
        wanted.get(),
        frequency.get(),
        period,
        elapsed,
    ));
}

#[cold]
#[inline(never)]
fn through_tracing<D>(
    event: &Event<D>,
    period: u64,
    regs: &PtRegs,
    details: Option<&mut Details<'_>>,
) -> bool {
    let raw = event.as_raw();
    // perf would look for XMM registers behind any general ones, and only a record has that.
    // SAFETY: The event is alive.
    let [xmm, user_xmm] = unsafe { Attr::xmm_in(&raw const (*raw).attr) };
    if user_xmm || (xmm && details.as_ref().is_none_or(|own| own.instruction.is_none())) {
        return false;
    }
    // SAFETY: The event is alive.
    let sigtrap_waits = unsafe { (&raw const (*raw).pending_work).read_volatile() != 0 };
    // perf would divide by the period. It warns if a user-only event has a second SIGTRAP before
    // the first has been sent.
    if period == 0 || (sigtrap_waits && !event.counts_kernel()) {
        return false;
    }
    // SAFETY: Interrupts are off. `perf_tp_event()` gives the context back.
    let recursion = unsafe { bindings::perf_swevent_get_recursion_context() };
    if recursion < 0 {
        return false;
    }

    // A BPF program runs before the handler, so the period must reach it as the count. perf adds
    // that to the event's, and a reader on another CPU can see the dip.
    // SAFETY: The event is alive.
    let count = match unsafe {
        !(&raw const (*raw).prog).read_volatile().is_null() && reports_fixed_period(raw)
    } {
        true => period,
        false => 0,
    };
    event.count().add(count.wrapping_neg());

    // perf works out for itself how many periods have ended. Make that one, of this length.
    let next_period = event.last_period().get();
    event.last_period().set(period);
    event.period_left().set(0);
    let lent = &event.private().delivery.details;
    lent.set(details.map_or(ptr::null_mut(), |details| ptr::from_mut(details).cast()));

    // perf writes a trace header here, and reads the padding of an empty raw sample.
    let mut entry = [0u64; 2];
    kernel::static_assert!(size_of::<bindings::trace_entry>() <= size_of::<[u64; 2]>());
    // SAFETY: The event is added on this CPU. Only software PMUs link `hlist_entry`, so its `next`
    // is null. The entry is large enough, and the recursion context is ours.
    unsafe {
        let mut list = bindings::hlist_head {
            first: &raw mut (*raw).hlist_entry,
        };
        bindings::perf_tp_event(
            0,
            count,
            entry.as_mut_ptr().cast(),
            0,
            regs.as_raw(),
            &mut list,
            recursion,
            ptr::null_mut(),
        );
    }
    lent.set(ptr::null_mut());
    event.last_period().set(next_period);
    true
}
