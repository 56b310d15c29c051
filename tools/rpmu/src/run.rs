// SPDX-License-Identifier: GPL-2.0

//! `rpmu run`

use crate::host::cores::{CorePmu, Driver};
use crate::host::{decimal, kinds::SUFFIXES, read, system::System};
use crate::launch;
use anyhow::{ensure, Context, Result};
use perf_event_open_sys::bindings::{PERF_COUNT_HW_INSTRUCTIONS, PERF_TYPE_RAW};
use rpmu_abi::event::{Event, Target};
use std::env;
use std::ffi::OsString;
use std::os::unix::{ffi::OsStrExt, process::CommandExt};
use std::path::PathBuf;
use std::process::{Command, ExitCode};

/// From the directory above this program's.
const LIBRARY: &str = "libexec/rpmu/librpmu_preload.so";

fn library() -> Result<PathBuf> {
    let program = env::current_exe().context("cannot tell where this program is")?;
    let prefix = program.ancestors().nth(2).unwrap_or("/".as_ref());
    let library = prefix.join(LIBRARY);
    ensure!(
        library.exists(),
        "{} is missing; make install puts it there",
        library.display()
    );
    ensure!(
        !library
            .as_os_str()
            .as_bytes()
            .iter()
            .any(|byte| b" :".contains(byte)),
        "LD_PRELOAD cannot name {library:?}, which has a space or a colon in it"
    );
    Ok(library)
}

/// Pairs such as "4:10,8:11": the type of each built-in core PMU, and that of rpmu's for the same
/// cores. The main one comes first.
fn types(system: &System) -> Result<String> {
    let number = |pmu: String| {
        let path = format!("bus/event_source/devices/{pmu}/type");
        read(&system.sysfs.path(&path), "a number", decimal::<u32>)
    };
    let mut pairs = Vec::new();
    for suffix in [""].into_iter().chain(SUFFIXES) {
        if system.has_pmu(&format!("rpmu{suffix}")) {
            let theirs = match pairs.is_empty() {
                true => PERF_TYPE_RAW,
                false => number(format!("cpu{suffix}"))?,
            };
            pairs.push(format!("{theirs}:{}", number(format!("rpmu{suffix}"))?));
        }
    }
    Ok(pairs.join(","))
}

/// Has the command open on rpmu's PMUs what it would open on the built-in driver's.
fn redirect(system: &System, command: &mut Command) -> Result<()> {
    let types = types(system)?;
    let mut preload = OsString::from(library()?);
    match env::var_os("LD_PRELOAD") {
        Some(others) => {
            preload.extend([":".as_ref(), others.as_os_str()]);
            command.env("RPMU_OTHER_PRELOAD", others)
        }
        None => command.env_remove("RPMU_OTHER_PRELOAD"),
    };
    command
        .env("LD_PRELOAD", preload)
        .env("RPMU_PMU_TYPES", types);
    Ok(())
}

/// perf would show `<not supported>` for busy counters, and give no reason.
fn ensure_free(system: &System) -> Result<()> {
    let Some(pmu) = CorePmu::all(system, Driver::Rpmu)
        .ok()
        .into_iter()
        .flatten()
        .next()
    else {
        return Ok(());
    };
    match Event::open(
        pmu.generic(PERF_COUNT_HW_INSTRUCTIONS),
        Target::ThisThread,
        None,
    ) {
        Err(error) if error.raw_os_error() == Some(libc::EBUSY) => Err(pmu.explain(error)),
        _ => Ok(()),
    }
}

/// Returns only if the command cannot be run.
pub fn run(system: &System, words: &[OsString]) -> Result<ExitCode> {
    let (program, arguments) = words.split_first().context("there is no command")?;
    ensure!(
        system.has_our_pmu(),
        "rpmu is not driving the core counters; rpmu doctor tells why"
    );
    let mut command = Command::new(program);
    // In drop-in mode every core event is rpmu's anyway.
    if system
        .our_pmu()
        .is_some_and(|name| name.starts_with("rpmu"))
    {
        ensure_free(system)?;
        redirect(system, &mut command)?;
    }
    Ok(launch::failure(program, &command.args(arguments).exec()).into())
}
