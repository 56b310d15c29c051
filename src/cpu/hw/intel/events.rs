// SPDX-License-Identifier: GPL-2.0

//! Which events an Intel CPU has, and how one is encoded for it.

use super::{
    config::{IntelConfig, More},
    cores::kind,
    extra::{Extra, LOAD_LATENCY_BITS},
    part::Intel,
    pebs::Pebs,
    selects::{Tenant, CHECKPOINTED_COUNTER, TSX_COUNTER},
    sides::Side,
    topdown::{self, Saved, SLOTS, SLOTS_CODE},
};
use crate::assign::Constraint;
use crate::counter::CounterMask;
use crate::cpu::hw::{
    encode,
    events::{Code, Encoding, Events, Named, PeriodRange},
    lbr::Lbr,
    refusal::Refusal,
    select::{Select, COMMON_FIELDS},
};
use crate::format::Field;
use crate::sys::perf::{self, Attr, Cache, Generic};
use kernel::alloc::{flags::GFP_KERNEL, AllocError, KVec};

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

/// The codes of those that follow, which perf has no generic name for: the slots, four categories
/// of top-down, and the branches that are recorded.
const LATER_ARCHITECTURAL: [u64; 6] = [0x01a4, 0x02a4, 0x0073, 0x019c, 0x02c2, 0x01e4];

/// perf's name for the fixed counter of reference cycles.
const FIXED_REF_CYCLES: u64 = 0x0300;

/// How many bits a write to a counter keeps, unless writes have the full width.
const NARROW_WRITE: u32 = 32;

/// In `config1` of `slots`.
const METRICS_CLEAR: u64 = 1;

/// The hardware has 32 bits for what a counter is loaded with.
const LONGEST_RELOADED_PERIOD: u64 = i32::MAX as u64;

/// With a shorter period, an overflow could abort the same transaction for ever.
const SHORTEST_CHECKPOINTED_PERIOD: u64 = 0x7fff_ffff;

impl Intel {
    /// Those of some events, in the order of their bits from `first` on, that CPUID lists.
    fn listed_in_cpuid<T>(
        &self,
        first: usize,
        events: impl IntoIterator<Item = T>,
    ) -> impl Iterator<Item = T> {
        let present = self.architectural;
        let events = events.into_iter().zip(first..);
        events.filter_map(move |(event, bit)| (present >> bit & 1 != 0).then_some(event))
    }

    fn architectural_events(&self) -> impl Iterator<Item = (Generic, u64)> {
        self.listed_in_cpuid(0, ARCHITECTURAL)
    }

    fn is_architectural(&self, config: u64) -> bool {
        let later = self.listed_in_cpuid(ARCHITECTURAL.len(), LATER_ARCHITECTURAL);
        let mut codes = self
            .architectural_events()
            .map(|(_, code)| code)
            .chain(later);
        codes.any(|code| code == config)
    }

    /// What `perf mem` and `perf c2c` look for.
    fn memory_events(&self) -> impl Iterator<Item = Named> {
        /// In cycles: every load.
        const LEAST_LATENCY: u64 = 3;

        let sampling = self
            .kind()
            .sampling
            .filter(|_| self.pebs.as_ref().is_ok_and(Pebs::tells_accesses));
        sampling
            .and_then(|own| own.named)
            .into_iter()
            .flat_map(|[loads, stores]| {
                let mut loads = Named::new("mem-loads", loads.into());
                loads.code.config1 = LEAST_LATENCY;
                [loads, Named::new("mem-stores", stores.into())]
            })
    }

    /// The counters that count `select` correctly.
    fn counters_for(&self, select: Select) -> CounterMask {
        let (kind, code) = (self.kind(), select.code());
        // A fixed counter has no edge, invert, count mask or filter for transactions.
        let plain = select.with_any(false).into_raw();
        let fixed = kind
            .fixed
            .iter()
            .copied()
            .flatten()
            .find(|&&(own, _)| u64::from(own) == plain);
        let on_general = match self.listed {
            // Code 0 counts nothing anywhere. Tools use it to see whether a PMU opens at all.
            Some(_) => select.event() != 0 || code == 0,
            None => self.is_architectural(plain),
        };
        let general = match on_general {
            true => kind::rule_for(kind.constraints, code).unwrap_or(kind::ANY),
            false => 0,
        };
        self.counters.layout.counters
            & CounterMask::new(general, fixed.map_or(0, |&(_, number)| 1 << number))
    }

    fn periods_for(&self, select: Select) -> PeriodRange {
        let width = if self.full_width_writes {
            self.counters.layout.width()
        } else {
            NARROW_WRITE
        };
        let (range, code) = (PeriodRange::of_width(width), select.code());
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

    /// Whether the administrator would rather keep transactions than the counter that they corrupt.
    fn spares_transactions(&self) -> bool {
        let Some(own) = &self.allow_tsx_force_abort else {
            return false;
        };
        !(own.is_on.get()
            && self
                .built_in_tsx_toggle
                .is_none_or(|toggle| toggle.get() != 0))
    }

    /// The counters for an event with this select, its filters included.
    fn constraint(&self, select: Select, attr: &Attr) -> Result<CounterMask, Refusal> {
        let mut counters = self.counters_for(select);
        if counters.is_empty() {
            return Err(self
                .listed
                .map_or(Refusal::Unlisted, |_| Refusal::NoCounter));
        }
        if (select.in_tx() || select.in_tx_cp()) && select.any() {
            return Err(Refusal::AnyThreadInTransaction);
        }
        if select.in_tx_cp() {
            if attr.is_sampling() && attr.fixed_period() < Some(SHORTEST_CHECKPOINTED_PERIOD) {
                return Err(Refusal::CheckpointedPeriod);
            }
            counters = counters & CounterMask::new(1 << CHECKPOINTED_COUNTER, 0);
            if counters.is_empty() {
                return Err(Refusal::CheckpointedCounter);
            }
        }
        if !attr.counts_kernel() {
            counters = counters & CounterMask::new(self.kind().user_only, u32::MAX);
        }
        if self.spares_transactions() {
            counters = counters - CounterMask::new(1 << TSX_COUNTER, 0);
        }
        Ok(counters)
    }

    /// Has the branch records count an event, or the hardware reload it, if `attr` asks for that.
    #[cold]
    fn tie(&self, event: &mut Encoding<IntelConfig>, attr: &Attr) -> Result<(), Refusal> {
        let config = &mut event.config;
        if attr.branch_request().is_some_and(|own| own.counters()) {
            let counters = self.lbr.as_ref().map_or(CounterMask::EMPTY, Lbr::counters);
            if counters.is_empty() {
                return Err(Refusal::BranchCounters);
            } else if encode::requested(self, attr)?.config >> u16::BITS != 0 {
                return Err(Refusal::FilteredBranchCounter);
            }
            config.set_select(config.select().with_branch_counter(true));
            event.constraint.narrow(counters);
        }
        if attr.config2() != 0 {
            if attr
                .fixed_period()
                .is_none_or(|own| own > LONGEST_RELOADED_PERIOD)
                || attr.precision() > 2
            {
                return Err(Refusal::ReloadPeriod);
            }
            event.constraint.narrow(self.features.reloaded);
            if event.constraint.counters().is_empty() {
                return Err(Refusal::NoReloadCounter);
            }
            event.periods.max = event.periods.max.min(LONGEST_RELOADED_PERIOD);
            config.more = More::Reloaded;
        }
        Ok(())
    }
}

impl Events for Intel {
    type Config = IntelConfig;

    fn format(&self) -> impl Iterator<Item = Field> {
        let kind = self.kind();
        let optional = [
            (true, Field::new("pc", Select::PC_MASK)),
            (self.any_thread, Field::new("any", Select::ANY_MASK)),
            (
                self.features.select.equal(),
                Field::new("eq", Select::EQUAL_MASK),
            ),
            (self.tsx, Field::new("in_tx", Select::IN_TX_MASK)),
            (self.tsx, Field::new("in_tx_cp", Select::IN_TX_CP_MASK)),
            // perf's lists of events have this name for the off-module registers too.
            (
                kind.off_core.is_some() || kind.off_module.is_some(),
                Field::of_config1("offcore_rsp", u64::MAX),
            ),
            (
                kind.off_module.is_some(),
                Field::of_config1("offmodule_rsp", u64::MAX),
            ),
            (
                self.features.clears_metrics,
                Field::of_config1("metrics_clear", METRICS_CLEAR),
            ),
            (
                !self.features.reloading.is_empty(),
                Field::of_config2("acr_mask", u64::MAX),
            ),
            (
                kind.load_latency.is_some(),
                Field::of_config1("ldlat", LOAD_LATENCY_BITS),
            ),
            (
                !kind.front_end.is_empty(),
                Field::of_config1("frontend", 0xff_ffff),
            ),
            (
                kind.snoop.is_some(),
                Field::of_config1("snoop_rsp", u64::MAX),
            ),
        ];
        let umask = match self.features.select.umask2() {
            true => Select::UMASK_MASK | Select::UMASK2_MASK,
            false => Select::UMASK_MASK,
        };
        [
            Field::new("event", Select::EVENT_MASK),
            Field::new("umask", umask),
        ]
        .into_iter()
        .chain(COMMON_FIELDS)
        .chain(
            optional
                .into_iter()
                .filter_map(|(present, field)| present.then_some(field)),
        )
    }

    fn config_bits(&self) -> u64 {
        self.config_bits
    }

    fn generic_events(&self) -> impl Iterator<Item = (Generic, u64)> {
        let code = self
            .architectural_events()
            .find(|&(event, _)| event == Generic::BusCycles && self.kind().has_general_ref_cycles)
            .map_or(FIXED_REF_CYCLES, |(_, code)| code);
        let has_ref_cycles = !self.counters_for(Select::from_raw(code)).is_empty();
        self.architectural_events()
            .chain(has_ref_cycles.then_some((Generic::RefCycles, code)))
    }

    fn cache_events(&self) -> impl Iterator<Item = (Cache, Code)> {
        let kind = self.kind();
        let (config, responses): (u64, &[_]) = match (&kind.off_core, &kind.off_module) {
            (Some(own), _) => (own.codes[0].into(), own.cache),
            (_, Some(own)) => (own.first_code().into(), own.cache),
            _ => (0, &[]),
        };
        let off_core = responses
            .iter()
            .map(move |&(event, config1)| (event, Code { config, config1 }));
        kind.cache
            .iter()
            .map(|&(event, config)| (event, config.into()))
            .chain(off_core)
    }

    fn meaningless_cache_events(&self) -> &[Cache] {
        self.kind().meaningless_cache
    }

    fn named_events(&self, smt: bool) -> Result<KVec<Named>, AllocError> {
        let kind = self.kind();
        let transactional = if self.tsx { kind.transactional } else { &[] };
        let mut all = topdown::named(&kind.topdown, self.features.metrics, smt && self.any_thread)?;
        for event in self.memory_events() {
            all.push(event, GFP_KERNEL)?;
        }
        for events in [kind.named].iter().chain(transactional) {
            all.extend_from_slice(events, GFP_KERNEL)?;
        }
        Ok(all)
    }

    fn encode(&self, attr: &Attr) -> Result<Encoding<IntelConfig>, Refusal> {
        let code = encode::requested(self, attr)?;
        // KVM asks for these for a guest's own PEBS and LBRs, which need the built-in driver.
        if !attr.counts_host() && (attr.precision() != 0 || attr.branch_request().is_some()) {
            return Err(Refusal::GuestRecording);
        }
        let (kind, asked) = (self.kind(), Select::from_raw(code.config));
        let is_slots = self.features.metrics != 0 && asked.code() == SLOTS_CODE;
        let clears = is_slots && self.features.clears_metrics && code.config1 == METRICS_CLEAR;
        let config1 = if clears { 0 } else { code.config1 };
        let extra = Extra::of(kind, self.extra_registers, asked.code(), config1)?;
        let metric = topdown::metric(asked.code(), self.features.metrics);
        if (is_slots || metric.is_some()) && code.config != asked.code().into() {
            return Err(Refusal::FilteredTopdown);
        }
        // Pin control drives a signal on the board, which is not a task's to drive. The built-in
        // driver ignores it too.
        let select = match &self.pebs {
            Ok(pebs) if attr.precision() != 0 => pebs.precise_twin(asked.with_pc(false), attr),
            _ => asked.with_pc(false),
        };
        let (counters, more) = match metric {
            Some(_) if attr.is_sampling() => return Err(Refusal::SampledMetric),
            Some(counter) => (counter.into(), More::Metric),
            None if is_slots && !attr.is_sampling() => {
                (SLOTS.into(), More::Slots(Saved::default()))
            }
            None => (self.constraint(select, attr)?, More::Nothing),
        };
        let side = Side::of(attr);
        let select = encode::with_controls(select, attr, side.is_some());
        let leaks = kind
            .leak_to_sibling
            .is_some_and(|events| events.contains(select.code()));
        let mut event = Encoding {
            config: IntelConfig::new(
                // The bit of `any` has that meaning there.
                select.with_any(select.any() || (clears && !attr.is_sampling())),
                Tenant::new(attr.counts_guests()),
                // A metric has no bit to close, and follows its leader.
                side.filter(|_| metric.is_none()).unwrap_or_default(),
                (more, extra),
                leaks,
            ),
            constraint: Constraint::one_of(counters).into(),
            periods: self.periods_for(select),
            counts_kernel: select.os() && metric.is_none(),
            // The core's other thread goes on in user mode meanwhile.
            counts_handler: (select.os() || select.any()) && metric.is_none(),
        };
        if attr.depends_on_group() {
            self.tie(&mut event, attr)?;
        }
        Ok(event)
    }

    fn reloading_counters(&self) -> CounterMask {
        self.features.reloading
    }

    fn reload_itself(&self, config: &mut IntelConfig) {
        // It sets no status bit, so nobody would know what an interrupt was for.
        config.set_select(config.select().with_int(false));
        config.reloads_itself = true;
    }

    fn hide_from_rdpmc(&self, config: &mut IntelConfig) -> bool {
        let can = self.features.select.user_disable();
        if can {
            config.set_select(config.select().with_user_disable(true));
        }
        can
    }

    fn admit(&self, config: &IntelConfig, leader: Option<&IntelConfig>) -> Result<(), Refusal> {
        // The core's other thread may be running anyone's task.
        if config.select().any() && !matches!(config.more, More::Slots(_)) {
            perf::allow_cpu().map_err(|_| Refusal::AnyThreadDenied)?;
        }
        match (&config.more, leader.map(|leader| &leader.more)) {
            (More::Metric, Some(More::Slots(_))) => Ok(()),
            (More::Metric, _) => Err(Refusal::MetricWithoutSlots),
            _ => Ok(()),
        }
    }
}
