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
    // Diamond Rapids.
    Mse = 19,
    Sca = 23,
    HubCxlCm = 24,
    Hamvf = 30,
    Cbo = 31,
    Santa = 32,
    Cncu = 33,
    Sncu = 34,
    Ula = 35,
    Dda = 36,
    Sb2ucie = 37,
    Sbo = 38,
    Ubr = 43,
    Pcie4 = 45,
    Crs = 46,
    Cpc = 47,
    Itc = 48,
    Otc = 49,
    Cms = 50,
    Pcie6 = 51,
    /// AMD's data fabric.
    Fabric,
    /// AMD's memory controller.
    Umc,
    /// AMD's last cache.
    L3,
}

impl Kind {
    pub const OF_COMPUTE_DIES: [Self; 6] = [
        Self::Cbo,
        Self::Santa,
        Self::Cncu,
        Self::Sncu,
        Self::Sb2ucie,
        Self::Sbo,
    ];

    /// How many general counters a Xeon's box has.
    pub fn counters(self, generation: Generation) -> usize {
        match (self, generation) {
            (Self::Ubox, _) | (Self::Irp, Skx | Icx | Spr) => 2,
            (Self::M3upi, Skx) => 3,
            (Self::CxlCm | Self::HubCxlCm, _) => 8,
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
            (Self::HubCxlCm, _, 0x01..=0x24) => 0x0f,
            (Self::HubCxlCm, _, 0x41 | 0x50..=0x5e | 0x60 | 0x61) => 0xf0,
            (Self::Cbo, _, 0x11 | 0x19 | 0x1a | 0x21 | 0x36)
            | (Self::Cbo | Self::Sbo, _, 0x1f | 0x25) => 0b0001,
            _ => u32::MAX,
        }
    }

    /// Whether its socket's global control can freeze it. Nothing public tells of that of Diamond Rapids' hubs.
    pub fn has_global_control(self, generation: Generation) -> bool {
        generation != Dmr || Self::OF_COMPUTE_DIES.contains(&self)
    }
}

/// A box of a machine.
#[derive(Clone, Copy, Debug, Hash)]
pub(super) struct Name {
    pub socket: usize,
    pub kind: Kind,
    pub number: u16,
}
