// SPDX-License-Identifier: GPL-2.0

//! The single changes to a host, each of which has its reverse.

use super::holders;
use super::journal::{Journal, Mark};
use crate::host::system::System;
use anyhow::{anyhow, bail, Context, Result};
use rpmu_abi::kmsg::Kmsg;
use std::path::PathBuf;
use std::process::Command;

/// How rpmu is loaded.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Module {
    /// `None` for the installed one.
    pub file: Option<PathBuf>,
    pub parameters: Vec<String>,
}

/// Something that can be on or off.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Part {
    Watchdog,
    IntelUncore,
    Rpmu(Module),
}

/// A part, and whether to turn it on.
pub type Step = (Part, bool);

/// Runs a program of kmod, and returns its output. Its failure has what the driver has logged meanwhile.
pub fn kmod(program: &str, arguments: impl FnOnce(&mut Command) -> &mut Command) -> Result<String> {
    // A user's PATH may lack these, even under sudo.
    let mut path = std::env::var_os("PATH").unwrap_or_default();
    path.push(if path.is_empty() {
        "/usr/sbin:/sbin"
    } else {
        ":/usr/sbin:/sbin"
    });
    let log = Kmsg::from_now();
    let output = arguments(Command::new(program).env("PATH", path)).output();
    let output = output.with_context(|| format!("cannot run {program}"))?;
    if output.status.success() {
        return Ok(String::from_utf8_lossy(&output.stdout).into());
    }
    let messages = log.and_then(|log| log.take()).unwrap_or_default();
    let mut logged = messages
        .iter()
        .filter_map(|own| own.text.strip_prefix("rpmu: "));
    let is_a_cause = |text: &&str| {
        ["cannot", "no core PMU", "must"]
            .iter()
            .any(|word| text.contains(word))
    };
    match (
        logged.find(is_a_cause),
        String::from_utf8_lossy(&output.stderr).trim(),
    ) {
        (Some(cause), _) => bail!("{cause}"),
        (None, "") => bail!("{program} has failed: {}", output.status),
        (None, complaint) => bail!("{complaint}"),
    }
}

fn unload(system: &System, module: &str) -> Result<()> {
    kmod("rmmod", |rmmod| rmmod.arg(module))
        .map(drop)
        .map_err(|error| {
            let users =
                std::fs::read_to_string(system.sysfs.path(&format!("module/{module}/refcnt")));
            let is_in_use = users.is_ok_and(|users| users.trim() != "0");
            match is_in_use.then(|| holders::of(system, module)).flatten() {
                Some(holders) => anyhow!("cannot unload {module}: {holders}"),
                None => error,
            }
        })
}

/// The installed module, and the parameters that `modprobe` would give it.
pub fn installed() -> Result<(PathBuf, Vec<String>)> {
    let steps = kmod("modprobe", |modprobe| {
        modprobe.args(["--show-depends", "rpmu"])
    })
    .context("rpmu is not installed for this kernel, and --module names no rpmu.ko")?;
    let last = steps.lines().last().unwrap_or_default();
    match &Vec::from_iter(last.split_whitespace())[..] {
        ["insmod", file, rest @ ..] => {
            Ok((file.into(), rest.iter().map(|&word| word.into()).collect()))
        }
        _ => bail!(
            "modprobe.d has \"{}\" in the place of loading rpmu",
            last.trim()
        ),
    }
}

/// Each parameter with its last value. The module refuses a second one.
fn last_values(parameters: &[String]) -> Vec<&String> {
    let name = |word: &String| word.split('=').next().map(|name| name.replace('-', "_"));
    let is_last = |&(n, word): &(usize, _)| {
        parameters[n + 1..]
            .iter()
            .all(|later| name(later) != name(word))
    };
    parameters
        .iter()
        .enumerate()
        .filter(is_last)
        .map(|(_, word)| word)
        .collect()
}

fn load_rpmu(module: &Module) -> Result<()> {
    let (file, mut parameters) = match &module.file {
        Some(file) => (file.clone(), Vec::new()),
        None => installed()?,
    };
    parameters.extend_from_slice(&module.parameters);
    kmod("insmod", |insmod| {
        insmod.arg(file).args(last_values(&parameters))
    })
    .map(drop)
}

/// Has `change` turn something off or on, with a mark that is there whenever it may be off.
fn marked(
    journal: &Journal,
    mark: Mark,
    on: bool,
    change: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let was_marked = journal.has(mark);
    journal.set(mark, true)?;
    let result = change();
    journal.set(mark, if result.is_ok() { !on } else { was_marked })?;
    result
}

/// Takes one step. If it fails, nothing has changed.
pub fn take(system: &System, journal: &Journal, (part, on): &Step) -> Result<()> {
    match (part, *on) {
        (Part::Watchdog, on) => marked(journal, Mark::WatchdogPaused, on, || {
            let path = system.root.join("proc/sys/kernel/nmi_watchdog");
            std::fs::write(&path, if on { "1" } else { "0" })
                .with_context(|| format!("cannot write {}", path.display()))
        }),
        (Part::IntelUncore, on) => marked(journal, Mark::IntelUncoreRemoved, on, || match on {
            true => kmod("modprobe", |modprobe| modprobe.arg("intel_uncore")).map(drop),
            false => unload(system, "intel_uncore"),
        }),
        (Part::Rpmu(module), true) => load_rpmu(module),
        (Part::Rpmu(_), false) => unload(system, "rpmu"),
    }
}

/// Takes all the steps, or takes back those that it has taken. `check` can stop it after any.
pub fn all_or_none(
    steps: &[Step],
    mut take: impl FnMut(&Step) -> Result<()>,
    mut check: impl FnMut() -> Result<()>,
) -> Result<()> {
    let mut taken = 0;
    let result = check().and_then(|()| {
        steps.iter().try_for_each(|step| {
            take(step)?;
            taken += 1;
            check()
        })
    });
    let Err(cause) = result else { return Ok(()) };
    let reverses = steps[..taken]
        .iter()
        .rev()
        .map(|(part, on)| (part.clone(), !on));
    let failures: Vec<_> = reverses
        .filter_map(|step| take(&step).err())
        .map(|error| format!("{error:#}"))
        .collect();
    match failures.is_empty() {
        true => bail!("{cause:#}; the host is as it was"),
        false => bail!(
            "{cause:#}; and not all could be put back: {}",
            failures.join("; ")
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STEPS: [Step; 3] = [
        (Part::IntelUncore, false),
        (Part::Watchdog, false),
        (Part::Watchdog, true),
    ];

    /// The steps that are tried when the calls with these numbers fail. Checks count as calls too.
    fn tried(failing: &[usize]) -> (Vec<Step>, String) {
        let (calls, mut tried) = (std::cell::Cell::new(0), Vec::new());
        let call = || match failing.contains(&calls.replace(calls.get() + 1)) {
            true => Err(anyhow!("no")),
            false => Ok(()),
        };
        let take = |step: &Step| {
            tried.push(step.clone());
            call()
        };
        let result = all_or_none(&STEPS, take, call);
        (
            tried,
            result
                .err()
                .map(|error| error.to_string())
                .unwrap_or_default(),
        )
    }

    #[test]
    fn a_failure_or_a_signal_anywhere_takes_back_what_was_done_in_reverse() {
        assert_eq!(tried(&[]), (STEPS.into(), String::new()));
        for failing in 0..=2 * STEPS.len() {
            let (begun, done) = (failing.div_ceil(2), failing / 2);
            let back = STEPS[..done]
                .iter()
                .rev()
                .map(|(part, on)| (part.clone(), !on));
            let expected = STEPS[..begun].iter().cloned().chain(back).collect();
            assert_eq!(
                tried(&[failing]),
                (expected, "no; the host is as it was".into())
            );
        }
    }

    #[test]
    fn a_parameter_is_given_once_with_its_last_value() {
        let given = ["take-over=0", "a=1", "b", "a=2", "take_over=1"].map(String::from);
        assert_eq!(last_values(&given), ["b", "a=2", "take_over=1"]);
    }

    #[test]
    fn a_step_that_cannot_be_taken_back_is_told_and_stops_no_other() {
        let (tried, message) = tried(&[4, 5]);
        assert_eq!(
            tried[2..],
            [(Part::Watchdog, true), (Part::IntelUncore, true)]
        );
        assert_eq!(message, "no; and not all could be put back: no");
    }
}
