// SPDX-License-Identifier: GPL-2.0

//! Which registers a machine's uncore has, and the parts that every generation lays out alike.

use super::pmon::{Pmon, Register, Source, COUNTERS};
use super::traffic::{LinkTraffic, Rate, StackTraffic};
use super::{icx, skx, spr};
use crate::machine::{Generation, Machine, Socket, Stack};
use crate::pci::{ConfigSpace, Location};
use std::collections::HashMap;

const CPUNODEID: u16 = 0xc0;
const GIDNIDMAP: u16 = 0xd4;
const KTILP0: u16 = 0x94;
const KTIPCSTS: u16 = 0x120;
const SAD_CONTROL_CFG: u16 = 0x3f4;

/// The slot of port 0's bridge, if one of the uncore's functions has its true one.
const FIRST_SPARE_SLOT: u8 = 0x18;

#[derive(Clone, Copy)]
pub(super) enum Msr {
    Constant(u64),
    /// A register of the block with this index.
    Pmon(usize, Register),
    FreeRunning {
        rate: Rate,
        width: u32,
    },
    GlobalControl,
}

/// Where a UPI function has its counters.
pub(super) struct UpiFunction {
    pub device_id: u16,
    pub control: u16,
    pub counter: u16,
}

#[derive(Default)]
pub(super) struct Layout {
    pub pci: ConfigSpace,
    /// By socket and address.
    pub msrs: HashMap<(usize, u32), Msr>,
    pub pmons: Vec<Pmon>,
    /// The dwords of configuration space that are half of a block's register: its index, the
    /// register, and the shift of that half.
    pub halves: HashMap<(Location, u16), (usize, Register, u32)>,
    /// Quadwords of physical memory.
    pub memory: Vec<(u64, u64)>,
}

impl Layout {
    pub fn new(machine: &Machine) -> Self {
        let mut layout = Self::default();
        for n in 0..machine.sockets.len() {
            match machine.cpu.uncore {
                Some(Generation::Skx) => skx::populate(&mut layout, machine, n),
                Some(Generation::Icx) => icx::populate(&mut layout, machine, n),
                Some(Generation::Spr) => spr::populate(&mut layout, machine, n),
                None => {}
            }
        }
        if let Some(functions) = &machine.overrides.functions {
            let is_listed = |at| functions.iter().any(|raw| raw.location() == at);
            layout.pci.retain(is_listed);
            layout.halves.retain(|&(at, _), _| is_listed(at));
            for raw in functions {
                layout.pci.add(raw.location(), raw.device_id);
            }
        }
        for stack in machine.sockets.iter().flat_map(|socket| &socket.stacks) {
            layout.add_devices(machine, stack);
        }
        for raw in &machine.overrides.pci {
            layout.pci.set(raw.location(), raw.offset, raw.value);
        }
        for raw in &machine.overrides.msr {
            let all = 0..machine.sockets.len();
            for socket in raw.socket.map_or(all, |one| one..one + 1) {
                let value = Msr::Constant(raw.value);
                layout.msrs.insert((socket, raw.address), value);
            }
        }
        for raw in &machine.overrides.discovery {
            let address = spr::table_address(raw.socket) + u64::from(raw.offset);
            layout.memory.push((address, raw.value));
        }
        layout
    }

    pub fn add_ubox(&mut self, machine: &Machine, socket: usize, at: Location, device_id: u16) {
        let sockets = 0..machine.sockets.len();
        let node_map = sockets.fold(0, |map, n| map | (machine.node_id(n) << (3 * n)));
        self.pci.add(at, device_id);
        self.pci.set(at, CPUNODEID, machine.node_id(socket));
        self.pci.set(at, GIDNIDMAP, node_map);
    }

    /// Adds a socket's links. Link 0 is at `first`, and the others in the slots after it.
    pub fn add_links(
        &mut self,
        machine: &Machine,
        socket: usize,
        first: Location,
        upi: UpiFunction,
    ) {
        for link in &machine.sockets[socket].links {
            let at = Location::new(first.bus, first.device + link.id, first.function);
            // An untrained link still has something in its peer field.
            let peer = link.peer.map_or(0x0001_0200, |peer| {
                (machine.node_id(peer.socket) << 16) | (u32::from(peer.link) << 8)
            });
            self.pci.add(at, upi.device_id);
            self.pci.set(at, KTILP0, peer);
            let status = u32::from(link.peer.is_some()) << 4;
            self.pci.set(at, KTIPCSTS, status);

            let source = Source::Link(LinkTraffic::new(machine, socket, link));
            let index = self.add_pmon(machine, socket, source);
            let control = (index, Register::Control, 0);
            self.halves.insert((at, upi.control), control);
            for (n, half) in (0..COUNTERS).flat_map(|n| [(n, 0), (n, 1)]) {
                let step = 8 * n as u16 + 4 * half;
                for (base, register) in [
                    (0x350, Register::Select(n)),
                    (upi.counter, Register::Counter(n)),
                ] {
                    let part = (index, register, 32 * u32::from(half));
                    self.halves.insert((at, base + step), part);
                }
            }
        }
    }

    fn add_pmon(&mut self, machine: &Machine, socket: usize, source: Source) -> usize {
        let generation = machine.cpu.uncore.expect("only an uncore has counters");
        self.pmons.push(Pmon::new(generation, socket, source));
        self.pmons.len() - 1
    }

    /// Adds an IIO block, given its control, its first select and its first counter. Its stack may
    /// be absent. Returns its traffic.
    pub fn add_iio(
        &mut self,
        machine: &Machine,
        socket: usize,
        stack_id: Option<u8>,
        [control, select, counter]: [u32; 3],
    ) -> StackTraffic {
        let stack = stack_id.and_then(|id| machine.sockets[socket].stack(id));
        let traffic = stack.map_or_else(Default::default, |s| StackTraffic::new(socket, s));
        let index = self.add_pmon(machine, socket, Source::Stack(traffic));
        let mut add = |address, register| {
            let msr = Msr::Pmon(index, register);
            self.msrs.insert((socket, address), msr)
        };
        add(control, Register::Control);
        for n in 0..COUNTERS {
            add(select + n as u32, Register::Select(n));
            add(counter + n as u32, Register::Counter(n));
        }
        traffic
    }

    pub fn add_free_running(&mut self, socket: usize, address: u32, rate: Rate, width: u32) {
        let msr = Msr::FreeRunning { rate, width };
        self.msrs.insert((socket, address), msr);
    }

    /// Adds the function at the root of each of a socket's stacks, which says which stack that is.
    pub fn add_stack_roots(&mut self, n: usize, socket: &Socket) {
        for stack in &socket.stacks {
            let at = Location::new(stack.bus, 0, 0);
            self.pci.add(at, 0x09a2);
            let ids = (u32::from(stack.id & 7) << 4) | n as u32;
            self.pci.set(at, SAD_CONTROL_CFG, ids);
        }
    }

    fn add_devices(&mut self, machine: &Machine, stack: &Stack) {
        // The slot of port 0, and the newest PCIe that the ports have.
        let (first_slot, pcie) = match machine.cpu.uncore {
            Some(Generation::Icx) => (2, 4),
            Some(Generation::Spr) => (1, 5),
            _ => (0, 3),
        };
        for (device, bus) in stack.devices.iter().zip(stack.device_buses()) {
            let [own, spare] = [first_slot, FIRST_SPARE_SLOT]
                .map(|first| Location::new(stack.bus, first + device.port, 0));
            let port = if self.pci.has(own) { spare } else { own };
            self.pci.add_bridge(port, bus as u8);
            let at = Location::new(bus as u8, 0, 0);
            self.pci
                .add_function(at, [device.vendor_id, device.device_id], device.class);
            self.pci.add_link(
                [port, at],
                device.pcie.unwrap_or(pcie),
                device.lanes.unwrap_or(4),
            );
        }
    }
}
