// SPDX-License-Identifier: GPL-2.0

//! The registers as they were read, for the `[override]` table.

use super::discovery::STRIDE;
use super::survey::{Function, Role, Survey, CPU_BUS_NUMBER};
use super::toml::{add_list, comments, hex, quadword};
use crate::host::kinds::Kind;
use rpmu_abi::cpuid::{self, Cpuid, Field, Leaf, EBX, LEAVES};
use toml_edit::{InlineTable, Table, Value};

/// What of CPUID the replay can have. The rest promises instructions and registers that QEMU lacks.
const REPLAYED: [Field; 8] = [
    cpuid::PDCM,
    cpuid::HYPERVISOR,
    cpuid::HYBRID,
    cpuid::TSX_FORCE_ABORT,
    cpuid::RTM_ALWAYS_ABORT,
    cpuid::PERF_CTR_EXT_CORE,
    cpuid::PERF_MON_V2,
    cpuid::NUM_PERF_CTR_CORE,
];
/// Replayed whole.
const PERFMON_LEAF: Leaf = (0xa, 0);
/// Those that differ between a hybrid's kinds of core.
const OWN_LEAVES: [Leaf; 4] = [(0x1a, 0), (0x1c, 0), (0x23, 0), (0x23, 1)];

fn cpuid_item(cpuid: &Cpuid, leaf: Leaf, kind: Option<usize>) -> Option<InlineTable> {
    let mut mask = [if leaf == PERFMON_LEAF { u32::MAX } else { 0 }; 4];
    for field in REPLAYED.iter().filter(|field| field.leaf == leaf) {
        mask[field.register] |= field.mask;
    }
    let registers = ["eax", "ebx", "ecx", "edx"]
        .into_iter()
        .zip(cpuid.0.get(&leaf)?)
        .enumerate()
        // That one tells which CPU happened to be asked.
        .filter(|&(register, _)| (leaf.0, register) != (1, EBX))
        .map(|(_, (name, &value))| (name, hex(value, 8)));
    let place = [("leaf", hex(leaf.0, 1))]
        .into_iter()
        .chain((leaf.1 != 0).then(|| ("subleaf", i64::from(leaf.1).into())))
        .chain(kind.map(|kind| ("kind", (kind as i64).into())));
    let mask = ("mask", Value::from_iter(mask.map(|bits| hex(bits, 1))));
    Some(place.chain(registers).chain([mask]).collect())
}

fn add_cpuid(table: &mut Table, cpuid: &Cpuid, kinds: &[Kind]) {
    let common = LEAVES
        .into_iter()
        .filter(|leaf| kinds.is_empty() || !OWN_LEAVES.contains(leaf))
        .map(|leaf| cpuid_item(cpuid, leaf, None));
    let own = kinds.iter().enumerate();
    let own =
        own.flat_map(|(n, kind)| OWN_LEAVES.map(|leaf| cpuid_item(&kind.cpuid, leaf, Some(n))));
    add_list(table, "cpuid", common.chain(own).flatten());
}

/// An item that names a function, and has these keys besides.
fn of_function<const N: usize>(function: &Function, more: [(&str, Value); N]) -> InlineTable {
    let place = [
        ("bus", hex(function.at.bus.number, 2)),
        ("device", hex(function.at.device, 2)),
        ("function", i64::from(function.at.function).into()),
    ];
    place.into_iter().chain(more).collect()
}

/// An item for a quadword of one socket.
fn of_socket(socket: usize, place: (&str, Value), value: u64) -> InlineTable {
    InlineTable::from_iter([
        ("socket", (socket as i64).into()),
        place,
        ("value", quadword(value)),
    ])
}

/// The quadwords of a function's discovery table, by their offsets.
fn discovery_table(function: &Function) -> impl Iterator<Item = (u32, u64)> + '_ {
    let entries = function.table.iter().flatten().enumerate();
    entries.flat_map(|(n, &entry)| ((8 * STRIDE * n) as u32..).step_by(8).zip(entry))
}

fn add_uncore(table: &mut Table, survey: &Survey) {
    let slots = survey.slots();
    let msr = survey.with(Role::Ubox).enumerate().filter_map(|(n, ubox)| {
        let socket = slots.as_ref().map_or(n, |slots| slots[n]);
        Some(of_socket(
            socket,
            ("address", hex(CPU_BUS_NUMBER, 1)),
            ubox.bus_msr?,
        ))
    });
    add_list(table, "msr", msr);

    let functions = survey.functions.iter();
    let id = |function| of_function(function, [("device_id", hex(function.device_id, 4))]);
    add_list(table, "functions", functions.clone().map(id));
    let pci = functions.flat_map(|function| {
        function.registers.iter().map(|(&offset, &value)| {
            of_function(
                function,
                [("offset", hex(offset, 3)), ("value", hex(value, 8))],
            )
        })
    });
    add_list(table, "pci", pci);

    let tables = survey
        .with(Role::Discovery)
        .filter_map(|function| Some((survey.table_owner(function)?, function)));
    let discovery = tables.flat_map(|(socket, function)| {
        discovery_table(function)
            .map(move |(offset, value)| of_socket(socket, ("offset", hex(offset, 3)), value))
    });
    add_list(table, "discovery", discovery);
}

/// A survey must have been fitted.
pub fn table(cpuid: &Cpuid, kinds: &[Kind], survey: Option<&Survey>) -> Table {
    let mut table = Table::new();
    add_cpuid(&mut table, cpuid, kinds);
    if let Some(survey) = survey {
        add_uncore(&mut table, survey);
    }
    table
}

/// For a survey that does not fit, so that a report still has it.
pub fn as_comments(survey: &Survey) -> String {
    let lines = survey.functions.iter().map(|function| {
        let registers = function
            .registers
            .iter()
            .map(|(offset, value)| format!(" {offset:#x}={value:#x}"));
        let msr = function
            .bus_msr
            .map(|value| format!(" msr:{CPU_BUS_NUMBER:#x}={value:#x}"));
        let table = discovery_table(function)
            .map(|(offset, value)| format!(" table:{offset:#x}={value:#x}"));
        let values: String = registers.chain(msr).chain(table).collect();
        format!("{} {:04x}{values}", function.at, function.device_id)
    });
    format!("\n{}", comments(lines))
}
