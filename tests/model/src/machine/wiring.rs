// SPDX-License-Identifier: GPL-2.0

//! Finds what is contradictory in the sockets of a machine file.

use super::check::{within, Verdict};
use super::{Generation, Machine, Peer, Socket};
use crate::uncore::spr;
use std::collections::HashSet;
use std::ops::RangeInclusive;

/// The buses behind the ports that the guest's own devices are plugged into.
const QEMU_BUSES: RangeInclusive<usize> = 1..=4;

pub(super) fn check(machine: &Machine) -> Verdict {
    let (mut nodes, mut taken) = (HashSet::new(), HashSet::new());
    for (n, socket) in machine.sockets.iter().enumerate() {
        let mut check = || {
            let node = machine.node_id(n);
            within("node_id", node, 0..=7)?;
            require!(nodes.insert(node), "another socket has node_id {node}");
            let Some(generation) = machine.cpu.uncore else {
                require!(
                    socket.stacks.is_empty()
                        && socket.links.is_empty()
                        && socket.ubox_bus.is_none(),
                    "stacks, links and ubox_bus need cpu.uncore"
                );
                return Ok(());
            };
            stacks(socket, generation, machine.overrides.functions.is_some())?;
            buses(socket, generation, &mut taken)?;
            links(machine, n, generation)
        };
        check().map_err(|error| format!("socket {n}: {error}"))?;
    }
    Ok(())
}

/// Where the file `lists_functions`, it can do without those that a missing stack would have.
fn stacks(socket: &Socket, generation: Generation, lists_functions: bool) -> Verdict {
    let has = |id| socket.stack(id).is_some();
    match generation {
        Generation::Skx => require!(
            has(0) && (has(3) || lists_functions && socket.links.is_empty()),
            "stacks 0 and 3 must exist, since the UBOX and the links are on their buses"
        ),
        Generation::Icx => {}
        Generation::Spr => require!(
            has(8) || lists_functions,
            "stack 8 must exist, since the discovery table is on its bus"
        ),
    }
    let mut ids = HashSet::new();
    for stack in &socket.stacks {
        let id = stack.id;
        match generation {
            Generation::Spr => require!(spr::STACKS.contains(&id), "there is no stack {id}"),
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
                stack.bus != 0,
                "stack {id} is on QEMU's bus 0, so it can have no devices"
            );
        }
    }
    Ok(())
}

/// `taken` holds the buses of the sockets before this one.
fn buses(socket: &Socket, generation: Generation, taken: &mut HashSet<usize>) -> Verdict {
    let below = taken.iter().max().copied();
    let uncore = match (generation, socket.ubox_bus.map(usize::from)) {
        (Generation::Skx, None) => 0..0,
        (Generation::Skx, Some(_)) => return Err("ubox_bus is not for \"skx\"".to_owned()),
        (_, None) => return Err("ubox_bus is missing".to_owned()),
        (Generation::Icx, Some(bus)) => bus..bus + 1,
        (Generation::Spr, Some(bus)) => bus..bus + 2,
    };
    let stacks = socket.stacks.iter();
    let roots = stacks.flat_map(|stack| stack.device_buses().chain([stack.bus.into()]));
    for bus in roots.chain(uncore.clone()) {
        require!(bus <= 0xff, "there is no room for a bus after 0xff");
        require!(taken.insert(bus), "bus {bus:#x} is taken");
        if generation != Generation::Skx {
            require!(!QEMU_BUSES.contains(&bus), "bus {bus:#x} is QEMU's");
            require!(
                below < Some(bus) && bus < uncore.end,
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
        within(
            "a link's id",
            id,
            0..=2 + u8::from(generation == Generation::Spr),
        )?;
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
