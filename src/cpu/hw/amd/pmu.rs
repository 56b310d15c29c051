// SPDX-License-Identifier: GPL-2.0

//! What an AMD CPU's PMU has, how an event is encoded for it, and how it is driven.
//!
//! Zen 4 brought PerfMonV2, with its global control and status registers. Before that, and under
//! hypervisors that hide it, each counter is enabled and disabled by its own select.

use super::{
    kinds::{self, Kind},
    regs::*,
};
use crate::assign::Constraint;
use crate::counter::{Counter, CounterMask};
use crate::cpu::hw::{
    encode,
    probe::{Environment, Unsupported},
    refusal::Refusal,
    registers::Registers,
    select::{Select, COMMON_FIELDS},
    vendor::{Code, Encoding, GeneralRegisters, Layout, PeriodRange, Reading, Vendor},
};
use crate::format::Field;
use crate::sys::{
    local::Local,
    msr::Msr,
    perf::{Attr, Cache, Generic},
    x86::Identity,
};
use kernel::{error::Result, macros::kunit_tests};

macro_rules! amd {
    ($($family:literal [$($models:pat),*] => $kind:ident;)*) => {
        fn listed(cpu: &Identity) -> Option<&'static Kind> {
            match (cpu.family, cpu.model) {
                $(($family, $($models)|*) => Some(&kinds::$kind),)*
                _ => None,
            }
        }
    };
}
include!("../../../supported/amd.rs");

const FIRST_ZEN_FAMILY: u32 = 0x17;

/// The 12 bits of the event select.
const EVENT: u64 = Select::EVENT_MASK | Select::EVENT_HIGH_MASK;
/// Retired floating-point operations: more in a cycle than one counter can add.
const FLOPS: u64 = 0x003;
/// On an odd counter, this event joins it to the one below as its top 16 bits.
const MERGE: u64 = EVENT;
const EVEN_COUNTERS: u64 = 0x5555;

fn needs_pair(select: Select) -> bool {
    select.into_raw() & EVENT == FLOPS
}

fn enable(regs: &impl Registers, counter: Counter, select: Select) {
    // The pair must be joined before it counts, and as long as it does.
    if needs_pair(select) {
        regs.wrmsr(
            PerfCtl::at(counter.partner().bit()),
            MERGE | Select::EN_MASK,
        );
    }
    regs.wrmsr(PerfCtl::at(counter.bit()), select.into_raw());
}

/// Clears the enable bit alone. An overflow's NMI can trail it by far, and may never come if the
/// interrupt bit is cleared meanwhile. The counter would then sample no more.
fn disable(regs: &impl Registers, counter: Counter, select: Select) {
    regs.wrmsr(PerfCtl::at(counter.bit()), select.with_en(false).into_raw());
    if needs_pair(select) {
        regs.wrmsr(PerfCtl::at(counter.partner().bit()), 0);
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

pub(in crate::cpu) struct Amd {
    has_global_registers: bool,
    layout: Layout,
    /// `None` for an unlisted model.
    listed: Option<&'static Kind>,
}

impl Amd {
    pub(in crate::cpu) fn probe(
        regs: &impl Registers,
        environment: &Environment,
    ) -> Result<Self, Unsupported> {
        if environment.identity.family < FIRST_ZEN_FAMILY {
            return Err(Unsupported::TooOld);
        }
        let [features, sizes, ..] = regs.cpuid(0x8000_0022);
        let has_global_registers = PerfMonFeatures::from_raw(features).perf_mon_v2();
        let count = if has_global_registers {
            PerfMonSizes::from_raw(sizes).num_perf_ctr_core().get()
        } else {
            LEGACY_COUNTERS as u32
        };
        if count == 0 || !Features::from_raw(regs.cpuid(0x8000_0001)[2]).perf_ctr_ext_core() {
            return Err(Unsupported::NoCounters);
        }
        let listed = listed(&environment.identity);
        if listed.is_none() && !environment.unlisted_cpu {
            return Err(Unsupported::Unlisted);
        }
        let layout = Layout {
            counters: CounterMask::new((1 << count) - 1, 0),
            unused_bits: u64::BITS - WIDTH,
            leaks_to_sibling: false,
        };
        Ok(Self {
            has_global_registers,
            layout,
            listed,
        })
    }

    fn kind(&self) -> &'static Kind {
        self.listed.unwrap_or(&kinds::UNLISTED)
    }
}

impl Vendor for Amd {
    type Config = Select;
    type State = Selects;

    const MASKS_LVTPC: bool = false;
    const FILTERS_GUESTS: bool = true;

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
        [Field::new("event", EVENT)]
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
        kinds::MEANINGLESS_CACHE
    }

    fn encode(&self, attr: &Attr) -> Result<Encoding<Select>, Refusal> {
        let Code { config, config1 } = encode::requested(self, attr)?;
        if config1 != 0 {
            return Err(Refusal::UnusedConfig);
        }
        if self.listed.is_none() && kinds::BASIC.iter().all(|&(_, code)| code != config) {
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
        let constraint = match needs_pair(select) {
            true => Constraint::pair(CounterMask::from_bits(EVEN_COUNTERS & (all.bits() >> 1))),
            false => Constraint::one_of(all),
        };
        Ok(Encoding::new(
            select,
            constraint,
            PeriodRange::of_width(WIDTH),
            select.os(),
        ))
    }

    fn general_registers(&self) -> impl Iterator<Item = GeneralRegisters> {
        self.layout.counters.iter().map(|counter| GeneralRegisters {
            counter: PerfCtr::at(counter.bit()),
            select: PerfCtl::at(counter.bit()),
        })
    }

    fn fixed_control(&self) -> Option<(Msr, u64)> {
        None
    }

    fn rdpmc_index(&self, counter: Counter) -> u32 {
        counter.bit()
    }

    fn read(&self, regs: &impl Registers, _state: &Selects, counter: Counter, _: Reading) -> u64 {
        self.layout.sign_extend(regs.rdpmc(counter.bit()))
    }

    fn wipe(&self, regs: &impl Registers, counter: Counter) {
        regs.wrmsr(PerfCtr::at(counter.bit()), 0);
    }

    fn load(
        &self,
        regs: &impl Registers,
        _state: &Selects,
        counter: Counter,
        config: &Select,
        value: u64,
    ) -> u64 {
        // The top half first: all ones, so that the pair overflows when the bottom half does.
        if needs_pair(*config) {
            regs.wrmsr(PerfCtr::at(counter.partner().bit()), u16::MAX.into());
        }
        regs.wrmsr(PerfCtr::at(counter.bit()), value & self.layout.mask());
        value
    }

    fn start(
        &self,
        regs: &impl Registers,
        state: &Selects,
        counter: Counter,
        config: &Select,
        all_enabled: bool,
    ) {
        // While SVM is off all is the host's, yet a counter with this filter would count nothing.
        let select = match config.host_only() && !regs.virtualization_enabled() {
            true => config.with_host_only(false),
            false => *config,
        };
        state.set(counter, select.into_raw());
        if all_enabled || self.has_global_registers {
            enable(regs, counter, select);
        }
    }

    fn stop(
        &self,
        regs: &impl Registers,
        state: &Selects,
        counter: Counter,
        config: &Select,
        all_enabled: bool,
    ) -> u64 {
        // In case this has interrupted `enable_all`.
        state.set(counter, 0);
        if all_enabled || self.has_global_registers {
            disable(regs, counter, *config);
        }
        self.read(regs, state, counter, Reading::Direct)
    }

    #[inline(always)]
    fn enable_all(&self, regs: &impl Registers, state: &Selects, running: CounterMask) {
        match self.has_global_registers {
            _ if running.is_empty() => {}
            true => regs.wrmsr(GLOBAL_CTL, self.layout.counters.bits()),
            false => state.for_each(running, |counter, select| enable(regs, counter, select)),
        }
    }

    #[inline(always)]
    fn disable_all(&self, regs: &impl Registers, state: &Selects, running: CounterMask) {
        match self.has_global_registers {
            true => regs.wrmsr(GLOBAL_CTL, 0),
            false => state.for_each(running, |counter, select| disable(regs, counter, select)),
        }
    }

    fn reset(&self, regs: &impl Registers, _state: &Selects) {
        if self.has_global_registers {
            regs.wrmsr(GLOBAL_CTL, 0);
        }
        for general in self.general_registers() {
            regs.wrmsr(general.select, 0);
        }
    }

    fn status(&self, regs: &impl Registers) -> CounterMask {
        // Some microcode sets reserved bits.
        CounterMask::from_bits(regs.rdmsr(GLOBAL_STATUS)) & self.layout.counters
    }

    fn acknowledge(&self, regs: &impl Registers, counters: CounterMask) {
        regs.wrmsr(GLOBAL_STATUS_CLR, counters.bits());
    }
}

#[kunit_tests(rpmu_amd)]
mod tests {
    use super::*;
    use crate::cpu::hw::script::Script;
    use kernel::error::code::ENODEV;

    fn probe(family: u32, model: u32, unlisted_cpu: bool) -> Result<Amd, Unsupported> {
        let (regs, environment) = Script::amd(family, model, 6);
        Amd::probe(
            &regs,
            &Environment {
                unlisted_cpu,
                ..environment
            },
        )
    }

    #[test]
    fn an_unlisted_model_counts_only_the_basics_and_only_if_asked() -> Result {
        assert!(probe(0x15, 0x02, true).err() == Some(Unsupported::TooOld));
        assert!(probe(0x1a, 0x50, false).err() == Some(Unsupported::Unlisted));
        let amd = probe(0x1a, 0x50, true).map_err(|_| ENODEV)?;
        assert_eq!(amd.generic_events().count(), 4);
        assert!(amd.encode(&Attr::raw(0xc0)).is_ok());
        assert!(amd.encode(&Attr::raw(0xff60)).is_err());
        Ok(())
    }

    #[test]
    fn a_pair_needs_both_of_its_counters() -> Result {
        let (regs, environment) = Script::amd(0x19, 0x11, 5);
        let amd = Amd::probe(&regs, &environment).map_err(|_| ENODEV)?;
        let constraint = amd.encode(&Attr::raw(0xff03))?.constraint;
        assert!(constraint == Constraint::pair(CounterMask::new(0b00101, 0)));
        assert!(amd.encode(&Attr::raw(0xf_0000_00ff)).is_err());
        Ok(())
    }
}
