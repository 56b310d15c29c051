// SPDX-License-Identifier: GPL-2.0

//! The table and the JSON of `rpmu verify`.

use super::outcome::{Checked, LeftOut, Outcome, Status};
use crate::host::cores::Driver;
use crate::table::{self, Row};
use serde::Serialize;

#[derive(Serialize)]
pub struct Host {
    pub cpu: String,
    pub cpu_name: String,
    pub stepping: u32,
    pub is_virtual: bool,
    pub kernel: String,
    pub version: &'static str,
}

#[derive(Serialize)]
struct Entry {
    name: &'static str,
    driver: Driver,
    /// `None` for a check of all the driver's PMUs.
    pmu: Option<String>,
    #[serde(flatten)]
    outcome: Outcome,
}

/// The same for both drivers.
fn title(name: &str, pmu: Option<&str>) -> String {
    match pmu.and_then(|pmu| pmu.split_once('_')) {
        Some((_, kind)) => format!("{name} ({kind})"),
        None => name.to_owned(),
    }
}

impl Entry {
    fn title(&self) -> String {
        title(self.name, self.pmu.as_deref())
    }
}

/// A check that the judged driver offers nothing for.
#[derive(Serialize)]
struct Omission {
    name: &'static str,
    pmu: Option<String>,
    reason: &'static str,
}

#[derive(Serialize)]
pub struct Report {
    pub verdict: Status,
    /// The one that the verdict is about.
    driver: Driver,
    host: Host,
    checks: Vec<Entry>,
    left_out: Vec<Omission>,
}

fn name(driver: Driver) -> &'static str {
    match driver {
        Driver::Rpmu => "rpmu",
        Driver::BuiltIn => "built-in",
    }
}

fn word(status: Status) -> &'static str {
    match status {
        Status::Pass => "pass",
        Status::Unknown => "unknown",
        Status::Fail => "FAIL",
    }
}

impl Report {
    pub fn new(driver: Driver, host: Host) -> Self {
        Self {
            verdict: Status::Pass,
            driver,
            host,
            checks: Vec::new(),
            left_out: Vec::new(),
        }
    }

    pub fn add(&mut self, name: &'static str, driver: Driver, pmu: Option<&str>, checked: Checked) {
        if let Some(&LeftOut(reason)) = checked
            .as_ref()
            .err()
            .and_then(|error| error.downcast_ref())
        {
            let pmu = pmu.map(str::to_owned);
            return self
                .left_out
                .extend((driver == self.driver).then_some(Omission { name, pmu, reason }));
        }
        let unknown = |error| {
            Some(Outcome {
                status: Status::Unknown,
                detail: format!("{error:#}"),
            })
        };
        let Some(outcome) = checked.unwrap_or_else(unknown) else {
            return;
        };
        if driver == self.driver && outcome.status != Status::Pass && self.verdict != Status::Fail {
            self.verdict = outcome.status;
        }
        self.checks.push(Entry {
            name,
            driver,
            pmu: pmu.map(str::to_owned),
            outcome,
        });
    }

    /// The entries with one title. The first gives the detail, and another only if it has not passed.
    fn rows(&self, title: &str, drivers: &[Driver]) -> Vec<Row> {
        let find = |&driver: &Driver| {
            self.checks
                .iter()
                .find(|entry| entry.driver == driver && entry.title() == title)
        };
        let cells = drivers
            .iter()
            .map(|driver| find(driver).map_or("-", |entry| word(entry.outcome.status)));
        let mut rows = vec![[title]
            .into_iter()
            .chain(cells)
            .map(str::to_owned)
            .collect::<Row>()];
        for (
            n,
            Entry {
                driver, outcome, ..
            },
        ) in drivers.iter().filter_map(find).enumerate()
        {
            let detail = table::printable(&outcome.detail);
            if n == 0 {
                rows[0].push(detail);
            } else if outcome.status != Status::Pass {
                rows.push(
                    [
                        vec![String::new(); 1 + drivers.len()],
                        vec![format!("{}: {detail}", name(*driver))],
                    ]
                    .concat(),
                );
            }
        }
        rows
    }

    pub fn text(&self) -> String {
        let mut drivers = vec![Driver::Rpmu, Driver::BuiltIn];
        drivers.retain(|&driver| self.checks.iter().any(|entry| entry.driver == driver));
        let header = ["Check"]
            .into_iter()
            .chain(drivers.iter().map(|&driver| name(driver)))
            .chain(["Found"]);
        let mut rows = vec![header.map(str::to_owned).collect()];
        for title in self.checks.iter().map(Entry::title) {
            if rows.iter().all(|row: &Row| row[0] != title) {
                rows.extend(self.rows(&title, &drivers));
            }
        }
        let own = || {
            self.checks
                .iter()
                .filter(|entry| entry.driver == self.driver)
        };
        let titles = own()
            .filter(|entry| entry.outcome.status == self.verdict)
            .map(Entry::title);
        let titles = titles.collect::<Vec<_>>().join(", ");
        let who = match self.driver {
            Driver::Rpmu => "rpmu",
            Driver::BuiltIn => "The built-in driver",
        };
        let verdict = match self.verdict {
            Status::Pass => format!("{who} has passed all {} checks on this host.", own().count()),
            Status::Unknown => format!("{who} has failed no check, but these could not be made: {titles}"),
            Status::Fail => format!("{who} has failed: {titles}\nDo not trust its counts here. Attach the output of rpmu verify --json to a bug report."),
        };
        let omission = |own: &Omission| {
            format!(
                "Left out: {}, since {}.\n",
                title(own.name, own.pmu.as_deref()),
                own.reason
            )
        };
        let left_out: String = self.left_out.iter().map(omission).collect();
        format!("{}\n{left_out}{verdict}\n", table::text(&rows, |_| false))
    }
}

#[cfg(test)]
mod tests {
    use super::super::outcome::judge;
    use super::*;

    /// For each entry, its driver, and whether it passes if that is known.
    fn report(entries: &[(Driver, Option<bool>)]) -> Report {
        let (cpu, cpu_name, kernel) = Default::default();
        let mut report = Report::new(
            Driver::Rpmu,
            Host {
                cpu,
                cpu_name,
                kernel,
                stepping: 0,
                is_virtual: false,
                version: "",
            },
        );
        for &(driver, passes) in entries {
            let checked = passes.map_or(Err(anyhow::anyhow!("busy")), |passes| {
                judge(passes, format!("is\n{passes}"))
            });
            report.add("samples", driver, Some("cpu_atom"), checked);
        }
        report
    }

    #[test]
    fn a_failure_outweighs_a_check_that_could_not_be_made() {
        let verdict = |results: [Option<bool>; 2]| {
            report(&results.map(|result| (Driver::Rpmu, result))).verdict
        };
        assert_eq!(verdict([Some(true), Some(true)]), Status::Pass);
        assert_eq!(verdict([None, Some(true)]), Status::Unknown);
        assert_eq!(verdict([None, Some(false)]), Status::Fail);
        assert_eq!(verdict([Some(false), None]), Status::Fail);
    }

    #[test]
    fn the_other_drivers_failure_is_shown_and_does_not_decide() {
        assert_eq!(
            report(&[(Driver::BuiltIn, Some(false)), (Driver::Rpmu, Some(true))]).text(),
            "Check           rpmu  built-in  Found\n\
             samples (atom)  pass  FAIL      is\\ntrue\n                                \
             built-in: is\\nfalse\n\nrpmu has passed all 1 checks on this host.\n"
        );
    }
}
