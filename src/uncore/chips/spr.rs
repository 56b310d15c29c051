// SPDX-License-Identifier: GPL-2.0

//! Sapphire Rapids and Emerald Rapids.

use super::{generation::*, icx, skx};
use crate::supported::pci::{ubox, upi};
use crate::sys::msr::Msr;
use crate::uncore::hw::upi::Upi;

/// How many stacks there is room for among the MSRs.
pub(super) const MOST_STACKS: u16 = 16;

const TID_EN: Field = Field::of_bits("tid_en", &[(16, 16)]);

/// A type that the table describes in full, with the usual format.
pub(super) const fn narrow(name: &'static str) -> BoxType {
    BoxType::new(name, BoxType::UNLISTED.place)
}

/// The same with the wider unit mask.
pub(super) const fn wide(name: &'static str) -> BoxType {
    BoxType {
        format: WIDE_FORMAT,
        ..narrow(name)
    }
}

/// The same for a box of a CXL port, whose selects are further apart.
pub(super) const fn of_cxl(name: &'static str) -> BoxType {
    BoxType {
        place: Place::Discovered(Discovered {
            select_step: 8,
            ..Discovered::PLAIN
        }),
        ..wide(name)
    }
}

pub(super) const fn msrs_from(first: u32) -> Place {
    Place::Discovered(Discovered {
        first_msr: Some(first),
        ..Discovered::PLAIN
    })
}

pub(super) const IMC_TYPE: BoxType = BoxType {
    place: Place::Discovered(Discovered {
        fixed: Some(icx::CHANNEL_CLOCK),
        ..Discovered::PLAIN
    }),
    events: &[
        Named::new("clockticks", 0x01, 0),
        Named::new("cas_count_read", 0x05, 0xcf).lines(),
        Named::new("cas_count_write", 0x05, 0xf0).lines(),
    ],
    ..wide("imc")
};

/// Granite Rapids has the same.
pub(super) const LASTING: Types = &[
    (
        TypeId::CHA,
        BoxType {
            place: Place::Discovered(Discovered {
                first_msr: Some(0x2000),
                filter: &[0xe],
                ..Discovered::PLAIN
            }),
            format: &[
                EVENT,
                Field::of_bits("umask", &[(8, 15), (32, 63)]),
                TID_EN,
                EDGE,
                INV,
                THRESH,
                filter("filter_tid", 0, 9),
            ],
            filter: Some(|config| TID_EN.get(config) * bits(0, 9)),
            ..skx::CHA_TYPE
        },
    ),
    (Programmable(IRP), wide("irp")),
    (Programmable(PCU), narrow("pcu")),
    (
        Programmable(12),
        BoxType {
            constraints: &[
                (0x02..=0x02, 0x0f),
                (0x05..=0x05, 0x0f),
                (0x40..=0x43, 0xf0),
                (0x4b..=0x4b, 0xf0),
                (0x52..=0x52, 0xf0),
            ],
            ..of_cxl("cxlcm")
        },
    ),
    (Programmable(13), of_cxl("cxldp")),
];

const TYPES: Types = &[
    (
        Programmable(IIO),
        BoxType {
            place: msrs_from(0x3000),
            ..icx::IIO_TYPE
        },
    ),
    icx::free_of_stacks(17, |stack, umask| match (stack, umask) {
        (..MOST_STACKS, CLOCK) => Some(0x340e + 0x10 * stack),
        (..MOST_STACKS, 0x20..=0x27) => Some(0x3800 + 0x10 * stack + u16::from(umask - 0x20)),
        (..MOST_STACKS, 0x30..=0x37) => Some(0x3808 + 0x10 * stack + u16::from(umask - 0x30)),
        _ => None,
    }),
    (
        Programmable(M2PCIE),
        BoxType {
            constraints: &[(0x14..=0x14, 0b11), (0x2d..=0x2d, 0b11)],
            ..wide("m2pcie")
        },
    ),
    (
        Programmable(UBOX),
        BoxType {
            // Intel's PCM is the only source for the fixed counter, and expects it of a PMU with this name.
            place: Place::Discovered(Discovered {
                first_msr: Some(0x2fd0),
                fixed: Some((0xe, 0xf)),
                ..Discovered::PLAIN
            }),
            ..narrow("ubox")
        },
    ),
    (Programmable(IMC), IMC_TYPE),
    (
        TypeId::FreeRunning(IMC),
        BoxType::free(
            "imc_free_running",
            Place::FreeOfControllers(
                icx::FREE_OF_CONTROLLER,
                FreeRunning {
                    width: 48,
                    count: 3,
                    register: |_, umask| match umask {
                        CLOCK => Some(0xb0),
                        0x20..=0x21 => Some(0x118 + 8 * u16::from(umask - 0x20)),
                        _ => None,
                    },
                },
            ),
            &[
                Named::free("dclk", CLOCK),
                Named::free("rpq_cycles", 0x20),
                Named::free("wpq_cycles", 0x21),
            ],
        ),
    ),
    // DDR has at most four. Any others are those of HBM.
    (
        Programmable(M2M),
        BoxType {
            listed_as: Some(("m2hbm", 4)),
            ..wide("m2m")
        },
    ),
    // The tables of some parts are wrong about these two.
    (
        Programmable(UPI),
        BoxType {
            place: icx::LINKS,
            ..wide("upi")
        },
    ),
    (
        Programmable(M3UPI),
        BoxType {
            place: Place::Functions {
                slots: &[
                    (5, 1, Some(0x3246)),
                    (6, 1, Some(0x3246)),
                    (7, 1, Some(0x3246)),
                    (8, 1, Some(0x3246)),
                ],
                shape: Shape::in_bytes(0xa0, 0xd8, 8, 0xa8),
            },
            format: WIDE_FORMAT,
            ..icx::M3UPI_TYPE
        },
    ),
    (Programmable(11), wide("mdf")),
    (
        Programmable(14),
        BoxType {
            listed_as: Some(("mchbm", 0)),
            ..wide("hbm")
        },
    ),
];

// The variants of the die.
const MCC: u32 = 1;
const XCC: u32 = 3;

pub(super) const SAPPHIRE_RAPIDS: Generation = Generation {
    name: "sapphire_rapids",
    layout: Layout {
        anchor: Anchor::UboxLast(ubox::SPR),
        types: &[LASTING, TYPES],
        upi: Some(Upi {
            functions: upi::SPR,
            second_function: None,
            tells_far_end: true,
        }),
        // Intel's PCM is the only source for these. It only guesses at an MCC die's stacks 0 and 4.
        root_buses: RootBuses::InMsmByVariant(&[
            (
                XCC,
                &[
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
                ],
            ),
            (MCC, &[(1, 1), (2, 2), (3, 10), (5, 5), (8, 3)]),
        ]),
        global: Some(Msr::at::<0x2ff0>()),
        controllers: Some(0x3251),
        cha_count: Some(Msr::at::<0x2ffe>()),
        die_table: None,
    },
    protocol: Protocol {
        freeze: 1 << 0,
        reset: 0b11 << 8,
        enable: 0,
        unfreeze_all: 0,
        all_frozen: Some(1 << 0),
        has_narrow_selects: true,
    },
};

pub(super) const EMERALD_RAPIDS: Generation = Generation {
    layout: Layout {
        // These are the numbers by which Intel's PCM counts. It names the stacks by others.
        root_buses: RootBuses::InMsm(&[
            (0, 7),
            (1, 1),
            (2, 2),
            (3, 3),
            (4, 8),
            (5, 6),
            (8, 0),
            (9, 4),
            (10, 5),
            (11, 9),
        ]),
        ..SAPPHIRE_RAPIDS.layout
    },
    ..SAPPHIRE_RAPIDS
};
