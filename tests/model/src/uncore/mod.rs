// SPDX-License-Identifier: GPL-2.0

//! The uncore of a machine: PCI functions, and MSRs that the CPUs of a socket share.

mod skx;

use crate::machine::{Generation, Machine};
use crate::pci::ConfigSpace;
use std::collections::BTreeMap;

#[derive(Default)]
pub(crate) struct Uncore {
    pub pci: ConfigSpace,
    /// By socket and address.
    pub msrs: BTreeMap<(usize, u32), u64>,
}

impl Uncore {
    pub fn new(machine: &Machine) -> Self {
        let mut uncore = Self::default();
        match machine.cpu.uncore {
            Some(Generation::Skx) => skx::populate(&mut uncore, machine),
            None => {}
        }
        for raw in &machine.overrides.pci {
            uncore.pci.set(raw.location(), raw.offset, raw.value);
        }
        for raw in &machine.overrides.msr {
            for socket in raw
                .socket
                .map_or(0..machine.sockets.len(), |one| one..one + 1)
            {
                uncore.msrs.insert((socket, raw.address), raw.value);
            }
        }
        uncore
    }
}
