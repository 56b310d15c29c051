// SPDX-License-Identifier: GPL-2.0

//! `rpmu count`

mod baseline;
mod randomness;

use crate::host::affinity::pin;
use crate::host::cores::{CorePmu, Driver};
use crate::host::system::System;
use crate::{cli, launch, output, table};
use anyhow::{ensure, Context, Result};
use perf_event_open_sys::bindings as perf;
use rpmu_abi::event::{self, Attr, Event, Target};
use serde::Serialize;
use std::fs::File;
use std::process::{Command, ExitCode, Stdio};

/// The exit status.
const GROWN: u8 = 3;

#[derive(Serialize)]
struct Report {
    instructions: u64,
    baseline: Option<u64>,
    grown: bool,
}

impl Report {
    fn new(instructions: u64, baseline: Option<u64>, tolerance: f64) -> Self {
        let has_grown = |baseline| {
            instructions.saturating_sub(baseline) as f64 > baseline as f64 * tolerance / 100.0
        };
        Self {
            instructions,
            baseline,
            grown: baseline.is_some_and(has_grown),
        }
    }

    fn text(&self) -> String {
        let comparison = self.baseline.map_or(String::new(), |baseline| {
            let difference = self.instructions.abs_diff(baseline);
            let percent = 100.0 * difference as f64 / baseline as f64;
            let which = if self.instructions > baseline {
                "more"
            } else {
                "fewer"
            };
            match difference {
                0 => ", as in the baseline".to_owned(),
                _ => {
                    format!(", {difference} {which} than the baseline's {baseline} ({percent:.2}%)")
                }
            }
        });
        format!("{} instructions{comparison}\n", self.instructions)
    }
}

/// An event for the programs that this thread starts.
fn of_children(mut attr: Attr) -> std::io::Result<Event> {
    attr.set_inherit(1);
    attr.set_enable_on_exec(1);
    Event::open(attr, Target::ThisThread, None)
}

/// The command's instructions, or else the status to exit with.
fn measure(system: &System, options: &cli::Count) -> Result<Result<u64, ExitCode>> {
    let (program, arguments) = options
        .command
        .split_first()
        .context("there is no command")?;
    let input = match &options.input {
        Some(path) => File::open(path)
            .with_context(|| format!("cannot read {path:?}"))?
            .into(),
        None => Stdio::null(),
    };
    let driver = if system.has_our_pmu() {
        Driver::Rpmu
    } else {
        Driver::BuiltIn
    };
    let pmus = CorePmu::all(system, driver)?;
    let pmu = pmus
        .first()
        .context("there are no core counters here; scripts/count has some in QEMU")?;
    pin(pmu.cpus[0])?;
    randomness::fix()?;
    let instructions = of_children(pmu.generic(perf::PERF_COUNT_HW_INSTRUCTIONS))
        .map_err(|error| pmu.explain(error))?;
    // Each counts as an instruction, and how many there are depends on the page cache.
    let faults = of_children(event::user_attr(
        perf::PERF_TYPE_SOFTWARE,
        perf::PERF_COUNT_SW_PAGE_FAULTS.into(),
    ))
    .context("cannot count page faults")?;

    let mut command = Command::new(program);
    // Or the second run would find what the first has compiled.
    command.env("PYTHONDONTWRITEBYTECODE", "1");
    let status = match command
        .args(arguments)
        .stdin(input)
        .stdout(std::io::stderr())
        .status()
    {
        Ok(status) => status,
        Err(error) => return Ok(Err(launch::failure(program, &error))),
    };
    if !status.success() {
        output::warn(format_args!(
            "{program:?} has failed, so it has no count ({status})"
        ));
        return Ok(Err(launch::exit_code(status)));
    }
    let (instructions, faults) = (instructions.read()?, faults.read()?);
    ensure!(instructions.running_ns == instructions.enabled_ns, "the command did not have a counter all the time: other events hold them, or it has moved to another kind of core");
    Ok(Ok(instructions.count.saturating_sub(faults.count)))
}

pub fn run(system: &System, options: &cli::Count) -> Result<ExitCode> {
    let (baseline, update) = match options.baseline.as_deref() {
        Some(path) if options.update => (None, Some(baseline::Update::begin(path)?)),
        path => (path.map(baseline::read).transpose()?, None),
    };
    let instructions = match measure(system, options)? {
        Ok(instructions) => instructions,
        Err(status) => return Ok(status),
    };
    update
        .map(|update| update.finish(instructions))
        .transpose()?;
    let report = Report::new(instructions, baseline, options.tolerance);
    if report.grown {
        output::warn(
            "the count has grown past the baseline; if that is intended, run again with --update",
        );
    }
    let text = if options.json {
        table::json(&report)?
    } else {
        report.text()
    };
    output::print_and_exit_with(text, if report.grown { GROWN } else { 0 })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_growth_beyond_the_tolerance_fails() {
        for (count, tolerance, grown) in [
            (1000, 0.0, false),
            (1001, 0.0, true),
            (1, 0.0, false),
            (1010, 1.0, false),
            (1011, 1.0, true),
        ] {
            assert_eq!(
                Report::new(count, Some(1000), tolerance).grown,
                grown,
                "{count}"
            );
        }
        assert_eq!(
            Report::new(990, Some(1000), 0.0).text(),
            "990 instructions, 10 fewer than the baseline's 1000 (1.00%)\n"
        );
    }
}
