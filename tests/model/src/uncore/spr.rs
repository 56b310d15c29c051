// SPDX-License-Identifier: GPL-2.0

//! A socket of Sapphire Rapids XCC, with its discovery table.

use super::layout::{Layout, Msr, UpiFunction};
use crate::machine::{Machine, Socket};
use crate::pci::Location;

const GLOBAL_CONTROL: u32 = 0x2ff0;

/// The stack that each of the first ten IIO blocks watches. The last two watch none.
pub(crate) const STACKS: [u8; 10] = [8, 0, 1, 9, 2, 10, 3, 4, 11, 5];
const BLOCKS: u32 = 12;

/// The memory of QEMU's `pc-testdev`, which stands in for what a BAR would decode.
const TABLES: u64 = 0xff00_0000;
pub(crate) const TABLE_SIZE: u32 = 0x1000;
const ENTRY_SIZE: u64 = 32;

pub(super) fn table_address(socket: usize) -> u64 {
    TABLES + socket as u64 * u64::from(TABLE_SIZE)
}

pub(super) fn populate(layout: &mut Layout, machine: &Machine, n: usize) {
    let socket = &machine.sockets[n];
    let bus = socket.ubox_bus.expect("it has been checked");
    layout.msrs.insert((n, GLOBAL_CONTROL), Msr::GlobalControl);
    layout.add_ubox(machine, n, Location::new(bus, 0, 0), 0x3250);
    let upi = UpiFunction {
        device_id: 0x3241,
        control: 0x318,
        counter: 0x320,
    };
    layout.add_links(machine, n, Location::new(bus, 1, 1), upi);
    layout.add_stack_roots(n, socket);

    // CAPID4: the die is an XCC.
    let power_control = Location::new(bus + 1, 0x1e, 3);
    layout.pci.add(power_control, 0x325b);
    layout.pci.set(power_control, 0x94, 3 << 6);

    if let Some(services) = socket.stack(8) {
        add_bus_list(layout, socket, Location::new(services.bus, 3, 0), bus);
        add_table(layout, n, Location::new(services.bus, 3, 1), bus);
    }

    for block in 0..BLOCKS {
        let (step, stack) = (0x10 * block, STACKS.get(block as usize).copied());
        let base = 0x3000 + step;
        let traffic = layout.add_iio(machine, n, stack, [base, base + 2, base + 8]);
        layout.add_free_running(n, 0x340e + step, traffic.clock(), 48);
        for port in 0..8 {
            let first = 0x3800 + step + u32::from(port);
            layout.add_free_running(n, first, traffic.arriving(port, 32), 48);
            layout.add_free_running(n, first + 8, traffic.leaving(port, 32), 48);
        }
    }
}

/// The uncore's own two buses are the last two of the list.
fn add_bus_list(layout: &mut Layout, socket: &Socket, at: Location, ubox_bus: u8) {
    let (mut valid, mut buses) = (0, [0; 32]);
    let stacks = socket.stacks.iter().map(|stack| (stack.id, stack.bus));
    for (id, bus) in stacks.chain([(30, ubox_bus), (31, ubox_bus + 1)]) {
        valid |= 1 << id;
        buses[usize::from(id)] = bus;
    }
    layout.pci.add(at, 0x09a6);
    layout.pci.set(at, 0x1a0, valid);
    let offsets = (0x190..0x1a0).chain(0x1c0..0x1d0).step_by(4);
    for (offset, four) in offsets.zip(buses.chunks(4)) {
        let dword = u32::from_le_bytes(four.try_into().unwrap());
        layout.pci.set(at, offset, dword);
    }
}

fn add_table(layout: &mut Layout, n: usize, at: Location, ubox_bus: u8) {
    let address = table_address(n);
    layout.pci.add(at, 0x09a7);
    layout.pci.add_memory(at, address as u32, TABLE_SIZE);
    for (offset, value) in [
        // It has capabilities and decodes memory.
        (0x04, 0x0010_0002),
        // Two vendor capabilities: telemetry, and then the table in BAR 0.
        (0x100, 0x1101_0023),
        (0x104, 0x0101_8086),
        (0x108, 2),
        (0x10c, 1),
        (0x110, 0x0001_0023),
        (0x114, 0x0101_8086),
        (0x118, 1),
    ] {
        layout.pci.set(at, offset, value);
    }

    let iio = (0..u64::from(BLOCKS)).map(|id| [0x0830_0204, 0x3000 + 0x10 * id, 1 | (id << 16)]);
    // As on some real parts, the entry for UPI names a function that is not there.
    let nowhere = (u64::from(ubox_bus) << 20) | (0x61 << 12) | 0x318;
    let units: Vec<_> = iio.chain([[0x8000_0000_0830_3804, nowhere, 8]]).collect();
    let shape = ((units.len() as u64) << 16) | ((ENTRY_SIZE / 8) << 8);
    let entries = [[shape, GLOBAL_CONTROL.into(), 0]].into_iter().chain(units);
    for (entry, words) in (0..).zip(entries) {
        let start = address + entry * ENTRY_SIZE;
        layout.memory.extend((start..).step_by(8).zip(words));
    }
}
