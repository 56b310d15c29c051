// SPDX-License-Identifier: GPL-2.0

//! Which events user space may read by itself.

use super::hw::probe::Mode;

/// The least value of the built-in driver's `rdpmc` file at which an event's page offers the
/// instruction.
#[derive(Clone, Copy)]
pub(super) struct Rdpmc(u8);

impl Rdpmc {
    const WHEN_MAPPED: Self = Self(1);
    const FOR_ALL: Self = Self(2);
    const NEVER: Self = Self(u8::MAX);

    pub(super) fn new(mode: Mode, user_rdpmc: bool) -> Self {
        match mode {
            // A mapping would let its task read the counters in the built-in driver's turn too.
            Mode::Beside => Self::FOR_ALL,
            Mode::TakenOver if user_rdpmc => Self::WHEN_MAPPED,
            // The page has its `pmc_width` from the built-in driver, and without that it is 0.
            Mode::TakenOver | Mode::Alone => Self::NEVER,
        }
    }

    /// Whether that value lets every task read every counter.
    pub(super) fn is_for_all(setting: u8) -> bool {
        Self::FOR_ALL.is_allowed(setting)
    }

    pub(super) fn is_allowed(self, setting: u8) -> bool {
        setting >= self.0
    }
}
