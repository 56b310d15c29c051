// SPDX-License-Identifier: GPL-2.0

//! AMD Zen.
//!
//! Zen 4 brought PerfMonV2, with its global control and status registers. Before that, and under
//! hypervisors that hide it, each counter stands alone.

use super::{
    counter::{Counter, CounterSet, MAX_GENERAL},
    hal::{Demands, Hal, Layout, Registers, Select},
    probe::{Host, Unsupported},
    schedule::Need,
};
use crate::sys::{
    compat,
    msr::{Msr, MsrArray},
    perf::{Cache, Generic},
};
use kernel::{bitfield, error::Result, macros::kunit_tests};

type PerfCtl = MsrArray<0xc001_0200, 2, MAX_GENERAL>;
type PerfCtr = MsrArray<0xc001_0201, 2, MAX_GENERAL>;
/// Read-only.
const GLOBAL_STATUS: Msr = Msr::at::<0xc000_0300>();
const GLOBAL_CTL: Msr = Msr::at::<0xc000_0301>();
/// Write-only.
const GLOBAL_STATUS_CLR: Msr = Msr::at::<0xc000_0302>();

bitfield! {
    /// CPUID leaf 0x80000001, `ecx`.
    struct Features(u32) {
        23:23 perf_ctr_ext_core => bool;
    }
}

bitfield! {
    /// CPUID leaf 0x80000022, `eax`.
    struct PerfMonFeatures(u32) {
        0:0 perf_mon_v2 => bool;
    }
}

bitfield! {
    /// CPUID leaf 0x80000022, `ebx`.
    struct PerfMonSizes(u32) {
        3:0 num_perf_ctr_core;
    }
}

const WIDTH: u32 = 48;

/// Retired floating-point operations: more in a cycle than one counter can add.
const FLOPS: u64 = 0x003;
/// On an odd counter, this event joins it to the one below as its top 16 bits.
const MERGE: u64 = Select::EVENT_MASK | Select::EVENT_HIGH_MASK;
const EVEN_COUNTERS: u32 = 0x555;

/// What every Zen has, and all that an unlisted one is trusted with.
const BASIC: &[(Generic, u64)] = &[
    (Generic::Cycles, 0x76),
    (Generic::Instructions, 0xc0),
    (Generic::Branches, 0xc2),
    (Generic::BranchMisses, 0xc3),
];
const L2: &[(Generic, u64)] = &[
    (Generic::CacheReferences, 0xff60),
    (Generic::CacheMisses, 0x0964),
];
const ZEN1: &[(Generic, u64)] = &[
    (Generic::StalledFrontend, 0x0287),
    (Generic::StalledBackend, 0x0187),
];
const ZEN2: &[(Generic, u64)] = &[(Generic::StalledFrontend, 0xa9)];
const ZEN4: &[(Generic, u64)] = &[
    (Generic::StalledFrontend, 0xa9),
    (Generic::RefCycles, 0x1_0000_0120),
];

const CACHE: &[(Cache, u64)] = &[
    (Cache::L1D, 0x0040),
    (Cache::L1D.misses(), 0xc860),
    (Cache::L1D.prefetches(), 0xff5a),
    (Cache::L1I, 0x0080),
    (Cache::L1I.misses(), 0x0081),
    (Cache::DTLB, 0xff45),
    (Cache::DTLB.misses(), 0xf045),
    (Cache::ITLB, 0x0084),
    (Cache::ITLB.misses(), 0xff85),
    (Cache::BPU, 0x00c2),
    (Cache::BPU.misses(), 0x00c3),
];

/// A generation's name, and its events beyond [`BASIC`] and [`L2`].
type Generation = (&'static str, &'static [(Generic, u64)]);

fn generation(family: u32, model: u32) -> Option<Generation> {
    Some(match (family, model) {
        (0x17, 0x00..=0x2f | 0x50..=0x5f) => ("zen1", ZEN1),
        (0x17, 0x30..=0x4f | 0x60..=0x7f | 0x90..=0x91 | 0xa0..=0xaf) => ("zen2", ZEN2),
        (0x19, 0x00..=0x0f | 0x20..=0x5f) => ("zen3", ZEN2),
        (0x19, 0x10..=0x1f | 0x60..=0xaf) => ("zen4", ZEN4),
        (0x1a, 0x00..=0x2f | 0x40..=0x4f | 0x60..=0x7f | 0xd0..=0xd7) => ("zen5", ZEN4),
        _ => return None,
    })
}

fn needs_pair(select: Select) -> bool {
    select.into_raw() & MERGE == FLOPS
}

fn number(counter: Counter) -> u32 {
    counter.slot() as u32
}

pub(super) struct Amd {
    layout: Layout,
    /// `None` for an unlisted model.
    generation: Option<Generation>,
}

impl Amd {
    pub(super) fn probe(regs: &impl Registers, host: &Host) -> Result<Self, Unsupported> {
        let id = host.identity;
        if id.family < 0x17 {
            return Err(Unsupported::TooOld);
        }
        let [features, sizes, ..] = regs.cpuid(0x8000_0022);
        let global = PerfMonFeatures::from_raw(features).perf_mon_v2();
        let count = if global {
            PerfMonSizes::from_raw(sizes).num_perf_ctr_core().get()
        } else {
            6
        };
        if count == 0 || !Features::from_raw(regs.cpuid(0x8000_0001)[2]).perf_ctr_ext_core() {
            return Err(Unsupported::NoCounters);
        }
        let generation = generation(id.family, id.model);
        if generation.is_none() && !host.unlisted_cpu {
            return Err(Unsupported::Unlisted);
        }
        let counters = CounterSet::new((1 << count) - 1, 0);
        let layout = Layout {
            counters,
            width: WIDTH,
            max_period: (1 << (WIDTH - 1)) - 1,
            global,
        };
        Ok(Self { layout, generation })
    }
}

impl Hal for Amd {
    type Shadow = ();

    const MASKS_LVTPC: bool = false;
    /// A pair has two.
    const SELECTS_STAND_ALONE: bool = false;

    fn name(&self) -> &'static str {
        self.generation.map_or("unlisted", |(name, _)| name)
    }

    fn layout(&self) -> &Layout {
        &self.layout
    }

    fn config_mask(&self) -> u64 {
        Select::COMMON | Select::EVENT_HIGH_MASK
    }

    fn generic_events(&self) -> impl Iterator<Item = (Generic, u64)> {
        let listed = self
            .generation
            .into_iter()
            .flat_map(|(_, own)| L2.iter().chain(own));
        BASIC.iter().chain(listed).copied()
    }

    fn cache_events(&self) -> &'static [(Cache, u64)] {
        self.generation.map_or(&[], |_| CACHE)
    }

    fn demands(&self, config: Select) -> Result<Demands> {
        let raw = config.into_raw();
        let known = self.generation.is_some() || BASIC.iter().any(|&(_, code)| code == raw);
        // A user's merge event would change the counter below it, which is another event's.
        if !known || raw & MERGE == MERGE {
            return Err(compat::eopnotsupp());
        }
        let all = self.layout.counters;
        Ok(Demands::on(match needs_pair(config) {
            true => Need::pair(CounterSet::new(
                EVEN_COUNTERS & (all.general_mask() >> 1),
                0,
            )),
            false => Need::one_of(all),
        }))
    }

    fn reserved_as(&self, number: u32) -> (Msr, Msr) {
        (PerfCtr::at(number), PerfCtl::at(number))
    }

    fn switches(&self) -> impl Iterator<Item = (Msr, u64)> {
        self.layout
            .counters
            .iter()
            .map(|counter| (PerfCtl::at(number(counter)), Select::EN_MASK))
    }

    fn rdpmc_index(&self, counter: Counter) -> u32 {
        number(counter)
    }

    fn write(&self, regs: &impl Registers, counter: Counter, select: Select, value: u64) {
        // The top half first: all ones, so that the pair overflows when the bottom half does.
        if needs_pair(select) {
            regs.wrmsr(PerfCtr::at(number(counter.partner())), u16::MAX.into());
        }
        regs.wrmsr(PerfCtr::at(number(counter)), value);
    }

    fn select(&self, regs: &impl Registers, (): &(), counter: Counter, select: Select) {
        // The pair must be joined before it counts, and as long as it does.
        if needs_pair(select) {
            regs.wrmsr(
                PerfCtl::at(number(counter.partner())),
                MERGE | Select::EN_MASK,
            );
        }
        regs.wrmsr(PerfCtl::at(number(counter)), select.into_raw());
    }

    fn deselect(&self, regs: &impl Registers, (): &(), counter: Counter, select: Select) {
        regs.wrmsr(PerfCtl::at(number(counter)), 0);
        if needs_pair(select) {
            regs.wrmsr(PerfCtl::at(number(counter.partner())), 0);
        }
    }

    fn gate(&self, regs: &impl Registers, counters: CounterSet) {
        regs.wrmsr(GLOBAL_CTL, counters.general_mask().into());
    }

    fn status(&self, regs: &impl Registers) -> CounterSet {
        // Some microcode sets reserved bits.
        CounterSet::new(regs.rdmsr(GLOBAL_STATUS) as u32, 0) & self.layout.counters
    }

    fn acknowledge(&self, regs: &impl Registers, counters: CounterSet) {
        regs.wrmsr(GLOBAL_STATUS_CLR, counters.general_mask().into());
    }
}

#[kunit_tests(rpmu_amd)]
mod tests {
    use super::*;
    use crate::cpu::script::Script;
    use kernel::error::code::ENODEV;

    fn probe(family: u32, model: u32, unlisted_cpu: bool) -> Result<Amd, Unsupported> {
        let (regs, host) = Script::amd(family, model, 6);
        Amd::probe(
            &regs,
            &Host {
                unlisted_cpu,
                ..host
            },
        )
    }

    fn code(amd: &Amd, wanted: Generic) -> Option<u64> {
        amd.generic_events()
            .find(|&(generic, _)| generic == wanted)
            .map(|(_, code)| code)
    }

    #[test]
    fn each_generation_has_its_events() -> Result {
        for (family, model, name, frontend, ref_cycles) in [
            (0x17, 0x01, "zen1", 0x287, None),
            (0x17, 0x31, "zen2", 0xa9, None),
            (0x19, 0x01, "zen3", 0xa9, None),
            (0x19, 0x61, "zen4", 0xa9, Some(0x1_0000_0120)),
            (0x1a, 0x44, "zen5", 0xa9, Some(0x1_0000_0120)),
        ] {
            let amd = probe(family, model, false).map_err(|_| ENODEV)?;
            assert_eq!(amd.name(), name);
            assert_eq!(code(&amd, Generic::StalledFrontend), Some(frontend));
            assert_eq!(code(&amd, Generic::RefCycles), ref_cycles);
        }
        Ok(())
    }

    #[test]
    fn an_unlisted_model_counts_only_the_basics_and_only_if_asked() -> Result {
        assert!(probe(0x15, 0x02, true).err() == Some(Unsupported::TooOld));
        assert!(probe(0x1a, 0x50, false).err() == Some(Unsupported::Unlisted));
        let amd = probe(0x1a, 0x50, true).map_err(|_| ENODEV)?;
        assert_eq!(amd.generic_events().count(), 4);
        assert!(amd.demands(Select::from_raw(0xc0)).is_ok());
        assert!(amd.demands(Select::from_raw(0xff60)).is_err());
        Ok(())
    }

    #[test]
    fn a_pair_needs_both_of_its_counters() -> Result {
        let (regs, host) = Script::amd(0x19, 0x11, 5);
        let amd = Amd::probe(&regs, &host).map_err(|_| ENODEV)?;
        let need = amd.demands(Select::from_raw(0xff03))?.need;
        assert!(need == Need::pair(CounterSet::new(0b00101, 0)));
        assert!(amd.demands(Select::from_raw(0xf_0000_00ff)).is_err());
        Ok(())
    }
}
