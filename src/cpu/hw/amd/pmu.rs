// SPDX-License-Identifier: GPL-2.0

//! How an event is encoded for an AMD CPU's PMU, and how that is driven.
//!
//! Zen 4 brought PerfMonV2, with its global control and status registers. Before that, and under
//! hypervisors that hide it, each counter is enabled and disabled by its own select.

use super::{cores, lbr::AmdLbr, part::Amd, regs::*};
use crate::assign::Constraint;
use crate::counter::{Counter, CounterMask};
use crate::cpu::hw::{
    encode,
    probe::{Environment, Unsupported},
    refusal::Refusal,
    registers::Registers,
    select::{Select, COMMON_FIELDS},
    vendor::{
        Code, Encoding, GeneralRegisters, Layout, PeriodRange, Reading, Vendor, BRANCHES_FROZEN,
    },
};
use crate::format::Field;
use crate::sys::{
    local::Local,
    msr::Msr,
    perf::{Attr, Cache, EventType, Generic},
};
use kernel::{error::Result, macros::kunit_tests};

/// The 12 bits of the event select.
const EVENT: u64 = Select::EVENT_MASK | Select::EVENT_HIGH_MASK;
/// Retired floating-point operations: more in a cycle than one counter can add.
const FLOPS: u64 = 0x003;
/// On an odd counter, this event joins it to the one below as its top 16 bits.
const MERGE: u64 = EVENT;
/// In the `config` of `ibs_op`: count operations, not cycles.
const IBS_OPERATIONS: u64 = 1 << 19;
const EVEN_COUNTERS: u64 = 0x5555;

impl Amd {
    fn needs_pair(&self, select: Select) -> bool {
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

impl Vendor for Amd {
    type Config = Select;
    type State = Selects;
    type Lbr = AmdLbr;

    const MASKS_LVTPC: bool = false;
    const FILTERS_GUESTS: bool = true;

    fn probe(
        cpu: &impl Registers,
        environment: &Environment,
        _kind: usize,
    ) -> Result<Self, Unsupported> {
        Self::new(cpu, environment)
    }

    fn is_listed(&self) -> bool {
        self.listed.is_some()
    }

    fn name(&self) -> &'static str {
        self.kind().name
    }

    fn layout(&self) -> &Layout {
        &self.layout
    }

    fn has_global_registers(&self) -> bool {
        self.has_global_registers
    }

    fn format(&self) -> impl Iterator<Item = Field> {
        [
            Field::new("event", EVENT),
            Field::new("umask", Select::UMASK_MASK),
        ]
        .into_iter()
        .chain(COMMON_FIELDS)
    }

    fn generic_events(&self) -> impl Iterator<Item = (Generic, u64)> {
        self.kind().generic.iter().copied().flatten().copied()
    }

    fn cache_events(&self) -> impl Iterator<Item = (Cache, Code)> {
        self.kind()
            .cache
            .iter()
            .map(|&(event, config)| (event, config.into()))
    }

    fn meaningless_cache_events(&self) -> &[Cache] {
        cores::MEANINGLESS_CACHE
    }

    fn lbr(&self) -> Option<&AmdLbr> {
        self.lbr.as_ref()
    }

    fn forward(&self, attr: &Attr) -> Option<(u32, u64)> {
        let pmu_type = self
            .ibs_type
            .filter(|_| matches!(attr.precision(), 1 | 2))?;
        match attr.event_type().ok()? {
            EventType::Generic(Generic::Cycles) | EventType::Raw(0x76) => Some((pmu_type, 0)),
            EventType::Raw(0xc1) => Some((pmu_type, IBS_OPERATIONS)),
            _ => None,
        }
    }

    fn encode(&self, attr: &Attr) -> Result<Encoding<Select>, Refusal> {
        match (attr.precision(), self.ibs_type) {
            (0, _) => {}
            (_, None) => return Err(Refusal::NoPreciseSamples),
            (1 | 2, _) => return Err(Refusal::NotInIbs),
            _ => return Err(Refusal::TooPrecise),
        }
        let Code { config, config1 } = encode::requested(self, attr)?;
        if config1 != 0 {
            return Err(Refusal::UnusedConfig);
        }
        if self.listed.is_none() && cores::BASIC.iter().all(|&(_, code)| code != config) {
            return Err(Refusal::Unlisted);
        }
        if config & EVENT == MERGE {
            return Err(Refusal::Merge);
        }
        // With both of its filters set, the hardware would count everything.
        let (host, guests) = (attr.counts_host(), attr.counts_guests());
        let select = encode::with_controls(Select::from_raw(config), attr, host || guests)
            .with_host_only(host && !guests)
            .with_guest_only(guests && !host);
        let all = self.layout.counters;
        let constraint = match self.needs_pair(select) {
            true => Constraint::pair(CounterMask::from_bits(EVEN_COUNTERS & (all.bits() >> 1))),
            false => Constraint::one_of(all),
        };
        Ok(Encoding {
            branches: encode::branches(self, attr)?,
            ..Encoding::new(
                select,
                constraint,
                PeriodRange::of_width(WIDTH),
                select.os(),
            )
        })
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
    ) -> u64 {
        // In case this has interrupted `enable_all`.
        state.set(counter, 0);
        if all_enabled || self.has_global_registers {
            self.disable(cpu, counter, *config);
        }
        self.read(cpu, state, counter, Reading::Direct)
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

#[kunit_tests(rpmu_amd)]
mod tests {
    use super::*;
    use crate::cpu::hw::script::Script;
    use kernel::error::code::ENODEV;

    fn probe(family: u32, model: u32, is_virtual: bool) -> Result<Amd, Unsupported> {
        let (cpu, mut environment) = Script::amd(family, model, 6);
        environment.identity.is_virtual = is_virtual;
        Amd::probe(&cpu, &environment, 0)
    }

    #[test]
    fn a_newer_amd_model_or_a_guests_old_one_counts_only_the_basic_events() -> Result {
        assert!(probe(0x15, 0x02, false).err() == Some(Unsupported::TooOld));
        for (family, is_virtual) in [(0x1b, false), (0x15, true)] {
            let amd = probe(family, 0x02, is_virtual).map_err(|_| ENODEV)?;
            assert_eq!(amd.generic_events().count(), 4);
            assert!(amd.encode(&Attr::raw(0xc0)).is_ok());
            assert!(amd.encode(&Attr::raw(0xff60)).is_err());
        }
        Ok(())
    }

    #[test]
    fn amds_four_old_counters_have_no_pairs_and_no_global_registers() -> Result {
        let (cpu, environment) = Script::amd(0x19, 0x11, 6);
        cpu.set_cpuid(0x8000_0001, 2, 0);
        let amd = Amd::probe(&cpu, &environment, 0).map_err(|_| ENODEV)?;
        let constraint = amd.encode(&Attr::raw(0xff03))?.constraint;
        assert!(constraint == Constraint::one_of(CounterMask::new(0b1111, 0)));
        assert!(!amd.has_global_registers());
        Ok(())
    }

    #[test]
    fn a_last_counter_without_a_partner_begins_no_pair() -> Result {
        let (cpu, environment) = Script::amd(0x19, 0x11, 5);
        let amd = Amd::probe(&cpu, &environment, 0).map_err(|_| ENODEV)?;
        let constraint = amd.encode(&Attr::raw(0xff03))?.constraint;
        assert!(constraint == Constraint::pair(CounterMask::new(0b00101, 0)));
        assert!(amd.encode(&Attr::raw(0xf_0000_00ff)).is_err());
        Ok(())
    }
}
