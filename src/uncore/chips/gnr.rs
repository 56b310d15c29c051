// SPDX-License-Identifier: GPL-2.0

//! Granite Rapids, and the Xeons of E-cores that have its uncore.

use super::{
    generation::*,
    icx,
    spr::{self, narrow, of_cxl, wide, MOST_STACKS},
};
use crate::supported::pci::discovery;

const TYPES: Types = &[
    (
        Programmable(IIO),
        BoxType {
            place: spr::msrs_from(0x2900),
            // Intel's list of events limits 0x84 and 0xc1 too, which `intel_uncore` does not.
            constraints: &[
                (0x02..=0x03, 0b0011),
                (0x83..=0x84, 0b0011),
                (0x88..=0x88, 0b1100),
                (0xc0..=0xc1, 0b1100),
                (0xc5..=0xc5, 0b1100),
                (0xd5..=0xd5, 0b1100),
            ],
            ..icx::IIO_TYPE
        },
    ),
    icx::free_of_stacks(17, |stack, umask| match (stack, umask) {
        (..MOST_STACKS, CLOCK) => Some(0x290e + 0x10 * stack),
        (..MOST_STACKS, 0x20..=0x27) => {
            Some(0x360e + 0x80 * stack + 0x10 * u16::from(umask - 0x20))
        }
        (..MOST_STACKS, 0x30..=0x37) => {
            Some(0x2e0e + 0x80 * stack + 0x10 * u16::from(umask - 0x30))
        }
        _ => None,
    }),
    (
        Programmable(IMC),
        BoxType {
            events: &[
                Named::new("clockticks", 0x01, 0),
                Named::new("cas_count_read_sch0", 0x05, 0xcf).lines(),
                Named::new("cas_count_read_sch1", 0x06, 0xcf).lines(),
                Named::new("cas_count_write_sch0", 0x05, 0xf0).lines(),
                Named::new("cas_count_write_sch1", 0x06, 0xf0).lines(),
            ],
            ..spr::IMC_TYPE
        },
    ),
    (Programmable(UPI), wide("upi")),
    (Programmable(15), narrow("b2hot")),
    (Programmable(16), wide("b2cmi")),
    (Programmable(17), of_cxl("b2cxl")),
    (Programmable(18), wide("b2upi")),
    (
        Programmable(20),
        BoxType {
            listed_as: Some(("mdf", 0)),
            ..narrow("mdf_sbo")
        },
    ),
    (Programmable(UBOX), narrow("ubox")),
    (Programmable(21), wide("pciex16")),
    (Programmable(22), wide("pciex8")),
];

pub(super) const GRANITE_RAPIDS: Generation = Generation {
    name: "granite_rapids",
    layout: Layout {
        anchor: Anchor::Tables(discovery::ID),
        types: &[spr::LASTING, TYPES],
        upi: None,
        // Intel's PCM is the only source. Where UPI's lanes serve as PCIe, it has 10 and 13 for stacks 26 and 29.
        root_buses: RootBuses::InMsm(&[
            (0, 0),
            (1, 2),
            (2, 3),
            (3, 4),
            (4, 5),
            (5, 7),
            (8, 1),
            (12, 6),
            (16, 14),
            (20, 9),
            (26, 12),
            (28, 8),
            (29, 11),
        ]),
        global: None,
        controllers: None,
        cha_count: None,
        die_table: None,
    },
    ..spr::SAPPHIRE_RAPIDS
};

pub(super) const SIERRA_FOREST: Generation = GRANITE_RAPIDS;

/// Nothing public tells the numbering of its stacks.
pub(super) const GRANITE_RAPIDS_D: Generation = Generation {
    layout: Layout {
        root_buses: RootBuses::Unknown,
        ..GRANITE_RAPIDS.layout
    },
    ..GRANITE_RAPIDS
};

/// Nor of this one's.
pub(super) const CLEARWATER_FOREST: Generation = GRANITE_RAPIDS_D;
