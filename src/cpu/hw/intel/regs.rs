// SPDX-License-Identifier: GPL-2.0

//! The registers of Intel's architectural performance monitoring.

use crate::counter::CounterMask;
use crate::sys::compat::bitfield;
use crate::sys::msr::{Msr, MsrArray};
use kernel::bindings::{
    MSR_ARCH_LBR_CTL, MSR_ARCH_LBR_DEPTH, MSR_ARCH_LBR_FROM_0, MSR_ARCH_LBR_INFO_0,
    MSR_ARCH_LBR_TO_0, MSR_CORE_PERF_FIXED_CTR0, MSR_CORE_PERF_FIXED_CTR_CTRL,
    MSR_CORE_PERF_GLOBAL_CTRL, MSR_CORE_PERF_GLOBAL_OVF_CTRL, MSR_CORE_PERF_GLOBAL_STATUS,
    MSR_IA32_PERFCTR0, MSR_IA32_PERF_CAPABILITIES, MSR_IA32_PMC0, MSR_IA32_PMC_V6_FX0_CFG_B,
    MSR_IA32_PMC_V6_FX0_CTR, MSR_IA32_PMC_V6_GP0_CFG_A, MSR_IA32_PMC_V6_GP0_CFG_B,
    MSR_IA32_PMC_V6_GP0_CTR, MSR_IA32_PMC_V6_STEP, MSR_LBR_INFO_0, MSR_LBR_NHM_FROM,
    MSR_LBR_NHM_TO, MSR_LBR_SELECT, MSR_LBR_TOS, MSR_OFFCORE_RSP_0, MSR_OFFCORE_RSP_1, MSR_OMR_0,
    MSR_P6_EVNTSEL0, MSR_PEBS_DATA_CFG, MSR_PEBS_FRONTEND, MSR_PEBS_LD_LAT_THRESHOLD,
    MSR_PERF_METRICS, MSR_SNOOP_RSP_0, MSR_SNOOP_RSP_1, MSR_TSX_FORCE_ABORT,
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

/// For the general and the fixed counters: those whose overflow reloads one.
pub(super) const RELOAD_CAUSES: [MsrArray; 2] = [
    MsrArray::new::<MSR_IA32_PMC_V6_GP0_CFG_B, MSR_IA32_PMC_V6_STEP, GENERAL_COUNTERS>(),
    MsrArray::new::<MSR_IA32_PMC_V6_FX0_CFG_B, MSR_IA32_PMC_V6_STEP, FIXED_COUNTERS>(),
];

pub(super) const OFF_MODULE: [Msr; 4] = [
    Msr::at::<MSR_OMR_0>(),
    Msr::at::<{ MSR_OMR_0 + 1 }>(),
    Msr::at::<{ MSR_OMR_0 + 2 }>(),
    Msr::at::<{ MSR_OMR_0 + 3 }>(),
];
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

/// The three registers of each recorded branch.
pub(super) struct LbrAddresses {
    pub(super) from: MsrArray,
    pub(super) to: MsrArray,
    pub(super) info: MsrArray,
}

pub(super) const RING: LbrAddresses = LbrAddresses {
    from: MsrArray::new::<MSR_LBR_NHM_FROM, 1, 32>(),
    to: MsrArray::new::<MSR_LBR_NHM_TO, 1, 32>(),
    info: MsrArray::new::<MSR_LBR_INFO_0, 1, 32>(),
};
pub(super) const LBR_SELECT: Msr = Msr::at::<MSR_LBR_SELECT>();
pub(super) const LBR_TOP: Msr = Msr::at::<MSR_LBR_TOS>();

pub(super) const ARCHITECTURAL: LbrAddresses = LbrAddresses {
    from: MsrArray::new::<MSR_ARCH_LBR_FROM_0, 1, 32>(),
    to: MsrArray::new::<MSR_ARCH_LBR_TO_0, 1, 32>(),
    info: MsrArray::new::<MSR_ARCH_LBR_INFO_0, 1, 32>(),
};
pub(super) const LBR_CONTROL: Msr = Msr::at::<MSR_ARCH_LBR_CTL>();
/// A write clears every branch.
pub(super) const LBR_DEPTH: Msr = Msr::at::<MSR_ARCH_LBR_DEPTH>();

pub(super) const DATA_CONFIG: Msr = Msr::at::<MSR_PEBS_DATA_CFG>();

bitfield! {
    /// [`LBR_CONTROL`].
    pub(super) struct LbrControl(u64) {
        22:22 other => bool;
        21:21 near_return => bool;
        20:20 indirect_call => bool;
        19:19 call => bool;
        18:18 indirect_jump => bool;
        17:17 jump => bool;
        16:16 conditional => bool;
        3:3 call_stack => bool;
        2:2 user => bool;
        1:1 kernel => bool;
        0:0 on => bool;
    }
}

bitfield! {
    /// The third register of a branch.
    pub(super) struct BranchInfo(u64) {
        63:63 mispredicted => bool;
        62:62 in_tx => bool;
        61:61 abort => bool;
        /// Architectural only, as is the next.
        60:60 has_cycles => bool;
        59:56 branch_type;
        /// Two bits for each of the first four counters.
        39:32 counts => u8;
        15:0 cycles => u16;
    }
}

bitfield! {
    /// [`DATA_CONFIG`]. With the upper half, it is also the first word of an adaptive record.
    pub(super) struct DataConfig(u64) {
        63:48 size => u16;
        47:32 retire_latency => u16;
        /// One less than the number of branches.
        31:24 last_branch => u8;
        23:5 unknown;
        /// In the register, the upper half then says which.
        4:4 counts => bool;
        3:3 branches => bool;
        2:2 xmm => bool;
        1:1 registers => bool;
        0:0 memory => bool;
    }
}

impl DataConfig {
    /// The register's upper half, for records with the counts of these `counters`.
    pub(super) fn counts_of(counters: CounterMask) -> u64 {
        (counters.general().bits() << 32) | (counters.fixed().bits() << 16)
    }
}

bitfield! {
    /// The first word of a part of an architectural record. A counter asks for groups by the same bits.
    pub(super) struct FragmentHeader(u64) {
        63:63 basic => bool;
        62:62 memory => bool;
        61:61 registers => bool;
        49:49 xmm => bool;
        /// None, 8, 16, or as many as the group says.
        41:40 branches;
        /// Those of the general and of the fixed counters, and to a counter: that its own may be among them.
        37:35 counts;
        31:31 continues => bool;
        15:0 size => u16;
    }
}

impl FragmentHeader {
    pub(super) const GROUPS: u64 =
        Self::MEMORY_MASK | Self::REGISTERS_MASK | Self::XMM_MASK | Self::BRANCHES_MASK;
    /// The groups that the driver never asks for.
    pub(super) const UNKNOWN: u64 =
        (u64::MAX << 32) & !(Self::BASIC_MASK | Self::GROUPS | Self::COUNTS_MASK);

    pub(super) fn asking_for(groups: DataConfig) -> u64 {
        Self::from_raw(
            (u64::from(groups.branches()) * Self::BRANCHES_MASK)
                | (u64::from(groups.counts()) * Self::COUNTS_MASK),
        )
        .with_memory(groups.memory())
        .with_registers(groups.registers())
        .with_xmm(groups.xmm())
        .into_raw()
    }
}

/// In the operand of `rdpmc`.
pub(super) const RDPMC_FIXED: u32 = 1 << 30;
pub(super) const RDPMC_METRICS: u32 = 1 << 29;

bitfield! {
    /// What [`GLOBAL_STATUS`] has beside a bit for each counter.
    pub(super) struct GlobalStatus(u64) {
        /// The PEBS buffer has a record.
        62:62 pebs_threshold => bool;
        /// An interrupt has frozen the counters.
        59:59 ctr_frz => bool;
        /// Intel PT has filled a part of its buffer.
        55:55 trace => bool;
        54:54 arch_pebs_threshold => bool;
        /// [`PERF_METRICS`] has overflowed. In [`GLOBAL_CTRL`], this bit enables it.
        48:48 perf_metrics => bool;
    }
}

bitfield! {
    /// One counter's bits of [`FIXED_CTR_CTRL`].
    pub(super) struct FixedControl(u64) {
        33:33 user_disable => bool;
        32:32 adaptive => bool;
        3:3 pmi => bool;
        /// For the slots of perfmon 6: `rdpmc` clears the metrics.
        2:2 any => bool;
        1:1 usr => bool;
        0:0 os => bool;
    }
}

impl FixedControl {
    pub(super) const ALL: Self =
        Self::from_raw(0xf | Self::ADAPTIVE_MASK | Self::USER_DISABLE_MASK);

    /// In the place of fixed counter `number`.
    pub(super) fn at(self, number: u32) -> u64 {
        self.into_raw().wrapping_shl(number.wrapping_mul(4))
    }
}

bitfield! {
    pub(super) struct PerfCapabilities(u64) {
        /// `rdpmc` can be made to clear the metrics.
        19:19 metrics_clear => bool;
        /// A record tells its instruction's retire latency.
        17:17 pebs_timing => bool;
        15:15 perf_metrics => bool;
        /// Records are adaptive, and any counter can write them.
        14:14 pebs_baseline => bool;
        13:13 fw_write => bool;
        12:12 smm_freeze => bool;
        11:8 pebs_format;
        5:0 lbr_format;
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
        19:19 arch_lbr => bool;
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
        /// Subleaves 4 and 5 tell what architectural PEBS can record, and on which counters.
        5:4 pebs;
        /// Subleaf 2 tells which counters can be reloaded, and which can cause that.
        2:2 reload => bool;
        /// Subleaf 1 has the masks of this core's general and fixed counters.
        1:1 counters => bool;
    }
}

bitfield! {
    /// CPUID leaf 0x23, `ebx`.
    pub(super) struct SelectFeatures(u32) {
        2:2 user_disable => bool;
        1:1 equal => bool;
        0:0 umask2 => bool;
    }
}
