// SPDX-License-Identifier: GPL-2.0

//! The discovery tables of Sapphire Rapids and its successors.

use super::kind::Kind;
use super::layout::{Base, Layout, Offsets, Target};
use super::memory::CXL_PORTS;
use super::xeon::{Added, Builder, IN_MSRS};
use crate::machine::Machine;
use crate::pci::Location;

/// The memory of QEMU's `pc-testdev`, which stands in for what a BAR would decode.
const TABLES: u64 = 0xff00_0000;
pub(crate) const SIZE: u32 = 0x1000;
const ENTRY_SIZE: u64 = 32;
const MOST_SOCKETS: usize = 8;

/// The stack on whose bus each of a socket's tables is.
pub(crate) const STACKS: [u8; 2] = [8, 12];

pub(super) const CHA: Offsets = Offsets {
    filters: &[0xe],
    ..IN_MSRS
};
/// The registers of a CXL box. Only their step is public, and the table tells the rest.
pub(super) const CXL: Offsets = Offsets::new(0, 0x80, 8, 0x10);

pub(super) type Entry = [u64; 3];

/// A table's function, and its address.
pub(crate) struct Home {
    pub at: Location,
    pub address: u64,
}

pub(super) fn address(socket: usize, table: usize) -> u64 {
    TABLES + (table * MOST_SOCKETS + socket) as u64 * u64::from(SIZE)
}

pub(crate) fn homes(machine: &Machine, socket: usize) -> impl Iterator<Item = Home> + '_ {
    let has_tables = machine.cpu.uncore.is_some_and(|uncore| uncore.has_tables());
    (0..machine.cpu.tables * usize::from(has_tables)).filter_map(move |table| {
        let bus = machine.sockets[socket].stack(STACKS[table])?.bus;
        Some(Home {
            at: Location::new(machine.bus(socket, bus), 3, 1),
            address: address(socket, table),
        })
    })
}

/// A function's place as a table has it, with three bits of its segment.
pub(super) fn config_address(at: Location, offset: u16) -> u64 {
    let (bus, device, function) = (
        u64::from(at.bus),
        u64::from(at.device),
        u64::from(at.function),
    );
    ((bus & 0x7ff) << 20) | (device << 15) | (function << 12) | u64::from(offset)
}

/// The type of access and the address of a control register, as a table has them.
fn place(base: Base, offset: u16) -> (u64, u64) {
    match base {
        Base::Msr(first) => (0, first.into()),
        Base::Memory(start) => (1, start),
        Base::Config(at) => (2, config_address(at, offset)),
    }
}

pub(super) fn entry(added: &Added) -> Entry {
    let control = added.offsets.control.unwrap_or(0);
    let (access, address) = place(added.base, control);
    let [select, counter] =
        [added.offsets.select, added.offsets.counter].map(|at| u64::from(at - control));
    [
        (access << 62) | (counter << 24) | (48 << 16) | (select << 8) | added.counters as u64,
        address,
        added.name.kind as u64 | (u64::from(added.name.number) << 16),
    ]
}

impl Builder<'_> {
    /// Deals the entries out to the socket's tables, each of which has the next global control.
    pub fn add_tables(&mut self, global_control: u32, entries: &[Entry]) {
        let shares = entries.chunks(entries.len().div_ceil(self.machine.cpu.tables));
        for ((home, units), global) in homes(self.machine, self.n)
            .zip(shares)
            .zip(global_control..)
        {
            self.add_msr(global, Target::GlobalControl(self.n));
            self.layout.add_table_function(&home, 0x09a7);
            self.layout
                .add_table(home.address, Base::Msr(global), units);
        }
    }

    /// Adds two boxes of each kind that a CXL port has, if the machine has any.
    pub fn add_cxl(&mut self) {
        for number in (0..CXL_PORTS).filter(|_| self.machine.cpu.cxl) {
            let start = self.memory(0xc0_0000 + 0x1_0000 * u64::from(number));
            self.add_memory_box(Kind::CxlCm, number, Base::Memory(start), CXL);
            self.add_memory_box(Kind::CxlDp, number, Base::Memory(start + 0x8000), CXL);
        }
    }
}

impl Layout {
    /// `global` is the global control register that it names.
    pub(super) fn add_table(&mut self, address: u64, global: Base, units: &[Entry]) {
        let (access, global) = place(global, 0);
        let shape = (access << 62) | ((units.len() as u64) << 16) | ((ENTRY_SIZE / 8) << 8);
        let entries = [&[[shape, global, 0]], units].concat();
        for (start, words) in (address..).step_by(ENTRY_SIZE as usize).zip(entries) {
            self.memory.extend((start..).step_by(8).zip(words));
        }
    }

    pub(super) fn add_table_function(&mut self, &Home { at, address }: &Home, device_id: u16) {
        self.pci.add(at, device_id);
        self.pci.add_memory(at, address as u32, SIZE);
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
            self.pci.set(at, offset, value);
        }
    }

    pub fn override_tables(&mut self, machine: &Machine) {
        for raw in &machine.overrides.discovery {
            self.memory
                .push((address(raw.socket, 0) + u64::from(raw.offset), raw.value));
        }
    }
}
