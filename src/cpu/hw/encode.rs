// SPDX-License-Identifier: GPL-2.0

//! The part of encoding an event that both vendors share.

use super::{
    events::{Code, Events},
    refusal::Refusal,
    select::Select,
};
use crate::sys::perf::{Attr, Cache, EventType};

/// The fields that the driver sets from the rest of an event's attributes.
const CONTROL: u64 = Select::USR_MASK | Select::OS_MASK | Select::INT_MASK | Select::EN_MASK;

/// What no CPU's caches do.
const MEANINGLESS: [Cache; 5] = [
    Cache::L1I.writes(),
    Cache::ITLB.writes(),
    Cache::ITLB.prefetches(),
    Cache::BPU.writes(),
    Cache::BPU.prefetches(),
];

fn cache_event(hw: &impl Events, event: Cache) -> Result<Code, Refusal> {
    if MEANINGLESS
        .iter()
        .any(|&own| event == own || event == own.misses())
        || hw.meaningless_cache_events().contains(&event)
    {
        return Err(Refusal::MeaninglessCache);
    }
    let found = hw.cache_events().find(|&(own, _)| own == event);
    found.map(|(_, code)| code).ok_or(Refusal::AbsentGeneric)
}

/// What `attr` asks to have counted. Fails if it has a field that means nothing to the event.
pub(super) fn requested(hw: &impl Events, attr: &Attr) -> Result<Code, Refusal> {
    let event_type = attr.event_type().map_err(|_| Refusal::UndefinedGeneric)?;
    let code = match event_type {
        EventType::Raw(config) => Code {
            // Libraries such as libpfm set these, and expect them to be ignored.
            config: config & !CONTROL,
            config1: attr.config1(),
        },
        EventType::Generic(event) => {
            let found = hw.generic_events().find(|&(own, _)| own == event);
            found.ok_or(Refusal::AbsentGeneric)?.1.into()
        }
        EventType::Cache(event) => cache_event(hw, event)?,
    };
    let has_unused_config1 = attr.config1() != 0 && !matches!(event_type, EventType::Raw(_));
    let has_unused_config2 = attr.config2() != 0 && hw.reloading_counters().is_empty();
    let [xmm, user_xmm] = attr.names_xmm();
    let refusals = [
        (code.config & !hw.config_bits() != 0, Refusal::UnknownBits),
        (
            xmm && attr.precision() == 0 || user_xmm,
            Refusal::XmmRegisters,
        ),
        (
            has_unused_config1 || has_unused_config2 || attr.has_later_config(),
            Refusal::UnusedConfig,
        ),
    ];
    refusals
        .into_iter()
        .find(|&(applies, _)| applies)
        .map_or(Ok(code), |(_, reason)| Err(reason))
}

/// The whole value of the select register, for a counter that is to count if `counts_at_all`.
pub(super) fn with_controls(select: Select, attr: &Attr, counts_at_all: bool) -> Select {
    select
        .with_usr(counts_at_all && attr.counts_user())
        .with_os(counts_at_all && attr.counts_kernel())
        // An event that only counts needs the interrupt too, before its counter can wrap twice.
        .with_int(true)
        .with_en(true)
}
