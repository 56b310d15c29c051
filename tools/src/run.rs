// SPDX-License-Identifier: GPL-2.0

//! `rpmu run`

use crate::host::{decimal, read, system::System};
use crate::launch;
use anyhow::{ensure, Context, Result};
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

/// Has the command open on the PMU `rpmu` what it would open on `cpu`.
fn redirect(system: &System, command: &mut Command) -> Result<()> {
    let path = system.sysfs.path("bus/event_source/devices/rpmu/type");
    let number: u32 = read(&path, "a number", decimal)?;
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
        .env("RPMU_PMU_TYPE", number.to_string());
    Ok(())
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
    if system.has_pmu("rpmu") {
        redirect(system, &mut command)?;
    }
    Ok(launch::failure(program, &command.args(arguments).exec()))
}
