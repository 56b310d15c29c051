// SPDX-License-Identifier: GPL-2.0

//! The topology registers of Skylake-SP.

use super::Uncore;
use crate::machine::Machine;
use crate::pci::Location;

const CPU_BUS_NUMBER: u32 = 0x300;
const CPUNODEID: u16 = 0xc0;
const GIDNIDMAP: u16 = 0xd4;
const KTILP0: u16 = 0x94;
const KTIPCSTS: u16 = 0x120;

pub(super) fn populate(uncore: &mut Uncore, machine: &Machine) {
    let sockets = 0..machine.sockets.len();
    let node_map = sockets.fold(0, |map, n| map | (machine.node_id(n) << (3 * n)));

    for (n, socket) in machine.sockets.iter().enumerate() {
        let bus = |stack| socket.bus(stack).unwrap_or(0);
        let buses = u64::from_le_bytes([bus(0), bus(1), bus(2), bus(3), bus(4), bus(5), 0, 0x80]);
        uncore.msrs.insert((n, CPU_BUS_NUMBER), buses);

        let ubox = Location {
            bus: bus(0),
            device: 8,
            function: 0,
        };
        uncore.pci.add(ubox, 0x2014);
        uncore.pci.set(ubox, CPUNODEID, machine.node_id(n));
        uncore.pci.set(ubox, GIDNIDMAP, node_map);

        for link in &socket.links {
            let upi = Location {
                bus: bus(3),
                device: 0x0e + link.id,
                function: 0,
            };
            // An untrained link still has something in its peer field.
            let peer = link.peer.map_or(0x0001_0200, |peer| {
                (machine.node_id(peer.socket) << 16) | (u32::from(peer.link) << 8)
            });
            uncore.pci.add(upi, 0x2058);
            uncore.pci.set(upi, KTILP0, peer);
            uncore
                .pci
                .set(upi, KTIPCSTS, u32::from(link.peer.is_some()) << 4);
        }
    }
}
