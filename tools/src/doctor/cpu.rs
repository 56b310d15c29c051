// SPDX-License-Identifier: GPL-2.0

//! Whether the driver takes this CPU.

use super::finding::{Finding, Status};
use super::perf::{drop_in_option, is_drop_in_boot};
use crate::host::cpuid::{Vendor, HYBRID, HYPERVISOR};
use crate::host::{support, system::System};
use anyhow::Result;

const FIRST_ZEN: u32 = 0x17;
const NO_CURE: &str = "there is no cure: use the kernel's own driver";
const PASS_PMU: &str =
    "turn the PMU on in the hypervisor (QEMU: -cpu host,pmu=on), or use bare metal";

pub fn model(system: &System) -> Result<Finding> {
    let cpu = system.cpuid.identity();
    let hopeless = |why| {
        Ok(Status::Blocked
            .because(format!("{cpu} {why}"))
            .cure(NO_CURE))
    };
    let version = system
        .cpuid
        .counters()
        .map_or(0, |counters| counters.version);
    match cpu.vendor {
        Vendor::Other => return hopeless("is neither AMD's nor Intel's"),
        Vendor::Amd if cpu.family < FIRST_ZEN => return hopeless("is older than Zen"),
        Vendor::Intel if version == 1 => return hopeless("has only perfmon version 1"),
        Vendor::Intel if system.cpuid.has(HYBRID) => return hopeless("is a hybrid"),
        _ => {}
    }
    Ok(match support::core(cpu) {
        Some(name) => Status::Ok.because(format!("{cpu} is supported, as {name}")),
        None if system.has_our_pmu() => Status::Warning.because(format!(
            "{cpu} is not listed: only architectural events count"
        )),
        None => Status::Blocked
            .because(format!("{cpu} is not on the driver's list"))
            .cure("modprobe rpmu unlisted_cpu=1 counts architectural events on it"),
    })
}

pub fn counters(system: &System) -> Result<Finding> {
    let is_virtual = system.cpuid.has(HYPERVISOR);
    let Some(counters) = system.cpuid.counters() else {
        return Ok(match is_virtual {
            true => Status::Blocked.because("this is a virtual machine without a PMU"),
            false => {
                Status::Blocked.because("CPUID lists none, as in a virtual machine without a PMU")
            }
        }
        .cure(PASS_PMU));
    };
    if counters.version >= 6 && system.has_built_in_pmu() {
        return Ok(Status::Blocked
            .because("those of perfmon 6 cannot be reserved against the built-in driver")
            .cure(format!("boot with {}", drop_in_option(system))));
    }
    let listed = format!("{} general and {} fixed", counters.general, counters.fixed);
    let but = |what| format!("CPUID lists {listed}, but {what}");
    // The module stays loaded for the sake of its uncore PMUs.
    if system.sysfs.has_module("rpmu") && !system.has_our_pmu() {
        return Ok(Status::Blocked
            .because(but("rpmu has turned them down"))
            .cure("dmesg | grep rpmu tells why"));
    }
    // Only a write shows whether a hypervisor's counters work, and either driver tries one.
    if !system.has_built_in_pmu() && !system.has_our_pmu() {
        if !is_drop_in_boot(system)? {
            return Ok(Status::Unknown
                .because(but("the built-in driver has not come up"))
                .cure("dmesg | grep -i -e PMU -e 'performance events' tells why"));
        }
        if is_virtual {
            return Ok(Status::Unknown
                .because(but("no driver has tried this hypervisor's"))
                .cure("modprobe rpmu"));
        }
    }
    let place = if is_virtual {
        ", in a virtual machine"
    } else {
        ""
    };
    Ok(Status::Ok.because(listed + place))
}
