// SPDX-License-Identifier: GPL-2.0

//! The registers as they were read, for the `[override]` table.

use super::array;
use super::discovery::STRIDE;
use super::survey::{Function, Role, Survey, CPU_BUS_NUMBER};
use crate::host::cpuid::{self, Cpuid, Field, EBX, LEAVES};

/// What of CPUID the replay can have. The rest promises instructions and registers that QEMU lacks.
const REPLAYED: [Field; 6] = [
    cpuid::PDCM,
    cpuid::HYPERVISOR,
    cpuid::HYBRID,
    cpuid::PERF_CTR_EXT_CORE,
    cpuid::PERF_MON_V2,
    cpuid::NUM_PERF_CTR_CORE,
];
/// Replayed whole.
const PERFMON_LEAF: u32 = 0xa;

pub fn cpuid(cpuid: &Cpuid) -> String {
    let item = |leaf| {
        let mut mask = [if leaf == PERFMON_LEAF { u32::MAX } else { 0 }; 4];
        for field in REPLAYED.iter().filter(|field| field.leaf == leaf) {
            mask[field.register] |= field.mask;
        }
        let registers = ["eax", "ebx", "ecx", "edx"]
            .iter()
            .zip(cpuid.0.get(&leaf)?)
            .enumerate();
        let registers: Vec<_> = registers
            // That one tells which CPU happened to be asked.
            .filter(|&(register, _)| (leaf, register) != (1, EBX))
            .map(|(_, (name, value))| format!("{name} = {value:#010x}"))
            .collect();
        let registers = registers.join(", ");
        let mask = mask.map(|bits| format!("{bits:#x}")).join(", ");
        Some(format!("leaf = {leaf:#x}, {registers}, mask = [{mask}]"))
    };
    array("cpuid", LEAVES.into_iter().filter_map(item))
}

fn place(function: &Function) -> String {
    let at = function.at;
    format!(
        "bus = {:#04x}, device = {:#04x}, function = {}",
        at.bus.number, at.device, at.function
    )
}

/// The quadwords of a function's discovery table, by their offsets.
fn table(function: &Function) -> impl Iterator<Item = (usize, u64)> + '_ {
    let entries = function.table.iter().flatten().enumerate();
    entries.flat_map(|(n, &entry)| (8 * STRIDE * n..).step_by(8).zip(entry))
}

/// For a survey that has been fitted.
pub fn uncore(survey: &Survey) -> String {
    let slots = survey.slots();
    let msr = survey.with(Role::Ubox).enumerate().filter_map(|(n, ubox)| {
        let (socket, value) = (slots.as_ref().map_or(n, |slots| slots[n]), ubox.bus_msr?);
        Some(format!(
            "socket = {socket}, address = {CPU_BUS_NUMBER:#x}, value = \"{value:#018x}\""
        ))
    });
    let functions = survey.functions.iter();
    let ids = functions.clone().map(|function| {
        format!(
            "{}, device_id = {:#06x}",
            place(function),
            function.device_id
        )
    });
    let pci = functions.flat_map(|function| {
        let registers = function.registers.iter();
        registers.map(|(offset, value)| {
            format!(
                "{}, offset = {offset:#05x}, value = {value:#010x}",
                place(function)
            )
        })
    });
    let tables = survey
        .with(Role::Discovery)
        .filter_map(|function| Some((survey.table_owner(function)?, function)));
    let discovery = tables.flat_map(|(socket, function)| {
        table(function).map(move |(offset, value)| {
            format!("socket = {socket}, offset = {offset:#05x}, value = \"{value:#018x}\"")
        })
    });
    [
        array("msr", msr),
        array("functions", ids),
        array("pci", pci),
        array("discovery", discovery),
    ]
    .concat()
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
        let table = table(function).map(|(offset, value)| format!(" table:{offset:#x}={value:#x}"));
        let values: String = registers.chain(msr).chain(table).collect();
        format!("# {} {:04x}{values}\n", function.at, function.device_id)
    });
    ["\n".to_owned()].into_iter().chain(lines).collect()
}
