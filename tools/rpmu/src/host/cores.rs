// SPDX-License-Identifier: GPL-2.0

//! The core PMUs of either driver.

use super::kinds::{self, SUFFIXES};
use super::system::{any_text, System};
use super::{decimal, list, read, support};
use anyhow::{anyhow, Context, Result};
use nix::sched::sched_getaffinity;
use nix::unistd::Pid;
use perf_event_open_sys::bindings::{PERF_PMU_TYPE_SHIFT, PERF_TYPE_HARDWARE};
use rpmu_abi::cpuid::{Masks, HYBRID};
use rpmu_abi::event::{self, Attr};
use serde::Serialize;
use std::io;
use std::path::PathBuf;

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Driver {
    Rpmu,
    BuiltIn,
}

pub struct CorePmu {
    pub name: String,
    pub driver: Driver,
    /// On a hybrid, its kind of core, such as "_atom".
    pub suffix: &'static str,
    /// What `perf_event_open` calls it.
    pub pmu_type: u32,
    /// Those of its CPUs that this process may run on. There is at least one.
    pub cpus: Vec<u16>,
    /// The counters that CPUID gives those CPUs.
    pub counters: Masks,
    directory: PathBuf,
}

impl CorePmu {
    /// All of a driver's, if it is there. Call it before the thread is pinned.
    pub fn all(system: &System, driver: Driver) -> Result<Vec<Self>> {
        let prefix = match driver {
            Driver::Rpmu => system.our_pmu().and_then(|name| name.split('_').next()),
            Driver::BuiltIn => system.has_built_in_pmu().then_some("cpu"),
        };
        let allowed = sched_getaffinity(Pid::from_raw(0))
            .context("cannot tell where this process may run")?;
        let mut all = Vec::new();
        for suffix in [""].into_iter().chain(SUFFIXES) {
            let name = prefix.map(|prefix| format!("{prefix}{suffix}"));
            let Some(name) = name.filter(|name| system.has_pmu(name)) else {
                continue;
            };
            let directory = system.sysfs.path("bus/event_source/devices").join(&name);
            let file = match suffix {
                "" => system.sysfs.path("devices/system/cpu/online"),
                _ => directory.join("cpus"),
            };
            let mut cpus = read(&file, "a list of CPUs", list)?;
            cpus.retain(|&cpu| allowed.is_set(cpu.into()) == Ok(true));
            let Some(first) = cpus.first() else {
                continue;
            };
            let own = system.kinds.iter().find(|kind| kind.cpus.contains(first));
            let cpuid = own.map_or(&system.cpuid, |kind| &kind.cpuid);
            let counters = match cpuid.has(HYBRID) && !support::has_kinds(cpuid.identity()) {
                true => cpuid.common_masks(),
                false => kinds::masks(cpuid),
            };
            let pmu_type = read(&directory.join("type"), "a number", decimal)?;
            all.push(Self {
                name,
                driver,
                suffix,
                pmu_type,
                cpus,
                counters,
                directory,
            });
        }
        Ok(all)
    }

    /// One of its files in sysfs, if it has that.
    pub fn file(&self, name: &str) -> Option<String> {
        read(&self.directory.join(name), "text", any_text).ok()
    }

    /// A generic event of this PMU, in user mode.
    pub fn generic(&self, id: u32) -> Attr {
        event::user_attr(
            PERF_TYPE_HARDWARE,
            (u64::from(self.pmu_type) << PERF_PMU_TYPE_SHIFT) | u64::from(id),
        )
    }

    /// Puts the failure to open one of its events in words.
    pub fn explain(&self, error: io::Error) -> anyhow::Error {
        let cure = match error.raw_os_error() {
            Some(libc::EACCES | libc::EPERM) => "; run as root",
            Some(libc::EBUSY) => "; the other driver has the counters, for the NMI watchdog, a guest or a program. After sudo rpmu take-over, all can share them",
            _ => "",
        };
        anyhow!("cannot count on {}: {error}{cure}", self.name)
    }
}
