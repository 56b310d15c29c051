// SPDX-License-Identifier: GPL-2.0

//! Intel, from Haswell to Emerald Rapids.

mod models;
mod regs;
#[cfg(CONFIG_KUNIT = "y")]
mod tests;

use super::{
    counter::{Counter, CounterSet, Kind},
    hal::{Demands, Hal, Layout, Registers, Select},
    probe::{Host, Unsupported},
    schedule::Need,
};
use crate::sys::{
    compat,
    local::Local,
    msr::Msr,
    perf::{Cache, Generic},
};
use kernel::{error::Result, prelude::Zeroable};
use models::Model;
use regs::*;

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

/// On Skylake, transactions use this counter unless they are made to abort.
const TSX_COUNTER: u32 = 3;

fn low_bits(count: u32) -> u32 {
    1u32.checked_shl(count).map_or(u32::MAX, |bit| bit - 1)
}

fn to_global(counters: CounterSet) -> u64 {
    let (general, fixed) = (counters.general_mask() as u16, counters.fixed_mask() as u16);
    Global::zeroed()
        .with_general(general)
        .with_fixed(fixed)
        .into_raw()
}

pub(super) struct Intel {
    layout: Layout,
    /// `None` for an unlisted model.
    listed: Option<&'static Model>,
    /// Which of [`ARCHITECTURAL`] this part has.
    architectural: u32,
    full_width_writes: bool,
    any_thread: bool,
    tsx_force_abort: bool,
    smt: bool,
}

impl Intel {
    pub(super) fn probe(regs: &impl Registers, host: &Host) -> Result<Self, Unsupported> {
        let [eax, missing_events, fixed_bits, edx] = regs.cpuid(0xa);
        let (perfmon, fixed) = (PerfMon::from_raw(eax), FixedPerfMon::from_raw(edx));
        let (version, width) = (perfmon.version().get(), perfmon.width().get());
        let extended = ExtendedFeatures::from_raw(regs.cpuid(7)[3]);
        let listed = models::find(host.identity.family, host.identity.model);

        let refusals = [
            (
                version == 0 || perfmon.counters() == 0 || !(32..64).contains(&width),
                Unsupported::NoCounters,
            ),
            (version == 1, Unsupported::TooOld),
            (extended.hybrid(), Unsupported::Hybrid),
            (version >= 6 && host.built_in, Unsupported::Unreservable),
            (
                listed.is_none() && !host.unlisted_cpu,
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
                counters: CounterSet::new(general, fixed_counters),
                width,
                max_period: (1 << if full_width_writes { width - 1 } else { 31 }) - 1,
                global: true,
            },
            listed,
            architectural: low_bits(perfmon.event_bits().get()) & !missing_events,
            full_width_writes,
            any_thread: version >= 3 && !fixed.any_thread_deprecated(),
            tsx_force_abort: extended.tsx_force_abort() && !extended.rtm_always_abort(),
            smt: host.smt,
        })
    }

    fn model(&self) -> &'static Model {
        self.listed.unwrap_or(&models::ARCHITECTURAL)
    }

    fn architectural_events(&self) -> impl Iterator<Item = (Generic, u64)> {
        let present = self.architectural;
        ARCHITECTURAL
            .into_iter()
            .zip(0..)
            .filter(move |(_, bit)| present >> bit & 1 != 0)
            .map(|(event, _)| event)
    }

    fn force_abort(&self, regs: &impl Registers, on: bool) {
        if self.tsx_force_abort {
            let value = TsxForceAbort::from_raw(regs.rdmsr(TSX_FORCE_ABORT));
            regs.wrmsr(TSX_FORCE_ABORT, value.with_rtm_force_abort(on).into_raw());
        }
    }

    fn control_fixed(
        regs: &impl Registers,
        shadow: &Local<u64>,
        number: u32,
        control: FixedControl,
    ) {
        shadow.set((shadow.get() & !FixedControl::ALL.at(number)) | control.at(number));
        regs.wrmsr(FIXED_CTR_CTRL, shadow.get());
    }
}

impl Hal for Intel {
    /// [`FIXED_CTR_CTRL`].
    type Shadow = Local<u64>;

    const MASKS_LVTPC: bool = true;
    const SELECTS_STAND_ALONE: bool = true;

    fn name(&self) -> &'static str {
        self.model().name
    }

    fn layout(&self) -> &Layout {
        &self.layout
    }

    fn config_mask(&self) -> u64 {
        Select::COMMON | Select::zeroed().with_any(self.any_thread).into_raw()
    }

    fn generic_events(&self) -> impl Iterator<Item = (Generic, u64)> {
        let code = self.model().ref_cycles;
        let ref_cycles = self
            .demands(Select::from_raw(code))
            .ok()
            .map(|_| (Generic::RefCycles, code));
        self.architectural_events().chain(ref_cycles)
    }

    fn cache_events(&self) -> &'static [(Cache, u64)] {
        self.model().cache
    }

    fn demands(&self, config: Select) -> Result<Demands> {
        let (model, code) = (self.model(), config.into_raw() as u16);
        // A fixed counter has no edge, invert or count mask.
        let plain = config.with_any(false).into_raw();
        let fixed = model
            .fixed
            .iter()
            .find(|&&(own, _)| u64::from(own) == plain);
        let restriction = model
            .restricted
            .iter()
            .find(|(events, _)| events.contains(code));

        let on_general = match self.listed {
            // Code 0 counts nothing anywhere. Tools use it to see whether a PMU opens at all.
            Some(_) => config.event() != 0 || code == 0,
            None => self.architectural_events().any(|(_, own)| own == plain),
        };
        let general = if on_general {
            restriction.map_or(u32::MAX, |&(_, mask)| mask)
        } else {
            0
        };
        let allowed = self.layout.counters
            & CounterSet::new(general, fixed.map_or(0, |&(_, number)| 1 << number));

        let leaks = self.smt
            && model
                .leak_to_sibling
                .is_some_and(|events| events.contains(code));
        if allowed.is_empty() || leaks || model.extra_register.contains(&code) {
            return Err(compat::eopnotsupp());
        }
        let demands = Demands::on(Need::one_of(allowed));
        Ok(
            match model
                .period_floors
                .iter()
                .find(|(events, ..)| events.contains(code))
            {
                Some(&(_, min_period, period_zeros)) => Demands {
                    min_period,
                    period_zeros,
                    ..demands
                },
                None => demands,
            },
        )
    }

    /// The full-width addresses would reserve nothing.
    fn reserved_as(&self, number: u32) -> (Msr, Msr) {
        (Pmc::at(number), PerfEvtSel::at(number))
    }

    fn switches(&self) -> impl Iterator<Item = (Msr, u64)> {
        let counters = self.layout.counters;
        let modes = FixedControl::zeroed().with_os(true).with_usr(true);
        let fixed = (
            FIXED_CTR_CTRL,
            (0..FIXED_COUNTERS).fold(0, |bits, number| bits | modes.at(number)),
        );
        (0..counters.general().len())
            .map(|number| (PerfEvtSel::at(number), Select::EN_MASK))
            .chain(counters.fixed().first().map(|_| fixed))
    }

    fn rdpmc_index(&self, counter: Counter) -> u32 {
        match counter.kind() {
            Kind::General(number) => number,
            Kind::Fixed(number) => RDPMC_FIXED | number,
        }
    }

    fn write(&self, regs: &impl Registers, counter: Counter, _select: Select, value: u64) {
        let msr = match counter.kind() {
            Kind::General(number) if self.full_width_writes => FullWidthPmc::at(number),
            Kind::General(number) => Pmc::at(number),
            Kind::Fixed(number) => FixedCtr::at(number),
        };
        regs.wrmsr(msr, value);
    }

    fn select(&self, regs: &impl Registers, shadow: &Local<u64>, counter: Counter, select: Select) {
        match counter.kind() {
            Kind::General(number) => {
                if number == TSX_COUNTER {
                    self.force_abort(regs, true);
                }
                regs.wrmsr(PerfEvtSel::at(number), select.into_raw());
            }
            Kind::Fixed(number) => {
                let control = FixedControl::zeroed()
                    .with_os(select.os())
                    .with_usr(select.usr())
                    .with_any(select.any())
                    .with_pmi(select.int());
                Self::control_fixed(regs, shadow, number, control);
            }
        }
    }

    fn deselect(
        &self,
        regs: &impl Registers,
        shadow: &Local<u64>,
        counter: Counter,
        _select: Select,
    ) {
        match counter.kind() {
            Kind::General(number) => {
                regs.wrmsr(PerfEvtSel::at(number), 0);
                if number == TSX_COUNTER {
                    self.force_abort(regs, false);
                }
            }
            Kind::Fixed(number) => {
                Self::control_fixed(regs, shadow, number, FixedControl::zeroed())
            }
        }
    }

    fn reset(&self, regs: &impl Registers) {
        if Global::from_raw(regs.rdmsr(GLOBAL_STATUS)).ctr_frz() {
            regs.wrmsr(GLOBAL_STATUS_RESET, Global::CTR_FRZ_MASK);
        }
    }

    fn gate(&self, regs: &impl Registers, counters: CounterSet) {
        regs.wrmsr(GLOBAL_CTRL, to_global(counters));
    }

    fn status(&self, regs: &impl Registers) -> CounterSet {
        // The other bits belong to other drivers, or to nobody.
        let status = Global::from_raw(regs.rdmsr(GLOBAL_STATUS));
        CounterSet::new(status.general().into(), status.fixed().into()) & self.layout.counters
    }

    fn acknowledge(&self, regs: &impl Registers, counters: CounterSet) {
        regs.wrmsr(GLOBAL_STATUS_RESET, to_global(counters));
    }
}
