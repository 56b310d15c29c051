// SPDX-License-Identifier: GPL-2.0

//! PCI functions that exist only in the model.

use std::collections::BTreeMap;
use std::ops::Range;

/// Where the firmware of QEMU's q35 machine maps configuration space.
const ECAM: Range<u64> = 0xb000_0000..0xc000_0000;

/// The address port of configuration mechanism 1.
pub const ADDRESS_PORT: u16 = 0xcf8;

/// A function in segment 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Location {
    pub bus: u8,
    pub device: u8,
    pub function: u8,
}

/// A byte of configuration space.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address {
    pub(crate) location: Location,
    pub(crate) offset: u16,
}

impl Address {
    fn new(bus_and_slot: u32, offset: u32) -> Self {
        let [slot, bus, ..] = bus_and_slot.to_le_bytes();
        let location = Location {
            bus,
            device: slot >> 3,
            function: slot & 7,
        };
        Self {
            location,
            offset: offset as u16,
        }
    }

    /// What an access to `port` reaches while the address port holds `latch`.
    pub fn from_port(latch: u32, port: u16) -> Option<Self> {
        (latch >> 31 == 1 && port & !3 == 0xcfc)
            .then(|| Self::new(latch >> 8, (latch & 0xfc) | u32::from(port & 3)))
    }

    /// What an access to physical memory reaches.
    pub fn from_physical(address: u64) -> Option<Self> {
        ECAM.contains(&address)
            .then(|| Self::new(address as u32 >> 12, address as u32 & 0xfff))
    }
}

/// The configuration space of the model's functions. What has not been set reads as zero.
#[derive(Default)]
pub(crate) struct ConfigSpace(BTreeMap<Location, BTreeMap<u16, u32>>);

impl ConfigSpace {
    /// Adds an Intel system peripheral.
    pub fn add(&mut self, location: Location, device_id: u16) {
        self.set(location, 0x00, (u32::from(device_id) << 16) | 0x8086);
        self.set(location, 0x08, 0x0880 << 16);
    }

    pub fn set(&mut self, location: Location, offset: u16, value: u32) {
        self.0.entry(location).or_default().insert(offset, value);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The bytes from `address` to the end of its dword, or `None` if the function is not ours.
    pub fn read(&self, address: Address) -> Option<u32> {
        let dword = self.0.get(&address.location)?.get(&(address.offset & !3));
        Some(dword.unwrap_or(&0) >> (8 * (address.offset & 3)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_mechanisms_reach_the_same_bytes() {
        let mut space = ConfigSpace::default();
        space.add(
            Location {
                bus: 0xd7,
                device: 0x0e,
                function: 0,
            },
            0x2058,
        );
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
