// SPDX-License-Identifier: GPL-2.0

//! The ACPI table that tells the guest of PCI segments other than 0, which QEMU does not have.

use super::aml::{self, Code, BUSES, MEMORY};
use super::Machine;
use crate::pci::{OTHER_SEGMENTS, SEGMENT_SIZE};
use crate::uncore::table;
use std::ops::RangeInclusive;

const EXPRESS_HOST_BRIDGE: &str = "PNP0A08";
const HOST_BRIDGE: &str = "PNP0A03";
const MOTHERBOARD: &str = "PNP0C02";

impl Machine {
    /// Each root bus of a socket, up to the last bus behind it.
    fn root_buses(&self, socket: usize) -> impl Iterator<Item = RangeInclusive<u8>> + '_ {
        let socket = &self.sockets[socket];
        let stacks = socket.stacks.iter();
        let stacks = stacks.map(|stack| stack.bus..=stack.bus + stack.devices.len() as u8);
        let own = self.cpu.uncore.map_or(0, |uncore| uncore.own_buses());
        let own = socket
            .ubox_bus
            .into_iter()
            .flat_map(move |bus| (0..own).map(move |n| bus + n));
        stacks.chain(own.map(|bus| bus..=bus))
    }

    fn host_bridge(&self, socket: usize, buses: RangeInclusive<u8>) -> Code {
        let (segment, (first, last)) = (self.sockets[socket].segment, buses.into_inner());
        let space = OTHER_SEGMENTS.start + u64::from(segment) * SEGMENT_SIZE;
        let tables = table::homes(self, socket).filter(|home| home.at.bus as u8 == first);
        let windows = tables.map(|home| {
            (
                MEMORY,
                home.address..=home.address + u64::from(table::SIZE) - 1,
            )
        });
        aml::device(
            &format!("S{segment:X}{first:02X}"),
            &[
                ("_HID", aml::string(EXPRESS_HOST_BRIDGE)),
                ("_CID", aml::string(HOST_BRIDGE)),
                ("_UID", aml::integer(self.bus(socket, first))),
                ("_SEG", aml::integer(segment)),
                ("_BBN", aml::integer(first)),
                // QEMU's own table limits integers to 32 bits. Linux makes one of this buffer.
                ("_CBA", aml::buffer(&space.to_le_bytes())),
                ("_PXM", aml::integer(self.first_node(socket) as u64)),
                (
                    "_CRS",
                    aml::resources(windows.chain([(BUSES, first.into()..=last.into())])),
                ),
            ],
        )
    }

    /// `None` if every socket is in segment 0.
    pub fn acpi_table(&self) -> Option<Vec<u8>> {
        let sockets = (0..self.sockets.len()).filter(|&n| self.sockets[n].segment != 0);
        let bridges: Code = sockets
            .flat_map(|n| {
                self.root_buses(n)
                    .flat_map(move |buses| self.host_bridge(n, buses))
            })
            .collect();
        // Linux uses no configuration space that is not reserved.
        let space = [(MEMORY, OTHER_SEGMENTS.start..=OTHER_SEGMENTS.end - 1)];
        let reservation = aml::device(
            "SEGS",
            &[
                ("_HID", aml::string(MOTHERBOARD)),
                ("_CRS", aml::resources(space.into_iter())),
            ],
        );
        (!bridges.is_empty()).then(|| aml::table(&[bridges, reservation].concat()))
    }
}
