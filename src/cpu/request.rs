// SPDX-License-Identifier: GPL-2.0

//! Turns what an event asks for into a select register, or refuses it. No register is touched.

use super::{
    hal::{Demands, Hal, Select},
    pmu::Core,
    schedule::Plan,
};
use crate::sys::{
    compat,
    perf::{self, Request, Role, Selection},
    x86,
};
use kernel::error::{code::*, Result};

fn look_up<K: PartialEq>(mut table: impl Iterator<Item = (K, u64)>, key: K) -> Result<u64> {
    table
        .find(|(own, _)| *own == key)
        .map(|(_, config)| config)
        .ok_or(ENOENT)
}

/// The errors are those on which the perf tool falls back or explains itself.
pub(super) fn encode<H: Hal>(
    hal: &H,
    role: Role,
    request: &Request<'_, Core<H>>,
) -> Result<(Select, Demands)> {
    let config = match request.selection()? {
        // Libraries such as libpfm set these in events for the main PMU, and expect them ignored.
        Selection::Raw(config) if role == Role::MainCore => config & !Select::CONTROL,
        Selection::Raw(config) => config,
        Selection::Generic(event) => look_up(hal.generic_events(), event)?,
        Selection::Cache(event) => look_up(hal.cache_events().iter().copied(), event)?,
    };
    if config & !hal.config_mask() != 0 {
        return Err(EINVAL);
    }
    let config = Select::from_raw(config);
    let demands = hal.demands(config)?;
    if request.is_precise() || request.wants_branch_stack() {
        return Err(compat::eopnotsupp());
    }
    // Refusing an inherited event would fail the fork. Since its parent was admitted, KVM may have
    // started, the task may have dropped its rights, or more of the group may have been enabled.
    if !request.is_inherited() {
        admit(request, config, &demands)?;
    }

    let select = config
        .with_usr(request.counts_user())
        .with_os(request.counts_kernel());
    // An event that only counts needs the interrupt too, before its counter can wrap twice.
    Ok((select.with_int(true).with_en(true), demands))
}

fn admit<H: Hal>(request: &Request<'_, Core<H>>, config: Select, demands: &Demands) -> Result {
    // Only the built-in driver can tell KVM which counters to stop around a guest.
    let filters_guests =
        !request.counts_host() || (!request.counts_guests() && x86::virtualization_enabled());
    if filters_guests || request.has_extra_config() {
        return Err(EINVAL);
    }
    if let Some(period) = request.fixed_period() {
        check_period(demands, period)?;
    }
    if config.any() {
        perf::allow_cpu()?;
    }
    let group = request.group().map(|event| event.data().demands.need);
    Plan::new(group.chain([demands.need])).ok_or(EINVAL)?;
    Ok(())
}

/// Refuses a period that an erratum forbids. Period 1 is as good as 2 wherever 2 is allowed.
pub(super) fn check_period(demands: &Demands, period: u64) -> Result {
    if period.max(2) < demands.min_period {
        return Err(EINVAL);
    }
    Ok(())
}
