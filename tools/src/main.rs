// SPDX-License-Identifier: GPL-2.0

//! The `rpmu` command.

mod cli;
mod doctor;
mod dump;
mod host;
mod iostat;
mod launch;
mod run;
mod table;
mod topology;

use anyhow::Result;
use clap::{CommandFactory, Parser};
use cli::{Cli, Command};
use host::{system::System, Sysfs};
use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;

/// Tells the user something that is not part of the output.
fn warn(message: impl std::fmt::Display) {
    // With standard error gone, there is nobody to tell.
    let _ = writeln!(io::stderr(), "rpmu: {message}");
}

fn print(text: impl AsRef<[u8]>) -> Result<()> {
    let mut out = io::stdout().lock();
    out.write_all(text.as_ref())?;
    Ok(out.flush()?)
}

/// Whether the reader of our output has seen enough.
fn is_broken_pipe(error: &anyhow::Error) -> bool {
    let kind = error.downcast_ref().map(io::Error::kind);
    kind == Some(ErrorKind::BrokenPipe)
}

/// The status holds whether or not anybody reads the text.
fn print_and_exit_with(text: String, status: u8) -> Result<ExitCode> {
    match print(text) {
        Err(error) if !is_broken_pipe(&error) => Err(error),
        _ => Ok(status.into()),
    }
}

fn run(command: Command) -> Result<ExitCode> {
    let sysfs = Sysfs::from_environment();
    match command {
        Command::Doctor { dump: true, .. } => return dump::run(&System::this(sysfs)),
        Command::Doctor { json, .. } => return doctor::run(&System::this(sysfs), json),
        Command::Run { command } => return run::run(&System::this(sysfs), &command),
        Command::Iostat(iostat) => return iostat::run(&sysfs, iostat),
        Command::Topology(options) => print(topology::render(&sysfs, &options)?)?,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "rpmu", &mut script);
            print(script)?;
        }
        Command::Man => print(cli::man_page()?)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn main() -> ExitCode {
    match run(Cli::parse().command) {
        Ok(status) => status,
        Err(error) if is_broken_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            warn(format_args!("{error:#}"));
            ExitCode::FAILURE
        }
    }
}
