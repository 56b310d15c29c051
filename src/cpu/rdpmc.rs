// SPDX-License-Identifier: GPL-2.0

//! Which events user space may read by itself.

use super::{
    event::Data,
    hw::{Config, Reading, Vendor},
};
use crate::sys::{perf::Request, x86};

/// Who may read their events with `rdpmc`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Rdpmc {
    /// Everyone, while the built-in driver's `rdpmc` file lets every task use the instruction.
    AsBuiltIn,
    /// Whoever maps an event that only counts.
    WhenMapped,
    Nobody,
}

impl Rdpmc {
    /// Has a new event's page offer the instruction, if it may.
    pub(super) fn offer<V: Vendor>(self, request: &Request<'_, Data<V>>, data: &mut Data<V>) {
        match self {
            Self::AsBuiltIn if x86::user_rdpmc_enabled() => request.offer_rdpmc(),
            // The page has its `pmc_width` from the built-in driver, and so it is 0. A reader's
            // shifts by 64 then do nothing, and it adds the counter as `rdpmc` gives it. That is
            // wrong between an overflow and its NMI, which a sampling event has too often.
            Self::WhenMapped if !request.attr().is_sampling() => {
                request.offer_rdpmc();
                // For a pair, the instruction gives 64 bits.
                if !data.encoding.constraint.is_pair()
                    && data.encoding.config.reading() == Reading::Direct
                {
                    data.page_bits = data.counter_bits;
                }
            }
            _ => {}
        }
    }

    /// Whether such an offer holds now.
    pub(super) fn is_allowed(self) -> bool {
        self == Self::WhenMapped || x86::user_rdpmc_enabled()
    }
}
