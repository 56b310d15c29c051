// SPDX-License-Identifier: GPL-2.0

//! The parts of a socket that several generations of Xeon lay out alike.

use super::kind::{Kind, Name};
use super::layout::{Base, Layout, Offsets, Target};
use super::memory::{self, MemoryTraffic};
use super::pmon::Source;
use super::traffic::{LinkTraffic, Rate, StackTraffic};
use crate::machine::{Generation, Link, Machine, Socket};
use crate::pci::Location;
use std::ops::Range;

const CPUNODEID: u16 = 0xc0;
const GIDNIDMAP: u16 = 0xd4;
const KTILP0: u16 = 0x94;
const KTIPCSTS: u16 = 0x120;
const SAD_CONTROL_CFG: u16 = 0x3f4;

/// The physical addresses that the model gives to boxes. QEMU has nothing there.
pub(crate) const MAPPED: Range<u64> = 0x90_0000_0000..0x91_0000_0000;
/// From one memory controller's registers to the next one's.
const CONTROLLER_SIZE: u64 = 0x8_0000;

// From Ice Lake on.
pub(super) const UPI: Offsets = Offsets::new(0x318, 0x350, 8, 0x320);
pub(super) const M2M: Offsets = Offsets::new(0x438, 0x468, 8, 0x440);
pub(super) const CHANNEL: Offsets = Offsets {
    fixed: Some([0x54, 0x38]),
    ..Offsets::new(0, 0x40, 4, 0x08)
};

/// The registers of a box that is in MSRs.
pub(super) const IN_MSRS: Offsets = Offsets::new(0, 2, 1, 8);

/// A box that has been added, as a discovery table needs to know it.
pub(super) struct Added {
    pub name: Name,
    pub base: Base,
    pub offsets: Offsets,
    pub counters: usize,
}

/// Adds one socket's registers to a layout.
pub(super) struct Builder<'a> {
    pub layout: &'a mut Layout,
    pub machine: &'a Machine,
    pub generation: Generation,
    pub n: usize,
    pub added: Vec<Added>,
}

impl<'a> Builder<'a> {
    pub fn socket(&self) -> &'a Socket {
        &self.machine.sockets[self.n]
    }

    pub fn at(&self, bus: u8, device: u8, function: u8) -> Location {
        Location::new(self.machine.bus(self.n, bus), device, function)
    }

    pub fn ubox_bus(&self) -> u8 {
        self.socket().ubox_bus.expect("it has been checked")
    }

    /// An address in the socket's share of [`MAPPED`].
    pub fn memory(&self, offset: u64) -> u64 {
        MAPPED.start + ((self.n as u64) << 24) + offset
    }

    pub fn add_msr(&mut self, address: u32, target: Target) {
        self.layout.msrs.insert((self.n, address), target);
    }

    pub fn add_free_running(&mut self, address: u32, rate: Rate, width: u32) {
        self.add_msr(address, Target::FreeRunning { rate, width });
    }

    fn add_with(&mut self, kind: Kind, number: u16, source: Source, base: Base, offsets: Offsets) {
        let name = Name {
            socket: self.n,
            kind,
            number,
        };
        let counters = self
            .layout
            .add_box(self.generation, (name, source), base, offsets);
        self.added.push(Added {
            name,
            base,
            offsets,
            counters,
        });
    }

    /// Adds a box that sees no traffic that the model has a rule for.
    pub fn add(&mut self, kind: Kind, number: u16, base: Base, offsets: Offsets) {
        self.add_with(kind, number, Source::Other, base, offsets);
    }

    /// Adds such boxes with a discovery table's usual layout, each 0x10 MSRs after the last.
    pub fn add_in_msrs(&mut self, kind: Kind, count: u16, first: u32) {
        for number in 0..count {
            let base = Base::Msr(first + 0x10 * u32::from(number));
            self.add(kind, number, base, IN_MSRS);
        }
    }

    /// Adds a PCI function for a box to be in.
    pub fn function(&mut self, at: Location, device_id: u16) -> Base {
        self.layout.pci.add(at, device_id);
        Base::Config(at)
    }

    pub fn add_ubox(&mut self, at: Location, device_id: u16) {
        let sockets = 0..self.machine.sockets.len();
        let node_map = sockets.fold(0, |map, n| map | (self.machine.node_id(n) << (3 * n)));
        self.layout.pci.add(at, device_id);
        self.layout
            .pci
            .set(at, CPUNODEID, self.machine.node_id(self.n));
        self.layout.pci.set(at, GIDNIDMAP, node_map);
    }

    pub fn add_link(&mut self, link: &Link, at: Location, device_id: u16, offsets: Offsets) {
        let source = Source::Link(LinkTraffic::new(self.machine, self.n, link));
        let base = self.function(at, device_id);
        self.add_with(Kind::Upi, link.id.into(), source, base, offsets);
    }

    /// Adds the registers that tell where a link leads.
    pub fn add_link_state(&mut self, link: &Link, at: Location) {
        // An untrained link still has something in its peer field.
        let peer = link.peer.map_or(0x0001_0200, |peer| {
            (self.machine.node_id(peer.socket) << 16) | (u32::from(peer.link) << 8)
        });
        self.layout.pci.set(at, KTILP0, peer);
        self.layout
            .pci
            .set(at, KTIPCSTS, u32::from(link.peer.is_some()) << 4);
    }

    /// Adds an IIO box, whose stack may be absent. Returns its traffic.
    pub fn add_iio(
        &mut self,
        number: u16,
        stack_id: Option<u8>,
        first: u32,
        offsets: Offsets,
    ) -> StackTraffic {
        let stack = stack_id.and_then(|id| self.socket().stack(id));
        let traffic = stack.map_or_else(Default::default, |s| StackTraffic::new(self.n, s));
        let index = self.layout.pmons.len();
        self.layout
            .stacks
            .extend(stack_id.map(|id| ((self.n, id), index)));
        self.add_with(
            Kind::Iio,
            number,
            Source::Stack(traffic),
            Base::Msr(first),
            offsets,
        );
        traffic
    }

    pub fn add_chas(&mut self, first: impl Fn(u32) -> u32, offsets: Offsets) {
        let count = self.machine.cpu.cha_count();
        let source = Source::HomeAgent(MemoryTraffic::new(self.machine, self.n), count);
        for number in 0..count {
            self.add_with(
                Kind::Cha,
                number,
                source,
                Base::Msr(first(number.into())),
                offsets,
            );
        }
    }

    /// Adds CAPID6 and CAPID7, which have a bit for each CHA. The first is fused off if it can be.
    pub fn add_cha_bits(&mut self, at: Location, device_id: u16, most: u16) {
        let count = self.machine.cpu.cha_count();
        let bits = ((1u64 << count) - 1) << u32::from(count < most);
        self.layout.pci.add(at, device_id);
        self.layout.pci.set(at, 0x9c, bits as u32);
        self.layout.pci.set(at, 0xa0, (bits >> 32) as u32);
    }

    pub fn add_channel(&mut self, channel: u16, base: Base, offsets: Offsets) {
        self.add_memory_box(Kind::Imc, channel, base, offsets);
    }

    /// Adds the box of a channel of any kind of memory, or of a CXL port.
    pub fn add_memory_box(&mut self, kind: Kind, number: u16, base: Base, offsets: Offsets) {
        let source = Source::Channel(MemoryTraffic::new(self.machine, self.n), number);
        self.add_with(kind, number, source, base, offsets);
    }

    /// Adds four memory controllers of two channels, and the function that tells where they are.
    /// `free_running` gives the offset and rate of each such counter but the clock, from its
    /// controller's reads and writes.
    pub fn add_controllers(
        &mut self,
        device_id: u16,
        free_running: impl Fn([Rate; 2]) -> Vec<(u64, Rate)>,
    ) {
        let (at, traffic) = (
            self.at(self.ubox_bus(), 0, 1),
            MemoryTraffic::new(self.machine, self.n),
        );
        let base = self.memory(0);
        self.layout.pci.add(at, device_id);
        self.layout.pci.set(at, 0xd0, (base >> 23) as u32);
        for controller in 0..4u16 {
            let offset = CONTROLLER_SIZE * u64::from(controller + 1);
            self.layout
                .pci
                .set(at, 0xd8 + 4 * controller, (offset >> 12) as u32);
            let channels = 2 * controller..2 * controller + 2;
            for (channel, start) in channels.clone().zip([0x2_2800, 0x2_6800]) {
                self.add_channel(channel, Base::Memory(base + offset + start), CHANNEL);
            }
            let lines = [[1, 0], [0, 1]].map(|parts| traffic.lines(channels.clone(), parts, 1));
            for (at, rate) in free_running(lines)
                .into_iter()
                .chain([(0x22b0, memory::CLOCK)])
            {
                self.layout
                    .mapped
                    .insert(base + offset + at, Target::FreeRunning { rate, width: 48 });
            }
        }
    }

    /// Adds the function at the root of each stack, which says which stack and socket that is.
    pub fn add_stack_roots(&mut self) {
        for stack in &self.socket().stacks {
            let at = self.at(stack.bus, 0, 0);
            let ids = (u32::from(stack.id & 7) << 4) | (self.n / self.machine.cpu.dies) as u32;
            self.layout.pci.add(at, 0x09a2);
            self.layout.pci.set(at, SAD_CONTROL_CFG, ids);
        }
    }

    /// Adds the function that lists the root buses. The uncore's own two are the last of the list.
    pub fn add_bus_list(&mut self) {
        let Some(services) = self.socket().stack(8) else {
            return;
        };
        let (at, ubox_bus) = (self.at(services.bus, 3, 0), self.ubox_bus());
        let (mut valid, mut buses) = (0, [0; 32]);
        let stacks = self
            .socket()
            .stacks
            .iter()
            .map(|stack| (stack.id, stack.bus));
        for (id, bus) in stacks.chain([(30, ubox_bus), (31, ubox_bus + 1)]) {
            valid |= 1 << id;
            buses[usize::from(id)] = bus;
        }
        self.layout.pci.add(at, 0x09a6);
        self.layout.pci.set(at, 0x1a0, valid);
        let offsets = (0x190..0x1a0).chain(0x1c0..0x1d0).step_by(4);
        for (offset, four) in offsets.zip(buses.chunks(4)) {
            self.layout
                .pci
                .set(at, offset, u32::from_le_bytes(four.try_into().unwrap()));
        }
    }
}
