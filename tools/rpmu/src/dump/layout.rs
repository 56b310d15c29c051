// SPDX-License-Identifier: GPL-2.0

//! How the host's online CPUs are arranged.

use crate::host::{decimal, list, read, support, system::System};
use anyhow::Result;
use std::collections::{BTreeMap, BTreeSet};

/// The most that the model has.
pub const MAX_SOCKETS: usize = 8;

pub struct Socket {
    /// Its place in a UBOX's node map.
    pub slot: usize,
    /// One that is online.
    pub cpu: u16,
}

pub struct Layout {
    /// At least one. Each die of a Xeon that has several is a socket to UPI.
    pub sockets: Vec<Socket>,
    pub cpus: usize,
    pub cores: usize,
    /// Those that have CPUs.
    pub nodes: usize,
}

impl Layout {
    pub fn read(system: &System) -> Result<Self> {
        let directory = system.sysfs.path("devices/system/cpu");
        let some = |text: &str| list(text).filter(|list| !list.is_empty());
        let online = read(&directory.join("online"), "a list of CPUs", some)?;
        let is_xeon = support::uncore(system.cpuid.identity()).is_some();
        let (mut first_cpus, mut cores) = (BTreeMap::new(), BTreeSet::new());
        for &cpu in &online {
            let id = |name| {
                read(
                    &directory.join(format!("cpu{cpu}/topology/{name}")),
                    "a number",
                    decimal::<usize>,
                )
            };
            let (package, die) = (id("physical_package_id")?, id("die_id")?);
            first_cpus
                .entry((package, is_xeon.then_some(die)))
                .or_insert(cpu);
            cores.insert((package, die, id("core_id")?));
        }
        let packages: BTreeSet<_> = first_cpus.keys().map(|id| id.0).collect();
        let sockets = first_cpus
            .iter()
            .enumerate()
            .map(|(rank, (id, &cpu))| Socket {
                slot: if packages.len() < first_cpus.len() {
                    rank
                } else {
                    id.0
                },
                cpu,
            });
        let nodes = system.sysfs.path("devices/system/node/has_cpu");
        Ok(Self {
            sockets: sockets.collect(),
            cpus: online.len(),
            cores: cores.len(),
            nodes: match nodes.exists() {
                true => read(&nodes, "a list of nodes", some)?.len(),
                false => 1,
            },
        })
    }
}
