// SPDX-License-Identifier: GPL-2.0

//! The registers that say how a Xeon is wired. With [`discovery`], this is all that is read of it.

use super::access::{self, Location};
use super::discovery::{self, Entry};
use super::{generation::Generation, layout::Layout, notes::Notes};
use crate::host::support;
use crate::host::support::pci::{
    self,
    mesh2iio::SAD_CONTROL_CFG,
    msm::{CPUBUSNO, CPUBUSNO_VALID},
    pcu::CAPID4,
    ubox::{CPUNODEID, GIDNIDMAP},
    upi::{KTILP0, KTIPCSTS},
};
use crate::host::system::System;
use anyhow::{Context, Result};
use rpmu_abi::cpuid::HYPERVISOR;
use std::collections::{BTreeMap, BTreeSet};

/// Skylake's MSR, with a byte for each of six stacks and a top bit that says they are valid.
pub const CPU_BUS_NUMBER: u32 = 0x300;

pub const NODE_ID_BITS: usize = 3;
pub const NODE_ID_MASK: u32 = 7;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Ubox,
    Link,
    /// On the root bus of a stack.
    StackRoot,
    /// Lists a socket's root buses.
    BusList,
    /// Tells the variant of the die.
    PowerControl,
    Discovery,
}

impl Role {
    fn of(generation: Generation, device_id: u16) -> Option<Self> {
        use Generation::{Icx, Spr};
        Some(match (generation, device_id) {
            _ if device_id == generation.ubox() => Self::Ubox,
            _ if device_id == generation.links().device_id => Self::Link,
            (Icx | Spr, pci::mesh2iio::ID) => Self::StackRoot,
            (Spr, pci::msm::ID) => Self::BusList,
            (Spr, pci::pcu::ID) => Self::PowerControl,
            (Spr, pci::discovery::ID) => Self::Discovery,
            _ => return None,
        })
    }

    fn offsets(self) -> Vec<u16> {
        match self {
            Self::Ubox => vec![CPUNODEID, GIDNIDMAP],
            Self::Link => vec![KTILP0, KTIPCSTS],
            Self::StackRoot => vec![SAD_CONTROL_CFG],
            Self::BusList => [&CPUBUSNO[..], &[CPUBUSNO_VALID]].concat(),
            Self::PowerControl => vec![CAPID4],
            Self::Discovery => vec![],
        }
    }
}

#[derive(Clone)]
pub struct Function {
    pub at: Location,
    pub device_id: u16,
    pub role: Role,
    /// Every one of its role's.
    pub registers: BTreeMap<u16, u32>,
    /// With a UBOX, its socket's [`CPU_BUS_NUMBER`] if that has been read.
    pub bus_msr: Option<u64>,
    /// With a discovery function, its table if that has been read.
    pub table: Option<Vec<Entry>>,
}

impl Function {
    /// A UBOX's name on UPI.
    pub fn node_id(&self) -> u32 {
        self.registers[&CPUNODEID] & NODE_ID_MASK
    }

    /// The physical package that a UBOX says it is in.
    fn slot(&self) -> Option<usize> {
        let map = self.registers[&GIDNIDMAP];
        (0..8).find(|slot| (map >> (NODE_ID_BITS * slot)) & NODE_ID_MASK == self.node_id())
    }

    /// The ID and the root bus of each stack that it names. Those are in its own segment.
    pub fn stacks(&self) -> Vec<(u8, u8)> {
        match (self.role, self.bus_msr) {
            (Role::Ubox, Some(msr)) if msr >> 63 == 1 && msr != u64::MAX => {
                // 0 stands for an absent stack, unless it is the first one's and the UBOX is there.
                let exists = |&(id, bus): &(u8, u8)| bus != 0 || (id, self.at.bus.number) == (0, 0);
                (0..6).zip(msr.to_le_bytes()).filter(exists).collect()
            }
            (Role::StackRoot, _) => {
                let id = (self.registers[&SAD_CONTROL_CFG] >> 4) & 7;
                vec![(id as u8, self.at.bus.number)]
            }
            (Role::BusList, _) if self.registers[&CPUBUSNO_VALID] != u32::MAX => {
                let buses = CPUBUSNO
                    .iter()
                    .flat_map(|offset| self.registers[offset].to_le_bytes());
                let is_valid =
                    |&(id, _): &(u8, u8)| (self.registers[&CPUBUSNO_VALID] >> id) & 1 != 0;
                (0..32).zip(buses).filter(is_valid).collect()
            }
            _ => vec![],
        }
    }

    /// Changes the bus that its registers give for one of its [`Self::stacks`].
    pub fn move_stack(&mut self, id: u8, bus: u8) {
        let id = usize::from(id);
        if let Some(msr) = &mut self.bus_msr {
            let mut bytes = msr.to_le_bytes();
            bytes[id] = bus;
            *msr = u64::from_le_bytes(bytes);
        } else if let Some(dword) = self.registers.get_mut(&CPUBUSNO[id / 4]) {
            let mut bytes = dword.to_le_bytes();
            bytes[id % 4] = bus;
            *dword = u32::from_le_bytes(bytes);
        }
    }
}

#[derive(Clone)]
pub struct Survey {
    pub generation: Generation,
    /// In the order of their locations.
    pub functions: Vec<Function>,
}

impl Survey {
    pub fn with(&self, role: Role) -> impl Iterator<Item = &Function> {
        self.functions
            .iter()
            .filter(move |function| function.role == role)
    }

    /// Whether its dies are Sapphire Rapids' smaller ones, whose stacks are numbered differently.
    pub fn is_mcc(&self) -> bool {
        let mut controls = self.with(Role::PowerControl).peekable();
        let has_more_stacks = |list: &Function| {
            list.stacks()
                .iter()
                .any(|stack| (9..=11).contains(&stack.0))
        };
        controls.peek().is_some()
            && controls.all(|control| (control.registers[&CAPID4] >> 6) & 3 == 1)
            && !self.with(Role::BusList).any(has_more_stacks)
    }

    /// The package of each UBOX, unless the node IDs fail to tell them apart.
    pub fn slots(&self) -> Option<Vec<usize>> {
        let slots: Vec<_> = self
            .with(Role::Ubox)
            .map(Function::slot)
            .collect::<Option<_>>()?;
        let nodes: BTreeSet<_> = self.with(Role::Ubox).map(Function::node_id).collect();
        (nodes.len() == slots.len() && BTreeSet::from_iter(&slots).len() == slots.len())
            .then_some(slots)
    }

    /// Which UBOX a function belongs with. Each socket has a range of buses, with that at one end.
    pub fn owner(&self, function: &Function) -> Option<usize> {
        let mut uboxes = self.with(Role::Ubox).map(|ubox| ubox.at.bus);
        match self.generation {
            Generation::Skx => uboxes
                .filter(|&bus| bus <= function.at.bus)
                .count()
                .checked_sub(1),
            _ => uboxes.position(|bus| bus >= function.at.bus),
        }
    }

    /// Whose table a discovery function's is in the model, which has it on stack 8 at 03.1.
    pub fn table_owner(&self, function: &Function) -> Option<usize> {
        let owner = self.owner(function)?;
        let first = self
            .with(Role::Discovery)
            .find(|other| self.owner(other) == Some(owner))?;
        (first.at == function.at && (first.at.device, first.at.function) == (3, 1)).then_some(owner)
    }

    fn read_bus_msrs(&mut self, system: &System, layout: &Layout, notes: &mut Notes) {
        let slots = self.slots();
        let uboxes = self
            .functions
            .iter_mut()
            .filter(|function| function.role == Role::Ubox);
        for (n, ubox) in uboxes.enumerate() {
            let socket = match &slots {
                Some(slots) => layout.sockets.iter().find(|socket| socket.slot == slots[n]),
                None => layout.sockets.get(n),
            };
            let value = socket
                .with_context(|| {
                    format!(
                        "MSR {CPU_BUS_NUMBER:#x} of {}: that socket has no CPU online",
                        ubox.at
                    )
                })
                .and_then(|socket| access::msr(system, socket.cpu, CPU_BUS_NUMBER));
            let outcome = "Only the stacks that have a UBOX or links are in the file";
            ubox.bus_msr = value.inspect_err(|error| notes.unread(error, outcome)).ok();
        }
    }

    fn read_tables(&mut self, system: &System, notes: &mut Notes) {
        self.functions.retain_mut(|function| {
            if function.role != Role::Discovery {
                return true;
            }
            match discovery::read(system, function.at).context("a discovery table") {
                Ok(None) => {
                    notes.differs(format!(
                        "{} has no discovery table, and is left out",
                        function.at
                    ));
                    return false;
                }
                Ok(table) => function.table = table,
                Err(error) => notes.unread(&error, "The model's own table stands in"),
            }
            true
        });
    }
}

fn functions(system: &System, generation: Generation) -> Result<Vec<Function>> {
    let mut functions = Vec::new();
    for (at, device_id) in access::intel_functions(system)? {
        let Some(role) = Role::of(generation, device_id) else {
            continue;
        };
        let read = |offset| Ok((offset, at.config(system, offset)?));
        functions.push(Function {
            at,
            device_id,
            role,
            registers: role
                .offsets()
                .into_iter()
                .map(read)
                .collect::<Result<_>>()?,
            bus_msr: None,
            table: None,
        });
    }
    Ok(functions)
}

/// `None` if the host has no uncore that the driver knows, or that cannot be read.
pub fn read(system: &System, layout: &Layout, notes: &mut Notes) -> Option<Survey> {
    let uncore =
        support::uncore(system.cpuid.identity()).filter(|_| !system.cpuid.has(HYPERVISOR))?;
    let Some(generation) = Generation::of(uncore) else {
        notes.differs("the uncore, which from Granite Rapids on is left out");
        return None;
    };
    let functions = functions(system, generation)
        .inspect_err(|error| notes.unread(error, "The file has no uncore"))
        .ok()
        .filter(|functions| !functions.is_empty())?;
    let mut survey = Survey {
        generation,
        functions,
    };
    match generation {
        Generation::Skx => survey.read_bus_msrs(system, layout, notes),
        Generation::Icx => {}
        Generation::Spr => survey.read_tables(system, notes),
    }
    Some(survey)
}
