// SPDX-License-Identifier: GPL-2.0

//! The registers of AMD's core performance counters.

use crate::sys::msr::{Msr, MsrArray};
use kernel::{
    bindings::{
        MSR_AMD64_PERF_CNTR_GLOBAL_CTL, MSR_AMD64_PERF_CNTR_GLOBAL_STATUS,
        MSR_AMD64_PERF_CNTR_GLOBAL_STATUS_CLR, MSR_F15H_PERF_CTL, MSR_F15H_PERF_CTR,
    },
    bitfield,
};

/// CPUID can name no more.
const MAX_COUNTERS: u32 = 16;
/// How many counters there are without PerfMonV2.
pub(super) const LEGACY_COUNTERS: usize = 6;
pub(super) const WIDTH: u32 = 48;

pub(super) type PerfCtl = MsrArray<MSR_F15H_PERF_CTL, 2, MAX_COUNTERS>;
pub(super) type PerfCtr = MsrArray<MSR_F15H_PERF_CTR, 2, MAX_COUNTERS>;
/// Read-only.
pub(super) const GLOBAL_STATUS: Msr = Msr::at::<MSR_AMD64_PERF_CNTR_GLOBAL_STATUS>();
pub(super) const GLOBAL_CTL: Msr = Msr::at::<MSR_AMD64_PERF_CNTR_GLOBAL_CTL>();
/// Write-only.
pub(super) const GLOBAL_STATUS_CLR: Msr = Msr::at::<MSR_AMD64_PERF_CNTR_GLOBAL_STATUS_CLR>();

bitfield! {
    /// CPUID leaf 0x80000001, `ecx`.
    pub(super) struct Features(u32) {
        23:23 perf_ctr_ext_core => bool;
    }
}

bitfield! {
    /// CPUID leaf 0x80000022, `eax`.
    pub(super) struct PerfMonFeatures(u32) {
        0:0 perf_mon_v2 => bool;
    }
}

bitfield! {
    /// CPUID leaf 0x80000022, `ebx`.
    pub(super) struct PerfMonSizes(u32) {
        3:0 num_perf_ctr_core;
    }
}
