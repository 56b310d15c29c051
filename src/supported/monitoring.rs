// SPDX-License-Identifier: GPL-2.0

//! The registers that `sys` lets safe code reach.
//!
//! **Memory safety rests on this file.** List a register only if no value written to it can turn
//! against that. This rules out, among others, those that point the PMU at a buffer, which
//! `sys::pebs` keeps to itself.
//!
//! Boxes in physical memory cannot be listed, since firmware places them. `sys::mmio` takes the
//! processor's word for where they are, unless that is RAM or a driver's memory.

use super::pci::INTEL;
use core::ops::Range;
use kernel::bindings::*;

/// The first MSR of each range, and how many there are.
const MSRS: &[(u32, u32)] = &[
    // AMD's core PMU
    (MSR_K7_EVNTSEL0, 8),
    (MSR_F15H_PERF_CTL, 0x20),
    (MSR_AMD64_PERF_CNTR_GLOBAL_STATUS, 3),
    (MSR_AMD64_LBR_SELECT, 1),
    (MSR_AMD_SAMP_BR_FROM, 32),
    // Intel's core PMU
    (MSR_IA32_PERFCTR0, 10),
    (MSR_IA32_PMC0, 10),
    (MSR_P6_EVNTSEL0, 10),
    (MSR_CORE_PERF_FIXED_CTR0, 7),
    (MSR_CORE_PERF_FIXED_CTR_CTRL, 4),
    (MSR_PERF_METRICS, 1),
    (MSR_OFFCORE_RSP_0, 2),
    (MSR_SNOOP_RSP_0, 2),
    (MSR_OMR_0, 4),
    (MSR_PEBS_LD_LAT_THRESHOLD, 1),
    (MSR_PEBS_FRONTEND, 1),
    (MSR_IA32_PERF_CAPABILITIES, 1),
    (MSR_TSX_FORCE_ABORT, 1),
    (MSR_PEBS_DATA_CFG, 1),
    (MSR_LBR_SELECT, 2),
    (MSR_LBR_NHM_FROM, 32),
    (MSR_LBR_NHM_TO, 32),
    (MSR_LBR_INFO_0, 32),
    (MSR_ARCH_LBR_CTL, 2),
    (MSR_ARCH_LBR_FROM_0, 32),
    (MSR_ARCH_LBR_TO_0, 32),
    (MSR_ARCH_LBR_INFO_0, 32),
    // The uncore of Skylake and Ice Lake: the root buses; global control, the UBOX and the PCU; the
    // stacks and Ice Lake's last CHAs; the other CHAs
    (0x300, 1),
    (0x700, 0x1b),
    (0xa40, 0x174),
    (0xe00, 0x1ea),
    // The uncore from Sapphire Rapids on
    (0x2000, 0x2000),
];

/// Perfmon 6 has a block of registers for each counter. These are the first block, how many there
/// are, and how many registers at the start of each are allowed. The last turns PEBS on.
const BLOCKS: &[(u32, u32, u32)] = &[
    (MSR_IA32_PMC_V6_GP0_CTR, 10, 3),
    (MSR_IA32_PMC_V6_FX0_CTR, 7, 3),
];

/// The first MSR and the length of the range of monitoring registers that has `address`.
pub(crate) const fn msr_range(address: u32) -> Option<(u32, u32)> {
    let mut ranges = MSRS;
    while let [(first, count), rest @ ..] = ranges {
        if address.wrapping_sub(*first) < *count {
            return Some((*first, *count));
        }
        ranges = rest;
    }
    None
}

/// Whether the MSR at `address` is a monitoring register.
pub(crate) const fn is_msr(address: u32) -> bool {
    if msr_range(address).is_some() {
        return true;
    }
    let mut blocks = BLOCKS;
    while let [(first, count, allowed), rest @ ..] = blocks {
        let offset = address.wrapping_sub(*first);
        if offset / MSR_IA32_PMC_V6_STEP < *count && offset % MSR_IA32_PMC_V6_STEP < *allowed {
            return true;
        }
        blocks = rest;
    }
    false
}

/// The bits that may be changed in a register whose others may not: those that turn the branch
/// records on, and have an interrupt freeze them.
pub(crate) const fn shared_bits(address: u32) -> u64 {
    match address {
        MSR_IA32_DEBUGCTLMSR => (1 << 0) | (1 << 11),
        MSR_AMD_DBG_EXTN_CFG => 1 << 6,
        _ => 0,
    }
}

/// What is known of a PCI function.
pub(crate) struct Function {
    pub(crate) vendor: u16,
    pub(crate) device: u16,
    /// Its class and subclass.
    pub(crate) class: u16,
    /// It is on a root bus, and has no driver.
    pub(crate) is_unbound_in_root: bool,
}

impl Function {
    /// The offsets at which it may have a box.
    ///
    /// The device IDs of most boxes are not public. So any function of the processor's own will do that
    /// no driver has, and which therefore does no DMA. Its header is left out.
    pub(crate) fn config_registers(&self) -> Option<Range<u16>> {
        const SYSTEM_PERIPHERAL: u16 = 0x0880;
        const PERFORMANCE_COUNTERS: u16 = 0x1101;
        const GRANITE_RAPIDS_PORT: Range<u16> = 0x0db0..0x0dba;

        match (self.vendor, self.class) {
            (INTEL, _) if GRANITE_RAPIDS_PORT.contains(&self.device) => Some(0x620..0x670),
            (INTEL, SYSTEM_PERIPHERAL | PERFORMANCE_COUNTERS) if self.is_unbound_in_root => {
                Some(0xa0..0x1000)
            }
            _ => None,
        }
    }
}
