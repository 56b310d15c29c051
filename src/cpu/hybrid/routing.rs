// SPDX-License-Identifier: GPL-2.0

//! Sees to it that an event reaches the PMU of the right kind, be that ours or the built-in
//! driver's.

use super::kinds::Kinds;
use crate::cpu::{
    event::Data,
    hw::{Refusal, Vendor},
    state::Cpus,
};
use crate::sys::{perf::Request, smp};

/// Refuses an event of the PMU for `cpus`, if its CPU or its group is of another kind.
pub(in crate::cpu) fn admit<V: Vendor>(
    kinds: &Kinds<V>,
    cpus: &Cpus<V>,
    request: &Request<'_, Data<V>>,
) -> Result<(), Refusal> {
    if !kinds.are_several() || request.is_inherited() {
        return Ok(());
    }
    if let Some(cpu) = request.cpu() {
        // The watchdog gives a new CPU its event before we are told of that CPU.
        if !kinds.all.iter().any(|kind| kind.has(cpu)) {
            let _ = smp::on_cpu(cpu, |this_cpu| kinds.sort(this_cpu));
        }
        if !cpus.has(cpu) {
            return Err(Refusal::OtherKind);
        }
    }
    // perf would refuse it too, but give no reason.
    if request.joins_another_pmus_group() {
        return Err(Refusal::MixedKinds);
    }
    Ok(())
}

/// Keeps an event that has been given `ENOENT` beside the built-in driver from our other PMUs.
///
/// If the built-in driver's P-core PMU declines a generic event that names no PMU, perf offers it
/// to every other, newest first. It is meant for that driver's E-core PMU, and here it looks like
/// one that names ours. But our P-core PMU is the newest, declines it too, and marks it.
pub(in crate::cpu) fn decline<D>(request: &Request<'_, D>) {
    request.pass_over();
}

/// Whether another of our PMUs has [declined](decline) the event.
pub(in crate::cpu) fn is_declined<D>(request: &Request<'_, D>) -> bool {
    request.is_passed_over()
}

/// Whether the event is the perf tool's trial of a PMU.
///
/// On a hybrid, the perf tool tries every core PMU. If one fails, it sends the generic events of
/// all kinds to the P-cores, and so shows wrong counts for the built-in driver too.
pub(in crate::cpu) fn is_trial<V: Vendor>(
    kinds: &Kinds<V>,
    request: &Request<'_, Data<V>>,
) -> bool {
    kinds.are_several() && request.is_per_task() && request.attr().is_trial()
}
