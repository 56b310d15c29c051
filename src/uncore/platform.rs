// SPDX-License-Identifier: GPL-2.0

//! How the uncore's registers are reached.

use crate::sys::{
    msr::Msr,
    pci::{Function, Location},
    smp,
    topology::{self, Die, Package},
};

const INTEL: u16 = 0x8086;

pub(super) trait Platform {
    /// Every Intel function with this device ID.
    fn find(&self, device_id: u16) -> impl Iterator<Item = Location>;

    /// A dword of configuration space, or `None` if nothing answers.
    fn config(&self, location: Location, offset: u16) -> Option<u32>;

    /// An MSR of a die, or `None` if it faults or the die has no CPU online.
    fn msr(&self, die: Die, msr: Msr) -> Option<u64>;

    /// The die in a slot of the UBOX's node map.
    fn die_in_slot(&self, slot: u8) -> Option<Die>;
}

/// The hardware.
pub(super) struct Machine;

impl Platform for Machine {
    fn find(&self, device_id: u16) -> impl Iterator<Item = Location> {
        Function::find(INTEL, device_id)
    }

    fn config(&self, location: Location, offset: u16) -> Option<u32> {
        Function::at(location)?.read(offset)
    }

    fn msr(&self, die: Die, msr: Msr) -> Option<u64> {
        smp::online_cpus()
            .filter(|&cpu| topology::die_of(cpu) == die)
            .find_map(|cpu| smp::on_cpu(cpu, |cpu| msr.try_read(cpu)).ok())?
            .ok()
    }

    fn die_in_slot(&self, slot: u8) -> Option<Die> {
        // Each die of such a package has a slot of its own.
        if topology::has_multi_die_packages() {
            return Some(Die(slot.into()));
        }
        topology::logical_package(Package(slot)).map(Die)
    }
}
