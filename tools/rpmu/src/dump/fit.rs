// SPDX-License-Identifier: GPL-2.0

//! Moves a host's uncore to where the model has room for it.

use super::generation::Generation;
use super::layout::MAX_SOCKETS;
use super::notes::Notes;
use super::survey::{Function, Role, Survey, NODE_ID_BITS};
use crate::host::{pci::Bus, support::pci::ubox::GIDNIDMAP};
use anyhow::{ensure, Context, Result};
use std::collections::{BTreeMap, BTreeSet};

const BUS_0: Bus = Bus {
    segment: 0,
    number: 0,
};
/// Buses from 1 to below this one are QEMU's.
const FIRST_FREE_BUS: u8 = 5;

/// Whether a function would hide one of QEMU's own on bus 0. The host bridge can be spared.
fn hides_qemus(function: &Function) -> bool {
    function.at.bus == BUS_0 && matches!(function.at.device, 1..=4 | 0x1f)
}

fn beside(function: &Function, number: u8) -> Bus {
    Bus {
        number,
        ..function.at.bus
    }
}

/// A new number for each bus, in the same order, unless all can stay where they are.
fn new_buses(survey: &Survey) -> Result<Option<BTreeMap<Bus, u8>>> {
    let mut buses = BTreeSet::new();
    for function in &survey.functions {
        buses.insert(function.at.bus);
        buses.extend(
            function
                .stacks()
                .iter()
                .map(|&(_, bus)| beside(function, bus)),
        );
    }
    let uboxes: Vec<_> = survey.with(Role::Ubox).map(|ubox| ubox.at.bus).collect();
    // The model takes the bus after such a UBOX too.
    let is_wide = |bus: &Bus| survey.generation == Generation::Spr && uboxes.contains(bus);
    let is_cramped = |bus: &Bus| {
        let next = bus
            .number
            .checked_add(1)
            .map(|number| Bus { number, ..*bus });
        is_wide(bus) && next.is_none_or(|next| next.number == 1 || uboxes.contains(&next))
    };
    let keeps_0 = !survey.functions.iter().any(hides_qemus) && !is_wide(&BUS_0);
    let can_stay = |bus: &Bus| match *bus {
        BUS_0 => keeps_0,
        _ => bus.segment == 0 && bus.number >= FIRST_FREE_BUS && !is_cramped(bus),
    };
    if buses.iter().all(can_stay) {
        return Ok(None);
    }

    let (mut numbers, mut free) = (BTreeMap::new(), FIRST_FREE_BUS..=u8::MAX);
    for bus in buses {
        let mut take = || {
            free.next()
                .context("it has more buses than fit into one segment")
        };
        numbers.insert(bus, if bus == BUS_0 && keeps_0 { 0 } else { take()? });
        if is_wide(&bus) {
            take()?;
        }
    }
    Ok(Some(numbers))
}

fn move_buses(survey: &mut Survey, numbers: &BTreeMap<Bus, u8>, notes: &mut Notes) {
    for function in &mut survey.functions {
        for (id, bus) in function.stacks() {
            function.move_stack(id, numbers[&beside(function, bus)]);
        }
        function.at.bus = Bus {
            segment: 0,
            number: numbers[&function.at.bus],
        };
    }
    let moves: Vec<_> = numbers
        .iter()
        .map(|(old, new)| format!("{old} is {new:02x}"))
        .collect();
    notes.differs(format!(
        "the bus numbers, since the model has one segment and shares that with QEMU; {}",
        moves.join(", ")
    ));
}

/// The model numbers its packages without gaps.
fn close_package_gaps(survey: &mut Survey, notes: &mut Notes) {
    let Some(slots) = survey.slots() else {
        return notes.differs("which socket a UBOX is in, since the node IDs do not tell and the model gives a bus no NUMA node");
    };
    if slots.iter().all(|&slot| slot < slots.len()) {
        return;
    }
    let nodes: BTreeMap<_, _> = slots
        .iter()
        .zip(survey.with(Role::Ubox).map(Function::node_id))
        .collect();
    let map = nodes
        .values()
        .enumerate()
        .map(|(n, node)| node << (NODE_ID_BITS * n))
        .sum();
    notes.differs(format!(
        "the package IDs {:?}, which are numbered from 0 in the node maps",
        nodes.keys()
    ));
    for ubox in survey
        .functions
        .iter_mut()
        .filter(|function| function.role == Role::Ubox)
    {
        ubox.registers.insert(GIDNIDMAP, map);
    }
}

/// The result is in segment 0, clear of QEMU's devices, and has a UBOX on a bus of its own for
/// each socket. An error says why there is no such result.
pub fn fit(survey: &Survey, online_sockets: usize, notes: &mut Notes) -> Result<Survey> {
    let uboxes = survey.with(Role::Ubox).count();
    let ubox_buses: BTreeSet<_> = survey.with(Role::Ubox).map(|ubox| ubox.at.bus).collect();
    ensure!(
        uboxes >= online_sockets,
        "PCI shows a UBOX for {uboxes} of {online_sockets} sockets"
    );
    ensure!(
        uboxes <= MAX_SOCKETS,
        "the model has at most {MAX_SOCKETS} sockets"
    );
    ensure!(ubox_buses.len() == uboxes, "two UBOXes are on one bus");

    let mut survey = survey.clone();
    if let Some(numbers) = new_buses(&survey)? {
        move_buses(&mut survey, &numbers, notes);
    }
    close_package_gaps(&mut survey, notes);
    if uboxes > online_sockets {
        notes.differs(format!(
            "only {online_sockets} of {uboxes} sockets have a CPU online"
        ));
    }
    Ok(survey)
}
