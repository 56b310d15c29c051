// SPDX-License-Identifier: GPL-2.0

//! Which events an AMD CPU has, and how one is encoded for it.

use super::{
    cores,
    counters::{EVENT, MERGE},
    part::Amd,
    regs::WIDTH,
};
use crate::assign::Constraint;
use crate::counter::CounterMask;
use crate::cpu::hw::{
    encode,
    events::{Code, Encoding, Events, PeriodRange},
    refusal::Refusal,
    select::{Select, COMMON_FIELDS},
};
use crate::format::Field;
use crate::sys::perf::{Attr, Cache, EventType, Generic};

/// In the `config` of `ibs_op`: count operations, not cycles.
const IBS_OPERATIONS: u64 = 1 << 19;
const EVEN_COUNTERS: u64 = 0x5555;

impl Events for Amd {
    type Config = Select;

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
        let all = self.counters.layout.counters;
        let constraint = match self.counters.needs_pair(select) {
            true => Constraint::pair(CounterMask::from_bits(EVEN_COUNTERS & (all.bits() >> 1))),
            false => Constraint::one_of(all),
        };
        Ok(Encoding {
            config: select,
            constraint: constraint.into(),
            periods: PeriodRange::of_width(WIDTH),
            counts_kernel: select.os(),
            counts_handler: select.os(),
        })
    }
}
