// SPDX-License-Identifier: GPL-2.0

//! The settings that make cycle counts wander.

use super::finding::{Finding, Status};
use crate::host::system::{any_text, System};
use crate::host::{decimal, numbered, read};
use anyhow::{bail, Result};
use std::collections::BTreeSet;

const CPUS: &str = "devices/system/cpu";

/// The files that switch boosting, and the value that turns it off.
const BOOST_SWITCHES: [(&str, u8); 2] = [("intel_pstate/no_turbo", 1), ("cpufreq/boost", 0)];

/// The command that turns boosting off, unless it is off.
fn boost_cure(system: &System) -> Result<Option<String>> {
    for (file, off) in BOOST_SWITCHES {
        let path = system.sysfs.path(CPUS).join(file);
        if path.exists() {
            let is_on = read(&path, "a number", decimal::<u8>)? != off;
            return Ok(is_on.then(|| format!("echo {off} >/sys/{CPUS}/{file}")));
        }
    }
    bail!("the cpufreq driver does not say whether the cores boost")
}

pub fn frequency(system: &System) -> Result<Finding> {
    let mut governors = BTreeSet::new();
    for (_, policy) in numbered::<u16>(&system.sysfs.path(CPUS).join("cpufreq"), "policy")? {
        // One whose CPUs are all offline cannot be read.
        let cpus = read(&policy.join("affected_cpus"), "text", any_text);
        if cpus.is_ok_and(|cpus| !cpus.is_empty()) {
            governors.insert(read(&policy.join("scaling_governor"), "text", any_text)?);
        }
    }
    if governors.is_empty() {
        return Ok(Status::Note
            .because("there is no cpufreq driver, so cycles per second may vary unseen")
            .cure("hold the frequency still in the firmware, or on the hypervisor's host"));
    }

    let (mut causes, mut cures) = (Vec::new(), Vec::new());
    if let Some(governor) = governors.iter().find(|&name| name != "performance") {
        causes.push(format!("the {governor} governor"));
        cures.push("cpupower frequency-set -g performance".to_owned());
    }
    match boost_cure(system) {
        Ok(None) => {}
        Ok(Some(cure)) => {
            causes.push("boost".to_owned());
            cures.push(cure);
        }
        Err(error) if causes.is_empty() => return Err(error),
        Err(_) => causes.push("perhaps boost".to_owned()),
    }
    Ok(match causes.is_empty() {
        true => Status::Ok.because("the governor is performance, and boost is off"),
        false => Status::Warning
            .because(format!(
                "cycles per second vary with {}",
                causes.join(" and ")
            ))
            .cure(cures.join("\n")),
    })
}

pub fn idle(system: &System) -> Result<Finding> {
    if system.booted_with("idle", "poll")? {
        return Ok(Status::Ok.because("idle=poll: the CPUs never halt, so cycles never stop"));
    }
    let mut slowest = None;
    for (_, cpu) in numbered::<u16>(&system.sysfs.path(CPUS), "cpu")? {
        for (_, state) in numbered::<u8>(&cpu.join("cpuidle"), "state")? {
            let number = |name| read(&state.join(name), "a number", decimal::<u32>);
            if number("disable")? == 0 {
                slowest = slowest.max(Some(number("latency")?));
            }
        }
    }
    let halts = "cycles stop while a CPU is idle";
    Ok(match slowest {
        // Only the polling state wakes in no time.
        Some(0) => return Ok(Status::Ok.because("every idle state that halts is disabled")),
        Some(latency) => {
            Status::Note.because(format!("{halts}, and waking takes up to {latency} us"))
        }
        None => Status::Note.because(halts),
    }
    .cure("to keep them running, at a cost in power, boot with idle=poll"))
}
