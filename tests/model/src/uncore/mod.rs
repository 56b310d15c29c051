// SPDX-License-Identifier: GPL-2.0

//! The uncore of a running machine: PCI functions, and MSRs that the CPUs of a socket share.

mod icx;
mod layout;
mod pmon;
mod skx;
pub(crate) mod spr;
#[cfg(test)]
mod tests;
mod traffic;

use crate::machine::{Generation, Machine};
use crate::pci::{Address, ConfigSpace};
use crate::tally::Ledger;
use crate::Fault;
use layout::{Layout, Msr};
use pmon::{Pmon, Register};
use rpmu_control::{Flow, Tally};
use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use traffic::{LinkTraffic, StackTraffic, TrafficClock};

pub(crate) struct Uncore {
    generation: Option<Generation>,
    layout: Layout,
    clock: TrafficClock,
    frozen_sockets: HashSet<usize>,
    /// Traffic that flows just after the next read of a counter's lower half.
    pub between_halves: Duration,
    ledger: Arc<Mutex<Ledger>>,
}

impl Uncore {
    pub fn new(machine: &Machine, ledger: Arc<Mutex<Ledger>>) -> Self {
        Self {
            generation: machine.cpu.uncore,
            layout: Layout::new(machine),
            clock: TrafficClock::new(),
            frozen_sockets: HashSet::new(),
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

    pub fn fix_msr(&mut self, socket: usize, address: u32, value: u64) {
        let msr = Msr::Constant(value);
        self.layout.msrs.insert((socket, address), msr);
    }

    pub fn lose_power(&mut self) {
        self.layout.pmons.iter_mut().for_each(Pmon::lose_power);
        self.frozen_sockets.clear();
    }

    /// A block that is up to date, and about to be accessed.
    fn pmon(&mut self, index: usize) -> &mut Pmon {
        self.ledger.lock().unwrap().count(Tally::UncoreAccesses);
        let pmon = &mut self.layout.pmons[index];
        pmon.settle(self.clock.now(), self.frozen_sockets.contains(&pmon.socket));
        pmon
    }

    fn write_pmon(&mut self, index: usize, register: Register, value: impl Fn(u64) -> u64) {
        let pmon = self.pmon(index);
        let socket = pmon.socket;
        if let Some(what) = pmon.write(register, value(pmon.read(register))) {
            let mut ledger = self.ledger.lock().unwrap();
            ledger.violation(format!("socket {socket}: {what}"));
        }
    }

    /// `None` if the register is not the uncore's.
    pub fn rdmsr(&mut self, socket: usize, address: u32) -> Option<u64> {
        Some(match *self.layout.msrs.get(&(socket, address))? {
            Msr::Constant(value) => value,
            Msr::Pmon(index, register) => self.pmon(index).read(register),
            Msr::FreeRunning { rate, width } => {
                self.ledger.lock().unwrap().count(Tally::UncoreAccesses);
                rate.total(self.clock.now()) % (1 << width)
            }
            Msr::GlobalControl => u64::from(
                self.generation == Some(Generation::Spr) && self.frozen_sockets.contains(&socket),
            ),
        })
    }

    /// `None` if the register is not the uncore's.
    pub fn wrmsr(&mut self, socket: usize, address: u32, value: u64) -> Option<Result<(), Fault>> {
        match *self.layout.msrs.get(&(socket, address))? {
            // What an override has fixed may be a core register, which is still to be written.
            Msr::Constant(_) => return None,
            Msr::Pmon(index, register) => self.write_pmon(index, register, |_| value),
            Msr::FreeRunning { .. } => {
                let what = format!("socket {socket}: wrmsr {address:#x} faults");
                self.ledger.lock().unwrap().violation(what);
                return Some(Err(Fault));
            }
            Msr::GlobalControl => self.write_global_control(socket, value),
        }
        Some(Ok(()))
    }

    fn write_global_control(&mut self, socket: usize, value: u64) {
        self.ledger.lock().unwrap().count(Tally::UncoreAccesses);
        let (now, was_frozen) = (self.clock.now(), self.frozen_sockets.remove(&socket));
        for pmon in &mut self.layout.pmons {
            if pmon.socket == socket {
                pmon.settle(now, was_frozen);
            }
        }
        let frozen = match self.generation {
            Some(Generation::Spr) => value & 1 != 0,
            _ => value >> 63 != 0 || was_frozen && (value >> 61) & 1 == 0,
        };
        if frozen {
            self.frozen_sockets.insert(socket);
        }
    }

    /// The half of a block's register that `address` is, unless its function has gone.
    fn half(&self, address: Address) -> Option<(usize, Register, u32)> {
        let half = self.layout.halves.get(&(address.location, address.offset));
        half.copied()
            .filter(|_| !self.layout.pci.has_gone(address.location))
    }

    /// `None` if the function is not the model's.
    pub fn read_config(&mut self, address: Address) -> Option<u32> {
        let Some((index, register, shift)) = self.half(address) else {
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
pub(crate) fn port_rate(machine: &Machine, bus: u8, port: u8, flow: Flow) -> Option<u64> {
    machine.sockets.iter().enumerate().find_map(|(n, socket)| {
        let stack = socket.stacks.iter().find(|stack| stack.bus == bus)?;
        StackTraffic::new(n, stack).bytes(port, flow)
    })
}
