// SPDX-License-Identifier: GPL-2.0

//! The files in a PMU's own directory: its CPUs, its last refusal, and the vendor's settings.

use super::{
    hw::{Toggle, Vendor},
    hybrid::Kinds,
    opening::Shared,
    owner::Owner,
    state::Cpus,
};
use crate::sys::{
    smp,
    sysfs::{self, Group, Text},
};
use kernel::{fmt::Write, prelude::*, str::Formatter, sync::Arc};

/// A setting is the machine's, whichever PMU's file it is changed by.
struct ToggleFile<V: Vendor> {
    owner: Arc<Owner<Kinds<V>>>,
    name: &'static str,
}

impl<V: Vendor> ToggleFile<V> {
    /// Each kind's copy of the setting.
    fn toggles(&self) -> impl Iterator<Item = &Toggle> {
        let kinds = self.owner.machine().all.iter();
        let toggles = kinds.flat_map(|cpus| cpus.hw.toggles());
        toggles.filter(|toggle| toggle.name == self.name)
    }
}

impl<V: Vendor> Text for ToggleFile<V> {
    fn show(&self, out: &mut Formatter<'_>) -> Result {
        let is_on = self.toggles().any(|toggle| toggle.is_on.get());
        Ok(out.write_str(if is_on { "1" } else { "0" })?)
    }

    fn is_toggle(&self) -> bool {
        true
    }

    /// Under the owner's lock, so that of two writers at once the last has its way everywhere.
    fn turn(&self, on: bool) {
        self.owner.locked(|| {
            self.toggles().for_each(|toggle| toggle.is_on.set(on));
            if let Some(apply) = self.toggles().find_map(|toggle| toggle.apply) {
                smp::on_each_cpu(|this_cpu| apply(this_cpu, on));
            }
        });
    }
}

/// The file `cpus`.
impl<V: Vendor> Text for Arc<Cpus<V>> {
    fn show(&self, out: &mut Formatter<'_>) -> Result {
        let own = smp::online_cpus().filter(|&cpu| self.has(cpu));
        sysfs::write_list(out, own.map(u32::from))
    }
}

pub(super) fn group<V: Vendor>(
    shared: &Shared<V>,
    cpus: &Arc<Cpus<V>>,
    lists_cpus: bool,
) -> Result<Group> {
    let mut group = Group::new(None)?;
    // By this file, perf takes a machine for a hybrid.
    if lists_cpus {
        group.add_live(fmt!("cpus"), cpus.clone())?;
    }
    group.add_live(fmt!("last_refusal"), shared.refusals.clone())?;
    for &Toggle { name, .. } in cpus.hw.toggles() {
        let owner = shared.owner.clone();
        group.add_live(fmt!("{name}"), ToggleFile { owner, name })?;
    }
    Ok(group)
}
