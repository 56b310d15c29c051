// SPDX-License-Identifier: GPL-2.0

//! A machine for KUnit, made of raw register values.

use crate::sys::{
    msr::Msr,
    pci::Location,
    topology::Die,
    x86::{Identity, VendorId},
};
use crate::uncore::{
    chips,
    hw::{platform::Platform, space::Address},
    topology::Wiring,
};
use kernel::prelude::*;

pub(super) const fn at(segment: u32, bus: u8, device: u8, function: u8) -> Location {
    Location {
        segment,
        bus,
        device,
        function,
    }
}

#[derive(Default)]
pub(super) struct Script {
    /// Offset 0 holds a function's device ID. A later entry wins over an earlier one.
    config: KVec<(Location, u16, u32)>,
    /// The physical package of each die.
    pub(super) packages: &'static [u8],
    /// What any MSR reads on each die that has a CPU online.
    pub(super) msrs: &'static [Option<u64>],
    /// The die that is near each segment.
    pub(super) near: &'static [Option<u32>],
    /// What every BAR 0 holds.
    pub(super) table: KVec<u64>,
}

impl Script {
    pub(super) fn with(packages: &'static [u8]) -> Self {
        Self {
            packages,
            ..Default::default()
        }
    }

    pub(super) fn set(&mut self, location: Location, dwords: &[(u16, u32)]) -> Result {
        for &(offset, value) in dwords {
            self.config.push((location, offset, value), GFP_KERNEL)?;
        }
        Ok(())
    }

    /// Replaces every register but the device IDs.
    pub(super) fn scramble(&mut self, mut change: impl FnMut(u64) -> u64) {
        for (_, _, value) in self.config.iter_mut().filter(|entry| entry.1 != 0) {
            *value = change((*value).into()) as u32;
        }
        self.table.iter_mut().for_each(|word| *word = change(*word));
    }

    pub(super) fn survey(&self, model: u32, stepping: u32) -> Result<Wiring> {
        let cpu = Identity {
            vendor: VendorId::Intel,
            family: 6,
            model,
            stepping,
            is_virtual: false,
        };
        chips::find(&cpu).ok_or(ENODEV)?.layout.survey(self)
    }
}

impl Platform for Script {
    fn find(&self, device_id: u16) -> impl Iterator<Item = Location> {
        let is_it = move |&&(at, offset, _): &&(Location, u16, u32)| {
            offset == 0 && self.raw_config(at, 0) == Some(device_id.into())
        };
        self.config.iter().filter(is_it).map(|entry| entry.0)
    }

    fn raw_config(&self, location: Location, offset: u16) -> Option<u32> {
        let entry = self
            .config
            .iter()
            .rfind(|entry| (entry.0, entry.1) == (location, offset));
        Some(entry.map_or(0, |entry| entry.2))
    }

    fn device_id(&self, location: Location) -> Option<u16> {
        self.config(location, 0)
            .map(|id| id as u16)
            .filter(|&id| id != 0)
    }

    /// RAM ends at 2 GiB.
    fn may_have_box(&self, address: Address, length: u16) -> bool {
        match address {
            Address::Msr(first) | Address::Among(first) => {
                Msr::new(first + u32::from(length)).is_some()
            }
            Address::Config(at, _) => self.device_id(at).is_some(),
            Address::Memory(first) => first >= 1 << 31,
        }
    }

    fn capabilities(&self, _: Location, _: u16) -> impl Iterator<Item = u16> {
        [0x100, 0x110].into_iter()
    }

    fn memory(&self, _: Location, bar: u32, _: usize) -> Option<impl Fn(usize) -> Option<u64>> {
        (bar == 0).then_some(|index: usize| self.table.get(index).copied())
    }

    fn physical(&self, _: u64, size: u32) -> Option<impl Fn(usize) -> Option<u64>> {
        let words = self.table.get(..size as usize / 8)?;
        Some(|index: usize| words.get(index).copied())
    }

    fn msr(&self, die: Die, _: Msr) -> Option<u64> {
        *self.msrs.get(die.0 as usize)?
    }

    fn die_count(&self) -> u32 {
        self.packages.len() as u32
    }

    fn die_in_slot(&self, slot: u8) -> Option<Die> {
        Some(Die(
            self.packages.iter().position(|&package| package == slot)? as u32,
        ))
    }

    fn only_die_of(&self, package: u8) -> Option<Die> {
        self.die_in_slot(package)
    }

    fn die_near(&self, location: Location) -> Option<Die> {
        self.near.get(location.segment as usize)?.map(Die)
    }

    fn first_die_near(&self, location: Location) -> Option<Die> {
        self.die_near(location)
    }
}
