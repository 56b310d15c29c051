// SPDX-License-Identifier: GPL-2.0

//! What CPUID says about the PMU of the CPU that the test is on, and where its registers are.

use super::os;
use rpmu_abi::cpuid::{self, Cpuid, Field, Vendor};
use std::collections::BTreeMap;

#[derive(Clone, Copy)]
pub struct Chip {
    pub intel: bool,
    pub family: u32,
    pub model: u32,
    pub stepping: u32,
    /// 0 without a PMU, and 1 without a status register.
    pub version: u32,
    pub counters: usize,
    /// A bit for each fixed counter.
    pub fixed: u32,
    pub is_atom: bool,
}

/// Whether the CPU that the test is on has a flag.
pub fn has(flag: Field) -> bool {
    Cpuid::read().has(flag)
}

/// The online CPUs of each kind of core, in the order of perf's PMUs: P-cores, E-cores, low-power
/// E-cores.
pub fn kinds() -> Vec<Vec<usize>> {
    if !has(cpuid::HYBRID) {
        return vec![os::online_cpus()];
    }
    let (home, mut kinds) = (os::this_cpu(), BTreeMap::<_, Vec<_>>::new());
    for cpu in os::online_cpus() {
        os::pin(cpu);
        kinds
            .entry(Cpuid::read().get(cpuid::CORE_TYPE))
            .or_default()
            .push(cpu);
    }
    os::pin(home);
    kinds.into_values().rev().collect()
}

impl Chip {
    pub fn this() -> Self {
        let cpuid = Cpuid::read();
        let (identity, is_atom) = (cpuid.identity(), cpuid.is_atom());
        let (general, fixed) = match cpuid.enumerated_masks() {
            Some(masks) => masks,
            // Alder Lake's P-cores do not tell.
            None if cpuid.has(cpuid::HYBRID) && !is_atom => (0xff, 0xf),
            None => cpuid.common_masks(),
        };
        Self {
            intel: identity.vendor == Vendor::Intel,
            family: identity.family,
            model: identity.model,
            stepping: cpuid.stepping(),
            version: cpuid.counters().map_or(0, |counters| counters.version),
            counters: general.count_ones() as usize,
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

    /// Whether four registers for off-module responses take the place of the two for off-core ones.
    pub fn has_off_module_registers(&self) -> bool {
        self.intel && self.family >= 18
    }

    /// One of several values that such a register takes.
    pub fn response(&self, number: u32) -> u64 {
        let any_supplier = if self.has_off_module_registers() {
            32
        } else {
            16
        };
        (1 << any_supplier) | (1 << number)
    }

    /// The codes of the off-core response event, for its first two registers.
    pub fn off_core_codes(&self) -> [u64; 2] {
        match self.model {
            _ if self.is_atom => [0x01b7, 0x02b7],
            _ if self.has_off_module_registers() => [0x012a, 0x022a],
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
