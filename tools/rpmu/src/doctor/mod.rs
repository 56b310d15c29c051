// SPDX-License-Identifier: GPL-2.0

//! `rpmu doctor`

mod clocks;
mod cpu;
mod events;
mod finding;
mod kernel;
mod perf;
#[cfg(test)]
mod tests;

use crate::host::system::System;
use crate::table;
use anyhow::Result;
use finding::{Finding, Status};
use serde::Serialize;
use std::process::ExitCode;

/// An error is the reason why the check cannot tell.
type Check = fn(&System) -> Result<Finding>;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Weight {
    CanBlock,
    Advice,
    /// Advice that most hosts do not need. The text leaves it out if all is well.
    Aside,
}

const CHECKS: [(&str, Weight, Check); 16] = [
    ("cpu", Weight::CanBlock, cpu::model),
    ("counters", Weight::CanBlock, cpu::counters),
    ("kernel", Weight::CanBlock, kernel::build),
    ("signature", Weight::CanBlock, kernel::signature),
    ("lockdown", Weight::Advice, kernel::lockdown),
    ("watchdog", Weight::CanBlock, perf::watchdog),
    ("uncore", Weight::Advice, perf::uncore),
    ("mode", Weight::Advice, perf::mode),
    ("drop-in", Weight::Advice, perf::drop_in),
    ("paranoid", Weight::Advice, perf::paranoid),
    ("frequency", Weight::Advice, clocks::frequency),
    ("idle", Weight::Advice, clocks::idle),
    ("tracing", Weight::Advice, perf::tracing),
    ("kvm", Weight::Aside, events::kvm),
    ("tsx", Weight::Aside, events::tsx),
    ("refusal", Weight::Aside, events::refusal),
];

#[derive(Serialize)]
struct Checked {
    name: &'static str,
    #[serde(skip)]
    weight: Weight,
    #[serde(flatten)]
    finding: Finding,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Verdict {
    Ready = 0,
    Blocked = 3,
    Unknown = 4,
}

#[derive(Serialize)]
struct Report {
    verdict: Verdict,
    loaded: bool,
    checks: Vec<Checked>,
}

/// The checks that can block, and that have this status.
fn deciding(checks: &[Checked], status: Status) -> Vec<&'static str> {
    let decides =
        |check: &&Checked| check.weight == Weight::CanBlock && check.finding.status == status;
    checks
        .iter()
        .filter(decides)
        .map(|check| check.name)
        .collect()
}

impl Report {
    fn new(system: &System) -> Self {
        let checks = CHECKS.map(|(name, weight, check)| Checked {
            name,
            weight,
            finding: check(system)
                .unwrap_or_else(|error| Status::Unknown.because(format!("{error:#}"))),
        });
        let any = |status| !deciding(&checks, status).is_empty();
        Self {
            verdict: match (any(Status::Blocked), any(Status::Unknown)) {
                (true, _) => Verdict::Blocked,
                (_, true) => Verdict::Unknown,
                _ => Verdict::Ready,
            },
            loaded: system.sysfs.has_module("rpmu"),
            checks: checks.into(),
        }
    }

    fn text(&self) -> String {
        let mut rows = Vec::new();
        let is_shown =
            |check: &&Checked| check.weight != Weight::Aside || check.finding.status != Status::Ok;
        for Checked { name, finding, .. } in self.checks.iter().filter(is_shown) {
            let detail = table::printable(&finding.detail);
            rows.push(vec![finding.status.name().into(), (*name).into(), detail]);
            for cure in finding.cure.iter().flat_map(|cure| cure.lines()) {
                rows.push(vec![String::new(), String::new(), format!("-> {cure}")]);
            }
        }
        let names = |status| deciding(&self.checks, status).join(", ");
        let verdict = match self.verdict {
            Verdict::Ready if self.loaded => "rpmu can run here, and is loaded".to_owned(),
            Verdict::Ready => {
                "rpmu can run here, and is not loaded: sudo rpmu take-over".to_owned()
            }
            Verdict::Blocked => format!("rpmu is blocked by: {}", names(Status::Blocked)),
            Verdict::Unknown => format!(
                "Whether rpmu can run here depends on: {}",
                names(Status::Unknown)
            ),
        };
        format!("{}\n{verdict}\n", table::text(&rows, |_| false))
    }
}

pub fn run(system: &System, json: bool) -> Result<ExitCode> {
    let report = Report::new(system);
    let text = if json {
        table::json(&report)?
    } else {
        report.text()
    };
    crate::output::print_and_exit_with(text, report.verdict as u8)
}
