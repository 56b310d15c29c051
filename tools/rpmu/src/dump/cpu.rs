// SPDX-License-Identifier: GPL-2.0

//! The `[cpu]` table.

use super::survey::Survey;
use super::toml::{comment, hex};
use super::{layout::Layout, notes::Notes};
use crate::host::{kinds::Kind, system::System};
use anyhow::{bail, ensure, Result};
use rpmu_abi::cpuid::{Vendor, X2APIC};
use toml_edit::{value, Table};

const MAX_CLUSTERS: usize = 4;
/// Each costs the emulator a thread, and more of them tell nothing new.
const MAX_CORES: usize = 2;

/// How many cores of a kind the replay has.
pub fn cores_of(kind: &Kind) -> usize {
    kind.cpus.len().min(MAX_CORES)
}

fn clusters(layout: &Layout, notes: &mut Notes) -> usize {
    let (nodes, sockets) = (layout.nodes, layout.sockets.len());
    if nodes % sockets == 0 && nodes / sockets <= MAX_CLUSTERS {
        return nodes / sockets;
    }
    notes.differs(format!(
        "the NUMA nodes, of which the host has {nodes} and the replay one in each socket"
    ));
    1
}

pub fn cpu_table(
    system: &System,
    layout: &Layout,
    uncore: Option<&Survey>,
    notes: &mut Notes,
) -> Result<Table> {
    let (cpuid, id) = (&system.cpuid, system.cpuid.identity());
    let vendor = match id.vendor {
        Vendor::Amd => "amd",
        Vendor::Intel => "intel",
        Vendor::Hygon => "hygon",
        Vendor::Other => bail!("the model has only AMD's, Hygon's and Intel's CPUs"),
    };
    ensure!((6..=255).contains(&id.family), "the model has no {id}");

    let sockets = layout.sockets.len();
    let (cores, clusters, smt) = if system.kinds.is_empty() {
        let clusters = clusters(layout, notes);
        let cores = (layout.cores / sockets).clamp(1, MAX_CORES).max(clusters);
        (
            cores,
            clusters,
            layout.cpus > layout.cores && id.vendor == Vendor::Intel,
        )
    } else {
        // In the emulator every core has as many threads, and an E-core has one.
        (system.kinds.iter().map(cores_of).sum(), 1, false)
    };
    let cpus = cores * (1 + usize::from(smt));
    if sockets * cpus != layout.cpus {
        notes.differs(format!(
            "{} CPUs on {} cores become {cpus} CPUs in each socket",
            layout.cpus, layout.cores
        ));
    }
    let mut table = Table::new();
    table["name"] = value(cpuid.name());
    table["vendor"] = value(vendor);
    table["family"] = value(hex(id.family, 1));
    table["model"] = value(hex(id.model, 1));
    table["stepping"] = value(i64::from(cpuid.stepping()));
    table["cores"] = value(cores as i64);
    table["smt"] = value(smt);
    table["clusters"] = value(clusters as i64);
    table["x2apic"] = value(cpuid.has(X2APIC));
    if let Some(uncore) = uncore {
        table["uncore"] = value(uncore.generation.name());
        if uncore.is_mcc() {
            table["mcc"] = value(true);
        }
    }
    table["tsc_mhz"] = value(2400);
    table["core_mhz"] = value(3000);
    let remark = "These two are not readings: the model needs clocks, and any will do.";
    comment(&mut table, "tsc_mhz", [remark]);
    Ok(table)
}
