// SPDX-License-Identifier: GPL-2.0

//! Measures the traffic of links, stacks, ports, memory and tasks, for `rpmu iostat`, `top` and `export`.

// Each of these uses only those above it.
pub mod status;

pub mod subject;

pub mod group;

pub mod meter;

pub mod topic;

pub mod row;

pub mod meters;

pub mod view;

pub mod slots;

pub mod upi;

pub mod parts;

pub mod iio;

pub mod pcie;

pub mod xgmi;

pub mod memory;

pub mod tasks;

pub mod tables;

pub use meters::Meters;

use crate::host::{wiring::Wiring, Sysfs};
use anyhow::Result;
use row::{Sample, Table};
use std::time::{Duration, Instant};
use topic::Topic;

/// Opens the meters for some tables.
pub type Planner<'a> = &'a dyn Fn(&Wiring, &mut Meters<'_>) -> Result<Vec<Table>>;

/// The figures of each table, for the `length` of time that ended at `time` since the start.
pub struct Report {
    pub tables: Vec<(&'static Topic, Vec<Sample>)>,
    pub time: Duration,
    pub length: Duration,
}

struct Plan<'a> {
    meters: Meters<'a>,
    tables: Vec<Table>,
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

    /// Follows any CPU or link that has come or gone by the last report.
    pub fn renew(&mut self) -> Result<()> {
        if self.plan.is_stale {
            let wiring = Wiring::read(self.sysfs)?;
            // The old events would take turns with the new.
            self.plan.meters = Meters::new(self.sysfs, &wiring.placement);
            self.plan = Plan::begin(self.sysfs, &wiring, self.planner)?;
            self.ready = Instant::now();
        }
        Ok(())
    }

    /// Gets ready for a report at the next multiple of `interval`, and returns when that is. One that
    /// has been missed is not made up for.
    pub fn next(&mut self, interval: Duration) -> Result<Instant> {
        self.renew()?;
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
        let samples = |table: &mut Table| {
            let rows = table.rows.iter_mut();
            let mut samples = rows
                .filter_map(|row| row.sample(&readings, has_rates))
                .collect();
            (table.finish)(&mut samples).map(|()| (table.topic, samples))
        };
        Ok(Report {
            tables: plan.tables.iter_mut().map(samples).collect::<Result<_>>()?,
            time: now - self.start,
            length: now - std::mem::replace(&mut self.last, now),
        })
    }
}
