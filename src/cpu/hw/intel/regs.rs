// SPDX-License-Identifier: GPL-2.0

//! The registers of Intel's architectural performance monitoring.

use crate::sys::msr::{Msr, MsrArray};
use kernel::{
    bindings::{
        MSR_CORE_PERF_FIXED_CTR0, MSR_CORE_PERF_FIXED_CTR_CTRL, MSR_CORE_PERF_GLOBAL_CTRL,
        MSR_CORE_PERF_GLOBAL_OVF_CTRL, MSR_CORE_PERF_GLOBAL_STATUS, MSR_IA32_PERFCTR0,
        MSR_IA32_PERF_CAPABILITIES, MSR_IA32_PMC0, MSR_IA32_PMC_V6_FX0_CTR,
        MSR_IA32_PMC_V6_GP0_CFG_A, MSR_IA32_PMC_V6_GP0_CTR, MSR_IA32_PMC_V6_STEP,
        MSR_OFFCORE_RSP_0, MSR_OFFCORE_RSP_1, MSR_P6_EVNTSEL0, MSR_PEBS_FRONTEND,
        MSR_PEBS_LD_LAT_THRESHOLD, MSR_PERF_METRICS, MSR_SNOOP_RSP_0, MSR_SNOOP_RSP_1,
        MSR_TSX_FORCE_ABORT,
    },
    bitfield,
};

/// The addresses below reach no further.
pub(super) const GENERAL_COUNTERS: u32 = 10;
pub(super) const FIXED_COUNTERS: u32 = 7;

/// Where the counters' registers are.
pub(super) struct Addresses {
    pub(super) select: MsrArray,
    pub(super) general: MsrArray,
    pub(super) fixed: MsrArray,
}

/// A write to a general counter keeps 32 bits and extends their sign.
pub(super) const NARROW: Addresses = Addresses {
    select: MsrArray::new::<MSR_P6_EVNTSEL0, 1, GENERAL_COUNTERS>(),
    general: MsrArray::new::<MSR_IA32_PERFCTR0, 1, GENERAL_COUNTERS>(),
    fixed: MsrArray::new::<MSR_CORE_PERF_FIXED_CTR0, 1, FIXED_COUNTERS>(),
};

/// The same counters, with full-width writes.
pub(super) const FULL_WIDTH: Addresses = Addresses {
    general: MsrArray::new::<MSR_IA32_PMC0, 1, GENERAL_COUNTERS>(),
    ..NARROW
};

/// The same again, from perfmon 6 on.
pub(super) const PERFMON_6: Addresses = Addresses {
    select: MsrArray::new::<MSR_IA32_PMC_V6_GP0_CFG_A, MSR_IA32_PMC_V6_STEP, GENERAL_COUNTERS>(),
    general: MsrArray::new::<MSR_IA32_PMC_V6_GP0_CTR, MSR_IA32_PMC_V6_STEP, GENERAL_COUNTERS>(),
    fixed: MsrArray::new::<MSR_IA32_PMC_V6_FX0_CTR, MSR_IA32_PMC_V6_STEP, FIXED_COUNTERS>(),
};

pub(super) const OFFCORE_RSP_0: Msr = Msr::at::<MSR_OFFCORE_RSP_0>();
pub(super) const OFFCORE_RSP_1: Msr = Msr::at::<MSR_OFFCORE_RSP_1>();
pub(super) const SNOOP_RSP_0: Msr = Msr::at::<MSR_SNOOP_RSP_0>();
pub(super) const SNOOP_RSP_1: Msr = Msr::at::<MSR_SNOOP_RSP_1>();
pub(super) const LD_LAT_THRESHOLD: Msr = Msr::at::<MSR_PEBS_LD_LAT_THRESHOLD>();
pub(super) const FRONTEND: Msr = Msr::at::<MSR_PEBS_FRONTEND>();
/// A byte for each metric: its share of the slots in fixed counter 3, in 255ths.
pub(super) const PERF_METRICS: Msr = Msr::at::<MSR_PERF_METRICS>();
pub(super) const TSX_FORCE_ABORT: Msr = Msr::at::<MSR_TSX_FORCE_ABORT>();
pub(super) const PERF_CAPABILITIES: Msr = Msr::at::<MSR_IA32_PERF_CAPABILITIES>();
pub(super) const FIXED_CTR_CTRL: Msr = Msr::at::<MSR_CORE_PERF_FIXED_CTR_CTRL>();
/// Read-only.
pub(super) const GLOBAL_STATUS: Msr = Msr::at::<MSR_CORE_PERF_GLOBAL_STATUS>();
pub(super) const GLOBAL_CTRL: Msr = Msr::at::<MSR_CORE_PERF_GLOBAL_CTRL>();
pub(super) const GLOBAL_STATUS_RESET: Msr = Msr::at::<MSR_CORE_PERF_GLOBAL_OVF_CTRL>();

/// In the operand of `rdpmc`.
pub(super) const RDPMC_FIXED: u32 = 1 << 30;
pub(super) const RDPMC_METRICS: u32 = 1 << 29;

bitfield! {
    /// What [`GLOBAL_STATUS`] has beside a bit for each counter.
    pub(super) struct GlobalStatus(u64) {
        /// An interrupt has frozen the counters.
        59:59 ctr_frz => bool;
        /// [`PERF_METRICS`] has overflowed. In [`GLOBAL_CTRL`], this bit enables it.
        48:48 perf_metrics => bool;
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
        15:15 perf_metrics => bool;
        13:13 fw_write => bool;
        12:12 smm_freeze => bool;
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
    /// CPUID leaf 7, `ebx`.
    pub(super) struct TsxFeatures(u32) {
        11:11 rtm => bool;
        4:4 hle => bool;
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

bitfield! {
    /// CPUID leaf 7, subleaf 1, `eax`.
    pub(super) struct LaterFeatures(u32) {
        /// Leaf 0x23 exists.
        8:8 arch_perfmon_ext => bool;
    }
}

bitfield! {
    /// CPUID leaf 0x1a, `eax`.
    pub(super) struct CoreType(u32) {
        31:24 family;
        23:0 native_model;
    }
}

bitfield! {
    /// CPUID leaf 0x23, `eax`.
    pub(super) struct PerfMonSubleaves(u32) {
        /// Subleaf 1 has the masks of this core's general and fixed counters.
        1:1 counters => bool;
    }
}

bitfield! {
    /// CPUID leaf 0x23, `ebx`.
    pub(super) struct SelectFeatures(u32) {
        1:1 equal => bool;
        0:0 umask2 => bool;
    }
}
