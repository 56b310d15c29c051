// SPDX-License-Identifier: GPL-2.0

//! Whether the driver takes this CPU.

use super::finding::{Finding, Status};
use super::perf::{is_drop_in_boot, TAKE_OVER};
use crate::host::{kinds, support, system::System};
use anyhow::Result;
use rpmu_abi::cpuid::{Vendor, HYBRID, HYPERVISOR, PERFMON_VERSION};

const FIRST_ZEN: u32 = 0x17;
const NO_CURE: &str = "there is no cure: use the kernel's own driver";
const PASS_PMU: &str =
    "turn the PMU on in the hypervisor (QEMU: -cpu host,pmu=on), or use bare metal";

pub fn model(system: &System) -> Result<Finding> {
    let (cpu, is_virtual) = (system.cpuid.identity(), system.cpuid.has(HYPERVISOR));
    let blocked = |why, cure| Ok(Status::Blocked.because(format!("{cpu} {why}")).cure(cure));
    let version = system.cpuid.get(PERFMON_VERSION);
    let is_intel = cpu.vendor == Vendor::Intel;
    match cpu.vendor {
        Vendor::Other => return blocked("is not AMD's, Hygon's or Intel's", NO_CURE),
        Vendor::Intel if version == 1 => {
            let cure = if is_virtual { PASS_PMU } else { NO_CURE };
            return blocked("has only perfmon version 1", cure);
        }
        _ if !is_intel && cpu.family < FIRST_ZEN && !is_virtual => {
            return blocked("is older than Zen", NO_CURE)
        }
        _ => {}
    }
    // Without counters, the parameter is no cure. The next check names the one that is.
    let needs_parameter = is_intel && (2..5).contains(&version) && !is_virtual;
    Ok(match support::core(&system.cpuid) {
        Some(name) => Status::Ok.because(format!("{cpu} is supported, as {name}")),
        None if needs_parameter && !system.has_our_pmu() => Status::Blocked
            .because(format!("{cpu} is not on the driver's list"))
            .cure("modprobe rpmu unlisted_cpu=1 counts architectural events on it"),
        None => Status::Warning.because(format!(
            "{cpu} is not listed: only architectural events count"
        )),
    })
}

/// Such as "8 general and 4 fixed", and for a hybrid the same of each kind.
fn how_many(system: &System) -> String {
    let in_words = |(general, fixed): (u32, u32)| {
        format!(
            "{} general and {} fixed",
            general.count_ones(),
            fixed.count_ones()
        )
    };
    if system.cpuid.has(HYBRID) && !support::has_kinds(system.cpuid.identity()) {
        return in_words(system.cpuid.common_masks());
    }
    let others = system.kinds.iter().skip(1).map(|kind| {
        let (general, fixed) = kinds::masks(&kind.cpuid);
        let (general, fixed) = (general.count_ones(), fixed.count_ones());
        format!("; {general} and {fixed} from CPU {} on", kind.cpus[0])
    });
    in_words(kinds::masks(&system.cpuid)) + &others.collect::<String>()
}

fn absent(is_virtual: bool) -> Finding {
    let why = match is_virtual {
        true => "this is a virtual machine without a PMU",
        false => "CPUID lists none, as in a virtual machine without a PMU",
    };
    Status::Blocked.because(why).cure(PASS_PMU)
}

pub fn counters(system: &System) -> Result<Finding> {
    let is_virtual = system.cpuid.has(HYPERVISOR);
    let Some(counters) = system.cpuid.counters() else {
        return Ok(absent(is_virtual));
    };
    if counters.version >= 6 && system.has_built_in_pmu() {
        return Ok(Status::Blocked
            .because("those of perfmon 6 cannot be reserved against the built-in driver")
            .cure(TAKE_OVER));
    }
    let listed = how_many(system);
    let but = |what| match system.cpuid.promises_no_counter() {
        true => format!("there may be the four old ones, but {what}"),
        false => format!("CPUID lists some, but {what}"),
    };
    // The module stays loaded for the sake of its uncore PMUs.
    if system.sysfs.has_module("rpmu") && !system.has_our_pmu() {
        return Ok(Status::Blocked
            .because(but("rpmu has turned them down"))
            .cure("dmesg | grep rpmu tells why"));
    }
    // Only a write shows whether a hypervisor's counters work, and either driver tries one.
    if !system.has_built_in_pmu() && !system.has_our_pmu() {
        let has_been_tried = !is_drop_in_boot(system)?;
        if has_been_tried && system.cpuid.promises_no_counter() {
            return Ok(absent(is_virtual));
        }
        if has_been_tried {
            return Ok(Status::Unknown
                .because(but("the built-in driver has not come up"))
                .cure("dmesg | grep -i -e PMU -e 'performance events' tells why"));
        }
        if is_virtual || system.cpuid.promises_no_counter() {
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
