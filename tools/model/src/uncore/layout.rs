// SPDX-License-Identifier: GPL-2.0

//! Which registers a machine's uncore has.

use super::kind::Name;
use super::pmon::{Pmon, Register, Source, FIXED};
use super::traffic::Rate;
use crate::machine::{Generation, Machine, Stack};
use crate::pci::{ConfigSpace, Location};
use std::collections::HashMap;

/// The slot of port 0's bridge, if one of the uncore's functions has its true one.
const FIRST_SPARE_SLOT: u8 = 0x18;

/// What an MSR or an address in memory is.
#[derive(Clone, Copy)]
pub(super) enum Target {
    Constant(u64),
    /// A register of the box with this index.
    Pmon(usize, Register),
    FreeRunning {
        rate: Rate,
        width: u32,
    },
    /// Of this socket.
    GlobalControl(usize),
}

/// What the offsets of a box's registers count from.
#[derive(Clone, Copy)]
pub(super) enum Base {
    Msr(u32),
    Config(Location),
    Memory(u64),
}

/// Where a box has its registers.
#[derive(Clone, Copy)]
pub(super) struct Offsets {
    pub control: Option<u16>,
    pub select: u16,
    /// From one select to the next.
    pub step: u16,
    pub counter: u16,
    /// The fixed counter's select, and the counter.
    pub fixed: Option<[u16; 2]>,
    pub filters: &'static [u16],
}

impl Offsets {
    pub const fn new(control: u16, select: u16, step: u16, counter: u16) -> Self {
        Self {
            control: Some(control),
            select,
            step,
            counter,
            fixed: None,
            filters: &[],
        }
    }
}

#[derive(Default)]
pub(super) struct Layout {
    pub pci: ConfigSpace,
    /// By socket and address.
    pub msrs: HashMap<(usize, u32), Target>,
    /// By physical address.
    pub mapped: HashMap<u64, Target>,
    pub pmons: Vec<Pmon>,
    /// The dwords of configuration space that are half of a box's register: its index, the
    /// register, and the shift of that half.
    pub halves: HashMap<(Location, u16), (usize, Register, u32)>,
    /// The box of each stack, by its socket and ID.
    pub stacks: HashMap<(usize, u8), usize>,
    /// The box and the port of each card.
    pub cards: HashMap<Location, (usize, u8)>,
    /// Quadwords of physical memory.
    pub memory: Vec<(u64, u64)>,
}

impl Layout {
    /// Adds the cards, and then what the machine file overrides.
    pub fn finish(self, machine: &Machine) -> Self {
        let mut layout = self;
        if let Some(functions) = &machine.overrides.functions {
            let is_listed = |at| functions.iter().any(|raw| raw.location() == at);
            layout.pci.retain(is_listed);
            layout.halves.retain(|&(at, _), _| is_listed(at));
            for raw in functions {
                layout.pci.add(raw.location(), raw.device_id);
            }
        }
        for (n, socket) in machine.sockets.iter().enumerate() {
            for stack in &socket.stacks {
                layout.add_devices(machine, n, stack);
            }
        }
        for raw in &machine.overrides.pci {
            layout.pci.set(raw.location(), raw.offset, raw.value);
        }
        for raw in &machine.overrides.msr {
            let all = 0..machine.sockets.len();
            for socket in raw.socket.map_or(all, |one| one..one + 1) {
                let value = Target::Constant(raw.value);
                layout.msrs.insert((socket, raw.address), value);
            }
        }
        layout
    }

    /// Returns how many general counters the box has.
    pub fn add_box(
        &mut self,
        generation: Generation,
        (name, source): (Name, Source),
        base: Base,
        offsets: Offsets,
    ) -> usize {
        let (index, count) = (self.pmons.len(), name.kind.counters(generation));
        self.pmons.push(Pmon::new(generation, name, source, count));
        let counter_step = if matches!(base, Base::Msr(_)) { 1 } else { 8 };
        // Each register's offset, and whether it has an upper dword.
        let mut registers =
            Vec::from_iter(offsets.control.map(|at| (Register::Control, at, false)));
        for (n, steps) in (0..count).zip(0..) {
            registers.extend([
                (
                    Register::Select(n),
                    offsets.select + offsets.step * steps,
                    offsets.step == 8,
                ),
                (
                    Register::Counter(n),
                    offsets.counter + counter_step * steps,
                    true,
                ),
            ]);
        }
        if let Some([select, counter]) = offsets.fixed {
            registers.push((Register::Select(FIXED), select, false));
            registers.push((Register::Counter(FIXED), counter, true));
        }
        registers.extend(
            (0..)
                .zip(offsets.filters)
                .map(|(n, &at)| (Register::Filter(n), at, false)),
        );

        for (register, offset, is_wide) in registers {
            let target = Target::Pmon(index, register);
            match base {
                Base::Msr(first) => {
                    _ = self
                        .msrs
                        .insert((name.socket, first + u32::from(offset)), target)
                }
                Base::Memory(start) => _ = self.mapped.insert(start + u64::from(offset), target),
                Base::Config(at) => {
                    self.halves.insert((at, offset), (index, register, 0));
                    self.halves
                        .extend(is_wide.then_some(((at, offset + 4), (index, register, 32))));
                }
            }
        }
        count
    }

    fn add_devices(&mut self, machine: &Machine, socket: usize, stack: &Stack) {
        // The slot of port 0, and the newest PCIe that the ports have.
        let (first_slot, pcie) = match machine.cpu.uncore {
            Some(Generation::Icx) => (2, 4),
            Some(Generation::Spr) => (1, 5),
            Some(Generation::Gnr) => (2, 5),
            _ => (0, 3),
        };
        for (device, bus) in stack.devices.iter().zip(stack.device_buses()) {
            let [own, spare] = [first_slot, FIRST_SPARE_SLOT]
                .map(|first| Location::new(machine.bus(socket, stack.bus), first + device.port, 0));
            let port = if self.pci.has(own) { spare } else { own };
            self.pci.add_bridge(port, bus as u8);
            let at = Location::new(machine.bus(socket, bus as u8), 0, 0);
            self.pci
                .add_function(at, [device.vendor_id, device.device_id], device.class);
            let index = self.stacks.get(&(socket, stack.id));
            self.cards
                .extend(index.map(|&index| (at, (index, device.port))));
            self.pci.add_link(
                [port, at],
                device.pcie.unwrap_or(pcie),
                device.lanes.unwrap_or(4),
            );
        }
    }
}
