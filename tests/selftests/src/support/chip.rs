// SPDX-License-Identifier: GPL-2.0

//! What CPUID says about the PMU, and where its registers are.

use std::arch::x86_64::{CpuidResult, __cpuid_count};

#[derive(Clone, Copy)]
pub struct Chip {
    pub intel: bool,
    pub family: u32,
    pub model: u32,
    /// 0 without a PMU, and 1 without a status register.
    pub version: u32,
    pub counters: usize,
    pub fixed_counters: usize,
}

pub fn cpuid(leaf: u32) -> CpuidResult {
    // SAFETY: Every x86-64 CPU has the instruction.
    unsafe { __cpuid_count(leaf, 0) }
}

impl Chip {
    pub fn this() -> Self {
        let signature = cpuid(1).eax;
        let model = ((signature >> 12) & 0xf0) | ((signature >> 4) & 0xf);
        let intel = cpuid(0).ebx.to_le_bytes() == *b"Genu";
        let (version, counters, fixed) = if intel {
            let leaf = cpuid(0xa);
            (leaf.eax & 0xff, (leaf.eax >> 8) & 0xff, leaf.edx & 0x1f)
        } else if cpuid(0x8000_0000).eax >= 0x8000_0022 && cpuid(0x8000_0022).eax & 1 != 0 {
            (2, cpuid(0x8000_0022).ebx & 0xf, 0)
        } else {
            (1, 6, 0)
        };
        Self {
            intel,
            family: ((signature >> 8) & 0xf) + ((signature >> 20) & 0xff),
            model,
            version,
            counters: counters as usize,
            fixed_counters: fixed as usize,
        }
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
            0x8f | 0xcf => [0x012a, 0x012b],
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
        if self.intel {
            0x186 + counter as u64
        } else {
            0xc001_0200 + 2 * counter as u64
        }
    }

    pub fn counter_msr(&self, counter: usize) -> u64 {
        if self.intel {
            0xc1 + counter as u64
        } else {
            self.select_msr(counter) + 1
        }
    }

    /// Every register that can start a counter.
    pub fn enable_msrs(&self) -> Vec<u64> {
        (0..self.counters)
            .map(|counter| self.select_msr(counter))
            .chain(self.intel.then_some(FIXED_CTR_CTRL))
            .collect()
    }
}

pub const FIXED_CTR_CTRL: u64 = 0x38d;

/// In a select.
pub const ENABLE: u64 = 1 << 22;
pub const INTERRUPT: u64 = 1 << 20;
