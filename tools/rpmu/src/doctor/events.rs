// SPDX-License-Identifier: GPL-2.0

//! What bears on single events: KVM, TSX, and the last event that the driver has refused.

use super::finding::{Finding, Status};
use crate::host::read;
use crate::host::system::{any_text, System};
use anyhow::Result;

const TSX_SWITCH: &str = "allow_tsx_force_abort";

/// A file of a PMU, if there is such a PMU and it has the file.
fn pmu_file(system: &System, pmu: Option<&str>, name: &str) -> Result<Option<String>> {
    let path = pmu.map(|pmu| {
        system
            .sysfs
            .path("bus/event_source/devices")
            .join(pmu)
            .join(name)
    });
    path.filter(|path| path.exists())
        .map(|path| read(&path, "text", any_text))
        .transpose()
}

pub fn kvm(system: &System) -> Result<Finding> {
    let is_loaded = ["kvm_intel", "kvm_amd"]
        .iter()
        .any(|name| system.sysfs.has_module(name));
    Ok(if !is_loaded {
        Status::Ok.because("KVM is not loaded")
    } else if system.is_taken_over() {
        Status::Ok.because("KVM's guests count on rpmu")
    } else if system.has_built_in_pmu() {
        Status::Note
            .because("beside the built-in driver, rpmu's events wait while a KVM guest counts")
            .cure(super::perf::TAKE_OVER)
    } else {
        Status::Note
            .because("KVM is loaded; without the built-in driver its guests have no counters")
    })
}

pub fn tsx(system: &System) -> Result<Finding> {
    let allows =
        |pmu| -> Result<_> { Ok(pmu_file(system, pmu, TSX_SWITCH)?.map(|text| text != "0")) };
    let built_in = allows(system.has_built_in_pmu().then_some("cpu"))?;
    let switch_off = format!("echo 0 >/sys/devices/cpu/{TSX_SWITCH}");
    Ok(match (built_in, allows(system.our_pmu())?) {
        (None, None) => Status::Ok.because("no counter conflicts with transactions"),
        (Some(true), Some(false)) => Status::Warning
            .because("rpmu spares transactions, but the built-in driver may make them abort")
            .cure(switch_off),
        (Some(false), _) | (_, Some(false)) => {
            Status::Note.because("transactions are spared, at the cost of counter 3")
        }
        _ => Status::Note
            .because("transactions abort while counter 3 is in use")
            .cure(format!("to spare them: {switch_off}")),
    })
}

pub fn refusal(system: &System) -> Result<Finding> {
    Ok(match pmu_file(system, system.our_pmu(), "last_refusal")? {
        Some(reason) if reason != "none" => Status::Note.because(reason),
        _ => Status::Ok.because("rpmu has refused no event"),
    })
}
