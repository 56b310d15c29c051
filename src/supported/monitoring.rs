// SPDX-License-Identifier: GPL-2.0

//! The registers that `sys` lets safe code reach.
//!
//! **Memory safety rests on this file.** List a register only if no value written to it can turn
//! against that. This rules out, among others, those that point the PMU at a buffer.

use super::pci::{upi, INTEL};
use core::ops::Range;
use kernel::bindings::*;

/// The first MSR of each range, and how many there are.
const MSRS: &[(u32, u32)] = &[
    // AMD's core PMU
    (MSR_K7_EVNTSEL0, 8),
    (MSR_F15H_PERF_CTL, 0x20),
    (MSR_AMD64_PERF_CNTR_GLOBAL_STATUS, 3),
    // Intel's core PMU
    (MSR_IA32_PERFCTR0, 10),
    (MSR_IA32_PMC0, 10),
    (MSR_P6_EVNTSEL0, 10),
    (MSR_CORE_PERF_FIXED_CTR0, 7),
    (MSR_CORE_PERF_FIXED_CTR_CTRL, 4),
    (MSR_PERF_METRICS, 1),
    (MSR_OFFCORE_RSP_0, 2),
    (MSR_SNOOP_RSP_0, 2),
    (MSR_PEBS_LD_LAT_THRESHOLD, 1),
    (MSR_PEBS_FRONTEND, 1),
    (MSR_IA32_PERF_CAPABILITIES, 1),
    (MSR_TSX_FORCE_ABORT, 1),
    // The uncore of Skylake and Ice Lake: the root buses, global control, and IIO
    (0x300, 1),
    (0x700, 1),
    (0xa40, 0x120),
    // The uncore of Sapphire Rapids: global control, and IIO
    (0x2ff0, 1),
    (0x3000, 0x100),
    (0x3400, 0x100),
    (0x3800, 0x100),
];

/// Perfmon 6 has a block of registers for each counter. These are the first block, how many there
/// are, and how many registers at the start of each are allowed. Later ones turn PEBS on.
const BLOCKS: &[(u32, u32, u32)] = &[
    (MSR_IA32_PMC_V6_GP0_CTR, 10, 2),
    (MSR_IA32_PMC_V6_FX0_CTR, 7, 1),
];

/// Whether the MSR at `address` is a monitoring register.
pub(crate) const fn is_msr(address: u32) -> bool {
    let mut ranges = MSRS;
    while let [(first, count), rest @ ..] = ranges {
        if address.wrapping_sub(*first) < *count {
            return true;
        }
        ranges = rest;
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

/// The offsets at which a PCI function has nothing but monitoring registers.
pub(crate) fn config_registers(vendor: u16, device: u16) -> Option<Range<u16>> {
    let is_link = [upi::SKX, upi::ICX, upi::SPR]
        .iter()
        .any(|links| links.device_id == device);
    (vendor == INTEL && is_link).then_some(0x318..0x380)
}
