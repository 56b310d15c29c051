// SPDX-License-Identifier: GPL-2.0

//! `rpmu doctor --dump`: this host as a machine file for the model.
//!
//! [`survey`] reads the uncore's registers, [`fit`] moves them to where the model has room, and
//! [`sockets`] says what they mean. The file has that meaning, which gives the replay its counters
//! and traffic, and the registers themselves as [`overrides`], which win where the two differ.

mod access;
mod cpu;
mod discovery;
mod fit;
mod notes;
mod overrides;
mod sockets;
mod survey;
#[cfg(test)]
mod tests;

use crate::host::system::System;
use anyhow::Result;
use notes::Notes;
use std::process::ExitCode;

const INCOMPLETE: u8 = 4;

/// A TOML array with an item on each line, or nothing if there is no item.
fn array(key: &str, items: impl IntoIterator<Item = String>) -> String {
    let lines: String = items
        .into_iter()
        .map(|item| ["    { ", &item, " },\n"].concat())
        .collect();
    match lines.is_empty() {
        true => lines,
        false => format!("{key} = [\n{lines}]\n"),
    }
}

fn machine_file(system: &System) -> Result<(String, Notes)> {
    let mut notes = Notes::default();
    let layout = cpu::Layout::read(system)?;
    let mut left_out = String::new();
    let uncore = survey::read(system, &layout, &mut notes).and_then(|survey| {
        let fitted = fit::fit(&survey, layout.sockets.len(), &mut notes);
        fitted
            .inspect_err(|why| {
                notes.differs(format!(
                    "the uncore, because {why}; its registers are in comments"
                ));
                left_out = overrides::as_comments(&survey);
            })
            .ok()
    });

    let sockets = match &uncore {
        Some(survey) => sockets::describe(survey, &mut notes),
        None => layout.plain_sockets(&mut notes),
    };
    let generation = uncore.as_ref().map(|survey| survey.generation);
    let tables = [
        cpu::cpu_table(system, &layout, generation, &mut notes)?,
        cpu::pmu_table(system, &layout, &mut notes),
        sockets.iter().map(ToString::to_string).collect(),
        "\n[override]\n".to_owned(),
        overrides::cpuid(&system.cpuid),
        uncore.as_ref().map(overrides::uncore).unwrap_or_default(),
        left_out,
    ];
    let comments: String = notes
        .lines()
        .map(|line| ["# ", &line, "\n"].concat())
        .collect();
    let version = env!("CARGO_PKG_VERSION");
    let head =
        format!("# From rpmu doctor --dump {version}. scripts/vm --machine FILE boots it.\n");
    Ok((head + &comments + "format = 1\n" + &tables.concat(), notes))
}

pub fn run(system: &System) -> Result<ExitCode> {
    let (file, notes) = machine_file(system)?;
    notes.lines().for_each(crate::warn);
    crate::print_and_exit_with(file, if notes.is_complete() { 0 } else { INCOMPLETE })
}
