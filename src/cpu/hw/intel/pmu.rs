// SPDX-License-Identifier: GPL-2.0

//! What an Intel CPU's PMU has, how an event is encoded for it, and how it is driven.

use super::{
    kind::{self, Kind},
    regs::*,
    selects::{Selects, Writer},
};
use crate::assign::Constraint;
use crate::counter::{Counter, CounterMask, Number};
use crate::cpu::hw::{
    probe::{Environment, Unsupported},
    registers::Registers,
    select::{Select, COMMON_FIELDS},
    vendor::{Encoding, GeneralRegisters, Layout, PeriodRange, Vendor},
};
use crate::format::Field;
use crate::sys::{
    compat,
    msr::Msr,
    perf::{Attr, Generic},
    x86::Identity,
};
use kernel::{error::Result, prelude::Zeroable};

macro_rules! intel {
    ($($name:ident $family:literal $model:literal $(stepping $stepping:literal)?
        => $core:ident $(, $uncore:path)?;)*) => {
        /// The family and model of each listed CPU, and its kind of core.
        pub(super) const LISTED: &[(u32, u32, &Kind)] =
            &[$(($family, $model, &super::$core::KIND)),*];
    };
}
include!("../../../supported/intel.rs");

fn listed(cpu: &Identity) -> Option<&'static Kind> {
    LISTED
        .iter()
        .find(|&&(family, model, _)| (family, model) == (cpu.family, cpu.model))
        .map(|&(.., kind)| kind)
}

/// The architectural events, in the order of their bits in CPUID.
const ARCHITECTURAL: [(Generic, u64); 7] = [
    (Generic::Cycles, 0x003c),
    (Generic::Instructions, 0x00c0),
    (Generic::BusCycles, 0x013c),
    (Generic::CacheReferences, 0x4f2e),
    (Generic::CacheMisses, 0x412e),
    (Generic::Branches, 0x00c4),
    (Generic::BranchMisses, 0x00c5),
];

/// How many bits a write to a counter keeps, unless writes have the full width.
const NARROW_WRITE: u32 = 32;

fn low_bits(count: u32) -> u32 {
    1u32.checked_shl(count).map_or(u32::MAX, |bit| bit - 1)
}

pub(in crate::cpu) struct Intel {
    layout: Layout,
    /// `None` for an unlisted model.
    pub(super) listed: Option<&'static Kind>,
    /// Which of [`ARCHITECTURAL`] this part has.
    architectural: u32,
    full_width_writes: bool,
    any_thread: bool,
    tsx_force_abort: bool,
    smt: bool,
}

impl Intel {
    pub(in crate::cpu) fn probe(
        regs: &impl Registers,
        environment: &Environment,
    ) -> Result<Self, Unsupported> {
        let [eax, missing_events, fixed_bits, edx] = regs.cpuid(0xa);
        let (perfmon, fixed) = (PerfMon::from_raw(eax), FixedPerfMon::from_raw(edx));
        let (version, width) = (perfmon.version().get(), perfmon.width().get());
        let extended = ExtendedFeatures::from_raw(regs.cpuid(7)[3]);
        let listed = listed(&environment.identity);

        let refusals = [
            (
                version == 0 || perfmon.counters() == 0 || !(32..64).contains(&width),
                Unsupported::NoCounters,
            ),
            (version == 1, Unsupported::TooOld),
            (extended.hybrid(), Unsupported::Hybrid),
            (
                version >= 6 && environment.built_in,
                Unsupported::Unreservable,
            ),
            (
                listed.is_none() && !environment.unlisted_cpu,
                Unsupported::Unlisted,
            ),
        ];
        if let Some((_, reason)) = refusals.into_iter().find(|&(applies, _)| applies) {
            return Err(reason);
        }

        let general = low_bits(perfmon.counters().get().min(GENERAL_COUNTERS));
        let fixed_counters = match version {
            _ if fixed.width().get() != width => 0,
            ..5 => low_bits(fixed.counters().get()),
            5.. => low_bits(fixed.counters().get()) | fixed_bits,
        };
        let full_width_writes = Features::from_raw(regs.cpuid(1)[2]).pdcm()
            && regs
                .try_rdmsr(PERF_CAPABILITIES)
                .is_ok_and(|raw| PerfCapabilities::from_raw(raw).fw_write());
        Ok(Self {
            layout: Layout {
                counters: CounterMask::new(general, fixed_counters & low_bits(FIXED_COUNTERS)),
                width,
                has_global_registers: true,
            },
            listed,
            architectural: low_bits(perfmon.event_bits().get()) & !missing_events,
            full_width_writes,
            any_thread: version >= 3 && !fixed.any_thread_deprecated(),
            tsx_force_abort: extended.tsx_force_abort() && !extended.rtm_always_abort(),
            smt: environment.smt,
        })
    }

    fn kind(&self) -> &'static Kind {
        self.listed.unwrap_or(&kind::ARCHITECTURAL)
    }

    fn architectural_events(&self) -> impl Iterator<Item = (Generic, u64)> {
        let present = self.architectural;
        ARCHITECTURAL
            .into_iter()
            .zip(0..)
            .filter(move |(_, bit)| present >> bit & 1 != 0)
            .map(|(event, _)| event)
    }

    /// The counters that count `select` correctly.
    fn counters_for(&self, select: Select) -> CounterMask {
        let (kind, code) = (self.kind(), select.into_raw() as u16);
        let leaks = self.smt
            && kind
                .leak_to_sibling
                .is_some_and(|events| events.contains(code));
        if leaks || kind.extra_register.contains(&code) {
            return CounterMask::EMPTY;
        }
        // A fixed counter has no edge, invert or count mask.
        let plain = select.with_any(false).into_raw();
        let fixed = kind.fixed.iter().find(|&&(own, _)| u64::from(own) == plain);
        let on_general = match self.listed {
            // Code 0 counts nothing anywhere. Tools use it to see whether a PMU opens at all.
            Some(_) => select.event() != 0 || code == 0,
            None => self.architectural_events().any(|(_, own)| own == plain),
        };
        let general = match kind
            .constraints
            .iter()
            .find(|(events, _)| events.contains(code))
        {
            _ if !on_general => 0,
            Some(&(_, mask)) => mask,
            None => kind::ANY,
        };
        self.layout.counters
            & CounterMask::new(general, fixed.map_or(0, |&(_, number)| 1 << number))
    }

    fn periods_for(&self, select: Select) -> PeriodRange {
        let width = if self.full_width_writes {
            self.layout.width
        } else {
            NARROW_WRITE
        };
        let (range, code) = (PeriodRange::of_width(width), select.into_raw() as u16);
        match self
            .kind()
            .period_floors
            .iter()
            .find(|(events, ..)| events.contains(code))
        {
            Some(&(_, min, zeros)) => PeriodRange {
                min,
                zeros,
                ..range
            },
            None => range,
        }
    }

    fn selects<'a, R>(&self, regs: &'a R, state: &'a Selects) -> Writer<'a, R> {
        Writer {
            regs,
            state,
            tsx_force_abort: self.tsx_force_abort,
        }
    }
}

impl Vendor for Intel {
    type Config = Select;
    type State = Selects;

    const MASKS_LVTPC: bool = true;

    fn name(&self) -> &'static str {
        self.kind().name
    }

    fn layout(&self) -> &Layout {
        &self.layout
    }

    fn format(&self) -> impl Iterator<Item = Field> {
        [Field::new("event", Select::EVENT_MASK)]
            .into_iter()
            .chain(COMMON_FIELDS)
            .chain(
                self.any_thread
                    .then_some(Field::new("any", Select::ANY_MASK)),
            )
    }

    fn generic_events(&self) -> impl Iterator<Item = (Generic, u64)> {
        let code = self.kind().ref_cycles;
        let has_ref_cycles = !self.counters_for(Select::from_raw(code)).is_empty();
        self.architectural_events()
            .chain(has_ref_cycles.then_some((Generic::RefCycles, code)))
    }

    fn encode(&self, attr: &Attr) -> Result<Encoding<Select>> {
        let select = Select::requested(
            attr,
            self.format(),
            self.generic_events(),
            self.kind().cache,
        )?;
        let counters = self.counters_for(select);
        if counters.is_empty() {
            return Err(compat::eopnotsupp());
        }
        Ok(Encoding {
            config: select.with_controls(attr)?,
            constraint: Constraint::one_of(counters),
            periods: self.periods_for(select),
            counts_kernel: attr.counts_kernel(),
            counts_sibling: select.any(),
        })
    }

    /// The full-width addresses would reserve nothing.
    fn general_registers(&self) -> impl Iterator<Item = GeneralRegisters> {
        self.layout
            .counters
            .general()
            .iter()
            .map(|counter| GeneralRegisters {
                counter: Pmc::at(counter.bit()),
                select: PerfEvtSel::at(counter.bit()),
            })
    }

    fn fixed_control(&self) -> Option<(Msr, u64)> {
        let modes = FixedControl::zeroed().with_os(true).with_usr(true);
        let enable = (0..FIXED_COUNTERS).fold(0, |bits, number| bits | modes.at(number));
        (!self.layout.counters.fixed().is_empty()).then_some((FIXED_CTR_CTRL, enable))
    }

    fn rdpmc_index(&self, counter: Counter) -> u32 {
        match counter.number() {
            Number::General(number) => number,
            Number::Fixed(number) => RDPMC_FIXED | number,
        }
    }

    fn write(&self, regs: &impl Registers, counter: Counter, _config: &Select, value: u64) {
        let msr = match counter.number() {
            Number::General(number) if self.full_width_writes => FullWidthPmc::at(number),
            Number::General(number) => Pmc::at(number),
            Number::Fixed(number) => FixedCtr::at(number),
        };
        regs.wrmsr(msr, value);
    }

    fn start(
        &self,
        regs: &impl Registers,
        state: &Selects,
        counter: Counter,
        config: &Select,
        _all_enabled: bool,
    ) {
        self.selects(regs, state).set(counter, *config);
    }

    fn stop(
        &self,
        regs: &impl Registers,
        state: &Selects,
        counter: Counter,
        _config: &Select,
        all_enabled: bool,
    ) {
        match all_enabled {
            true => self.selects(regs, state).clear(counter),
            false => state.clear_later(counter),
        }
    }

    #[inline(always)]
    fn enable_all(&self, regs: &impl Registers, state: &Selects, running: CounterMask) {
        self.selects(regs, state).clear_stale();
        if !running.is_empty() {
            regs.wrmsr(GLOBAL_CTRL, self.layout.counters.bits());
        }
    }

    fn disable_all(&self, regs: &impl Registers, _state: &Selects, _running: CounterMask) {
        regs.wrmsr(GLOBAL_CTRL, 0);
    }

    fn reset(&self, regs: &impl Registers, state: &Selects) {
        regs.wrmsr(GLOBAL_CTRL, 0);
        for counter in self.layout.counters.iter() {
            self.selects(regs, state).clear(counter);
        }
        if GlobalStatus::from_raw(regs.rdmsr(GLOBAL_STATUS)).ctr_frz() {
            regs.wrmsr(GLOBAL_STATUS_RESET, GlobalStatus::CTR_FRZ_MASK);
        }
    }

    fn status(&self, regs: &impl Registers) -> CounterMask {
        // The other bits belong to other drivers, or to nobody.
        CounterMask::from_bits(regs.rdmsr(GLOBAL_STATUS)) & self.layout.counters
    }

    fn acknowledge(&self, regs: &impl Registers, counters: CounterMask) {
        regs.wrmsr(GLOBAL_STATUS_RESET, counters.bits());
    }
}
