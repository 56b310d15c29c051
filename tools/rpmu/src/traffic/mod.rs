// SPDX-License-Identifier: GPL-2.0

//! Measures the traffic of links, stacks, ports and memory, for `rpmu iostat` and `rpmu top`.

// Each of these uses only those above it.
pub mod status;

pub mod subject;

pub mod group;

mod meter;

pub mod row;

mod meters;

pub mod view;

pub mod upi;

mod parts;

pub mod iio;

pub mod pcie;

pub mod xgmi;

pub mod memory;

pub use meters::Meters;

use crate::host::{wiring::Wiring, Sysfs};
use anyhow::Result;
use row::{Row, Sample};
use std::time::{Duration, Instant};

/// Opens the meters for some tables, and gives each table's rows.
pub type Planner<'a> = &'a dyn Fn(&Wiring, &mut Meters<'_>) -> Result<Vec<Vec<Row>>>;

/// The figures of each table, for the `length` of time that ended at `time` since the start.
pub struct Report {
    pub tables: Vec<Vec<Sample>>,
    pub time: Duration,
    pub length: Duration,
}

struct Plan<'a> {
    meters: Meters<'a>,
    tables: Vec<Vec<Row>>,
    /// A CPU has come or gone, or a link.
    is_stale: bool,
}

impl<'a> Plan<'a> {
    fn begin(sysfs: &'a Sysfs, wiring: &Wiring, planner: Planner<'_>) -> Result<Self> {
        let mut meters = Meters::new(sysfs, &wiring.placement);
        let tables = planner(wiring, &mut meters)?;
        meters.begin()?;
        Ok(Self {
            meters,
            tables,
            is_stale: false,
        })
    }
}

/// A measurement, from its start.
pub struct Session<'a> {
    sysfs: &'a Sysfs,
    planner: Planner<'a>,
    plan: Plan<'a>,
    start: Instant,
    /// When the last report ended.
    last: Instant,
    /// Since when every meter has been counting for the next.
    ready: Instant,
    due: Option<Instant>,
}

impl<'a> Session<'a> {
    pub fn start(sysfs: &'a Sysfs, wiring: &Wiring, planner: Planner<'a>) -> Result<Self> {
        let plan = Plan::begin(sysfs, wiring, planner)?;
        let start = Instant::now();
        Ok(Self {
            sysfs,
            planner,
            plan,
            start,
            last: start,
            ready: start,
            due: None,
        })
    }

    /// Gets ready for a report at the next multiple of `interval`, and returns when that is. One that
    /// has been missed is not made up for.
    pub fn next(&mut self, interval: Duration) -> Result<Instant> {
        if self.plan.is_stale {
            let wiring = Wiring::read(self.sysfs)?;
            // The old events would take turns with the new.
            self.plan.meters = Meters::new(self.sysfs, &wiring.placement);
            self.plan = Plan::begin(self.sysfs, &wiring, self.planner)?;
            self.ready = Instant::now();
        }
        let due = self.due.unwrap_or(self.start) + interval;
        Ok(*self.due.insert(if due < self.ready + interval / 2 {
            self.ready + interval
        } else {
            due
        }))
    }

    /// Waits, if an `interval` that is cut short would be too short for precise rates.
    pub fn pad(&self, interval: Duration) {
        let enough = self.ready + meter::SHORTEST_PRECISE.min(interval);
        std::thread::sleep(enough.saturating_duration_since(Instant::now()));
    }

    /// Ends a report and begins the next.
    pub fn report(&mut self, has_rates: bool) -> Result<Report> {
        let (now, plan) = (Instant::now(), &mut self.plan);
        let (readings, is_stale) = plan.meters.take()?;
        (self.ready, plan.is_stale) = (Instant::now(), is_stale);
        let samples = |rows: &mut Vec<Row>| {
            rows.iter_mut()
                .filter_map(|row| row.sample(&readings, has_rates))
                .collect()
        };
        Ok(Report {
            tables: plan.tables.iter_mut().map(samples).collect(),
            time: now - self.start,
            length: now - std::mem::replace(&mut self.last, now),
        })
    }
}
