// SPDX-License-Identifier: GPL-2.0

//! Whether the kernel takes the module.

use super::finding::{Finding, Status};
use crate::host::read;
use crate::host::support::{kernel_options, kernel_series};
use crate::host::system::{Lockdown, System};
use crate::table;
use anyhow::{ensure, Result};

const SECURE_BOOT: &str = "see \"Secure Boot\" under Installing in the manual";

fn is_in_series(release: &str, series: &str) -> bool {
    let rest = release.strip_prefix(series);
    rest.is_some_and(|rest| !rest.starts_with(|next: char| next.is_ascii_digit()))
}

/// The two numbers that a release starts with.
fn series_of(release: &str) -> Option<(u32, u32)> {
    let mut numbers = release.split(|next: char| !next.is_ascii_digit());
    Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
}

/// Adds the distribution's command for a supported kernel, if one is known.
fn with_a_kernel(system: &System, advice: &str) -> String {
    let distribution = system.distribution();
    match (distribution.fact("version"), distribution.fact("kernel")) {
        (Some(version), Some(command)) => {
            // With sudo, Debian's does not fit a line.
            let command = command.trim_start_matches("sudo ");
            format!("{advice}; on {version}, as root:\n{command}")
        }
        _ => advice.to_owned(),
    }
}

fn series_cure(system: &System, release: &str) -> String {
    let supported = kernel_series();
    let advice = format!("boot Linux {}", supported.join(" or "));
    let is_older = |series: &&str| series_of(series) < series_of(release);
    match supported.iter().all(is_older) {
        true => format!("update rpmu, or {advice}"),
        false => with_a_kernel(system, &advice),
    }
}

/// How to install what the kernel's tree lacks, and then the module.
fn build_cure(system: &System, release: &str) -> String {
    let distribution = system.distribution();
    let tree = system.root.join(format!("lib/modules/{release}/build"));
    let parts = [
        ("headers", "Makefile"),
        ("metadata", "rust/libkernel.rmeta"),
    ];
    let missing = parts.iter().filter(|(_, file)| !tree.join(file).exists());
    let release = table::printable(release);
    let steps = missing.filter_map(|(name, _)| distribution.install(name, &release));
    let steps: Vec<_> = steps.chain(distribution.fact("build")).collect();
    steps.join("\n")
}

pub fn build(system: &System) -> Result<Finding> {
    let (release, loaded) = (system.release()?, system.sysfs.has_module("rpmu"));
    if !kernel_series()
        .iter()
        .any(|series| is_in_series(&release, series))
    {
        let status = if loaded {
            Status::Warning
        } else {
            Status::Blocked
        };
        return Ok(status
            .because(format!("{release} is not of a supported series"))
            .cure(series_cure(system, &release)));
    }
    if loaded || system.is_module_installed()? {
        return Ok(Status::Ok.because(format!("{release} is supported, and rpmu is built for it")));
    }
    let config = system.config()?;
    let missing: Vec<_> = kernel_options()
        .filter(|option| !config.has(option))
        .collect();
    Ok(match missing.is_empty() {
        true => Status::Note
            .because(format!(
                "{release} is supported, but rpmu is not installed for it"
            ))
            .cure(build_cure(system, &release)),
        false => Status::Blocked
            .because(format!("{release} lacks {}", missing.join(", ")))
            .cure(with_a_kernel(
                system,
                "boot a kernel that is built with that",
            )),
    })
}

fn unmounted(detail: &str) -> Finding {
    Status::Unknown
        .because(detail)
        .cure("mount -t securityfs none /sys/kernel/security")
}

/// `module.sig_enforce`, or `None` if the kernel knows nothing of signatures.
fn sig_enforce(system: &System) -> Result<Option<bool>> {
    let modules = system.sysfs.path("module");
    ensure!(modules.exists(), "there is no {}", modules.display());
    let path = modules.join("module/parameters/sig_enforce");
    if matches!(path.try_exists(), Ok(false)) {
        return Ok(None);
    }
    read(&path, "Y or N", |text| {
        matches!(text, "Y" | "N").then_some(text == "Y")
    })
    .map(Some)
}

pub fn signature(system: &System) -> Result<Finding> {
    if system.sysfs.has_module("rpmu") {
        return Ok(Status::Ok.because("the kernel has accepted the module"));
    }
    if system.sysctl("modules_disabled")? == Some(1) {
        return Ok(Status::Blocked
            .because("kernel.modules_disabled is 1, so no module loads")
            .cure("reboot, and load rpmu before that is set"));
    }
    let needless = Status::Ok.because("a module needs none");
    let cause = match sig_enforce(system)? {
        None => return Ok(needless),
        Some(true) => "module.sig_enforce",
        Some(false) => match system.lockdown()? {
            None => {
                return Ok(unmounted(
                    "lockdown would need one, and only securityfs tells of that",
                ))
            }
            Some(Lockdown::None) => return Ok(needless),
            Some(_) => "lockdown",
        },
    };
    let cause = if system.has_secure_boot() {
        "Secure Boot"
    } else {
        cause
    };
    Ok(match (system.is_module_signed)() {
        true => Status::Unknown
            .because(format!(
                "{cause} needs one; rpmu has one, but its key may not be enrolled"
            ))
            .cure(format!("modprobe rpmu; if refused, {SECURE_BOOT}")),
        false => Status::Blocked
            .because(format!(
                "{cause} needs one, and modinfo finds no signed rpmu"
            ))
            .cure(format!("sign it and enrol the key: {SECURE_BOOT}")),
    })
}

pub fn lockdown(system: &System) -> Result<Finding> {
    let Some(mode) = system.lockdown()? else {
        return Ok(unmounted("securityfs would tell, but is not mounted"));
    };
    Ok(match mode {
        Lockdown::None => Status::Ok.because("off"),
        Lockdown::Integrity => Status::Note
            .because("integrity: only signed modules load, and --dump reads no discovery table"),
        Lockdown::Confidentiality => Status::Warning
            .because("confidentiality: as integrity, and a sample cannot hold kernel registers")
            .cure("boot without lockdown=confidentiality"),
    })
}
