// SPDX-License-Identifier: GPL-2.0

//! Stands in front of perf, which without a file name sends its data through any pipe that it finds.
//! The pipes to and from the host are not meant for that, so with those it is made to use `perf.data`.

use anyhow::{Context, Result};
use nix::sys::stat::fstat;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{stdin, stdout};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::Command;

/// A line for each pipe to or from the host.
const PIPES: &str = "/run/pipes";

/// The subcommands that read `perf.data`, besides each `report`.
const READERS: [&str; 6] = [
    "script",
    "annotate",
    "evlist",
    "buildid-list",
    "data",
    "sched",
];

fn identity(file: impl AsFd) -> Result<String> {
    let status = fstat(file)?;
    Ok(format!("{}:{}", status.st_dev, status.st_ino))
}

/// Says which pipes are the host's.
pub fn register(pipes: &[File]) -> Result<()> {
    let lines = pipes.iter().map(identity).collect::<Result<Vec<_>>>()?;
    Ok(fs::write(PIPES, lines.join("\n"))?)
}

fn name_the_output(arguments: &mut Vec<OsString>) {
    if let Some(record) = arguments.iter().take(2).position(|word| word == "record") {
        arguments.splice(record + 1..record + 1, ["-o".into(), "perf.data".into()]);
    }
}

fn would_take_input_for_data(arguments: &[OsString]) -> bool {
    let has = |word: &str| arguments.iter().any(|argument| argument == word);
    let is_reader = READERS
        .iter()
        .any(|&name| arguments.first().is_some_and(|first| first == name));
    (is_reader || has("report")) && !["-", "-i-", "--input=-", "record"].into_iter().any(has)
}

/// Becomes perf.
pub fn run(mut arguments: Vec<OsString>) -> Result<()> {
    let pipes = fs::read_to_string(PIPES)?;
    let is_the_hosts = |id: Result<String>| id.is_ok_and(|id| pipes.lines().any(|line| line == id));
    let mut perf = Command::new("/usr/bin/perf");
    if is_the_hosts(identity(stdout())) {
        name_the_output(&mut arguments);
    }
    if is_the_hosts(identity(stdin())) && would_take_input_for_data(&arguments) {
        perf.stdin(File::open("/dev/null")?);
    }
    Err(perf.args(arguments).exec()).context("cannot run /usr/bin/perf")
}
