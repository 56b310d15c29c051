// SPDX-License-Identifier: GPL-2.0

//! `rpmu take-over` and `rpmu hand-back`

// Each of these uses only those above it.
mod guard;

mod journal;

mod holders;

mod steps;

use crate::cli::TakeOver;
use crate::host::system::{any_text, System};
use crate::host::{names, pmu::is_ours, read, support};
use crate::output::{print, warn};
use anyhow::{ensure, Context, Result};
use guard::Guard;
use journal::{Journal, Mark};
use rpmu_abi::cpuid::HYPERVISOR;
use std::process::ExitCode;
use steps::{Module, Part, Step};

const TAKE_OVER: &str = "take_over=1";

/// Those with which rpmu is loaded now.
fn parameters(system: &System) -> Vec<String> {
    let path = |pmu| {
        system
            .sysfs
            .path(&format!("bus/event_source/devices/{pmu}/parameters"))
    };
    let text = system
        .our_pmu()
        .and_then(|pmu| read(&path(pmu), "text", any_text).ok());
    let words = text.iter().flat_map(|text| text.split_whitespace());
    words.map(str::to_owned).collect()
}

fn has_intel_uncore(system: &System) -> bool {
    // Only a loadable module has this file.
    system.sysfs.path("module/intel_uncore/initstate").exists()
}

fn has_our_uncore(system: &System) -> bool {
    let devices = system.sysfs.path("bus/event_source/devices");
    names(&devices).is_ok_and(|names| names.iter().any(|name| is_ours(&devices.join(name))))
}

/// One command's change to the host.
struct Change<'a> {
    system: &'a System,
    journal: Journal,
    guard: &'a Guard,
}

impl Change<'_> {
    fn take(&self, step: &Step) -> Result<()> {
        steps::take(self.system, &self.journal, step)
    }

    fn all_or_none(&self, steps: &[Step]) -> Result<()> {
        steps::all_or_none(steps, |step| self.take(step), || self.guard.check())
    }

    /// `step`, with the watchdog off for just that long.
    fn without_watchdog(&self, step: Step) -> Result<Vec<Step>> {
        Ok(match self.system.sysctl("nmi_watchdog")? {
            None | Some(0) => vec![step],
            Some(_) => vec![(Part::Watchdog, false), step, (Part::Watchdog, true)],
        })
    }

    fn take_over(&self, options: &TakeOver) -> Result<&'static str> {
        let (system, before) = (self.system, parameters(self.system));
        if system.has_our_pmu() && !system.has_built_in_pmu() {
            let is_same = options.parameters.iter().all(|own| before.contains(own));
            ensure!(is_same, "rpmu is the host's driver already, with other parameters; run rpmu hand-back first");
            return Ok("rpmu is the host's driver already");
        }
        // Before anything is unloaded that could not be loaded again.
        let file = options.module.as_ref().map(|file| {
            std::fs::canonicalize(file).with_context(|| format!("cannot find {}", file.display()))
        });
        let file = file.transpose()?;
        match &file {
            Some(file) => steps::kmod("modinfo", |modinfo| modinfo.arg(file)).map(drop),
            None => steps::installed().map(drop),
        }?;
        self.journal.set_module(file.as_deref())?;

        let rpmu = |parameters| {
            Part::Rpmu(Module {
                file: file.clone(),
                parameters,
            })
        };
        let mut steps = Vec::new();
        if system.sysfs.has_module("rpmu") {
            steps.push((rpmu(before.clone()), false));
        }
        let can_have_uncore =
            support::uncore(system.cpuid.identity()).is_some() && !system.cpuid.has(HYPERVISOR);
        let replaces_uncore = can_have_uncore && has_intel_uncore(system);
        if replaces_uncore {
            steps.push((Part::IntelUncore, false));
        }
        let all = [&before, &options.parameters, &[TAKE_OVER.to_owned()][..]].concat();
        steps.extend(self.without_watchdog((rpmu(all), true))?);
        self.all_or_none(&steps)?;

        if replaces_uncore && !has_our_uncore(system) {
            warn("rpmu has found no uncore counters, so intel_uncore keeps them");
            self.take(&(Part::IntelUncore, true))?;
        }
        Ok("rpmu is the host's driver, until rpmu hand-back")
    }

    fn hand_back(&self) -> Result<&'static str> {
        let (system, mut steps) = (self.system, Vec::new());
        let is_the_hosts = system.has_our_pmu() && !system.has_built_in_pmu();
        let is_taken_over = system.is_taken_over();
        if is_the_hosts {
            let module = Module {
                file: self.journal.module(),
                parameters: parameters(system),
            };
            steps = self.without_watchdog((Part::Rpmu(module), false))?;
        }
        // An rpmu that has been loaded beside since then has the uncore, and stays.
        if self.journal.has(Mark::IntelUncoreRemoved) && (is_the_hosts || !has_our_uncore(system)) {
            steps.push((Part::IntelUncore, true));
        }
        self.all_or_none(&steps)?;
        Ok(match (is_the_hosts, is_taken_over) {
            (true, true) => "the built-in driver is the host's driver again",
            (true, false) => "rpmu is unloaded; this boot has no built-in driver",
            (false, _) => "rpmu is not the host's driver",
        })
    }
}

fn run(
    system: &System,
    work: impl FnOnce(&Change<'_>) -> Result<&'static str>,
) -> Result<ExitCode> {
    ensure!(
        nix::unistd::geteuid().is_root(),
        "only root can change the host's driver; use sudo"
    );
    guard::run(|guard| {
        let change = Change {
            system,
            journal: Journal::open(&system.root)?,
            guard,
        };
        // An earlier command was killed outright.
        if change.journal.has(Mark::WatchdogPaused) {
            change.take(&(Part::Watchdog, true))?;
        }
        let outcome = work(&change)?;
        // The change stands, whether or not anybody reads of it.
        let _ = print(format!("{outcome}\n"));
        Ok(())
    })
}

pub fn take_over(system: &System, options: &TakeOver) -> Result<ExitCode> {
    run(system, |change| change.take_over(options))
}

pub fn hand_back(system: &System) -> Result<ExitCode> {
    run(system, |change| change.hand_back())
}
