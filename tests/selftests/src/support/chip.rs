// SPDX-License-Identifier: GPL-2.0

//! What CPUID says about the PMU of the CPU that the test is on, and where its registers are.

use std::arch::x86_64::{CpuidResult, __cpuid_count};

#[derive(Clone, Copy)]
pub struct Chip {
    pub intel: bool,
    pub family: u32,
    pub model: u32,
    /// 0 without a PMU, and 1 without a status register.
    pub version: u32,
    pub counters: usize,
    /// A bit for each fixed counter.
    pub fixed: u32,
    pub is_atom: bool,
}

fn subleaf(leaf: u32, subleaf: u32) -> CpuidResult {
    // SAFETY: Every x86-64 CPU has the instruction.
    let ask = |leaf| unsafe { __cpuid_count(leaf, subleaf) };
    let [eax, ebx, ecx, edx] = [0; 4];
    match leaf <= ask(leaf & 0x8000_0000).eax {
        true => ask(leaf),
        false => CpuidResult { eax, ebx, ecx, edx },
    }
}

pub fn cpuid(leaf: u32) -> CpuidResult {
    subleaf(leaf, 0)
}

/// In leaf 7, `edx`.
pub const HYBRID: u32 = 1 << 15;
/// In leaf 1, `ecx`.
pub const HYPERVISOR: u32 = 1 << 31;

/// How many general counters an Intel CPU has, and a bit for each fixed one.
fn intel_counters(is_atom: bool) -> (u32, u32) {
    let (common, own) = (cpuid(0xa), subleaf(0x23, 1));
    match own.eax {
        // Alder Lake's P-cores do not tell.
        0 if cpuid(7).edx & HYBRID != 0 && !is_atom => (8, 0xf),
        0 => ((common.eax >> 8) & 0xff, (1 << (common.edx & 0x1f)) - 1),
        general => (general.count_ones(), own.ebx),
    }
}

impl Chip {
    pub fn this() -> Self {
        let signature = cpuid(1).eax;
        let model = ((signature >> 12) & 0xf0) | ((signature >> 4) & 0xf);
        let intel = cpuid(0).ebx.to_le_bytes() == *b"Genu";
        let is_atom = cpuid(0x1a).eax >> 24 == 0x20;
        let (version, (counters, fixed)) = if intel {
            (cpuid(0xa).eax & 0xff, intel_counters(is_atom))
        } else if cpuid(0x8000_0001).ecx & (1 << 23) == 0 {
            (1, (4, 0))
        } else if cpuid(0x8000_0022).eax & 1 != 0 {
            (2, (cpuid(0x8000_0022).ebx & 0xf, 0))
        } else {
            (1, (6, 0))
        };
        Self {
            intel,
            family: ((signature >> 8) & 0xf) + ((signature >> 20) & 0xff),
            model,
            version,
            counters: counters as usize,
            fixed,
            is_atom,
        }
    }

    /// The numbers of the fixed counters.
    pub fn fixed_counters(self) -> impl DoubleEndedIterator<Item = usize> {
        (0..16).filter(move |number| (self.fixed >> number) & 1 != 0)
    }

    /// Whether it is an AMD CPU with only the four counters that K7 had.
    pub fn has_old_counters(&self) -> bool {
        !self.intel && self.version == 1 && self.counters == 4
    }

    pub fn has_status(&self) -> bool {
        self.version >= 2
    }

    pub fn is_haswell(&self) -> bool {
        self.intel && matches!(self.model, 0x3c | 0x3f | 0x45 | 0x46)
    }

    /// The codes of the off-core response event, for each of its two registers.
    pub fn off_core_codes(&self) -> [u64; 2] {
        match self.model {
            _ if self.is_atom => [0x01b7, 0x02b7],
            0x8f | 0x97 | 0x9a | 0xaa.. => [0x012a, 0x012b],
            _ => [0x01b7, 0x01bb],
        }
    }

    pub fn shortest_period(&self) -> u64 {
        if self.is_haswell() {
            32
        } else {
            1
        }
    }

    pub fn status_msr(&self) -> u64 {
        if self.intel {
            0x38e
        } else {
            0xc000_0300
        }
    }

    pub fn clear_msr(&self) -> u64 {
        self.status_msr() + 2
    }

    pub fn select_msr(&self, counter: usize) -> u64 {
        let counter = counter as u64;
        match self.intel {
            true if self.version >= 6 => 0x1901 + 4 * counter,
            true => 0x186 + counter,
            false if self.has_old_counters() => 0xc001_0000 + counter,
            false => 0xc001_0200 + 2 * counter,
        }
    }

    pub fn counter_msr(&self, counter: usize) -> u64 {
        match self.intel {
            true if self.version >= 6 => self.select_msr(counter) - 1,
            true => 0xc1 + counter as u64,
            false if self.has_old_counters() => self.select_msr(counter) + 4,
            false => self.select_msr(counter) + 1,
        }
    }

    /// Every register that can start a counter.
    pub fn enable_msrs(&self) -> Vec<u64> {
        (0..self.counters)
            .map(|counter| self.select_msr(counter))
            .chain((self.fixed != 0).then_some(FIXED_CTR_CTRL))
            .collect()
    }
}

/// The code of what a fixed counter counts.
pub fn fixed_code(number: usize) -> u64 {
    match number {
        0 => 0xc0,
        1 => 0x3c,
        _ => (number as u64 + 1) << 8,
    }
}

pub const FIXED_CTR_CTRL: u64 = 0x38d;

/// In a select.
pub const ENABLE: u64 = 1 << 22;
pub const INTERRUPT: u64 = 1 << 20;
