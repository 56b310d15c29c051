// SPDX-License-Identifier: GPL-2.0

//! Gives a sample what the hardware has recorded for it. This runs in the NMI handler.

use super::{
    event::Data,
    hw::{lbr::Lbr, Vendor, BRANCHES_FROZEN},
    state::Cpu,
    stats::Stat,
};
use crate::counter::CounterMask;
use crate::sys::{
    local::Local,
    perf::{BranchStack, Instruction, Scheduled},
    pt_regs::PtRegs,
    x86::{self, is_kernel_address},
};

/// A period that has ended, the time, and the interrupt's registers.
pub(super) type Ended<'a> = (u64, u64, &'a PtRegs);

/// Leaves nothing of the kernel in the record of an event that may not see it. Its instruction can
/// have entered the kernel, or have had the CPU reach the kernel's tables.
fn without_kernel(mut record: Instruction<'_>) -> Instruction<'_> {
    record.registers = record
        .registers
        .filter(|[_, next, ..]| !is_kernel_address(next.get()));
    if let Some(access) = record
        .access
        .as_mut()
        .filter(|own| is_kernel_address(own.address))
    {
        access.address = 0;
    }
    record
}

impl<V: Vendor> Cpu<'_, V> {
    /// Reads what must be read before `status` is acknowledged, and returns the counters that have
    /// overflowed. The branches are of use only if a sample `may_follow`.
    #[inline(always)]
    pub(super) fn take_records(&self, status: CounterMask, may_follow: bool) -> CounterMask {
        let overflows = self.bank().take_records(status - BRANCHES_FROZEN);
        if overflows.has_bad_record {
            self.state().stats.add_in_nmi(Stat::BadRecords, 1);
        }
        if may_follow && !overflows.counters.is_empty() {
            self.take_snapshot();
        }
        overflows.counters
    }

    /// Reads the branch records, if an event has them from no PEBS record.
    #[inline(always)]
    pub(super) fn take_snapshot(&self) {
        if let Some(branches) = self
            .branches()
            .filter(|_| self.state().snapshot_users.get() != 0)
        {
            branches.take_snapshot();
        }
    }

    /// As [`Scheduled::overflow`], with the branches in `words` that the event wants.
    #[inline(never)]
    fn sample_with(
        &self,
        event: &Scheduled<'_, Data<V::Config>>,
        ended: Ended<'_>,
        record: Option<&Instruction<'_>>,
        (words, top): (&[Local<u64>], u64),
    ) -> bool {
        let Some((filter, lbr)) = event.data().encoding.branches.zip(self.all.hw.lbr()) else {
            return event.overflow_with(ended, record, None);
        };
        // Where no event has asked for a branch's information, it may be another task's.
        let info_bits = if filter.selection.info() { u64::MAX } else { 0 };
        let mut stack = BranchStack::new(top);
        for entry in words.chunks_exact(3) {
            let (from, to) = (entry[0].get(), entry[1].get());
            if from == 0 {
                break;
            }
            let code = |address| x86::read_code(self.this_cpu, address);
            let branch = lbr.decode([from, to, entry[2].get() & info_bits]);
            if let Some(branch) = branch.and_then(|own| filter.apply(own, V::Lbr::FUSES, code)) {
                stack.push(branch);
            }
        }
        event.overflow_with(ended, record, Some(&mut stack))
    }

    /// For an event that is not precise, after [`Self::take_snapshot`].
    #[inline(always)]
    pub(super) fn sample_with_branches(
        &self,
        event: &Scheduled<'_, Data<V::Config>>,
        ended: Ended<'_>,
    ) -> bool {
        let snapshot = &self.state().lbr.snapshot;
        self.sample_with(event, ended, None, (snapshot.words(), snapshot.top.get()))
    }

    /// For a precise event, whose record has these `branches`.
    #[inline(always)]
    pub(super) fn sample_with_record(
        &self,
        event: &Scheduled<'_, Data<V::Config>>,
        ended: Ended<'_>,
        (record, branches): (Instruction<'_>, &[Local<u64>]),
    ) -> bool {
        let encoding = &event.data().encoding;
        let record = if encoding.counts_kernel {
            record
        } else {
            without_kernel(record)
        };
        let top = match encoding.branches.zip(self.all.hw.lbr()) {
            Some((filter, lbr)) if filter.wants_index() => lbr.top(self.this_cpu),
            _ => u64::MAX,
        };
        self.sample_with(event, ended, Some(&record), (branches, top))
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
    fn a_user_only_record_keeps_nothing_of_the_kernel() {
        const KERNEL: u64 = 0xffff_ffff_8100_0000;
        assert_eq!(shown(0x1002, 0x2000), (true, Some(0x2000)));
        assert_eq!(shown(KERNEL, 0x2000), (false, Some(0x2000)));
        assert_eq!(shown(0x1002, KERNEL), (true, Some(0)));
    }
}
