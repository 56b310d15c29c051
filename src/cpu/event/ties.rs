// SPDX-License-Identifier: GPL-2.0

//! What a new event means for the others of its group, where the hardware ties their counters together: by
//! reloading some when others overflow, or by counting some between branches.

use super::data::Data;
use crate::assign::Assignment;
use crate::cpu::{
    hw::{Encoding, Refusal, Vendor},
    recording::Recording,
};
use crate::sys::perf::Request;

/// The order of the counts between branches, until the group has counters.
const NO_ORDER_YET: u32 = u32::MAX;

/// Leaves the members that are to reload others only the counters that can. `acr_mask` names them by their places.
fn tie_reloads<V: Vendor>(
    hw: &V,
    request: &Request<'_, Data<V>>,
    (encoding, recording): (&mut Encoding<V::Config>, &mut Recording<V>),
) -> Result<(), Refusal> {
    let others = || request.members().map(|member| member.data());
    let (asked, place) = (request.attr().config2() as u32, others().count() as u32);
    let causes = others().fold(asked, |all, other| all | other.recording.ties.causes);
    let is_cause = |mask: u32, place: u32| mask.checked_shr(place).is_some_and(|own| own & 1 != 0);
    if causes == 0 {
        return Ok(());
    }
    recording.ties.causes = asked & !1u32.checked_shl(place).unwrap_or(0);
    if is_cause(asked, place) {
        hw.reload_itself(&mut encoding.config);
    }
    let members = || {
        let all = others().map(|other| &other.encoding).chain([&*encoding]);
        all.zip(0..).map(|(member, place)| {
            let counters = member.constraint.counters();
            match is_cause(causes, place) {
                true => (member, counters & hw.reloading_counters()),
                false => (member, counters),
            }
        })
    };
    // The others stay as they are unless all fit. A fork is not to fail.
    if !request.is_inherited() {
        if members().any(|(_, counters)| counters.is_empty()) {
            return Err(Refusal::NoReloadCounter);
        }
        let narrowed = members().map(|(member, counters)| member.constraint.of(counters));
        Assignment::find(narrowed).ok_or(Refusal::TooFewCounters)?;
    }
    members().for_each(|(member, counters)| member.constraint.narrow(counters));
    Ok(())
}

/// perf expects counts with the branches of every member, if any is counted between them.
fn tie_branches<V: Vendor>(
    request: &Request<'_, Data<V>>,
    recording: &Recording<V>,
) -> Result<(), Refusal> {
    let members = || {
        let others = request.members().map(|member| &member.data().recording);
        others.chain([recording])
    };
    if !members().any(|member| member.ties.is_between_branches) {
        return Ok(());
    }
    let mut filters = members().filter_map(|member| member.branches);
    if !filters.all(|filter| filter.can_have_counts()) {
        return Err(Refusal::CountsWithoutBranches);
    }
    for member in members().filter(|member| member.ties.order.get() == 0) {
        member.ties.order.set(NO_ORDER_YET);
    }
    Ok(())
}

/// For an event that has been found to fit in its group otherwise.
#[cold]
#[inline(never)]
pub(super) fn join<V: Vendor>(
    hw: &V,
    request: &Request<'_, Data<V>>,
    encoding: &mut Encoding<V::Config>,
    recording: &mut Recording<V>,
) -> Result<(), Refusal> {
    tie_reloads(hw, request, (encoding, recording))?;
    tie_branches(request, recording)
}
