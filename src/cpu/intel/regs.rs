// SPDX-License-Identifier: GPL-2.0

//! The registers of Intel's architectural performance monitoring.

use crate::sys::msr::{Msr, MsrArray};
use kernel::bitfield;

/// The addresses below reach no further.
pub(super) const GENERAL_COUNTERS: u32 = 8;
pub(super) const FIXED_COUNTERS: u32 = 4;

/// A write keeps 32 bits and extends their sign.
pub(super) type Pmc = MsrArray<0xc1, 1, GENERAL_COUNTERS>;
/// The same counters, with full-width writes.
pub(super) type FullWidthPmc = MsrArray<0x4c1, 1, GENERAL_COUNTERS>;
pub(super) type PerfEvtSel = MsrArray<0x186, 1, GENERAL_COUNTERS>;
pub(super) type FixedCtr = MsrArray<0x309, 1, FIXED_COUNTERS>;

pub(super) const TSX_FORCE_ABORT: Msr = Msr::at::<0x10f>();
pub(super) const PERF_CAPABILITIES: Msr = Msr::at::<0x345>();
pub(super) const FIXED_CTR_CTRL: Msr = Msr::at::<0x38d>();
/// Read-only.
pub(super) const GLOBAL_STATUS: Msr = Msr::at::<0x38e>();
pub(super) const GLOBAL_CTRL: Msr = Msr::at::<0x38f>();
pub(super) const GLOBAL_STATUS_RESET: Msr = Msr::at::<0x390>();

/// In the operand of `rdpmc`.
pub(super) const RDPMC_FIXED: u32 = 1 << 30;

bitfield! {
    /// The three global registers.
    pub(super) struct Global(u64) {
        /// Status only: an interrupt has frozen the counters.
        59:59 ctr_frz => bool;
        47:32 fixed => u16;
        15:0 general => u16;
    }
}

bitfield! {
    /// One counter's four bits of [`FIXED_CTR_CTRL`].
    pub(super) struct FixedControl(u64) {
        3:3 pmi => bool;
        2:2 any => bool;
        1:1 usr => bool;
        0:0 os => bool;
    }
}

impl FixedControl {
    pub(super) const ALL: Self = Self::from_raw(0xf);

    /// In the place of fixed counter `number`.
    pub(super) fn at(self, number: u32) -> u64 {
        self.into_raw().wrapping_shl(number.wrapping_mul(4))
    }
}

bitfield! {
    pub(super) struct PerfCapabilities(u64) {
        13:13 fw_write => bool;
    }
}

bitfield! {
    pub(super) struct TsxForceAbort(u64) {
        0:0 rtm_force_abort => bool;
    }
}

bitfield! {
    /// CPUID leaf 1, `ecx`.
    pub(super) struct Features(u32) {
        /// [`PERF_CAPABILITIES`] exists.
        15:15 pdcm => bool;
    }
}

bitfield! {
    /// CPUID leaf 7, `edx`.
    pub(super) struct ExtendedFeatures(u32) {
        15:15 hybrid => bool;
        13:13 tsx_force_abort => bool;
        11:11 rtm_always_abort => bool;
    }
}

bitfield! {
    /// CPUID leaf 0xa, `eax`.
    pub(super) struct PerfMon(u32) {
        /// How many bits of `ebx` tell of architectural events that are missing.
        31:24 event_bits;
        23:16 width;
        15:8 counters;
        7:0 version;
    }
}

bitfield! {
    /// CPUID leaf 0xa, `edx`.
    pub(super) struct FixedPerfMon(u32) {
        15:15 any_thread_deprecated => bool;
        12:5 width;
        4:0 counters;
    }
}
