// SPDX-License-Identifier: GPL-2.0

//! A group of perf events.

use anyhow::{anyhow, Context, Result};
use perf_event_open_sys::bindings as perf;
use rpmu_abi::event::{self, Event, Target};
use std::io;

/// Everything since the group was opened.
pub struct Totals {
    pub enabled_ns: u64,
    pub running_ns: u64,
    pub counts: Vec<u64>,
    /// How often the driver has found that a counter was not counting.
    pub gaps: u64,
}

/// The leader, and then any others.
pub struct Group(Vec<Event>);

/// Puts an error of [`Group::open`] in words.
pub fn explain(error: &io::Error, pmu: &str, cpu: u16) -> anyhow::Error {
    let cure = match error.raw_os_error() {
        Some(libc::EACCES | libc::EPERM) => {
            "; run as root, or set the sysctl kernel.perf_event_paranoid to 0"
        }
        Some(libc::EMFILE) => "; raise ulimit -n",
        _ => "",
    };
    anyhow!("cannot count on {pmu} (CPU {cpu}): {error}{cure}")
}

impl Group {
    /// Opens and starts events of the PMU with this type.
    pub fn open(pmu_type: u32, cpu: u16, configs: &[u64]) -> io::Result<Self> {
        let mut events = Vec::new();
        for &config in configs {
            let mut attr = event::attr(pmu_type, config);
            attr.read_format |= u64::from(perf::PERF_FORMAT_GROUP | perf::PERF_FORMAT_LOST);
            events.push(Event::open(attr, Target::Cpu(cpu), events.first())?);
        }
        events
            .first()
            .ok_or(io::ErrorKind::InvalidInput)?
            .enable()?;
        Ok(Self(events))
    }

    /// `None` once the group has broken up, as it does when its socket's last CPU goes offline.
    pub fn read(&self) -> Result<Option<Totals>> {
        let readings = self.0[0]
            .read_group(self.0.len())
            .context("cannot read a counter")?;
        Ok((readings.len() == self.0.len()).then(|| Totals {
            enabled_ns: readings[0].enabled_ns,
            running_ns: readings[0].running_ns,
            counts: readings.iter().map(|reading| reading.count).collect(),
            gaps: readings.iter().map(|reading| reading.lost).sum(),
        }))
    }
}
