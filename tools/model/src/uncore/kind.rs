// SPDX-License-Identifier: GPL-2.0

//! The kinds of box, and what their counters can count.

use crate::machine::Generation::{self, *};

/// Intel's have the numbers that a discovery table gives them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Kind {
    Cha = 0,
    Iio = 1,
    Irp = 2,
    M2pcie = 3,
    Pcu = 4,
    Ubox = 5,
    Imc = 6,
    M2m = 7,
    Upi = 8,
    M3upi = 9,
    Mdf = 11,
    CxlCm = 12,
    CxlDp = 13,
    Hbm = 14,
    B2hot = 15,
    B2cmi = 16,
    B2cxl = 17,
    B2upi = 18,
    MdfSbo = 20,
    PcieX16 = 21,
    PcieX8 = 22,
    /// AMD's data fabric.
    Fabric,
    /// AMD's memory controller.
    Umc,
}

impl Kind {
    /// How many general counters a Xeon's box has.
    pub fn counters(self, generation: Generation) -> usize {
        match (self, generation) {
            (Self::Ubox, _) | (Self::Irp, Skx | Icx | Spr) => 2,
            (Self::M3upi, Skx) => 3,
            (Self::CxlCm, _) => 8,
            _ => 4,
        }
    }

    /// A bit for each counter that can count an event.
    pub fn counters_for(self, generation: Generation, event: u8) -> u32 {
        match (self, generation, event) {
            (Self::Cha, _, 0x11 | 0x36) => 0b0001,
            (Self::Iio, _, 0x83) | (Self::Iio, Icx | Spr | Gnr, 0x02 | 0x03) => 0b0011,
            (Self::Iio, _, 0x88 | 0xc0 | 0xc5 | 0xd5) | (Self::Iio, Skx, 0x95 | 0xd4) => 0b1100,
            (Self::M2pcie, Skx | Icx, 0x23) | (Self::M2pcie, Icx | Spr, 0x14 | 0x2d) => 0b0011,
            (Self::M3upi, Skx, 0x1d | 0x1e) | (Self::M3upi, Icx | Spr, 0x1c..=0x1f) => 0b0001,
            (Self::M3upi, _, 0x40 | 0x4e..=0x50) => 0b0111,
            (Self::CxlCm, _, 0x02 | 0x05) => 0x0f,
            (Self::CxlCm, _, 0x40..=0x43 | 0x4b | 0x52) => 0xf0,
            _ => u32::MAX,
        }
    }
}

/// A box of a machine.
#[derive(Clone, Copy, Debug, Hash)]
pub(super) struct Name {
    pub socket: usize,
    pub kind: Kind,
    pub number: u16,
}
