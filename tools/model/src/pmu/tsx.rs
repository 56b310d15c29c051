// SPDX-License-Identifier: GPL-2.0

//! What transactions do to Intel's counters.

use super::{select, Pmu};
use crate::activity::Mode;
use crate::cpuid::{self, EDX};
use crate::machine::Machine;

/// In a select: count only inside transactions.
pub(super) const IN_TX: u64 = 1 << 32;
/// In a select: take back what a transaction has counted if it aborts.
pub(super) const CHECKPOINTED: u64 = 1 << 33;

/// The one counter that can be checkpointed.
pub(super) const CHECKPOINTED_COUNTER: usize = 2;
/// The counter that transactions corrupt unless they are forced to abort.
pub(super) const CORRUPTED_COUNTER: usize = 3;

#[derive(Default)]
pub(super) struct Tsx {
    /// The bits of TSX_FORCE_ABORT; 0 if it is not there.
    pub force_abort_bits: u64,
    pub in_transaction: bool,
    pub force_abort: u64,
    /// A transaction could have run since [`CORRUPTED_COUNTER`] was written.
    pub exposed: bool,
}

impl Tsx {
    /// The register goes by CPUID, overrides included, since the kernel's own use of it does.
    pub fn new(machine: &Machine, cpu: usize) -> Self {
        let (_, features) = cpuid::answer(&cpuid::patches(machine, cpu), Mode::Kernel, 7, 0)[EDX];
        let (has_register, always_aborts) = ((features >> 13) & 1 != 0, (features >> 11) & 1 != 0);
        Self {
            force_abort_bits: match (has_register, always_aborts) {
                (false, _) => 0,
                (true, false) => 0b1,
                // It can then also hide TSX from CPUID, and let transactions run for development.
                (true, true) => 0b111,
            },
            ..Self::default()
        }
    }
}

/// The value of [`CHECKPOINTED_COUNTER`], and the status, before a transaction.
pub(crate) struct Checkpoint(u64, u64);

impl Pmu {
    /// `None` without TSX.
    pub fn begin_transaction(&mut self) -> Option<Checkpoint> {
        self.tsx.in_transaction = self.spec.tsx;
        self.spec
            .tsx
            .then_some(Checkpoint(self.values[CHECKPOINTED_COUNTER], self.status))
    }

    /// An overflow's interrupt aborts the transaction, which takes back all but the interrupt.
    pub fn end_transaction(&mut self, Checkpoint(value, status): Checkpoint, aborts: bool) {
        const HASWELL: [u8; 4] = [0x3c, 0x3f, 0x45, 0x46];
        const RUNNING: u64 = CHECKPOINTED | select::ENABLE;
        self.tsx.in_transaction = false;
        if let Some(lbr) = self.lbr.as_mut().filter(|_| aborts) {
            lbr.record_abort(HASWELL.contains(&self.model));
        }
        let overflow = self.status & !status & (1 << CHECKPOINTED_COUNTER);
        if self.selects[CHECKPOINTED_COUNTER] & RUNNING == RUNNING && (aborts || overflow != 0) {
            self.values[CHECKPOINTED_COUNTER] = value;
            self.status &= !overflow;
        }
    }

    /// Whether `rdpmc` of `index` gives a count that a transaction could have changed.
    pub fn is_corrupt(&self, index: u32) -> bool {
        let has_counted = self.loaded & (1 << CORRUPTED_COUNTER) == 0;
        index as usize == CORRUPTED_COUNTER && self.tsx.exposed && has_counted
    }
}
