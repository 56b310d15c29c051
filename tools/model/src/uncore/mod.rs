// SPDX-License-Identifier: GPL-2.0

//! The uncore of a running machine: PCI functions, and MSRs that the CPUs of a socket share.

// Each of these uses only those above it.
mod kind;

mod traffic;

mod memory;

mod fabric;

mod pmon;

mod routes;

mod layout;

mod xeon;

pub(crate) mod table;

mod skx;

mod icx;

pub(crate) mod spr;

pub(crate) mod gnr;

mod dmr;

pub(crate) mod zen;

#[cfg(test)]
mod tests;

use crate::machine::{Generation, Machine};
use crate::pci::{Address, ConfigSpace};
use crate::tally::{Ledger, Notice};
use crate::Fault;
use layout::{Layout, Target};
use memory::MemoryTraffic;
use pmon::{Pmon, Register};
use routes::Routes;
use rpmu_control::{Flow, Running, Tally};
use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use traffic::{LinkTraffic, StackTraffic, TrafficClock};

/// Whether the model may have a register at a physical address.
pub(crate) fn is_mapped(physical: u64) -> bool {
    xeon::MAPPED.contains(&physical) || dmr::FREE_RUNNING.contains(&physical)
}

/// The sockets that are frozen when they get power: the compute dies of Diamond Rapids.
fn frozen_at_reset(machine: &Machine) -> HashSet<usize> {
    let is_frozen = machine.cpu.uncore == Some(Generation::Dmr);
    (0..machine.sockets.len()).filter(|_| is_frozen).collect()
}

fn lay_out(machine: &Machine) -> Layout {
    let mut layout = Layout::default();
    let Some(generation) = machine.cpu.uncore else {
        return layout.finish(machine);
    };
    for n in 0..machine.sockets.len() {
        let socket = &mut xeon::Builder {
            layout: &mut layout,
            machine,
            generation,
            n,
            added: Vec::new(),
        };
        match generation {
            Generation::Skx => skx::populate(socket),
            Generation::Icx => icx::populate(socket),
            Generation::Spr => spr::populate(socket),
            Generation::Gnr => gnr::populate(socket),
            Generation::Dmr => dmr::populate(socket),
            Generation::Zen => zen::populate(&mut layout, machine, n),
        }
    }
    layout.override_tables(machine);
    layout.finish(machine)
}

pub(crate) struct Uncore {
    generation: Option<Generation>,
    layout: Layout,
    routes: Routes,
    /// By socket, the box of each memory channel.
    channels: Vec<Vec<(usize, MemoryTraffic)>>,
    clock: TrafficClock,
    frozen_sockets: HashSet<usize>,
    frozen_at_reset: HashSet<usize>,
    /// Traffic that flows just after the next read of a counter's lower half.
    pub between_halves: Duration,
    ledger: Arc<Mutex<Ledger>>,
}

impl Uncore {
    pub fn new(machine: &Machine, ledger: Arc<Mutex<Ledger>>) -> Self {
        let layout = lay_out(machine);
        let mut channels = vec![Vec::new(); machine.sockets.len()];
        for (index, pmon) in layout.pmons.iter().enumerate() {
            channels[pmon.name.socket].extend(pmon.memory().map(|memory| (index, memory)));
        }
        Self {
            channels,
            generation: machine.cpu.uncore,
            routes: Routes::new(machine, &layout.pmons),
            layout,
            clock: TrafficClock::new(),
            frozen_sockets: frozen_at_reset(machine),
            frozen_at_reset: frozen_at_reset(machine),
            between_halves: Duration::ZERO,
            ledger,
        }
    }

    pub fn pci(&mut self) -> &mut ConfigSpace {
        &mut self.layout.pci
    }

    pub fn memory(&self) -> Vec<(u64, u64)> {
        self.layout.memory.clone()
    }

    pub fn set_flowing(&mut self, flowing: bool) {
        self.clock.set_running(flowing);
    }

    pub fn add_traffic(&mut self, time: Duration) {
        self.clock.add(time);
    }

    /// Carries a cache line between a socket and the memory of its `home`, on top of the steady traffic.
    pub fn carry_line(&mut self, [socket, home]: [usize; 2], physical: u64, is_store: bool) {
        let (pmons, frozen) = (&mut self.layout.pmons, &self.frozen_sockets);
        let (from, to) = if is_store {
            (socket, home)
        } else {
            (home, socket)
        };
        for hop in self.routes.next_path(from, to) {
            for (index, event) in hop.boxes.into_iter().zip(traffic::FLIT_EVENTS) {
                if let Some(index) = index.filter(|&own| !frozen.contains(&pmons[own].name.socket))
                {
                    pmons[index].add(|select| traffic::flits_of_line(select, event));
                }
            }
        }
        let (line, channels) = (physical / memory::LINE, &self.channels[home]);
        if let Some(nth) = line.checked_div(channels.len() as u64) {
            let (index, memory) = channels[line as usize % channels.len()];
            if !frozen.contains(&home) {
                pmons[index].add(|select| memory.count_of_line(select, nth, is_store));
            }
        }
    }

    pub fn fix_msr(&mut self, socket: usize, address: u32, value: u64) {
        let msr = Target::Constant(value);
        self.layout.msrs.insert((socket, address), msr);
    }

    pub fn lose_power(&mut self) {
        self.layout.pmons.iter_mut().for_each(Pmon::lose_power);
        self.frozen_sockets.clone_from(&self.frozen_at_reset);
    }

    /// A box that is up to date, and about to be accessed.
    fn pmon(&mut self, index: usize) -> &mut Pmon {
        self.ledger.lock().unwrap().count(Tally::UncoreAccesses);
        let pmon = &mut self.layout.pmons[index];
        pmon.settle(
            self.clock.now(),
            self.frozen_sockets.contains(&pmon.name.socket),
        );
        pmon
    }

    fn write_pmon(&mut self, index: usize, register: Register, value: impl Fn(u64) -> u64) {
        let pmon = self.pmon(index);
        let socket = pmon.name.socket;
        if let Some(what) = pmon.write(register, value(pmon.read(register))) {
            let mut ledger = self.ledger.lock().unwrap();
            ledger.violation(format!("socket {socket}: {what}"));
        }
        if self.pmon(index).enabled().next().is_some() {
            self.ledger.lock().unwrap().notice(Notice::Uncore);
        }
    }

    fn read(&mut self, target: Target) -> u64 {
        match target {
            Target::Constant(value) => value,
            Target::Pmon(index, register) => self.pmon(index).read(register),
            Target::FreeRunning { rate, width } => {
                self.ledger.lock().unwrap().count(Tally::UncoreAccesses);
                rate.total(self.clock.now()) % (1 << width)
            }
            // Skylake's and Ice Lake's bits can only be written.
            Target::GlobalControl(socket) => {
                (self.has_tables() && self.frozen_sockets.contains(&socket)).into()
            }
        }
    }

    fn has_tables(&self) -> bool {
        self.generation.is_some_and(Generation::has_tables)
    }

    /// `None` if the register is not the uncore's.
    pub fn rdmsr(&mut self, socket: usize, address: u32) -> Option<u64> {
        Some(self.read(*self.layout.msrs.get(&(socket, address))?))
    }

    /// `None` if no register is at this physical address.
    pub fn load(&mut self, address: u64) -> Option<u64> {
        Some(self.read(*self.layout.mapped.get(&address)?))
    }

    /// `None` if no register that can be written is at this physical address.
    pub fn store(&mut self, address: u64, value: u64) -> Option<()> {
        match *self.layout.mapped.get(&address)? {
            Target::Pmon(index, register) => self.write_pmon(index, register, |_| value),
            Target::GlobalControl(socket) => self.write_global_control(socket, value),
            _ => return None,
        }
        Some(())
    }

    /// The box and the number of the `nth` counter that is enabled.
    fn enabled(&self, nth: u64) -> Option<(usize, usize)> {
        let boxes = self.layout.pmons.iter().enumerate();
        let mut all = boxes.flat_map(|(index, pmon)| pmon.enabled().map(move |n| (index, n)));
        all.nth(nth.try_into().ok()?)
    }

    pub fn describe(&self, nth: u64, what: Running) -> Option<u64> {
        let (index, counter) = self.enabled(nth)?;
        let pmon = &self.layout.pmons[index];
        Some(match what {
            Running::Box => index as u64,
            Running::Counter => counter as u64,
            Running::Select => pmon.read(Register::Select(counter)),
            Running::Filter => {
                pmon.read(Register::Filter(0)) | (pmon.read(Register::Filter(1)) << 32)
            }
        })
    }

    /// Writes to a register of the box of the `nth` counter that is enabled, as another tool might.
    pub fn meddle(&mut self, nth: u64, what: Running, value: u64) -> Option<()> {
        let (index, counter) = self.enabled(nth)?;
        let register = match what {
            Running::Box => Register::Control,
            Running::Counter => Register::Counter(counter),
            Running::Select => Register::Select(counter),
            Running::Filter => Register::Filter(0),
        };
        self.write_pmon(index, register, |_| value);
        Some(())
    }

    /// `None` if the register is not the uncore's.
    pub fn wrmsr(&mut self, socket: usize, address: u32, value: u64) -> Option<Result<(), Fault>> {
        match *self.layout.msrs.get(&(socket, address))? {
            // What an override has fixed may be a core register, which is still to be written.
            Target::Constant(_) => return None,
            Target::Pmon(index, register) => self.write_pmon(index, register, |_| value),
            Target::FreeRunning { .. } => {
                let what = format!("socket {socket}: wrmsr {address:#x} faults");
                self.ledger.lock().unwrap().violation(what);
                return Some(Err(Fault));
            }
            Target::GlobalControl(socket) => self.write_global_control(socket, value),
        }
        Some(Ok(()))
    }

    fn write_global_control(&mut self, socket: usize, value: u64) {
        self.ledger.lock().unwrap().count(Tally::UncoreAccesses);
        let (now, was_frozen) = (self.clock.now(), self.frozen_sockets.remove(&socket));
        for pmon in &mut self.layout.pmons {
            if pmon.name.socket == socket {
                pmon.settle(now, was_frozen);
            }
        }
        let frozen = match self.has_tables() {
            true => value & 1 != 0,
            false => value >> 63 != 0 || was_frozen && (value >> 61) & 1 == 0,
        };
        if frozen {
            self.frozen_sockets.insert(socket);
        }
    }

    /// A stack counts the reads of its cards' configuration space. Intel lists that event only up to Ice Lake,
    /// so the model has one later generation with it and one without.
    fn note_config_read(&mut self, address: Address) {
        let generation = self.generation.filter(|&own| own != Generation::Gnr);
        if let Some((&(index, port), generation)) =
            self.layout.cards.get(&address.location).zip(generation)
        {
            let count = |select| traffic::count_of_config_read(select, generation, port);
            self.layout.pmons[index].add(count);
        }
    }

    /// The half of a box's register that `address` is, unless its function has gone.
    fn half(&self, address: Address) -> Option<(usize, Register, u32)> {
        let half = self.layout.halves.get(&(address.location, address.offset));
        half.copied()
            .filter(|_| !self.layout.pci.has_gone(address.location))
    }

    /// `None` if the function is not the model's.
    pub fn read_config(&mut self, address: Address) -> Option<u32> {
        let Some((index, register, shift)) = self.half(address) else {
            self.note_config_read(address);
            return self.layout.pci.read(address);
        };
        let value = self.pmon(index).read(register) >> shift;
        if matches!(register, Register::Counter(_)) && shift == 0 {
            self.clock.add(std::mem::take(&mut self.between_halves));
        }
        Some(value as u32)
    }

    /// `None` if the function is not the model's.
    pub fn write_config(&mut self, address: Address, value: u32) -> Option<()> {
        let Some((index, register, shift)) = self.half(address) else {
            return self.layout.pci.write(address, value);
        };
        let merge = |old| (old & !(0xffff_ffff << shift)) | (u64::from(value) << shift);
        self.write_pmon(index, register, merge);
        Some(())
    }
}

/// Bytes per second that leave a socket on a link, or ticks of that link.
pub(crate) fn link_rate(machine: &Machine, socket: usize, link: u8, flow: Flow) -> Option<u64> {
    let link = machine.link(crate::machine::Peer { socket, link })?;
    LinkTraffic::new(machine, socket, link).per_second(flow)
}

/// Bytes per second through a port of the stack with a root bus.
pub(crate) fn port_rate(machine: &Machine, bus: u16, port: u8, flow: Flow) -> Option<u64> {
    machine.sockets.iter().enumerate().find_map(|(n, socket)| {
        let stack = socket
            .stacks
            .iter()
            .find(|stack| machine.bus(n, stack.bus) == bus)?;
        StackTraffic::new(n, stack).bytes(port, flow)
    })
}

/// Bytes per second of a memory channel.
pub(crate) fn memory_rate(
    machine: &Machine,
    socket: usize,
    channel: u16,
    flow: Flow,
) -> Option<u64> {
    machine.cpu.uncore.and(machine.sockets.get(socket))?;
    MemoryTraffic::new(machine, socket).per_second(channel, flow)
}
