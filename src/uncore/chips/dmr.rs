// SPDX-License-Identifier: GPL-2.0

//! Diamond Rapids.
//!
//! A package has two hubs for memory and I/O, each with a discovery table in PCI, and compute dies, each
//! with a table that an MSR leads to. Nothing public tells of its links, or of its stacks' buses.

use super::{
    generation::*,
    gnr,
    spr::{self, narrow},
};
use crate::sys::msr::Msr;

/// The inbound traffic controller of a stack.
const ITC: u16 = 48;

/// A type whose unit mask has 32 more bits.
const fn wide(name: &'static str) -> BoxType {
    const FORMAT: &[Field] = &[
        EVENT,
        Field::of_bits("umask", &[(8, 15), (32, 63)]),
        EDGE,
        INV,
        THRESH,
    ];
    BoxType {
        format: FORMAT,
        ..narrow(name)
    }
}

const fn of_pcie(name: &'static str) -> BoxType {
    const FORMAT: &[Field] = &[
        EVENT,
        UMASK,
        EDGE,
        INV,
        THRESH,
        Field::of_bits("thresh_ext", &[(32, 35)]),
        Field::of_bits("rs3_sel", &[(36, 36)]),
        Field::of_bits("rx_sel", &[(37, 37)]),
        Field::of_bits("tx_sel", &[(38, 38)]),
        Field::of_bits("iep_sel", &[(39, 39)]),
        Field::of_bits("vc_sel", &[(40, 47)]),
        Field::of_bits("port_sel", &[(48, 55)]),
    ];
    BoxType {
        format: FORMAT,
        ..narrow(name)
    }
}

const BROKEN: BoxType = BoxType {
    place: Place::Nowhere,
    ..BoxType::UNLISTED
};

const FREE_RUNNING: BoxType = {
    const FIRST: u64 = 0x1fff_f6ae_7000;
    const DWORD: &str = "3.814697266e-6";
    BoxType::free(
        "iio_free_running",
        Place::FreeAt(
            &[FIRST, FIRST + 0x8000, FIRST + 0x1_8000, FIRST + 0x2_0000],
            FreeRunning {
                width: 48,
                count: 25,
                register: |_, umask| {
                    let port = 8 * u16::from(umask % 16);
                    match umask {
                        0x10..=0x17 => Some(0x4d40 + port),
                        0x20..=0x27 => Some(0x6b00 + port),
                        0x30..=0x37 => Some(0x6b60 + port),
                        0x40 => Some(0x6bb0),
                        _ => None,
                    }
                },
            },
        ),
        &[
            Named::free("inb_data_port", 0x10).ports(8, 1).scaled(DWORD),
            Named::free("bw_in_port", 0x20).ports(8, 1).scaled(DWORD),
            Named::free("bw_out_port", 0x30).ports(8, 1).scaled(DWORD),
            Named::free("clockticks", 0x40),
        ],
    )
};

const TYPES: Types = &[
    (Programmable(PCU), narrow("pcu")),
    (Programmable(UBOX), narrow("ubox")),
    (
        Programmable(IMC),
        BoxType {
            place: Place::Discovered(Discovered {
                fixed: Some((0x10, 0x18)),
                ..Discovered::PLAIN
            }),
            format: &[
                EVENT,
                UMASK,
                EDGE,
                INV,
                Field::of_bits("thresh", &[(23, 32)]),
            ],
            ..narrow("imc")
        },
    ),
    (Programmable(19), BROKEN),
    (Programmable(23), wide("sca")),
    (
        Programmable(24),
        BoxType {
            format: &[
                EVENT,
                UMASK,
                EDGE,
                Field::of_bits("inv", &[(21, 21)]),
                Field::of_bits("thresh", &[(23, 31)]),
                Field::of_bits("port_en", &[(32, 35)]),
            ],
            constraints: &[
                (0x01..=0x24, 0x0f),
                (0x41..=0x41, 0xf0),
                (0x50..=0x5e, 0xf0),
                (0x60..=0x61, 0xf0),
            ],
            ..narrow("cxlcm")
        },
    ),
    (Programmable(30), wide("hamvf")),
    (
        Programmable(31),
        BoxType {
            constraints: &[
                (0x11..=0x11, 1),
                (0x19..=0x1a, 1),
                (0x1f..=0x1f, 1),
                (0x21..=0x21, 1),
                (0x25..=0x25, 1),
                (0x36..=0x36, 1),
            ],
            ..wide("cbo")
        },
    ),
    (Programmable(32), narrow("santa")),
    (Programmable(33), narrow("cncu")),
    (Programmable(34), narrow("sncu")),
    (Programmable(35), wide("ula")),
    (Programmable(36), wide("dda")),
    (Programmable(37), BROKEN),
    (
        Programmable(38),
        BoxType {
            constraints: &[(0x1f..=0x1f, 1), (0x25..=0x25, 1)],
            ..wide("sbo")
        },
    ),
    (Programmable(43), wide("ubr")),
    (Programmable(45), of_pcie("pcie4")),
    (Programmable(46), narrow("crs")),
    (Programmable(47), wide("cpc")),
    (Programmable(ITC), wide("itc")),
    (TypeId::FreeRunning(ITC), FREE_RUNNING),
    (Programmable(49), wide("otc")),
    (Programmable(50), narrow("cms")),
    (Programmable(51), of_pcie("pcie6")),
];

pub(super) const DIAMOND_RAPIDS: Generation = Generation {
    name: "diamond_rapids",
    layout: Layout {
        anchor: Anchor::Tables(0x09a1),
        types: &[TYPES],
        root_buses: RootBuses::Unknown,
        die_table: Some(Msr::at::<0x710>()),
        ..gnr::GRANITE_RAPIDS.layout
    },
    protocol: Protocol {
        has_narrow_selects: false,
        ..spr::SAPPHIRE_RAPIDS.protocol
    },
};
