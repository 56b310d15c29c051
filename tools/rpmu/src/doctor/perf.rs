// SPDX-License-Identifier: GPL-2.0

//! Who else wants the counters, and who may use them.

use super::finding::{Finding, Status};
use crate::host::{names, pmu::is_ours, support, system::System};
use anyhow::{Context, Result};
use rpmu_abi::cpuid::{Vendor, HYBRID, HYPERVISOR};

pub const TAKE_OVER: &str = "sudo rpmu take-over";

const DROP_IN: &str = "initcall_blacklist=init_hw_perf_events";

/// What else that list must name, or Intel PT and BTS come up without their interrupt.
const TRACERS: &str = "pt_init,bts_init";

/// The cure that is a boot argument, with this distribution's way to add one.
fn boot_with(system: &System, argument: &str) -> String {
    let way = system.distribution().fact("boot").unwrap_or_default();
    format!("boot with {argument}\n{way}")
}

pub fn is_drop_in_boot(system: &System) -> Result<bool> {
    system.booted_with("initcall_blacklist", "init_hw_perf_events")
}

pub fn watchdog(system: &System) -> Result<Finding> {
    Ok(match system.sysctl("nmi_watchdog")? {
        None => Status::Ok.because("this kernel has no NMI watchdog"),
        Some(0) => Status::Ok.because("the NMI watchdog is off"),
        Some(_) if !system.has_counting_watchdog() => {
            Status::Ok.because("this kernel's watchdog uses no counter")
        }
        Some(_) if system.is_taken_over() => {
            Status::Ok.because("the NMI watchdog runs on rpmu, and has one counter of each CPU")
        }
        Some(_) => Status::Blocked
            .because("the NMI watchdog holds the counters, so rpmu gets EBUSY until it takes over")
            .cure(format!("{TAKE_OVER}, or sysctl kernel.nmi_watchdog=0")),
    })
}

/// The finding if `intel_uncore` is in the way. `has_pmus` says whether any uncore PMU is not rpmu's.
fn intel_uncore(system: &System, has_pmus: bool) -> Result<Option<Finding>> {
    const INITCALL: &str = "intel_uncore_init";

    // Only a loadable module has this file.
    if system.sysfs.path("module/intel_uncore/initstate").exists() {
        let finding = Status::Warning
            .because("intel_uncore is there, and only one driver can have the uncore")
            .cure(format!(
                "{TAKE_OVER}; or rmmod intel_uncore, then load rpmu afresh"
            ));
        return Ok(Some(finding));
    }
    if !has_pmus {
        return Ok(None);
    }
    let built_in =
        Status::Warning.because("intel_uncore is there and built in, so modprobe cannot remove it");
    Ok(Some(
        match system.booted_with("initcall_blacklist", INITCALL)? {
            false => built_in.cure(boot_with(system, &format!("initcall_blacklist={INITCALL}"))),
            true => built_in.cure(
                "this kernel has ignored initcall_blacklist, which needs CONFIG_KALLSYMS\n\
             boot one with that, or with CONFIG_PERF_EVENTS_INTEL_UNCORE=m",
            ),
        },
    ))
}

pub fn uncore(system: &System) -> Result<Finding> {
    if support::uncore(system.cpuid.identity()).is_none() {
        return Ok(Status::Note.because("rpmu has no uncore PMUs for this CPU"));
    }
    if system.cpuid.has(HYPERVISOR) {
        return Ok(Status::Note.because("a virtual machine has no uncore counters"));
    }
    let devices = system.sysfs.path("bus/event_source/devices");
    let mut pmus = names(&devices)?;
    pmus.retain(|name| name.starts_with("uncore_"));
    let is_another_drivers = |name: &String| !is_ours(&devices.join(name));
    if let Some(finding) = intel_uncore(system, pmus.iter().any(is_another_drivers))? {
        return Ok(finding);
    }
    let any = |prefix| pmus.iter().any(|name| name.starts_with(prefix));
    Ok(if any("uncore_upi") {
        Status::Ok.because("rpmu has the uncore PMUs")
    } else if any("uncore_iio") {
        Status::Note
            .because("rpmu has no UPI PMUs: there is one socket, or the UPI links are hidden")
    } else if system.sysfs.has_module("rpmu") {
        Status::Warning
            .because("rpmu is loaded, but has no UPI or IIO PMUs")
            .cure("dmesg | grep rpmu tells why; if intel_uncore had them, load rpmu afresh")
    } else {
        Status::Ok.because("intel_uncore is not in the way")
    })
}

pub fn mode(system: &System) -> Result<Finding> {
    Ok(if system.is_taken_over() {
        Status::Ok.because("rpmu has taken over: it serves plain perf, the NMI watchdog and KVM")
    } else if system.has_built_in_pmu() {
        let way = match system.cpuid.has(HYBRID) && support::has_kinds(system.cpuid.identity()) {
            true => "name a PMU, as in rpmu_core/cycles/, or rpmu run",
            false => "name the PMU, as in rpmu/cycles/, or use rpmu run",
        };
        Status::Note
            .because(format!("beside the built-in driver, {way}"))
            .cure(format!(
                "for drop-in mode, in which plain perf uses rpmu: {TAKE_OVER}"
            ))
    } else if is_drop_in_boot(system)? {
        Status::Note
            .because(
                "drop-in: rpmu has the kernel's PMU names, and serves plain events such as cycles",
            )
            .cure(format!("to go back, boot without {DROP_IN}"))
    } else {
        Status::Note.because("drop-in, since the built-in driver has not come up")
    })
}

/// Whether the built-in driver has come up, be its PMUs there or not.
fn has_built_in_driver(system: &System) -> bool {
    system.has_built_in_pmu() || system.is_taken_over()
}

pub fn drop_in(system: &System) -> Result<Finding> {
    if !has_built_in_driver(system) {
        let finding = Status::Note
            .because("gives up the NMI watchdog, rdpmc, Intel PT and BTS, and KVM guests' PMU");
        return Ok(match is_drop_in_boot(system)? {
            true => finding.cure(format!(
                "boot without {DROP_IN}\nthen {TAKE_OVER}, which keeps all but BTS"
            )),
            false => finding,
        });
    }
    Ok(match system.cpuid.identity().vendor {
        Vendor::Intel => {
            Status::Note.because("a take-over gives up BTS, and PEBS and LBRs inside KVM guests")
        }
        _ => {
            Status::Ok.because("a take-over keeps the NMI watchdog, rdpmc, IBS and KVM guests' PMU")
        }
    })
}

pub fn tracing(system: &System) -> Result<Finding> {
    Ok(if !system.has_pmu("intel_pt") {
        Status::Ok.because("there is no Intel PT to share the counters' interrupt with")
    } else if has_built_in_driver(system) {
        Status::Ok.because("Intel PT works alongside rpmu's events")
    } else {
        Status::Warning
            .because("Intel PT is offered, but no driver serves its interrupt")
            .cure(boot_with(system, &format!("{DROP_IN},{TRACERS}")))
    })
}

pub fn paranoid(system: &System) -> Result<Finding> {
    let level = system
        .sysctl("perf_event_paranoid")?
        .context("this kernel has no perf")?;
    let (status, users) = match level {
        ..=0 => (
            Status::Ok,
            "any user may count whole CPUs and run rpmu iostat",
        ),
        1 => (Status::Note, "users may count only their own tasks"),
        2 => (
            Status::Note,
            "users may count only their own tasks, in user mode",
        ),
        // Other kernels take it for 2.
        3.. => (
            Status::Warning,
            "on Debian and Ubuntu, users may count nothing",
        ),
    };
    let finding = status.because(format!("perf_event_paranoid is {level}: {users}"));
    Ok(match status {
        Status::Ok => finding,
        _ => finding.cure("run as root, or sysctl kernel.perf_event_paranoid=0"),
    })
}
