// SPDX-License-Identifier: GPL-2.0

//! The addresses of other PMUs' registers. They fault on silicon, where QEMU would read 0.

use super::Pmu;

/// Whether the part cannot have a register that its model does not know. What it may have on silicon,
/// and the machine file has only left out, is not foreign.
pub(super) fn is_foreign(pmu: &Pmu, msr: u32) -> bool {
    let (is_intel, spec) = (pmu.is_intel(), &pmu.spec);
    match msr {
        // AMD's counters, global registers, branch records and IBS.
        0xc001_0000..=0xc001_0007 | 0xc001_0200..=0xc001_021f | 0xc000_0300..=0xc000_0303 => {
            is_intel
        }
        0xc000_010e | 0xc001_0300..=0xc001_031f | 0xc001_1030..=0xc001_103d => true,
        // Intel's counters and their controls.
        0x0c1..=0x0ca
        | 0x186..=0x18f
        | 0x309..=0x30f
        | 0x38d..=0x391
        | 0x4c1..=0x4ca
        | 0x1900..=0x19bf => !is_intel,
        // Its ring of branches, which the architectural records replace.
        0x1c8 | 0x1c9 | 0x680..=0x69f | 0x6c0..=0x6df | 0xdc0..=0xddf => {
            !is_intel || spec.has_architectural_lbr()
        }
        // The debug store.
        0x3f1 | 0x600 => !is_intel,
        0x3f2 => !is_intel || spec.pebs_format != 0,
        // Architectural branch records and PEBS, and Intel PT, all of which CPUID tells of.
        0x14ce
        | 0x14cf
        | 0x1200..=0x121f
        | 0x1500..=0x151f
        | 0x1600..=0x161f
        | 0x3f4
        | 0x3f5
        | 0x560
        | 0x561
        | 0x570..=0x572 => true,
        _ => false,
    }
}
