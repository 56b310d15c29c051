// SPDX-License-Identifier: GPL-2.0

//! Several tables at once, for `rpmu top` and `rpmu export`.

use super::meters::Meters;
use super::row::Table;
use super::tasks::{By, Tasks};
use super::{iio, memory, pcie, upi, xgmi};
use crate::cli::TableName;
use crate::host::{devices::lspci_names, wiring::Wiring, Sysfs};
use anyhow::{ensure, Result};
use std::collections::HashMap;
use std::sync::Arc;

pub struct Tables {
    wanted: Vec<TableName>,
    /// Whether one that the host lacks is an error, and not left out.
    are_needed: bool,
    devices: HashMap<String, String>,
    processes: By,
    tasks: Option<Arc<Tasks>>,
    /// Why the tables of tasks are left out, if they are.
    pub no_tasks: Option<anyhow::Error>,
}

impl Tables {
    /// `processes` is what that table has a row for.
    pub fn new(
        sysfs: &Sysfs,
        wiring: &Wiring,
        wanted: &[TableName],
        are_needed: bool,
        processes: By,
    ) -> Result<Self> {
        let of_tasks = [
            (TableName::Processes, processes),
            (TableName::Cgroups, By::Cgroup),
        ];
        let of_tasks = Vec::from_iter(
            of_tasks
                .iter()
                .filter(|own| wanted.contains(&own.0))
                .map(|own| own.1),
        );
        let started = (!of_tasks.is_empty()).then(|| Tasks::start(sysfs, wiring, &of_tasks));
        let (tasks, no_tasks) = match started.transpose() {
            Err(error) if !are_needed => (None, Some(error)),
            other => (other?, None),
        };
        let mut wanted = wanted.to_vec();
        wanted.sort();
        wanted.dedup();
        let devices = wanted
            .contains(&TableName::Pcie)
            .then(|| lspci_names(sysfs));
        Ok(Self {
            wanted,
            are_needed,
            devices: devices.unwrap_or_default(),
            processes,
            tasks,
            no_tasks,
        })
    }

    pub fn plan(&self, wiring: &Wiring, meters: &mut Meters<'_>) -> Result<Vec<Table>> {
        use TableName::*;
        let mut tables = Vec::new();
        for name in &self.wanted {
            let has = |is_there: bool| is_there || self.are_needed;
            tables.push(match (name, &self.tasks) {
                (Upi, _) if has(!wiring.upi.is_empty()) => upi::table(wiring, meters)?,
                (Xgmi, _) if has(xgmi::obstacle(wiring).is_none()) => xgmi::table(wiring, meters)?,
                (Memory, _) if has(memory::obstacle(wiring).is_none()) => {
                    memory::table(wiring, meters)?
                }
                (Pcie, _) if has(!wiring.iio.is_empty()) => {
                    pcie::table(wiring, meters, &[], &self.devices)?
                }
                (Iio, _) if has(!wiring.iio.is_empty()) => iio::table(wiring, meters, &[])?,
                (Processes, Some(tasks)) => tasks.table(self.processes, wiring, meters)?,
                (Cgroups, Some(tasks)) => tasks.table(By::Cgroup, wiring, meters)?,
                _ => continue,
            });
        }
        ensure!(
            !tables.is_empty(),
            "{}",
            memory::obstacle(wiring).unwrap_or("there is nothing to measure")
        );
        Ok(tables)
    }
}
