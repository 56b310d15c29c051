// SPDX-License-Identifier: GPL-2.0

//! The `[pmu]` table, and a hybrid's `[[kind]]` tables.

use super::toml::{comment, hex};
use super::{access, cpu, layout::Layout, notes::Notes};
use crate::host::{kinds, support, system::System};
use rpmu_abi::cpuid::*;
use toml_edit::{value, ArrayOfTables, Table};

/// The most counters that the model has addresses for.
const MOST_GENERAL: u32 = 10;
const MOST_FIXED: u32 = 7;
const SLOTS_COUNTER: u32 = 1 << 3;

const PERF_CAPABILITIES: u32 = 0x345;
const METRICS_CLEAR: u32 = 19;
/// The keys that stand for bits of that register.
const CAPABILITIES: [(&str, u32); 3] = [
    ("full_width_writes", 13),
    ("smm_freeze", 12),
    ("topdown", 15),
];

/// Adds Intel's branch records and PEBS, where the model has their format.
fn add_intel_recorders(table: &mut Table, cpuid: &Cpuid, capabilities: u64) {
    const ARCHITECTURAL_LBR: u64 = 0x3f;
    const ARCHITECTURAL_PEBS: u64 = 0xf;
    const ADAPTIVE_RECORDS: u64 = 1 << 14;

    let lbr = match (capabilities & 0x3f, cpuid.get(LBR_DEPTHS).checked_ilog2()) {
        (_, Some(bit @ (0 | 1 | 3))) if cpuid.has(ARCH_LBR) => {
            Some((ARCHITECTURAL_LBR, 8 * (bit + 1)))
        }
        (4, _) => Some((4, 16)),
        (format @ (5 | 7), _) => Some((format, 32)),
        _ => None,
    };
    if let Some((format, depth)) = lbr {
        table["lbr_format"] = value(hex(format as u8, 1));
        table["lbr_depth"] = value(i64::from(depth));
        if format == ARCHITECTURAL_LBR && cpuid.has(BRANCH_COUNTERS) {
            table["branch_counters"] = value(hex(cpuid.get(BRANCH_COUNTERS), 1));
        }
    }
    let format = (capabilities >> 8) & 0xf;
    let has_pebs = match format {
        2..=6 => cpuid.has(DEBUG_STORE),
        ARCHITECTURAL_PEBS => cpuid.get(PERFMON_VERSION) >= 6 && cpuid.enumerated_masks().is_some(),
        _ => false,
    };
    if has_pebs {
        table["pebs_format"] = value(hex(format as u8, 1));
        if matches!(format, 4..=6) && capabilities & ADAPTIVE_RECORDS == 0 {
            table["basic_pebs"] = value(true);
        }
    }
}

fn add_amd_recorders(table: &mut Table, cpuid: &Cpuid) {
    if cpuid.has(PERF_MON_V2) && cpuid.has(LBR_STACK) && cpuid.has(LBR_STACK_SIZE) {
        table["lbr_depth"] = value(i64::from(cpuid.get(LBR_STACK_SIZE).min(16)));
        table["lbr_freeze"] = value(cpuid.has(LBR_FREEZE));
    }
    // The model has IBS only with the APIC's page.
    if cpuid.has(IBS) && !cpuid.has(X2APIC) {
        table["ibs"] = value(true);
    }
}

fn add_capabilities(table: &mut Table, system: &System, layout: &Layout, notes: &mut Notes) {
    let cpuid = &system.cpuid;
    let bits = match cpuid.has(PDCM) {
        true => access::msr(system, layout.sockets[0].cpu, PERF_CAPABILITIES),
        false => Ok(0),
    };
    match bits {
        Ok(bits) => {
            for (key, bit) in CAPABILITIES {
                table[key] = value((bits >> bit) & 1 != 0);
            }
            if !system.kinds.is_empty()
                || support::has_kinds(cpuid.identity()) && !cpuid.has(HYPERVISOR)
            {
                // Whichever core has slots has the metrics, though not every one says so.
                table.remove("topdown");
            } else if kinds::masks(cpuid).1 & SLOTS_COUNTER == 0 {
                // A hypervisor may hide the counter that the metrics are shares of.
                table["topdown"] = value(false);
            }
            if (bits >> METRICS_CLEAR) & 1 != 0 && cpuid.get(PERFMON_VERSION) >= 6 {
                table["metrics_clear"] = value(true);
            }
            add_intel_recorders(table, cpuid, bits);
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

/// Adds what can differ from one kind of core to another.
fn add_core(table: &mut Table, cpuid: &Cpuid, notes: &mut Notes) {
    if cpuid.has(CORE_TYPE) {
        table["core_type"] = value(hex(cpuid.get(CORE_TYPE), 8));
    }
    if cpuid.enumerated_masks().is_some() {
        table["extended_leaf"] = value(true);
        table["second_umask"] = value(cpuid.has(UMASK2));
        if cpuid.has(RDPMC_USER_DISABLE) {
            table["rdpmc_user_disable"] = value(true);
        }
    }
    let host = kinds::masks(cpuid);
    // The model needs a general counter.
    let general = (host.0 & low_bits(MOST_GENERAL)).max(1);
    let fixed = host.1 & low_bits(MOST_FIXED);
    if (general, fixed) != host {
        notes.differs(format!(
            "the general counters {:#x} and the fixed counters {:#x}, which the model does not have all of",
            host.0, host.1
        ));
    }
    if cpuid.has(COUNTER_RELOAD)
        && cpuid.get(PERFMON_VERSION) >= 6
        && cpuid.enumerated_masks().is_some()
    {
        let masks = cpuid.leaf(RELOAD_MASKS);
        for (key, own) in ["reloaded_counters", "reloading_counters"]
            .into_iter()
            .zip(masks.chunks(2))
        {
            let mask = (i64::from(own[1] & fixed) << 32) | i64::from(own[0] & general);
            table[key] = value(mask);
        }
    }
    let counted = cpuid
        .counters()
        .map(|common| (low_bits(common.general), low_bits(common.fixed)));
    if counted != Some(host) {
        table["counter_mask"] = value(hex(general, 1));
        table["fixed_counter_mask"] = value(hex(fixed, 1));
    }
}

/// `None` for a CPU without counters.
pub fn pmu_table(system: &System, layout: &Layout, notes: &mut Notes) -> Option<Table> {
    let (cpuid, mut table) = (&system.cpuid, Table::new());
    let is_driven = system.has_built_in_pmu() || system.has_our_pmu();
    let host = cpuid
        .counters()
        .filter(|_| is_driven || !cpuid.promises_no_counter())?;
    if cpuid.identity().vendor != Vendor::Intel {
        table["version"] = value(i64::from(host.version));
        table["counters"] = value(i64::from(host.general));
        add_amd_recorders(&mut table, cpuid);
        return Some(table);
    }
    let version = host.version.clamp(2, 6);
    if version != host.version {
        notes.differs(format!(
            "CPUID says perfmon {}, but the registers are those of perfmon {version}",
            host.version
        ));
    }
    table["version"] = value(i64::from(version));
    table["counters"] = value(i64::from(host.general.min(MOST_GENERAL)));
    table["fixed_counters"] = value(i64::from(host.fixed.min(MOST_FIXED)));
    if system.kinds.is_empty() {
        add_core(&mut table, cpuid, notes);
    }
    table["tsx_force_abort"] = value(cpuid.has(TSX_FORCE_ABORT) && !cpuid.has(RTM_ALWAYS_ABORT));
    // The kernel may know of TSX where programs are not told of it.
    table["tsx"] = value(cpuid.has(RTM) || system.has_pmu("cpu/format/in_tx"));
    add_capabilities(&mut table, system, layout, notes);
    Some(table)
}

pub fn kind_tables(system: &System, notes: &mut Notes) -> ArrayOfTables {
    let table = |kind| {
        let mut table = Table::new();
        table["cores"] = value(cpu::cores_of(kind) as i64);
        add_core(&mut table, &kind.cpuid, notes);
        table
    };
    system.kinds.iter().map(table).collect()
}
