// SPDX-License-Identifier: GPL-2.0

//! The generations whose wiring can be dumped.

use crate::host::support::{pci, Uncore};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Generation {
    Skx,
    Icx,
    Spr,
}

impl Generation {
    /// `None` for one that has no UBOX to tell its sockets apart.
    pub fn of(uncore: Uncore) -> Option<Self> {
        match uncore {
            Uncore::Skx => Some(Self::Skx),
            Uncore::Icx => Some(Self::Icx),
            Uncore::Spr => Some(Self::Spr),
            Uncore::Gnr | Uncore::Dmr => None,
        }
    }

    /// As in a machine file.
    pub fn name(self) -> &'static str {
        match self {
            Self::Skx => "skx",
            Self::Icx => "icx",
            Self::Spr => "spr",
        }
    }

    /// The device ID of its UBOX.
    pub fn ubox(self) -> u16 {
        match self {
            Self::Skx => pci::ubox::SKX,
            Self::Icx => pci::ubox::ICX,
            Self::Spr => pci::ubox::SPR,
        }
    }

    pub fn links(self) -> pci::upi::Functions {
        match self {
            Self::Skx => pci::upi::SKX,
            Self::Icx => pci::upi::ICX,
            Self::Spr => pci::upi::SPR,
        }
    }
}
