// SPDX-License-Identifier: GPL-2.0

//! The event select register.

use crate::format::Field;
use crate::sys::compat::bitfield;

bitfield! {
    /// AMD's PERF_CTL and Intel's IA32_PERFEVTSEL, which is also the layout of `config`.
    pub(in crate::cpu) struct Select(u64) {
        /// Intel only: the upper half of the unit mask.
        47:40 umask2 => u8;
        /// Intel only: `rdpmc` in user mode reads 0.
        37:37 user_disable => bool;
        /// Intel only: branch records count its events.
        35:35 branch_counter => bool;
        /// Intel only: count when there are just as many as the count mask.
        36:36 equal => bool;
        /// Intel only: a PEBS record has all the groups that are configured.
        34:34 adaptive => bool;
        /// AMD only, as are the next two.
        41:41 host_only => bool;
        40:40 guest_only => bool;
        35:32 event_high;
        /// Intel only: take back what a transaction has counted if it aborts.
        33:33 in_tx_cp => bool;
        /// Intel only: count only inside transactions.
        32:32 in_tx => bool;
        31:24 cmask;
        23:23 inv => bool;
        22:22 en => bool;
        /// Intel only: count for both threads of the core.
        21:21 any => bool;
        20:20 int => bool;
        /// Intel only: pin control.
        19:19 pc => bool;
        18:18 edge => bool;
        17:17 os => bool;
        16:16 usr => bool;
        15:8 umask => u8;
        7:0 event => u8;
    }
}

/// The fields of `config` that both vendors have, but for the event select and the unit mask, whose
/// widths differ.
pub(super) const COMMON_FIELDS: [Field; 3] = [
    Field::new("edge", Select::EDGE_MASK),
    Field::new("inv", Select::INV_MASK),
    Field::new("cmask", Select::CMASK_MASK),
];

impl Select {
    /// The unit mask and the low 8 bits of the event select.
    pub(super) fn code(self) -> u16 {
        self.into_raw() as u16
    }
}
