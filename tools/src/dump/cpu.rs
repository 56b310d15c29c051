// SPDX-License-Identifier: GPL-2.0

//! The `[cpu]` and `[pmu]` tables.

use super::toml::{comment, hex};
use super::{access, layout::Layout, notes::Notes};
use crate::host::cpuid::{Vendor, PDCM, RTM, RTM_ALWAYS_ABORT, TSX_FORCE_ABORT, X2APIC};
use crate::host::{support::Uncore, system::System};
use anyhow::{bail, ensure, Result};
use toml_edit::{value, Table};

const MAX_CLUSTERS: usize = 4;
/// Each costs the emulator a thread, and more of them tell nothing new.
const MAX_CORES: usize = 2;

const PERF_CAPABILITIES: u32 = 0x345;
/// The keys that stand for bits of that register.
const CAPABILITIES: [(&str, u32); 3] = [
    ("full_width_writes", 13),
    ("smm_freeze", 12),
    ("topdown", 15),
];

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
    uncore: Option<Uncore>,
    notes: &mut Notes,
) -> Result<Table> {
    let (cpuid, id) = (&system.cpuid, system.cpuid.identity());
    let vendor = match id.vendor {
        Vendor::Amd => "amd",
        Vendor::Intel => "intel",
        Vendor::Other => bail!("the model has only AMD's and Intel's CPUs, and this is neither"),
    };
    ensure!((6..=255).contains(&id.family), "the model has no {id}");

    let (sockets, clusters) = (layout.sockets.len(), clusters(layout, notes));
    let cores = (layout.cores / sockets).clamp(1, MAX_CORES).max(clusters);
    let smt = layout.cpus > layout.cores && id.vendor == Vendor::Intel;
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
        table["uncore"] = value(uncore.name());
    }
    table["tsc_mhz"] = value(2400);
    table["core_mhz"] = value(3000);
    let remark = "These two are not readings: the model needs clocks, and any will do.";
    comment(&mut table, "tsc_mhz", [remark]);
    Ok(table)
}

fn add_capabilities(table: &mut Table, system: &System, layout: &Layout, notes: &mut Notes) {
    let bits = match system.cpuid.has(PDCM) {
        true => access::msr(system, layout.sockets[0].cpu, PERF_CAPABILITIES),
        false => Ok(0),
    };
    match bits {
        Ok(bits) => {
            for (key, bit) in CAPABILITIES {
                table[key] = value((bits >> bit) & 1 != 0);
            }
            // A hypervisor may hide the counter that the metrics are shares of.
            if table["fixed_counters"].as_integer() < Some(4) {
                table["topdown"] = value(false);
            }
            // The other bits are of features that the model lacks.
            comment(
                table,
                CAPABILITIES[0].0,
                [format!("MSR {PERF_CAPABILITIES:#x} is {bits:#x}.")],
            );
        }
        Err(error) => notes.unread(
            &error,
            "The file does not say whether counters take full-width writes",
        ),
    }
}

/// `None` for a CPU without counters.
pub fn pmu_table(system: &System, layout: &Layout, notes: &mut Notes) -> Option<Table> {
    let (cpuid, mut table) = (&system.cpuid, Table::new());
    let host = cpuid.counters()?;
    if cpuid.identity().vendor == Vendor::Amd {
        table["version"] = value(i64::from(host.version));
        table["counters"] = value(i64::from(host.general));
        return Some(table);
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
    table["version"] = value(i64::from(version));
    table["counters"] = value(i64::from(general));
    table["fixed_counters"] = value(i64::from(fixed));
    table["tsx_force_abort"] = value(cpuid.has(TSX_FORCE_ABORT) && !cpuid.has(RTM_ALWAYS_ABORT));
    // The kernel may know of TSX where programs are not told of it.
    table["tsx"] = value(cpuid.has(RTM) || system.has_pmu("cpu/format/in_tx"));
    add_capabilities(&mut table, system, layout, notes);
    Some(table)
}
