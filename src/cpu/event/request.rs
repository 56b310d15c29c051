// SPDX-License-Identifier: GPL-2.0

//! Accepts a new event or refuses it. No register is touched.

use super::{data::Data, ties};
use crate::assign::Assignment;
use crate::cpu::{
    hw::{Config, CounterState, Counters, Encoding, Events, Reading, Refusal, Vendor},
    recording::Recording,
};
use crate::sys::perf::{Attr, EventType, Generic, Request};
use core::num::NonZero;

pub(in crate::cpu) fn accept<V: Vendor>(
    hw: &V,
    request: &Request<'_, Data<V>>,
) -> Result<Data<V>, Refusal> {
    let mut encoding = hw.encode(request.attr())?;
    let leader = request.leader().map(|event| &event.data().recording);
    let mut recording = Recording::new(hw, &mut encoding, request.attr(), leader)?;
    // Refusing an inherited event would fail the fork. Since its parent was admitted, the task may
    // have dropped its rights, or more of the group may have been enabled.
    if !request.is_inherited() {
        admit(hw, request, &encoding, &recording)?;
    }
    if recording.is_tied() || request.members().any(|own| own.data().recording.is_tied()) {
        ties::join(hw, request, &mut encoding, &mut recording)?;
    }
    if let Reading::ShareOf(_) = encoding.config.reading() {
        request.require_leader();
    }
    if let Some(period) = first_period(hw, request.attr()) {
        request.set_first_period(period);
    }
    Ok(Data::new(
        encoding,
        recording,
        hw.counters().layout().mask(),
    ))
}

fn admit<V: Vendor>(
    hw: &V,
    request: &Request<'_, Data<V>>,
    encoding: &Encoding<V::Config>,
    recording: &Recording<V>,
) -> Result<(), Refusal> {
    if let Some(period) = request.attr().fixed_period() {
        encoding.periods.check(period)?;
    }
    let leader = request.leader().map(|event| &event.data().encoding.config);
    hw.admit(&encoding.config, leader)?;
    let others = request.group().map(|event| event.data());
    recording.admit(
        hw,
        others
            .clone()
            .map(|other| (&other.encoding.config, &other.recording)),
    )?;
    let others = others.map(|other| &other.encoding);
    // An event has some counter, and any extra register, on a CPU that has nothing else.
    if others.clone().next().is_none() && !encoding.constraint.counters().is_empty() {
        return Ok(());
    }

    // The whole group must fit on a CPU that has nothing else.
    let mut group = others.chain([encoding]);
    Assignment::find(group.clone().map(|event| event.constraint.get()))
        .ok_or(Refusal::TooFewCounters)?;
    let idle = CounterState::<V>::default();
    group
        .all(|event| hw.counters().claim(&idle, &event.config))
        .then_some(())
        .ok_or(Refusal::TooFewExtraRegisters)
}

/// For an event that asks for a frequency, a guess at its period. perf would begin with 1, and
/// take a burst of NMIs to learn better. It mends a guess that is too high within a tick.
fn first_period(hw: &impl Events, attr: &Attr) -> Option<NonZero<u32>> {
    // How often such events may happen in a second, on a slow CPU that is half idle.
    const EVERY_CYCLE: u32 = 500_000_000;
    const BRANCH: u32 = EVERY_CYCLE / 4;
    const CACHE: u32 = EVERY_CYCLE / 20;
    const UNKNOWN: u32 = 256_000;

    let frequency = attr.frequency()?;
    let rate_of = |event| match event {
        Generic::Branches | Generic::BranchMisses => BRANCH,
        Generic::CacheReferences | Generic::CacheMisses => CACHE,
        _ => EVERY_CYCLE,
    };
    let rate = match attr.event_type().ok()? {
        EventType::Generic(event) => rate_of(event),
        EventType::Cache(_) => CACHE,
        EventType::Raw(config) => hw
            .generic_events()
            .find(|&(_, own)| own == config)
            .map_or(UNKNOWN, |(event, _)| rate_of(event)),
    };
    // Odd, so that it is less likely to keep step with a loop.
    NonZero::new(u64::from(rate).checked_div(frequency)? as u32 | 1)
}
