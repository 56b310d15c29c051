// SPDX-License-Identifier: GPL-2.0

//! How the registers that describe the uncore are reached.

use super::space::{mapped_size, Address};
use crate::supported::pci::INTEL;
use crate::sys::{
    mmio::{self, Window},
    msr::{Msr, MsrRange},
    pci::{Function, Location, Monitor},
    smp,
    topology::{self, Die, Package},
};

/// What a survey reads. It writes nothing, and counting does not go through it. KUnit has a
/// scripted one, for machines that the model cannot present.
pub(in crate::uncore) trait Platform {
    /// Every Intel function with this device ID.
    fn find(&self, device_id: u16) -> impl Iterator<Item = Location>;

    /// A dword of configuration space, as it reads.
    fn raw_config(&self, location: Location, offset: u16) -> Option<u32>;

    /// A dword of configuration space, or `None` if nothing answers.
    fn config(&self, location: Location, offset: u16) -> Option<u32> {
        self.raw_config(location, offset)
            .filter(|&value| value != u32::MAX)
    }

    /// The device ID of the function at `location`, if there is one of Intel's.
    fn device_id(&self, location: Location) -> Option<u16>;

    /// Whether a box may have registers from `address` to `length` beyond it.
    fn may_have_box(&self, address: Address, length: u16) -> bool;

    /// The offsets of a function's extended capabilities with an ID.
    fn capabilities(&self, location: Location, id: u16) -> impl Iterator<Item = u16>;

    /// Gives each of the quadwords in the first `size` bytes of a BAR, by its index.
    fn memory(
        &self,
        location: Location,
        bar: u32,
        size: usize,
    ) -> Option<impl Fn(usize) -> Option<u64>>;

    /// The same for physical memory that is not RAM.
    fn physical(&self, address: u64, size: u32) -> Option<impl Fn(usize) -> Option<u64>>;

    /// An MSR of a die, or `None` if it faults or the die has no CPU online.
    fn msr(&self, die: Die, msr: Msr) -> Option<u64>;

    fn die_count(&self) -> u32;

    /// The die in a slot of the UBOX's node map.
    fn die_in_slot(&self, slot: u8) -> Option<Die>;

    /// The die of a physical package, unless packages have several.
    fn only_die_of(&self, package: u8) -> Option<Die>;

    /// The one die that has online CPUs in a function's NUMA node.
    fn die_near(&self, location: Location) -> Option<Die>;

    /// The first die with online CPUs in a function's NUMA node, if all such dies are in one package.
    fn first_die_near(&self, location: Location) -> Option<Die>;
}

/// The hardware.
pub(in crate::uncore) struct Machine;

impl Platform for Machine {
    fn find(&self, device_id: u16) -> impl Iterator<Item = Location> {
        Function::find(INTEL, device_id)
    }

    fn raw_config(&self, location: Location, offset: u16) -> Option<u32> {
        Function::at(location)?.read(offset)
    }

    fn device_id(&self, location: Location) -> Option<u16> {
        let ids = self.config(location, 0)?;
        (ids as u16 == INTEL).then_some((ids >> 16) as u16)
    }

    fn may_have_box(&self, address: Address, length: u16) -> bool {
        match address {
            Address::Msr(first) | Address::Among(first) => MsrRange::around(first)
                .is_some_and(|msrs| msrs.get(first.saturating_add(length.into())).is_some()),
            Address::Config(at, first) => Function::at(at)
                .and_then(Monitor::new)
                .is_some_and(|function| function.has(first) && function.has(first + length)),
            Address::Memory(first) => mmio::is_mappable(first, mapped_size(length)),
        }
    }

    fn capabilities(&self, location: Location, id: u16) -> impl Iterator<Item = u16> {
        Function::at(location)
            .into_iter()
            .flat_map(move |function| function.extended_capabilities(id))
    }

    fn memory(
        &self,
        location: Location,
        bar: u32,
        size: usize,
    ) -> Option<impl Fn(usize) -> Option<u64>> {
        let memory = Function::at(location)?.map(bar, size)?;
        Some(move |index| memory.word(index))
    }

    fn physical(&self, address: u64, size: u32) -> Option<impl Fn(usize) -> Option<u64>> {
        let window = Window::map(address, size)?;
        Some(move |index: usize| window.read64(index.checked_mul(8)?.try_into().ok()?))
    }

    fn msr(&self, die: Die, msr: Msr) -> Option<u64> {
        smp::online_cpus()
            .filter(|&cpu| topology::die_of(cpu) == die)
            .find_map(|cpu| smp::on_cpu(cpu, |cpu| msr.try_read(cpu)).ok())?
            .ok()
    }

    fn die_count(&self) -> u32 {
        topology::die_count()
    }

    fn die_in_slot(&self, slot: u8) -> Option<Die> {
        // Each die of such a package has a slot of its own.
        let own = topology::has_multi_die_packages().then_some(Die(slot.into()));
        own.or_else(|| self.only_die_of(slot))
    }

    fn only_die_of(&self, package: u8) -> Option<Die> {
        let die = topology::logical_package(Package(package)).map(Die);
        die.filter(|_| !topology::has_multi_die_packages())
    }

    fn die_near(&self, location: Location) -> Option<Die> {
        let node = Function::at(location)?.node()?;
        let mut dies = smp::online_cpus()
            .filter(|&cpu| topology::node_of(cpu) == node)
            .map(topology::die_of);
        dies.next().filter(|&first| dies.all(|die| die == first))
    }

    fn first_die_near(&self, location: Location) -> Option<Die> {
        let node = Function::at(location)?.node();
        let mut cpus = smp::online_cpus()
            .filter(|&cpu| node.is_none_or(|node| topology::node_of(cpu) == node));
        let first = cpus.next()?;
        let is_alone = cpus.all(|cpu| topology::package_of(cpu) == topology::package_of(first));
        is_alone.then(|| topology::die_of(first))
    }
}
