// SPDX-License-Identifier: GPL-2.0

//! A compute die of Diamond Rapids, and the hub for memory and I/O that the model puts beside it.
//!
//! Only the tables tell a driver where the boxes are. Their real addresses and numbers are not public,
//! nor which of them are in PCI, nor what their events count.

use super::kind::Kind;
use super::layout::{Base, Offsets, Target};
use super::memory;
use super::table;
use super::traffic::{Rate, MEGA};
use super::xeon::Builder;
use std::ops::Range;

/// It holds the address of the compute die's table.
const DISCOVERY: u32 = 0x710;
/// The free-running counters of the first hub's stacks.
pub(super) const FREE_RUNNING: Range<u64> = 0x1fff_f6ae_7000..0x1fff_f6b0_f000;
const STACKS: [u64; 4] = [0, 0x8000, 0x1_8000, 0x2_0000];

const BOX: Offsets = Offsets::new(0, 0x20, 4, 0x40);
const CHANNEL: Offsets = Offsets {
    fixed: Some([0x10, 0x18]),
    ..BOX
};

fn add_in_memory(socket: &mut Builder<'_>, kind: Kind, numbers: Range<u16>) {
    for number in numbers {
        let start = socket.memory(0x1_0000 * kind as u64 + 0x1000 * u64::from(number % 16));
        let offsets = if kind == Kind::Imc { CHANNEL } else { BOX };
        socket.add(kind, number, Base::Memory(start), offsets);
    }
}

fn take_entries(socket: &mut Builder<'_>) -> Vec<table::Entry> {
    socket
        .added
        .drain(..)
        .map(|added| table::entry(&added))
        .collect()
}

fn add_free_running(socket: &mut Builder<'_>) {
    let ports = [0x4d40, 0x6b00, 0x6b60]
        .into_iter()
        .flat_map(|first| (first..).step_by(8).take(8));
    for (stack, start) in (1..).zip(STACKS) {
        let rates = (1..).map(|counter| Rate::of(MEGA * (100 * stack + counter), 1));
        for (offset, rate) in ports.clone().zip(rates).chain([(0x6bb0, memory::CLOCK)]) {
            let counter = Target::FreeRunning { rate, width: 48 };
            socket
                .layout
                .mapped
                .insert(FREE_RUNNING.start + start + offset, counter);
        }
    }
}

fn add_hub(socket: &mut Builder<'_>, home: &table::Home) {
    use Kind::*;
    let first = 0x8000 * (socket.n % 2) as u16;
    for kind in [
        Pcu, Ubox, Mse, Sca, HubCxlCm, Hamvf, Ula, Dda, Ubr, Crs, Cpc, Otc, Cms,
    ] {
        add_in_memory(socket, kind, first..first + 1);
    }
    add_in_memory(socket, Imc, first..first + 2);
    add_in_memory(socket, Itc, first..first + STACKS.len() as u16);
    // The kernel finds a bus only by a function in its first slot.
    let bus = home.at.bus as u8;
    socket.layout.pci.add(socket.at(bus, 0, 0), 0x09a2);
    socket.layout.pci.add(socket.at(bus, 3, 0), 0x09a3);
    for (kind, device) in [(Pcie4, 8), (Pcie6, 9)] {
        let base = socket.function(socket.at(bus, device, 0), 0x09a4);
        socket.add(kind, first, base, Offsets::new(0x620, 0x630, 8, 0x650));
    }
    let entries = take_entries(socket);
    socket.layout.add_table_function(home, 0x09a1);
    socket
        .layout
        .add_table(home.address, Base::Memory(socket.memory(0x1000)), &entries);
}

pub(super) fn populate(socket: &mut Builder<'_>) {
    for home in table::homes(socket.machine, socket.n) {
        add_hub(socket, &home);
    }
    if socket.n == 0 {
        add_free_running(socket);
    }
    for kind in Kind::OF_COMPUTE_DIES {
        add_in_memory(socket, kind, 0..if kind == Kind::Cbo { 2 } else { 1 });
    }
    let (address, global, entries) = (
        table::address(socket.n, 1),
        socket.memory(0),
        take_entries(socket),
    );
    socket
        .layout
        .mapped
        .insert(global, Target::GlobalControl(socket.n));
    socket
        .layout
        .add_table(address, Base::Memory(global), &entries);
    socket.add_msr(DISCOVERY, Target::Constant(address));
}
