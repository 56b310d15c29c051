// SPDX-License-Identifier: GPL-2.0

//! The `[cpu]` and `[pmu]` tables.

use super::{access, notes::Notes, sockets};
use crate::host::cpuid::{Vendor, PDCM, RTM_ALWAYS_ABORT, TSX_FORCE_ABORT, X2APIC};
use crate::host::support::{self, Uncore};
use crate::host::{decimal, list, read, system::System};
use anyhow::{bail, ensure, Result};
use std::collections::{BTreeMap, BTreeSet};

pub const MAX_SOCKETS: usize = 8;
const MAX_CLUSTERS: usize = 4;
/// Each costs the emulator a thread, and more of them tell nothing new.
const MAX_CORES: usize = 2;

const PERF_CAPABILITIES: u32 = 0x345;
const FW_WRITE: u64 = 1 << 13;

pub struct Socket {
    /// Its place in a UBOX's node map.
    pub slot: usize,
    /// One that is online.
    pub cpu: u16,
}

/// How the online CPUs are arranged.
pub struct Layout {
    /// At least one. Each die of a Xeon that has several is a socket to UPI.
    pub sockets: Vec<Socket>,
    cpus: usize,
    cores: usize,
    /// Those that have CPUs.
    nodes: usize,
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

    /// The sockets of a machine without an uncore.
    pub fn plain_sockets(&self, notes: &mut Notes) -> Vec<sockets::Socket> {
        let count = self.sockets.len();
        if count > MAX_SOCKETS {
            notes.differs(format!("{count} sockets become {MAX_SOCKETS}"));
        }
        vec![Default::default(); count.min(MAX_SOCKETS)]
    }

    fn clusters(&self, notes: &mut Notes) -> usize {
        let (nodes, sockets) = (self.nodes, self.sockets.len());
        if nodes % sockets == 0 && nodes / sockets <= MAX_CLUSTERS {
            return nodes / sockets;
        }
        notes.differs(format!(
            "the NUMA nodes, of which the host has {nodes} and the replay one in each socket"
        ));
        1
    }
}

pub fn cpu_table(
    system: &System,
    layout: &Layout,
    uncore: Option<Uncore>,
    notes: &mut Notes,
) -> Result<String> {
    let (cpuid, id) = (&system.cpuid, system.cpuid.identity());
    let vendor = match id.vendor {
        Vendor::Amd => "amd",
        Vendor::Intel => "intel",
        Vendor::Other => bail!("the model has only AMD's and Intel's CPUs, and this is neither"),
    };
    ensure!((6..=255).contains(&id.family), "the model has no {id}");

    let (sockets, clusters) = (layout.sockets.len(), layout.clusters(notes));
    let cores = (layout.cores / sockets).clamp(1, MAX_CORES).max(clusters);
    let smt = layout.cpus > layout.cores && id.vendor == Vendor::Intel;
    let cpus = cores * (1 + usize::from(smt));
    if sockets * cpus != layout.cpus {
        notes.differs(format!(
            "{} CPUs on {} cores become {cpus} CPUs in each socket",
            layout.cpus, layout.cores
        ));
    }
    let uncore = match uncore {
        Some(Uncore::Skx) => "uncore = \"skx\"\n",
        Some(Uncore::Icx) => "uncore = \"icx\"\n",
        Some(Uncore::Spr) => "uncore = \"spr\"\n",
        None => "",
    };
    // JSON and TOML quote printable ASCII alike.
    let name = serde_json::to_string(&cpuid.name())?;
    Ok(format!(
        "
[cpu]
name = {name}
vendor = \"{vendor}\"
family = {:#x}
model = {:#x}
stepping = {}
cores = {cores}
smt = {smt}
clusters = {clusters}
x2apic = {}
{uncore}# These two are not readings: the model needs clocks, and any will do.
tsc_mhz = 2400
core_mhz = 3000
",
        id.family,
        id.model,
        cpuid.stepping(),
        cpuid.has(X2APIC),
    ))
}

fn full_width_writes(system: &System, layout: &Layout, notes: &mut Notes) -> String {
    if !system.cpuid.has(PDCM) {
        return "full_width_writes = false\n".to_owned();
    }
    match access::msr(system, layout.sockets[0].cpu, PERF_CAPABILITIES) {
        // The other bits are of features that the model lacks.
        Ok(value) => format!(
            "# MSR {PERF_CAPABILITIES:#x} is {value:#x}.\nfull_width_writes = {}\n",
            value & FW_WRITE != 0
        ),
        Err(error) => {
            notes.unread(
                &error,
                "The file does not say whether counters take full-width writes",
            );
            String::new()
        }
    }
}

/// Empty for a CPU without counters.
pub fn pmu_table(system: &System, layout: &Layout, notes: &mut Notes) -> String {
    let cpuid = &system.cpuid;
    let Some(host) = cpuid.counters() else {
        return String::new();
    };
    if cpuid.identity().vendor == Vendor::Amd {
        return format!(
            "\n[pmu]\nversion = {}\ncounters = {}\n",
            host.version, host.general
        );
    }
    let (version, general, fixed) = (
        host.version.clamp(2, 5),
        host.general.min(8),
        host.fixed.min(4),
    );
    if (version, general, fixed) != (host.version, host.general, host.fixed) {
        notes.differs(format!(
            "CPUID says perfmon {} with {} general and {} fixed counters, but the registers are the nearest that the model has",
            host.version, host.general, host.fixed
        ));
    }
    format!(
        "\n[pmu]\nversion = {version}\ncounters = {general}\nfixed_counters = {fixed}\ntsx_force_abort = {}\n{}",
        cpuid.has(TSX_FORCE_ABORT) && !cpuid.has(RTM_ALWAYS_ABORT),
        full_width_writes(system, layout, notes)
    )
}
