// SPDX-License-Identifier: GPL-2.0

//! The files in a PMU's own directory: its CPUs, its holders, its last refusal, and the settings.

use super::{
    hw::{probe::Mode, Toggle, Vendor},
    hybrid::Kinds,
    opening::Shared,
    owner::Owner,
    pmu::CorePmu,
    state::Cpus,
};
use crate::sys::{
    perf::{Pmu, Setting},
    smp,
    sysfs::{self, Group, Text},
};
use kernel::{
    fmt::Write,
    prelude::*,
    str::{kstrtobool, Formatter},
    sync::Arc,
};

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

    fn mode(&self) -> sysfs::Mode {
        0o644
    }

    /// Under the owner's lock, so that of two writers at once the last has its way everywhere.
    fn store(&self, text: &CStr) -> Result {
        let on = kstrtobool(text)?;
        self.owner.locked(|| {
            self.toggles().for_each(|toggle| toggle.is_on.set(on));
            if let Some(apply) = self.toggles().find_map(|toggle| toggle.apply) {
                smp::on_each_cpu(|this_cpu| apply(this_cpu, on));
            }
        });
        Ok(())
    }
}

/// One of the built-in driver's settings. It keeps the value, and so has it after a hand-back.
struct SettingFile<V: Vendor> {
    owner: Arc<Owner<Kinds<V>>>,
    setting: Setting,
}

impl<V: Vendor> Text for SettingFile<V> {
    fn show(&self, out: &mut Formatter<'_>) -> Result {
        Ok(write!(out, "{}", self.setting.get())?)
    }

    fn mode(&self) -> sysfs::Mode {
        self.setting.mode()
    }

    fn store(&self, text: &CStr) -> Result {
        match self.setting.name() == c"rdpmc" {
            true => self.owner.change_rdpmc(|| self.setting.set(text)),
            false => self.setting.set(text),
        }
    }
}

pub(super) fn add_setting<V: Vendor>(
    group: &mut Group,
    shared: &Shared<V>,
    setting: Setting,
) -> Result {
    let owner = shared.owner.clone();
    group.add_live(fmt!("{}", setting.name()), SettingFile { owner, setting })
}

/// The file `cpus`.
impl<V: Vendor> Text for Arc<Cpus<V>> {
    fn show(&self, out: &mut Formatter<'_>) -> Result {
        let own = smp::online_cpus().filter(|&cpu| self.has(cpu));
        sysfs::write_list(out, own.map(u32::from))
    }
}

/// The file `holders`.
impl<V: Vendor> Text for Arc<Pmu<CorePmu<V>>> {
    fn show(&self, out: &mut Formatter<'_>) -> Result {
        Ok(out.write_fmt(fmt!("{}", self.holders()))?)
    }

    fn mode(&self) -> sysfs::Mode {
        0o400
    }
}

pub(super) fn group<V: Vendor>(
    shared: &Shared<V>,
    (pmu, cpus): (Arc<Pmu<CorePmu<V>>>, &Arc<Cpus<V>>),
    lists_cpus: bool,
    parameters: &CStr,
) -> Result<Group> {
    let mut group = Group::new(None)?;
    // By this file, perf takes a machine for a hybrid.
    if lists_cpus {
        group.add_live(fmt!("cpus"), cpus.clone())?;
    }
    group.add_live(fmt!("holders"), pmu)?;
    group.add_live(fmt!("last_refusal"), shared.refusals.clone())?;
    group.add(fmt!("parameters"), fmt!("{parameters}"))?;
    let taken_over = shared.built_in.filter(|_| shared.mode == Mode::TakenOver);
    let settings = taken_over
        .iter()
        .flat_map(|built_in| built_in.settings.all());
    for setting in settings.clone() {
        add_setting(&mut group, shared, setting)?;
    }
    for &Toggle { name, .. } in cpus.hw.toggles() {
        if settings
            .clone()
            .all(|setting| setting.name().to_bytes() != name.as_bytes())
        {
            let owner = shared.owner.clone();
            group.add_live(fmt!("{name}"), ToggleFile { owner, name })?;
        }
    }
    Ok(group)
}
