// SPDX-License-Identifier: GPL-2.0

//! The `rpmu` command.

mod cli;
mod count;
mod doctor;
mod dump;
mod export;
mod host;
mod iostat;
mod launch;
mod output;
mod probe;
mod prometheus;
mod replace;
mod run;
mod table;
mod take_over;
mod top;
mod topology;
mod traffic;
mod verify;
mod workload;

use anyhow::Result;
use clap::{CommandFactory, Parser};
use cli::{Cli, Command};
use host::{system::System, Sysfs};
use output::{is_broken_pipe, print, warn};
use std::process::ExitCode;

fn run(command: Command) -> Result<ExitCode> {
    let sysfs = Sysfs::from_environment();
    match command {
        Command::Doctor { dump: true, .. } => return dump::run(&System::this(sysfs)),
        Command::Doctor { json, .. } => return doctor::run(&System::this(sysfs), json),
        Command::Verify {
            json,
            built_in,
            cost,
        } => return verify::run(&System::this(sysfs), json, built_in, cost),
        Command::TakeOver(options) => return take_over::take_over(&System::this(sysfs), &options),
        Command::HandBack => return take_over::hand_back(&System::this(sysfs)),
        Command::Count(options) => return count::run(&System::this(sysfs), &options),
        Command::Run { command } => return run::run(&System::this(sysfs), &command),
        Command::Iostat(iostat) => return iostat::run(&sysfs, iostat),
        Command::Top {
            interval,
            no_processes,
        } => return top::run(&sysfs, interval, !no_processes),
        Command::Export(options) => return export::run(&sysfs, &options),
        Command::Topology(options) => return topology::run(&sysfs, &options),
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
