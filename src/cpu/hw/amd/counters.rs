// SPDX-License-Identifier: GPL-2.0

//! How AMD's counters are driven.
//!
//! Zen 4 brought PerfMonV2, with its global control and status registers. Before that, and under
//! hypervisors that hide it, each counter is enabled and disabled by its own select.

use super::regs::*;
use crate::counter::{Counter, CounterMask};
use crate::cpu::hw::{
    counters::{Config, Counters, GeneralRegisters, Layout, Reading, BRANCHES_FROZEN},
    registers::Registers,
    select::Select,
};
use crate::sys::{local::Local, msr::Msr};

/// The 12 bits of the event select.
pub(super) const EVENT: u64 = Select::EVENT_MASK | Select::EVENT_HIGH_MASK;
/// Retired floating-point operations: more in a cycle than one counter can add.
const FLOPS: u64 = 0x003;
/// On an odd counter, this event joins it to the one below as its top 16 bits.
pub(super) const MERGE: u64 = EVENT;

impl Config for Select {}

pub(in crate::cpu) struct AmdCounters {
    pub(super) has_global_registers: bool,
    /// Whether two counters can be joined. With the four old ones, that is left to the hypervisor.
    pub(super) has_pairs: bool,
    pub(super) addresses: Addresses,
    pub(super) layout: Layout,
}

impl AmdCounters {
    pub(super) fn needs_pair(&self, select: Select) -> bool {
        select.into_raw() & EVENT == FLOPS && self.has_pairs
    }

    fn write_select(&self, cpu: &impl Registers, counter: Counter, value: u64) {
        cpu.wrmsr(self.addresses.select.at(counter.bit()), value);
    }

    fn write_counter(&self, cpu: &impl Registers, counter: Counter, value: u64) {
        cpu.wrmsr(self.addresses.counter.at(counter.bit()), value);
    }

    fn enable(&self, cpu: &impl Registers, counter: Counter, select: Select) {
        // The pair must be joined before it counts, and as long as it does.
        if self.needs_pair(select) {
            self.write_select(cpu, counter.partner(), MERGE | Select::EN_MASK);
        }
        self.write_select(cpu, counter, select.into_raw());
    }

    /// Clears the enable bit alone. An overflow's NMI can trail it by far, and may never come if
    /// the interrupt bit is cleared meanwhile. The counter would then sample no more.
    fn disable(&self, cpu: &impl Registers, counter: Counter, select: Select) {
        self.write_select(cpu, counter, select.with_en(false).into_raw());
        if self.needs_pair(select) {
            self.write_select(cpu, counter.partner(), 0);
        }
    }
}

/// Without PerfMonV2, the select of each running counter.
#[derive(Default)]
pub(in crate::cpu) struct Selects([Local<u64>; LEGACY_COUNTERS]);

impl Selects {
    fn set(&self, counter: Counter, select: u64) {
        if let Some(entry) = self.0.get(counter.index()) {
            entry.set(select);
        }
    }

    #[inline(never)]
    fn for_each(&self, counters: CounterMask, action: impl Fn(Counter, Select)) {
        for counter in counters.iter() {
            if let Some(entry) = self.0.get(counter.index()) {
                action(counter, Select::from_raw(entry.get()));
            }
        }
    }
}

impl Counters for AmdCounters {
    type Config = Select;
    type State = Selects;

    const MASKS_LVTPC: bool = false;
    const FILTERS_GUESTS: bool = true;

    fn layout(&self) -> &Layout {
        &self.layout
    }

    fn has_global_registers(&self) -> bool {
        self.has_global_registers
    }

    fn general_registers(&self) -> impl Iterator<Item = GeneralRegisters> {
        self.layout.counters.iter().map(|counter| GeneralRegisters {
            counter: self.addresses.counter.at(counter.bit()),
            select: self.addresses.select.at(counter.bit()),
        })
    }

    fn fixed_control(&self) -> Option<(Msr, u64)> {
        None
    }

    fn rdpmc_index(&self, counter: Counter) -> u32 {
        counter.bit()
    }

    fn read(&self, cpu: &impl Registers, _state: &Selects, counter: Counter, _: Reading) -> u64 {
        self.layout.sign_extend(cpu.rdpmc(counter.bit()))
    }

    fn wipe(&self, cpu: &impl Registers, counter: Counter) {
        self.write_counter(cpu, counter, 0);
    }

    fn load(
        &self,
        cpu: &impl Registers,
        _state: &Selects,
        counter: Counter,
        config: &Select,
        value: u64,
    ) -> u64 {
        // The top half first: all ones, so that the pair overflows when the bottom half does.
        if self.needs_pair(*config) {
            self.write_counter(cpu, counter.partner(), u16::MAX.into());
        }
        self.write_counter(cpu, counter, value & self.layout.mask());
        value
    }

    fn start(
        &self,
        cpu: &impl Registers,
        state: &Selects,
        counter: Counter,
        config: &Select,
        all_enabled: bool,
    ) {
        // While SVM is off all is the host's, yet a counter with this filter would count nothing.
        let select = match config.host_only() && !cpu.virtualization_enabled() {
            true => config.with_host_only(false),
            false => *config,
        };
        state.set(counter, select.into_raw());
        if all_enabled || self.has_global_registers {
            self.enable(cpu, counter, select);
        }
    }

    fn stop(
        &self,
        cpu: &impl Registers,
        state: &Selects,
        counter: Counter,
        config: &Select,
        all_enabled: bool,
    ) {
        // In case this has interrupted `enable_all`.
        state.set(counter, 0);
        if all_enabled || self.has_global_registers {
            self.disable(cpu, counter, *config);
        }
    }

    #[inline(always)]
    fn enable_all(&self, cpu: &impl Registers, state: &Selects, running: CounterMask) {
        match self.has_global_registers {
            _ if running.is_empty() => {}
            true => cpu.wrmsr(GLOBAL_CTL, self.layout.counters.bits()),
            false => state.for_each(running, |counter, select| self.enable(cpu, counter, select)),
        }
    }

    #[inline(always)]
    fn disable_all(&self, cpu: &impl Registers, state: &Selects, running: CounterMask) {
        match self.has_global_registers {
            true => cpu.wrmsr(GLOBAL_CTL, 0),
            false => state.for_each(running, |counter, select| {
                self.disable(cpu, counter, select)
            }),
        }
    }

    fn reset(&self, cpu: &impl Registers, _state: &Selects) {
        if self.has_global_registers {
            cpu.wrmsr(GLOBAL_CTL, 0);
        }
        for general in self.general_registers() {
            cpu.wrmsr(general.select, 0);
        }
    }

    #[inline(always)]
    fn status(&self, cpu: &impl Registers, with_freeze: bool) -> CounterMask {
        let frozen = if with_freeze {
            BRANCHES_FROZEN
        } else {
            CounterMask::EMPTY
        };
        // Some microcode sets reserved bits.
        CounterMask::from_bits(cpu.rdmsr(GLOBAL_STATUS)) & (self.layout.counters | frozen)
    }

    fn acknowledge(&self, cpu: &impl Registers, counters: CounterMask) {
        cpu.wrmsr(GLOBAL_STATUS_CLR, counters.bits());
    }
}
