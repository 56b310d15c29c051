// SPDX-License-Identifier: GPL-2.0

//! Automatic counter reload: one counter's overflow loads others, or itself, again.

use super::{bits, Pmu, WRAP};

/// By each counter's status bit.
pub(super) struct Reloads {
    /// The counters whose overflow reloads it.
    pub causes: [u64; 64],
    /// What it is loaded with. Architectural PEBS has that in its own register.
    pub values: [u64; 64],
}

impl Default for Reloads {
    fn default() -> Self {
        Self {
            causes: [0; 64],
            values: [0; 64],
        }
    }
}

impl Pmu {
    /// Such a counter's overflow sets no status bit.
    pub(super) fn reloads_itself(&self, bit: usize) -> bool {
        (self.reloads.causes[bit] >> bit) & 1 != 0
    }

    /// These counters have overflowed.
    pub(super) fn reload_after(&mut self, overflowed: u64) {
        for bit in bits(self.spec.reloaded_counters) {
            if self.reloads.causes[bit] & overflowed != 0 {
                let shared = self.pebs.as_ref().and_then(|pebs| pebs.reload_of(bit));
                let value = shared.unwrap_or(self.reloads.values[bit] as i32 as u64);
                self.values[bit] = value % WRAP;
            }
        }
    }
}
