// SPDX-License-Identifier: GPL-2.0

//! The parts of an IIO stack that its counters tell apart, and the ones that a user asks for.

use super::status::Status;
use super::subject::{Port, REST};
use crate::host::devices::Branch;
use crate::host::pci::Address;
use crate::host::support::Uncore;
use crate::host::wiring::{Stack, Wiring};
use anyhow::{bail, ensure, Result};

/// A whole stack, one of its root ports, or the rest of it.
pub struct Part<'a> {
    pub stack: &'a Stack,
    pub port: Port,
    /// As in `ch_mask`.
    pub channels: u8,
    pub root_port: Option<&'a Branch>,
    branches: Vec<&'a Branch>,
}

impl<'a> Part<'a> {
    fn new(stack: &'a Stack, name: Option<&str>, channels: u8, branches: Vec<&'a Branch>) -> Self {
        let port = Port {
            root_port: name.map(str::to_owned),
            devices: branches
                .iter()
                .flat_map(|branch| branch.devices.clone())
                .collect(),
            ..stack.into()
        };
        Self {
            stack,
            port,
            channels,
            root_port: None,
            branches,
        }
    }

    pub fn whole(stack: &'a Stack) -> Result<Self> {
        // Skylake has four ports, and counts the IOMMU under the next two bits of its 8.
        let channels = if stack.pmu.field("ch_mask")?.len() > 8 {
            0xff
        } else {
            0x0f
        };
        Ok(Self::new(
            stack,
            None,
            channels,
            stack.branches.iter().collect(),
        ))
    }

    /// Each root port that has a device, and the rest if that has one. A stack with no such port is
    /// left whole.
    pub fn split(self, generation: Option<Uncore>) -> Vec<Self> {
        let (stack, all) = (self.stack, self.channels);
        // The chipset's ports are all behind one of the stack's, whatever their slots.
        let generation = generation.filter(|_| !stack.branches.iter().any(Branch::is_chipset));
        let channel = |branch: &Branch| {
            let number = branch.slot.checked_sub(generation?.first_root_port()?)?;
            let channel = 1u8.checked_shl(number.into())? & all;
            (branch.is_pci_bridge() && branch.address.ends_with(".0") && channel != 0)
                .then_some(channel)
        };
        let (mut parts, mut others) = (Vec::new(), Vec::new());
        for branch in stack
            .branches
            .iter()
            .filter(|branch| !branch.devices.is_empty())
        {
            match channel(branch) {
                Some(channel) => parts.push(Self {
                    root_port: Some(branch),
                    ..Self::new(stack, Some(&branch.address), channel, vec![branch])
                }),
                None => others.push(branch),
            }
        }
        let left = parts.iter().fold(all, |left, part| left & !part.channels);
        match (parts.is_empty(), others.is_empty() || left == 0) {
            (true, _) => parts.push(self),
            (false, true) => {}
            (false, false) => parts.push(Self::new(stack, Some(REST), left, others)),
        }
        parts
    }

    /// Whether an address is that of a function in it, or of a bus behind one.
    fn has(&self, address: Address) -> bool {
        let is_on_root = self.stack.bus.is_some_and(|bus| address.names(bus));
        self.branches.iter().any(|branch| {
            branch.buses.iter().any(|&bus| address.names(bus))
                || (is_on_root && address.slot == Some(branch.slot))
        })
    }

    pub fn status(&self, wiring: &Wiring) -> Status {
        match wiring
            .stacks
            .iter()
            .filter(|other| other.bus == self.stack.bus)
            .count()
        {
            _ if self.stack.bus.is_none() => Status::Unmapped,
            // Where UPI's lanes serve as PCIe, other PMUs watch these two stacks.
            1 if wiring.generation == Some(Uncore::Gnr)
                && matches!(self.stack.pmu.number, 11 | 12) =>
            {
                Status::Assumed
            }
            1 => Status::Ok,
            _ => Status::Ambiguous,
        }
    }
}

fn is_under(stack: &Stack, address: Address) -> bool {
    let behind = stack.branches.iter().flat_map(|branch| &branch.buses);
    stack
        .bus
        .iter()
        .chain(behind)
        .any(|&bus| address.names(bus))
}

fn check(stacks: &[Stack], address: Address) -> Result<()> {
    ensure!(
        stacks.iter().any(|stack| stack.bus.is_some()),
        "cannot find port {address}: the driver does not say which bus each IIO PMU watches"
    );
    let mut roots = stacks
        .iter()
        .filter(|stack| is_under(stack, address))
        .filter_map(|stack| stack.bus);
    let Some(first) = roots.next() else {
        bail!("there is no root port on or above bus {address} that the driver knows; rpmu iostat list shows the ports");
    };
    if let Some(other) = roots.find(|&root| root != first) {
        bail!("bus {address} is under both {first} and {other}; give its segment too");
    }
    Ok(())
}

/// The parts that have one of `wanted` in them; all if that is empty. A stack that is asked for as a
/// whole is left so, unless the report is `by_port`.
pub fn select<'a>(wiring: &'a Wiring, wanted: &[Address], by_port: bool) -> Result<Vec<Part<'a>>> {
    ensure!(
        !wiring.iio.is_empty(),
        "there are no IIO PMUs: the driver has found no stack"
    );
    wanted
        .iter()
        .try_for_each(|&address| check(&wiring.stacks, address))?;
    let mut selected = Vec::new();
    for stack in &wiring.stacks {
        let here: Vec<_> = wanted
            .iter()
            .copied()
            .filter(|&address| is_under(stack, address))
            .collect();
        let mut parts = Part::whole(stack)?.split(wiring.generation);
        let is_whole = wanted.is_empty()
            || here
                .iter()
                .any(|&address| !parts.iter().any(|part| part.has(address)));
        if !is_whole {
            parts.retain(|part| here.iter().any(|&address| part.has(address)));
        } else if !by_port {
            parts = vec![Part::whole(stack)?];
        }
        selected.append(&mut parts);
    }
    Ok(selected)
}
