// SPDX-License-Identifier: GPL-2.0

//! Skylake-SP, Cascade Lake and Cooper Lake.

use super::generation::*;
use crate::supported::pci::{ubox, upi};
use crate::sys::msr::Msr;
use crate::uncore::hw::{pmon::ENABLE, upi::Upi};

const STACKS: u16 = 6;
/// Four bytes, in MiB.
const DWORD: &str = "3.814697266e-6";

pub(super) const IIO_SHAPE: Shape = Shape::in_msrs(8, 1);
pub(super) const IRP_SHAPE: Shape = Shape {
    counters: 2,
    ..Shape::in_msrs(3, 1)
};
const IN_CONFIG: Shape = Shape::in_bytes(0xf4, 0xd8, 4, 0xa0);

pub(super) const TID_EN: Field = Field::of_bits("tid_en", &[(19, 19)]);
pub(super) const THREAD: u64 = bits(0, 8);

pub(super) const CHA_TYPE: BoxType = BoxType {
    format: &[
        EVENT,
        UMASK,
        EDGE,
        TID_EN,
        INV,
        THRESH,
        filter("filter_tid", 0, 8),
        filter("filter_state", 17, 26),
        filter("filter_rem", 32, 32),
        filter("filter_loc", 33, 33),
        filter("filter_all_op", 35, 35),
        filter("filter_nm", 36, 36),
        filter("filter_not_nm", 37, 37),
        filter("filter_opc0", 41, 50),
        filter("filter_opc1", 51, 60),
        filter("filter_nc", 62, 62),
        filter("filter_isoc", 63, 63),
    ],
    constraints: &[(0x11..=0x11, 0b1), (0x36..=0x36, 0b1)],
    filter: Some(|config| {
        const LINK: u64 = bits(9, 12);
        const STATE: u64 = bits(17, 26);
        const REQUEST: u64 = bits(32, 33) | bits(35, 37) | bits(41, 60) | bits(62, 63);
        let [event, umask, ..] = config.to_le_bytes();
        let own = match (event, umask) {
            (0x34, 0x03 | 0x05 | 0x09 | 0x11 | 0x31 | 0x91) => STATE,
            (0x35 | 0x36, _) => REQUEST,
            (0x38, _) => THREAD | LINK,
            _ => 0,
        };
        own | (TID_EN.get(config) * THREAD)
    }),
    ..BoxType::new(
        "cha",
        Place::Msrs {
            count: Count::Enabled {
                device_id: 0x2083,
                most: 28,
            },
            base: |number| 0xe00 + 0x10 * u32::from(number),
            shape: Shape {
                filter: &[5, 6],
                ..Shape::in_msrs(1, 8)
            },
        },
    )
};

/// Ice Lake has the same.
pub(super) const CONTROLS: Types = &[
    (
        Programmable(UBOX),
        BoxType {
            format: &[
                EVENT,
                UMASK,
                EDGE,
                INV,
                Field::of_bits("thresh", &[(24, 28)]),
            ],
            ..BoxType::new(
                "ubox",
                Place::Msrs {
                    count: Count::Of(1),
                    base: |_| 0x700,
                    shape: Shape {
                        control: None,
                        counters: 2,
                        fixed: Some((3, 4)),
                        ..Shape::in_msrs(5, 9)
                    },
                },
            )
        },
    ),
    (
        Programmable(PCU),
        BoxType {
            format: &[
                EVENT,
                UMASK,
                EDGE,
                INV,
                THRESH,
                Field::of_bits("occ_invert", &[(30, 30)]),
                Field::of_bits("occ_edge_det", &[(31, 31)]),
                filter("filter_band0", 0, 7),
                filter("filter_band1", 8, 15),
                filter("filter_band2", 16, 23),
                filter("filter_band3", 24, 31),
            ],
            ignored: bits(8, 13) | bits(29, 29),
            // Four events count the cycles above a frequency, which each has a byte for.
            filter: Some(|config| match config as u8 {
                event @ 0x0b..=0x0e => 0xff << (8 * (event - 0x0b)),
                _ => 0,
            }),
            ..BoxType::new(
                "pcu",
                Place::Msrs {
                    count: Count::Of(1),
                    base: |_| 0x710,
                    shape: Shape {
                        filter: &[5],
                        ..Shape::in_msrs(1, 7)
                    },
                },
            )
        },
    ),
];

const M3UPI_TYPE: BoxType = BoxType {
    constraints: &[(0x1d..=0x1e, 0b1)],
    ..BoxType::new(
        "m3upi",
        m3upi(&[
            (18, 1, Some(0x204d)),
            (18, 2, Some(0x204e)),
            (18, 5, Some(0x204d)),
        ]),
    )
};

const fn m3upi(slots: &'static [(u8, u8, Option<u16>)]) -> Place {
    Place::Functions {
        slots,
        shape: Shape {
            counters: 3,
            ..IN_CONFIG
        },
    }
}

const TYPES: Types = &[
    (TypeId::CHA, CHA_TYPE),
    (
        Programmable(IIO),
        BoxType {
            format: &[
                EVENT,
                UMASK,
                EDGE,
                INV,
                IIO_THRESH,
                Field::of_bits("ch_mask", &[(36, 43)]),
                Field::of_bits("fc_mask", &[(44, 46)]),
            ],
            constraints: &[
                (0x83..=0x83, 0b0011),
                (0x88..=0x88, 0b1100),
                (0x95..=0x95, 0b1100),
                (0xc0..=0xc0, 0b1100),
                (0xc5..=0xc5, 0b1100),
                (0xd4..=0xd5, 0b1100),
            ],
            ..BoxType::new(
                "iio",
                Place::Msrs {
                    count: Count::Of(STACKS),
                    base: |stack| 0xa40 + 0x20 * u32::from(stack),
                    shape: IIO_SHAPE,
                },
            )
        },
    ),
    (
        TypeId::FreeRunning(IIO),
        BoxType::free(
            "iio_free_running",
            Place::FreeOfStacks(FreeRunning {
                width: 36,
                count: 17,
                register: |stack, umask| match (stack, umask) {
                    (..STACKS, CLOCK) => Some(0xa45 + 0x20 * stack),
                    (..STACKS, 0x20..=0x27) => Some(0xb00 + 0x10 * stack + u16::from(umask - 0x20)),
                    (..STACKS, 0x30..=0x37) => Some(0xb08 + 0x10 * stack + u16::from(umask - 0x30)),
                    _ => None,
                },
            }),
            &[
                Named::free("ioclk", CLOCK),
                Named::free("bw_in_port", 0x20).ports(4, 1).scaled(DWORD),
                Named::free("bw_out_port", 0x24).ports(4, 1).scaled(DWORD),
                Named::free("util_in_port", 0x30).ports(4, 2),
                Named::free("util_out_port", 0x31).ports(4, 2),
            ],
        ),
    ),
    (
        Programmable(IRP),
        BoxType::new(
            "irp",
            Place::Msrs {
                count: Count::Of(STACKS),
                base: |stack| 0xa58 + 0x20 * u32::from(stack),
                shape: IRP_SHAPE,
            },
        ),
    ),
    (
        Programmable(M2PCIE),
        BoxType {
            constraints: &[(0x23..=0x23, 0b11)],
            ..BoxType::new(
                "m2pcie",
                Place::Functions {
                    slots: &[
                        (21, 1, Some(0x2088)),
                        (22, 1, Some(0x2088)),
                        (23, 1, Some(0x2088)),
                        (21, 5, Some(0x2088)),
                    ],
                    shape: IN_CONFIG,
                },
            )
        },
    ),
    (
        Programmable(IMC),
        BoxType {
            events: &[
                Named::new("clockticks", 0, 0),
                Named::new("cas_count_read", 0x04, 0x03).lines(),
                Named::new("cas_count_write", 0x04, 0x0c).lines(),
            ],
            ..BoxType::new(
                "imc",
                Place::Functions {
                    slots: &[
                        (10, 2, Some(0x2042)),
                        (10, 6, Some(0x2046)),
                        (11, 2, Some(0x204a)),
                        (12, 2, Some(0x2042)),
                        (12, 6, Some(0x2046)),
                        (13, 2, Some(0x204a)),
                    ],
                    shape: Shape {
                        fixed: Some((0xf0, 0xd0)),
                        ..IN_CONFIG
                    },
                },
            )
        },
    ),
    (
        Programmable(M2M),
        BoxType::new(
            "m2m",
            Place::Functions {
                slots: &[(8, 0, Some(0x2066)), (9, 0, Some(0x2066))],
                shape: Shape::in_bytes(0x258, 0x228, 8, 0x200),
            },
        ),
    ),
    (
        Programmable(UPI),
        BoxType {
            format: &[
                EVENT,
                Field::of_bits("umask", &[(8, 15), (32, 43), (45, 55)]),
                EDGE,
                INV,
                THRESH,
            ],
            ..BoxType::new("upi", Place::Links(Shape::in_bytes(0x378, 0x350, 8, 0x318)))
        },
    ),
    (Programmable(M3UPI), M3UPI_TYPE),
];

pub(super) const SKYLAKE: Generation = Generation {
    name: "skylake",
    layout: Layout {
        anchor: Anchor::UboxFirst(ubox::SKX),
        types: &[CONTROLS, TYPES],
        upi: Some(Upi {
            functions: upi::SKX,
            second_function: None,
            tells_far_end: true,
        }),
        root_buses: RootBuses::InMsr {
            msr: Msr::at::<0x300>(),
            stacks: STACKS as u8,
        },
        global: Some(Msr::at::<0x700>()),
        controllers: None,
        cha_count: None,
        die_table: None,
    },
    protocol: Protocol {
        freeze: 1 << 8,
        reset: 0b11,
        enable: ENABLE,
        unfreeze_all: 1 << 61,
        all_frozen: None,
        has_narrow_selects: true,
    },
};

/// It has six links. Intel's PCM tells where they are, but nothing public tells where they lead.
pub(super) const COOPER_LAKE: Generation = Generation {
    layout: Layout {
        types: &[
            &[(
                Programmable(M3UPI),
                BoxType {
                    place: m3upi(&[
                        (18, 1, Some(0x204d)),
                        (18, 2, None),
                        (19, 1, None),
                        (19, 2, None),
                        (20, 1, None),
                        (20, 2, None),
                    ]),
                    ..M3UPI_TYPE
                },
            )],
            CONTROLS,
            TYPES,
        ],
        upi: Some(Upi {
            functions: upi::SKX,
            second_function: Some(4),
            tells_far_end: false,
        }),
        ..SKYLAKE.layout
    },
    ..SKYLAKE
};
