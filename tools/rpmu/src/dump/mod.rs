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
mod generation;
mod layout;
mod notes;
mod overrides;
mod pmu;
mod sockets;

mod survey;
#[cfg(test)]
mod tests;
mod toml;

use crate::host::system::System;
use anyhow::Result;
use notes::Notes;
use std::process::ExitCode;
use toml_edit::{value, ArrayOfTables, DocumentMut};

const INCOMPLETE: u8 = 4;

fn machine_file(system: &System) -> Result<(String, Notes)> {
    let mut notes = Notes::default();
    let layout = layout::Layout::read(system)?;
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
        None => sockets::plain(&layout, &mut notes),
    };
    let mut file = DocumentMut::new();
    file["format"] = value(1);
    file["cpu"] = cpu::cpu_table(system, &layout, uncore.as_ref(), &mut notes)?.into();
    let mut kinds = &system.kinds[..0];
    if let Some(table) = pmu::pmu_table(system, &layout, &mut notes) {
        file["pmu"] = table.into();
        file["kind"] = pmu::kind_tables(system, &mut notes).into();
        kinds = &system.kinds;
    }
    file["socket"] = ArrayOfTables::from_iter(sockets.iter().map(sockets::Socket::table)).into();
    file["override"] = overrides::table(&system.cpuid, kinds, uncore.as_ref()).into();
    file.set_trailing(left_out);

    let version = env!("CARGO_PKG_VERSION");
    let title = format!("From rpmu doctor --dump {version}. scripts/vm --machine FILE boots it.");
    toml::comment(
        &mut file,
        "format",
        [title].into_iter().chain(notes.lines()),
    );
    Ok((file.to_string(), notes))
}

pub fn run(system: &System) -> Result<ExitCode> {
    let (file, notes) = machine_file(system)?;
    notes.lines().for_each(crate::output::warn);
    crate::output::print_and_exit_with(file, if notes.is_complete() { 0 } else { INCOMPLETE })
}
