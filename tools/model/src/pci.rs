// SPDX-License-Identifier: GPL-2.0

//! PCI functions that exist only in the model.

use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::ops::Range;

/// Where the firmware of QEMU's q35 machine maps configuration space.
const ECAM: Range<u64> = 0xb000_0000..0xc000_0000;

/// Where the model's own ACPI table has segment 0, and after it the others. Only those use it.
pub(crate) const OTHER_SEGMENTS: Range<u64> = 0x80_0000_0000..0x81_0000_0000;
pub(crate) const SEGMENT_SIZE: u64 = 1 << 28;

/// The address port of configuration mechanism 1.
pub const ADDRESS_PORT: u16 = 0xcf8;

/// Where a function is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Location {
    /// With the segment in its upper byte.
    pub bus: u16,
    pub device: u8,
    pub function: u8,
}

impl Location {
    pub fn new(bus: u16, device: u8, function: u8) -> Self {
        Self {
            bus,
            device,
            function,
        }
    }
}

/// A byte of configuration space.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Address {
    pub(crate) location: Location,
    pub(crate) offset: u16,
}

impl Address {
    fn new(bus_and_slot: u32, offset: u32) -> Self {
        let (bus, slot) = ((bus_and_slot >> 8) as u16, bus_and_slot as u8);
        Self {
            location: Location::new(bus, slot >> 3, slot & 7),
            offset: offset as u16,
        }
    }

    /// What an access to `port` reaches while the address port holds `latch`.
    pub fn from_port(latch: u32, port: u16) -> Option<Self> {
        (latch >> 31 == 1 && port & !3 == 0xcfc)
            .then(|| Self::new((latch >> 8) & 0xffff, (latch & 0xfc) | u32::from(port & 3)))
    }

    /// From its offset in a memory-mapped space that has one segment after another.
    pub(crate) fn from_offset(offset: u64) -> Option<Self> {
        let offset = u32::try_from(offset).ok()?;
        Some(Self::new(offset >> 12, offset & 0xfff))
    }

    /// What an access to physical memory reaches.
    pub fn from_physical(address: u64) -> Option<Self> {
        let space = [ECAM, OTHER_SEGMENTS]
            .into_iter()
            .find(|space| space.contains(&address))?;
        Self::from_offset(address - space.start)
    }
}

const INTEL: u16 = 0x8086;
const SYSTEM_PERIPHERAL: u32 = 0x08_80_00;
const BRIDGE: u32 = 0x06_04_00;
const COMMAND_AND_STATUS: u16 = 0x04;
const HAS_CAPABILITIES: u32 = 1 << 20;
const HEADER_TYPE: u16 = 0x0c;
const BAR0: u16 = 0x10;
const CAPABILITIES: u16 = 0x34;
/// The PCI Express capability of a function inside the root complex, as the last in its list.
const INTEGRATED_ENDPOINT: u32 = 0x0092_0010;
/// The same for the two ends of a link.
const ROOT_PORT: u32 = 0x0042_0010;
const ENDPOINT: u32 = 0x0002_0010;

#[derive(Default)]
struct Function {
    /// What has not been set reads as zero.
    dwords: BTreeMap<u16, u32>,
    /// The bits of BAR 0 that can be written. All else is read-only.
    bar_mask: u32,
    /// It reads as all ones.
    gone: bool,
}

/// The configuration space of the model's functions.
#[derive(Default)]
pub(crate) struct ConfigSpace(BTreeMap<Location, Function>);

impl ConfigSpace {
    pub fn add_function(&mut self, at: Location, [vendor, device]: [u16; 2], class: u32) {
        self.set(at, 0x00, (u32::from(device) << 16) | u32::from(vendor));
        self.set(at, 0x08, class << 8);
    }

    /// Adds an Intel system peripheral. Only a function 0 that says so leads to the others.
    pub fn add(&mut self, at: Location, device_id: u16) {
        self.add_function(at, [INTEL, device_id], SYSTEM_PERIPHERAL);
        // Only a PCI Express function has registers from 0x100 on, and sysfs shows no others'.
        let dwords = &mut self.0.entry(at).or_default().dwords;
        *dwords.entry(COMMAND_AND_STATUS).or_default() |= HAS_CAPABILITIES;
        dwords.extend([(CAPABILITIES, 0x40), (0x40, INTEGRATED_ENDPOINT)]);
        if at.function != 0 {
            let first = Location { function: 0, ..at };
            if !self.0.contains_key(&first) {
                self.add(first, device_id - u16::from(at.function));
            }
            self.set(first, HEADER_TYPE, 0x80 << 16);
        }
    }

    /// Adds a root port that leads to `bus`, with its windows closed.
    pub fn add_bridge(&mut self, at: Location, bus: u8) {
        self.add_function(at, [INTEL, 0x2030], BRIDGE);
        self.set(at, HEADER_TYPE, 1 << 16);
        self.set(at, 0x18, u32::from_le_bytes([at.bus as u8, bus, bus, 0]));
        for (offset, closed) in [(0x1c, 0xf0), (0x20, 0xfff0), (0x24, 0xfff0)] {
            self.set(at, offset, closed);
        }
    }

    /// Makes a root port and the function behind it the ends of a link that is up, at a generation of
    /// PCIe.
    pub fn add_link(&mut self, [port, device]: [Location; 2], generation: u8, lanes: u8) {
        const IS_ACTIVE: u32 = 1 << 13;
        let speed = u32::from(generation) | (u32::from(lanes) << 4);
        for (at, kind) in [(port, ROOT_PORT), (device, ENDPOINT)] {
            for (offset, value) in [
                (COMMAND_AND_STATUS, HAS_CAPABILITIES),
                (CAPABILITIES, 0x40),
                (0x40, kind),
                // The link's capabilities, its status, and the generations that it supports.
                (0x4c, speed),
                (0x50, (speed | IS_ACTIVE) << 16),
                (0x6c, (2 << generation) - 2),
            ] {
                self.set(at, offset, value);
            }
        }
    }

    pub fn has(&self, at: Location) -> bool {
        self.0.contains_key(&at)
    }

    /// Gives a function 32-bit memory in BAR 0.
    pub fn add_memory(&mut self, at: Location, address: u32, size: u32) {
        self.set(at, BAR0, address);
        self.0.entry(at).or_default().bar_mask = !(size - 1);
    }

    pub fn set(&mut self, at: Location, offset: u16, value: u32) {
        self.0.entry(at).or_default().dwords.insert(offset, value);
    }

    pub fn retain(&mut self, keep: impl Fn(Location) -> bool) {
        self.0.retain(|&at, _| keep(at));
    }

    pub fn set_gone(&mut self, at: Location) -> Option<()> {
        self.0.get_mut(&at).map(|function| function.gone = true)
    }

    pub fn has_gone(&self, at: Location) -> bool {
        self.0.get(&at).is_some_and(|function| function.gone)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The bytes from `address` to the end of its dword, or `None` if the function is not ours.
    pub fn read(&self, address: Address) -> Option<u32> {
        let function = self.0.get(&address.location)?;
        let dword = match function.gone {
            true => Some(&u32::MAX),
            false => function.dwords.get(&(address.offset & !3)),
        };
        Some(dword.unwrap_or(&0) >> (8 * (address.offset & 3)))
    }

    /// `None` if the function is not ours.
    pub fn write(&mut self, address: Address, value: u32) -> Option<()> {
        let function = self.0.get_mut(&address.location)?;
        if address.offset == BAR0 && function.bar_mask != 0 {
            function.dwords.insert(BAR0, value & function.bar_mask);
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_mechanisms_reach_the_same_bytes() {
        let mut space = ConfigSpace::default();
        space.add(Location::new(0xd7, 0x0e, 0), 0x2058);
        let by_port = Address::from_port(0x80d7_7000, 0xcfe).unwrap();
        assert_eq!(Address::from_physical(0xbd77_0002), Some(by_port));
        assert_eq!(space.read(by_port), Some(0x2058));
        assert_eq!(
            space.read(Address::from_physical(0xbd77_1000).unwrap()),
            None
        );
        assert_eq!(Address::from_port(0x00d7_7000, 0xcfc), None);
        assert_eq!(Address::from_physical(0xc000_0000), None);
    }
}
