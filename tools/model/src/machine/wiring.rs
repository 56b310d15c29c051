// SPDX-License-Identifier: GPL-2.0

//! Finds what is contradictory in the sockets of a machine file.

use super::verdict::{within, Verdict};
use super::{Generation, Machine, Peer, Socket, QEMU_BUSES};
use crate::uncore::{gnr, spr, table};
use std::collections::{HashMap, HashSet};

pub(super) fn check(machine: &Machine) -> Verdict {
    let (mut nodes, mut taken) = (HashSet::new(), HashMap::new());
    for (n, socket) in machine.sockets.iter().enumerate() {
        let mut check = || {
            let node = machine.node_id(n);
            within("node_id", node, 0..=7)?;
            require!(nodes.insert(node), "another socket has node_id {node}");
            let has_buses =
                !socket.stacks.is_empty() || socket.ubox_bus.is_some() || socket.segment != 0;
            let Some(generation) = machine.cpu.uncore else {
                require!(
                    !has_buses && socket.links.is_empty() && socket.memory_traffic.is_none(),
                    "stacks, links, segment, ubox_bus and memory_traffic need cpu.uncore"
                );
                return Ok(());
            };
            if generation == Generation::Zen {
                require!(
                    !has_buses,
                    "stacks, segment and ubox_bus are not for \"zen\""
                );
            } else {
                within("segment", socket.segment, 0..=15)?;
                stacks(machine, socket, generation)?;
                buses(socket, generation, taken.entry(socket.segment).or_default())?;
            }
            links(machine, n, generation)
        };
        check().map_err(|error| format!("socket {n}: {error}"))?;
    }
    Ok(())
}

fn stacks(machine: &Machine, socket: &Socket, generation: Generation) -> Verdict {
    // Such a file can do without the functions that a missing stack would have.
    let lists_functions = machine.overrides.functions.is_some();
    let has = |id| socket.stack(id).is_some();
    match generation {
        Generation::Skx => require!(
            has(0) && (has(3) || lists_functions && socket.links.is_empty()),
            "stacks 0 and 3 must exist, since the UBOX and the links are on their buses"
        ),
        Generation::Icx | Generation::Zen => {}
        Generation::Spr | Generation::Gnr | Generation::Dmr => {
            for id in table::STACKS.into_iter().take(machine.cpu.tables) {
                require!(
                    has(id) || lists_functions,
                    "stack {id} must exist, since a discovery table is on its bus"
                );
            }
        }
    }
    let mut ids = HashSet::new();
    for stack in &socket.stacks {
        let id = stack.id;
        match generation {
            Generation::Spr => {
                require!(spr::block(machine, id).is_some(), "there is no stack {id}")
            }
            Generation::Gnr => require!(gnr::block(id).is_some(), "there is no stack {id}"),
            Generation::Dmr => require!(id == table::STACKS[0], "there is no stack {id}"),
            _ => within("a stack's id", id, 0..=5)?,
        }
        require!(ids.insert(id), "stack {id} is there twice");

        let mut ports = HashSet::new();
        for device in &stack.devices {
            let (port, last) = (
                device.port,
                if generation == Generation::Skx { 3 } else { 7 },
            );
            within("a device's port", port, 0..=last)?;
            within("a device's vendor_id", device.vendor_id, 1..=0xfffe)?;
            within("a device's class", device.class, 0..=0xff_ffff)?;
            within("a device's pcie", device.pcie.unwrap_or(1), 1..=5)?;
            require!(
                matches!(device.lanes, None | Some(1 | 2 | 4 | 8 | 16)),
                "a device's lanes must be 1, 2, 4, 8 or 16"
            );
            require!(
                ports.insert(port),
                "stack {id} has two devices on port {port}"
            );
            require!(
                (socket.segment, stack.bus) != (0, 0),
                "stack {id} is on QEMU's bus 0, so it can have no devices"
            );
        }
    }
    Ok(())
}

/// `taken` holds the buses of the sockets before this one in its segment.
fn buses(socket: &Socket, generation: Generation, taken: &mut HashSet<usize>) -> Verdict {
    let below = taken.iter().max().copied();
    let uncore = match (generation, socket.ubox_bus.map(usize::from)) {
        (Generation::Skx | Generation::Dmr, None) => 0..0,
        (Generation::Skx | Generation::Dmr, Some(_)) => {
            return Err("ubox_bus is not for \"skx\" or \"dmr\"".to_owned())
        }
        (_, None) => return Err("ubox_bus is missing".to_owned()),
        (_, Some(bus)) => bus..bus + usize::from(generation.own_buses()),
    };
    let stacks = socket.stacks.iter();
    let roots = stacks.flat_map(|stack| stack.device_buses().chain([stack.bus.into()]));
    for bus in roots.chain(uncore.clone()) {
        require!(bus <= 0xff, "there is no room for a bus after 0xff");
        require!(taken.insert(bus), "bus {bus:#x} is taken");
        if generation != Generation::Skx {
            require!(
                socket.segment != 0 || !QEMU_BUSES.contains(&bus),
                "bus {bus:#x} is QEMU's"
            );
            require!(
                generation == Generation::Dmr || (below < Some(bus) && bus < uncore.end),
                "bus {bus:#x} is not between the previous socket's buses and ubox_bus"
            );
        }
    }
    Ok(())
}

fn links(machine: &Machine, socket: usize, generation: Generation) -> Verdict {
    let mut ids = HashSet::new();
    for link in &machine.sockets[socket].links {
        let id = link.id;
        let last = match generation {
            Generation::Skx if machine.cpu.is_cooper_lake() => 5,
            Generation::Skx | Generation::Icx => 2,
            Generation::Spr | Generation::Zen => 3,
            Generation::Gnr => 5,
            Generation::Dmr => return Err("links are not for \"dmr\"".to_owned()),
        };
        within("a link's id", id, 0..=last)?;
        require!(ids.insert(id), "link {id} is there twice");
        let Some(peer) = link.peer else {
            require!(link.traffic.is_none(), "link {id} has traffic but no peer");
            continue;
        };
        require!(peer.socket != socket, "link {id} leads to its own socket");
        require!(
            machine.link(peer).and_then(|far| far.peer) == Some(Peer { socket, link: id }),
            "link {id} leads to link {} of socket {}, which does not lead back",
            peer.link,
            peer.socket
        );
    }
    Ok(())
}
