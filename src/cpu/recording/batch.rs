// SPDX-License-Identifier: GPL-2.0

//! The hardware's side of a batch, and the samples that its records give.

use super::{
    details::{without_kernel, Sampled},
    event::Recording,
    recorder::Recorder,
};
use crate::counter::{Counter, CounterMask};
use crate::cpu::hw::{lbr::Lbr, Loss, Precise, Record, Vendor};
use crate::sys::perf::{Batch, BranchStack};

impl<V: Vendor> Recorder<'_, V> {
    /// The status bit by which a batch asks to be drained.
    pub(in crate::cpu) fn batch_bit(&self) -> CounterMask {
        match (self.is_batching(), self.hw.precise()) {
            (true, Ok(precise)) => precise.status_bit(),
            _ => CounterMask::EMPTY,
        }
    }

    /// Whether some event may be batched.
    #[inline(always)]
    pub(in crate::cpu) fn wants_batch(&self) -> bool {
        self.state.batch_users.get() != 0 && self.hw.precise().is_ok()
    }

    pub(in crate::cpu) fn has_records(&self) -> bool {
        let has = |precise: &V::Precise| precise.has_records(self.this_cpu, &self.state.precise);
        self.hw.precise().is_ok_and(has)
    }

    /// While this is set, an NMI that interrupts the driver takes no record.
    pub(in crate::cpu) fn set_batching(&self, is_batching: bool) {
        self.state.is_batching.set(is_batching);
    }

    /// See [`Precise::set_reload`].
    #[inline(always)]
    pub(in crate::cpu) fn set_reload(
        &self,
        counter: Counter,
        recording: &Recording<V>,
        period: u64,
    ) {
        if let Some((precise, wanted)) = self.precise_for(recording) {
            precise.set_reload(
                self.this_cpu,
                &self.state.precise,
                (counter, wanted),
                period,
            );
        }
    }

    /// Whether each record is sure to tell which of these precise counters it is of.
    #[inline(always)]
    pub(in crate::cpu) fn tells_apart(&self, counters: CounterMask) -> bool {
        self.hw.precise().is_ok_and(|own| own.tells_apart(counters))
    }

    /// See [`Precise::collect`].
    #[inline(always)]
    pub(in crate::cpu) fn collect(&self, bytes: u64) {
        if let Ok(precise) = self.hw.precise() {
            precise.collect(self.this_cpu, &self.state.precise, bytes);
        }
    }

    /// See [`Precise::drain`].
    #[inline(always)]
    pub(in crate::cpu) fn drain(&self, each: impl FnMut(&Record<'_>)) -> Loss {
        match self.hw.precise() {
            Ok(precise) => precise.drain(self.this_cpu, &self.state.precise, each),
            Err(_) => Loss::default(),
        }
    }

    /// Finds out whether the branch records have been turned off. Nothing tells since when, so a whole
    /// batch then has no branches.
    pub(in crate::cpu) fn look_for_a_break(&self) {
        self.lbr().iter().for_each(|lbr| lbr.look_for_a_break());
    }

    /// Starts them again after that.
    pub(in crate::cpu) fn mend_break(&self) {
        if self.lbr().is_some_and(|lbr| !lbr.is_idle()) && !self.state.lbr.is_current() {
            self.settle();
        }
    }

    /// Adds the sample of a `period` that a `record` has ended to a `batch`. Returns whether it could. Its
    /// group may be as of that record, and so `has_counts`.
    #[inline(always)]
    pub(in crate::cpu) fn add_to_batch<D>(
        &self,
        batch: &mut Batch<'_>,
        (event, recording): Sampled<'_, D, V>,
        (period, record): (u64, &Record<'_>),
        has_counts: bool,
    ) -> bool {
        let Some((precise, wanted)) = self.precise_for(recording) else {
            return false;
        };
        let mut instruction = precise.instruction(record, wanted);
        instruction.has_counts = has_counts;
        if !event.counts_kernel() {
            instruction = without_kernel(instruction);
        }
        let mut stack = BranchStack::new(u64::MAX);
        let branches = recording.branches.as_ref().zip(self.hw.lbr());
        if let Some((filter, lbr)) = branches.filter(|_| self.state.lbr.is_current()) {
            self.decode_branches(
                (filter, lbr),
                &recording.ties.order,
                record.branches,
                &mut stack,
            );
            let is_full = || {
                record
                    .branches
                    .last_chunk()
                    .is_some_and(|[from, _, _]| from.get() != 0)
            };
            if filter.wants_index() && is_full() && lbr.top(self.this_cpu) != u64::MAX {
                recording.note_need_of_index();
            }
        }
        let stack = branches.map(|_| &mut stack);
        batch.add(event, (period, record.tsc), &instruction, stack)
    }
}
