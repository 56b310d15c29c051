// SPDX-License-Identifier: GPL-2.0

//! PCI addresses, as sysfs has them and as people type them.

use serde::Serialize;
use std::fmt;
use std::str::FromStr;

pub fn hex<T: TryFrom<u32>>(text: &str) -> Option<T> {
    let digits = text
        .strip_prefix("0x")
        .or(text.strip_prefix("0X"))
        .unwrap_or(text);
    let plain = digits.bytes().all(|byte| byte.is_ascii_hexdigit());
    u32::from_str_radix(digits, 16)
        .ok()
        .filter(|_| plain)?
        .try_into()
        .ok()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Bus {
    pub segment: u32,
    pub number: u8,
}

impl Bus {
    pub fn parse(text: &str) -> Option<Self> {
        let (segment, number) = text.split_once(':')?;
        Some(Self {
            segment: hex(segment)?,
            number: hex(number)?,
        })
    }
}

impl fmt::Display for Bus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:04x}:{:02x}", self.segment, self.number)
    }
}

impl Serialize for Bus {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// A bus as somebody has typed it, with or without its segment and a function on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address {
    segment: Option<u32>,
    bus: u8,
    pub slot: Option<u8>,
}

impl Address {
    fn parse(text: &str) -> Option<Self> {
        let (bus, slot) = match text.rsplit_once('.') {
            Some((rest, function)) => {
                let (bus, device) = rest.rsplit_once(':')?;
                let slot = hex::<u8>(device)?;
                (slot < 32 && hex::<u8>(function)? < 8).then_some((bus, Some(slot)))?
            }
            None => (text, None),
        };
        Some(match Bus::parse(bus) {
            Some(Bus { segment, number }) => Self {
                segment: Some(segment),
                bus: number,
                slot,
            },
            None => Self {
                segment: None,
                bus: hex(bus)?,
                slot,
            },
        })
    }

    /// Its bus, if it has a segment.
    pub fn bus(self) -> Option<Bus> {
        self.segment.map(|segment| Bus {
            segment,
            number: self.bus,
        })
    }

    pub fn names(self, bus: Bus) -> bool {
        self.bus == bus.number && self.segment.is_none_or(|segment| segment == bus.segment)
    }
}

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::parse(text.trim())
            .ok_or("a PCI address is like 17, 0000:17 or 0000:17:00.0, and a command goes after --")
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.bus() {
            Some(bus) => bus.fmt(f),
            None => write!(f, "{:02x}", self.bus),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn what_is_no_address_is_refused() {
        for bad in [
            "",
            ":",
            "100",
            "0000:",
            "17.0",
            "17:20.0",
            "17:00.8",
            "+17",
            "0:0:0",
            "g",
            "0000:17:00.0:pcie01",
        ] {
            assert!(bad.parse::<Address>().is_err(), "{bad}");
        }
    }

    proptest! {
        #[test]
        fn every_way_to_type_a_bus_names_it(segment in 0..0x20000u32, number: u8, device in 0..32, function in 0..8) {
            let bus = Bus { segment, number };
            for text in [
                format!("{number:x}"),
                format!(" {number:#x} "),
                format!("{segment:x}:{number:X}"),
                format!("{number:02x}:{device:02x}.{function}"),
                format!("{bus}:{device:02X}.{function}"),
            ] {
                let address: Address = text.parse().unwrap();
                let other = Bus { number: !number, ..bus };
                prop_assert!(address.names(bus) && !address.names(other));
            }
        }

        #[test]
        fn whatever_is_accepted_reads_back(text in "[0-9a-fA-FxX:. é+-]{0,14}") {
            if let Ok(address) = text.parse::<Address>() {
                prop_assert_eq!(address.to_string().parse(), Ok(Address { slot: None, ..address }));
            }
        }
    }
}
