// SPDX-License-Identifier: GPL-2.0

//! Sapphire Rapids and Emerald Rapids.

use super::{generation::*, icx::ICE_LAKE};
use crate::supported::pci::{ubox, upi};
use crate::sys::msr::Msr;
use crate::uncore::{
    hw::{
        free_running::{FreeRunning, Stack, CLOCK},
        pmon::Protocol,
        upi::Upi,
    },
    topology::{Boxes, Layout, RootBuses, Ubox},
};

/// The ID of each of an XCC die's stacks, and its PMU. Intel's PCM is the only source for these.
const XCC_PMUS: [(u8, u8); 10] = [
    (0, 1),
    (1, 2),
    (2, 4),
    (3, 6),
    (4, 7),
    (5, 9),
    (8, 0),
    (9, 3),
    (10, 5),
    (11, 8),
];

/// The variant of the die that [`XCC_PMUS`] holds for.
const XCC: u32 = 3;

pub(super) const SAPPHIRE_RAPIDS: Generation = Generation {
    name: "sapphire_rapids",
    layout: Layout {
        ubox: Ubox {
            device_id: ubox::SPR,
            comes_first: false,
        },
        upi: Upi {
            functions: upi::SPR,
            ..ICE_LAKE.layout.upi
        },
        boxes: Boxes::Discovered,
        root_buses: RootBuses::InMsm {
            variant: XCC,
            pmus: &XCC_PMUS,
        },
    },
    protocol: Protocol {
        freeze: 1 << 0,
        reset: 0b11 << 8,
        enable: 0,
        unfreeze_all: (Msr::at::<0x2ff0>(), 0),
    },
    free_running: FreeRunning {
        address: |Stack(stack), umask| {
            let step = 0x10 * u32::from(stack);
            match umask {
                CLOCK => Some(0x340e + step),
                0x20..=0x27 => Some(0x3800 + step + u32::from(umask - 0x20)),
                0x30..=0x37 => Some(0x3808 + step + u32::from(umask - 0x30)),
                _ => None,
            }
        },
        ..ICE_LAKE.free_running
    },
    ..ICE_LAKE
};

/// The one source for the numbering of its stacks contradicts itself.
pub(super) const EMERALD_RAPIDS: Generation = Generation {
    layout: Layout {
        root_buses: RootBuses::Unknown,
        ..SAPPHIRE_RAPIDS.layout
    },
    ..SAPPHIRE_RAPIDS
};
