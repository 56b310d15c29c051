// SPDX-License-Identifier: GPL-2.0

//! The registers of AMD's core performance counters.

use crate::sys::msr::{Msr, MsrArray};
use kernel::{
    bindings::{
        MSR_AMD64_PERF_CNTR_GLOBAL_CTL, MSR_AMD64_PERF_CNTR_GLOBAL_STATUS,
        MSR_AMD64_PERF_CNTR_GLOBAL_STATUS_CLR, MSR_F15H_PERF_CTL, MSR_F15H_PERF_CTR,
        MSR_K7_EVNTSEL0, MSR_K7_PERFCTR0,
    },
    bitfield,
};

/// CPUID can name no more.
const MAX_COUNTERS: u32 = 16;
/// How many counters there are without PerfMonV2.
pub(super) const LEGACY_COUNTERS: usize = 6;
/// How many there are without PerfCtrExtCore either, as under some hypervisors.
pub(super) const K7_COUNTERS: u32 = 4;
pub(super) const WIDTH: u32 = 48;

/// Where the counters' registers are.
pub(super) struct Addresses {
    pub(super) select: MsrArray,
    pub(super) counter: MsrArray,
}

/// With PerfCtrExtCore.
pub(super) const EXTENDED: Addresses = Addresses {
    select: MsrArray::new::<MSR_F15H_PERF_CTL, 2, MAX_COUNTERS>(),
    counter: MsrArray::new::<MSR_F15H_PERF_CTR, 2, MAX_COUNTERS>(),
};

pub(super) const K7: Addresses = Addresses {
    select: MsrArray::new::<MSR_K7_EVNTSEL0, 1, K7_COUNTERS>(),
    counter: MsrArray::new::<MSR_K7_PERFCTR0, 1, K7_COUNTERS>(),
};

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
