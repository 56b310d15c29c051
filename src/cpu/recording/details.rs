// SPDX-License-Identifier: GPL-2.0

//! Gives a sample what the hardware has recorded for it. This runs in the NMI handler.

use super::{event::Recording, recorder::Recorder};
use crate::counter::{Counter, CounterMask};
use crate::cpu::{
    hw::{
        lbr::{Filter, Lbr, Unit, COUNT_BITS},
        Lookup, Precise, Vendor, BRANCHES_FROZEN,
    },
    stats::{Stat, Stats},
};
use crate::sys::{
    local::Local,
    percpu::ThisCpu,
    perf::{Branch, BranchStack, Instruction, Scheduled},
    pt_regs::PtRegs,
    x86::{self, is_kernel_address},
};

/// A period that has ended, the time, and the interrupt's registers.
pub(in crate::cpu) type Ended<'a> = (u64, u64, &'a PtRegs);

/// An event whose period that was, and its recording.
pub(super) type Sampled<'a, D, V> = (&'a Scheduled<'a, D>, &'a Recording<V>);

/// Leaves nothing of the kernel in the record of an event that may not see it. Its instruction can
/// have entered the kernel, or have had the CPU reach the kernel's tables.
#[inline(always)]
pub(super) fn without_kernel(mut instruction: Instruction<'_>) -> Instruction<'_> {
    instruction.registers = instruction
        .registers
        .filter(|[_, next, ..]| !is_kernel_address(next.get()));
    if let Some(access) = instruction
        .access
        .as_mut()
        .filter(|own| is_kernel_address(own.address))
    {
        access.address = 0;
    }
    instruction
}

/// What puts a branch's counts, which are by their counters, in the [order](super::event::Ties::order) of a group.
#[inline(always)]
fn arrangement(order: u32) -> impl Fn(u8) -> u64 {
    // A counter that is not there is shifted out.
    let shifts = order
        .to_le_bytes()
        .map(|own| COUNT_BITS * u32::from(own.wrapping_sub(1).min(4)));
    move |counts| {
        let place = |all, &shift| {
            (all << COUNT_BITS) | (u64::from(counts).wrapping_shr(shift) % (1 << COUNT_BITS))
        };
        shifts.iter().rfold(0, place)
    }
}

impl<'a, V: Vendor> Recorder<'a, V> {
    /// Runs an NMI's `handler`, and keeps its branches out of the records. It `is_ready` unless it has
    /// interrupted the driver.
    #[inline(always)]
    pub(in crate::cpu) fn in_nmi<T>(&self, is_ready: bool, handler: impl FnOnce() -> T) -> T {
        let is_broken = self.lbr().is_some_and(|lbr| lbr.enter_nmi(is_ready));
        let result = handler();
        match is_broken {
            true => self.settle(),
            false => self.lbr().iter().for_each(Unit::leave_nmi),
        }
        result
    }

    /// Reads what must be read before `status` is acknowledged, and returns the counters that have
    /// overflowed. Unless a sample `may_follow`, the branches are of no use, and a batch is left as it is.
    #[inline(always)]
    pub(in crate::cpu) fn take_records(
        &self,
        status: CounterMask,
        may_follow: bool,
        stats: &Stats,
    ) -> CounterMask {
        let mut counters = status - BRANCHES_FROZEN;
        if !may_follow && self.is_batching() {
            return counters - self.precise_counters();
        }
        if let Ok(precise) = self.hw.precise() {
            let overflows = precise.take_records(self.this_cpu, &self.state.precise, counters);
            if overflows.has_bad_record {
                stats.count(Stat::BadRecords);
            }
            counters = overflows.counters;
        }
        if may_follow && !counters.is_empty() {
            self.take_snapshot();
        }
        counters
    }

    /// The counters that write records.
    pub(in crate::cpu) fn precise_counters(&self) -> CounterMask {
        let counters = |precise: &V::Precise| precise.counters(&self.state.precise);
        self.hw.precise().map_or(CounterMask::EMPTY, counters)
    }

    /// What the last [`Self::take_records`] has for one of those.
    #[inline(always)]
    pub(in crate::cpu) fn record_of(
        &self,
        counter: Counter,
        recording: &Recording<V>,
    ) -> Lookup<'a> {
        match self.precise_for(recording) {
            Some((precise, wanted)) => precise.record_of(&self.state.precise, counter, wanted),
            None => Lookup::Lost,
        }
    }

    /// Reads the branch records, if an event has them from no PEBS record.
    #[inline(always)]
    pub(in crate::cpu) fn take_snapshot(&self) {
        if let Some(lbr) = self.lbr().filter(|_| self.state.snapshot_users.get() != 0) {
            lbr.take_snapshot();
        }
    }

    /// Fills `stack` with the branches in `words` that pass the `filter`. If there is an `order` for them, they
    /// get their counts.
    #[inline(always)]
    pub(super) fn decode_branches(
        &self,
        (filter, lbr): (&Filter, &V::Lbr),
        order: &Local<u32>,
        words: &[Local<u64>],
        stack: &mut BranchStack,
    ) {
        #[inline(never)]
        fn plain<V: Vendor>(
            this_cpu: &ThisCpu,
            (filter, lbr): (&Filter, &V::Lbr),
            words: &[Local<u64>],
            stack: &mut BranchStack,
        ) {
            let decode = lbr.decoder(filter.selection.info());
            Recorder::<V>::fill(this_cpu, filter, words, decode, stack);
        }

        #[inline(never)]
        fn with_counts<V: Vendor>(
            this_cpu: &ThisCpu,
            (filter, lbr, order): (&Filter, &V::Lbr, u32),
            words: &[Local<u64>],
            stack: &mut BranchStack,
        ) {
            let plain = lbr.decoder(filter.selection.info());
            let decode = |entry| {
                let branch = plain(entry)?;
                let flags = branch.flags.with_counts(lbr.counts(entry));
                Some(Branch { flags, ..branch })
            };
            Recorder::<V>::fill(this_cpu, filter, words, decode, stack);
            stack.move_counts(arrangement(order));
        }

        match order.get() {
            order if V::Lbr::CAN_COUNT && order != 0 => {
                with_counts::<V>(self.this_cpu, (filter, lbr, order), words, stack)
            }
            _ => plain::<V>(self.this_cpu, (filter, lbr), words, stack),
        }
    }

    #[inline(always)]
    fn fill(
        this_cpu: &ThisCpu,
        filter: &Filter,
        words: &[Local<u64>],
        decode: impl Fn([u64; 3]) -> Option<Branch>,
        stack: &mut BranchStack,
    ) {
        let entries = words
            .chunks_exact(3)
            .map(|entry| [0, 1, 2].map(|n| entry[n].get()));
        let branches = entries
            .take_while(|&[from, ..]| from != 0)
            .filter_map(decode)
            .filter(filter.by_mode());
        if !filter.is_picky() {
            return stack.fill(branches);
        }
        let code = |address| x86::read_code(this_cpu, address);
        stack.fill(branches.filter_map(|own| filter.look_closer(own, V::Lbr::FUSES, code)));
    }

    /// As [`Scheduled::overflow`], with the branches in `words` that the event wants.
    #[inline(never)]
    fn sample_with<D>(
        &self,
        (event, recording): Sampled<'_, D, V>,
        ended: Ended<'_>,
        instruction: Option<&Instruction<'_>>,
        (words, top): (&[Local<u64>], u64),
    ) -> bool {
        let Some((filter, lbr)) = recording.branches.zip(self.hw.lbr()) else {
            return event.overflow_with(ended, instruction, None);
        };
        let mut stack = BranchStack::new(top);
        self.decode_branches((&filter, lbr), &recording.ties.order, words, &mut stack);
        event.overflow_with(ended, instruction, Some(&mut stack))
    }

    /// For an event that is not precise, after [`Self::take_snapshot`].
    #[inline(always)]
    pub(in crate::cpu) fn sample_with_branches<D>(
        &self,
        event: Sampled<'_, D, V>,
        ended: Ended<'_>,
    ) -> bool {
        let snapshot = &self.state.lbr.snapshot;
        self.sample_with(event, ended, None, (snapshot.words(), snapshot.top.get()))
    }

    /// For a precise event, whose record has this `instruction` and these `branches`.
    #[inline(always)]
    pub(in crate::cpu) fn sample_with_record<D>(
        &self,
        (event, recording): Sampled<'_, D, V>,
        ended: Ended<'_>,
        (instruction, branches): (Instruction<'_>, &[Local<u64>]),
    ) -> bool {
        let instruction = match event.counts_kernel() {
            true => instruction,
            false => without_kernel(instruction),
        };
        if recording.reads_branches {
            let snapshot = &self.state.lbr.snapshot;
            let branches = (snapshot.words(), snapshot.top.get());
            return self.sample_with((event, recording), ended, Some(&instruction), branches);
        }
        // After a break, they are from before it.
        let branches = if self.state.lbr.is_current() {
            branches
        } else {
            &[]
        };
        let top = match recording.branches.zip(self.hw.lbr()) {
            Some((filter, lbr)) if filter.wants_index() => lbr.top(self.this_cpu),
            _ => u64::MAX,
        };
        self.sample_with(
            (event, recording),
            ended,
            Some(&instruction),
            (branches, top),
        )
    }
}

#[kernel::prelude::kunit_tests(rpmu_details)]
mod tests {
    use super::*;
    use crate::sys::perf::Access;

    /// Whether the registers are left, and the data's address, of a record with these addresses.
    fn shown(next: u64, address: u64) -> (bool, Option<u64>) {
        let registers = [next; 18].map(Local::new);
        let record = without_kernel(Instruction {
            ip: 0x1000,
            registers: Some(&registers),
            is_by_names: false,
            has_counts: false,
            xmm: None,
            access: Some(Access {
                address,
                source: 0,
                latency: 0,
                instruction_latency: 0,
                transaction: 0,
            }),
            retire_latency: 0,
        });
        (
            record.registers.is_some(),
            record.access.map(|own| own.address),
        )
    }

    #[test]
    fn counts_come_in_the_order_of_the_group() {
        let counts = 0b11_10_01_00;
        assert_eq!(arrangement(0xffff_0204)(counts), 0b01_11);
        assert_eq!(arrangement(0xff03_ff01)(counts), 0b10_00_00);
    }

    #[test]
    fn a_user_only_record_keeps_nothing_of_the_kernel() {
        const KERNEL: u64 = 0xffff_ffff_8100_0000;
        assert_eq!(shown(0x1002, 0x2000), (true, Some(0x2000)));
        assert_eq!(shown(KERNEL, 0x2000), (false, Some(0x2000)));
        assert_eq!(shown(0x1002, KERNEL), (true, Some(0)));
    }
}
