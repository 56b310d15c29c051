// SPDX-License-Identifier: GPL-2.0

//! Ice Lake-SP and Ice Lake-D.

use super::{
    generation::*,
    skx::{self, SKYLAKE, THREAD, TID_EN},
};
use crate::supported::pci::{ubox, upi};
use crate::uncore::hw::upi::Upi;

const STACKS: u16 = 6;

/// The control register of a stack's IIO box.
const fn iio(stack: u16) -> u32 {
    (if stack < 3 { 0xa50 } else { 0xa80 }) + 0x20 * stack as u32
}

/// The select and the counter that a memory channel has for its clock.
pub(super) const CHANNEL_CLOCK: (u16, u16) = (0x54, 0x38);
/// Where in a memory controller's registers the offsets of its free-running counters count from.
pub(super) const FREE_OF_CONTROLLER: u32 = 0x2200;

pub(super) const LINKS: Place = Place::Links(Shape::in_bytes(0x318, 0x350, 8, 0x320));

pub(super) const IIO_TYPE: BoxType = BoxType {
    format: &[
        EVENT,
        UMASK,
        EDGE,
        INV,
        IIO_THRESH,
        Field::of_bits("ch_mask", &[(36, 47)]),
        Field::of_bits("fc_mask", &[(48, 50)]),
    ],
    constraints: &[
        (0x02..=0x03, 0b0011),
        (0x83..=0x83, 0b0011),
        (0x88..=0x88, 0b1100),
        (0xc0..=0xc0, 0b1100),
        (0xc5..=0xc5, 0b1100),
        (0xd5..=0xd5, 0b1100),
    ],
    ..BoxType::new(
        "iio",
        Place::Msrs {
            count: Count::Of(STACKS),
            base: iio,
            shape: skx::IIO_SHAPE,
        },
    )
};

pub(super) const fn free_of_stacks(
    count: u8,
    register: fn(u16, u8) -> Option<u16>,
) -> (TypeId, BoxType) {
    const EVENTS: &[Named] = &[
        Named::free("ioclk", CLOCK),
        Named::free("bw_in_port", 0x20)
            .ports(8, 1)
            .scaled("3.0517578125e-5"),
    ];
    let place = Place::FreeOfStacks(FreeRunning {
        width: 48,
        count,
        register,
    });
    (
        TypeId::FreeRunning(IIO),
        BoxType::free("iio_free_running", place, EVENTS),
    )
}

pub(super) const M3UPI_TYPE: BoxType = BoxType {
    constraints: &[
        (0x1c..=0x1f, 0b1),
        (0x40..=0x40, 0b111),
        (0x4e..=0x50, 0b111),
    ],
    ..BoxType::new(
        "m3upi",
        Place::Functions {
            slots: &[
                (5, 1, Some(0x3446)),
                (6, 1, Some(0x3446)),
                (7, 1, Some(0x3446)),
            ],
            shape: Shape::in_bytes(0xa0, 0xd8, 4, 0xa8),
        },
    )
};

const TYPES: Types = &[
    (
        TypeId::CHA,
        BoxType {
            place: Place::Msrs {
                count: Count::Enabled {
                    device_id: 0x345b,
                    most: 40,
                },
                base: |number| match u32::from(number) {
                    number @ ..18 => 0xe00 + 14 * number,
                    number @ 18..34 => 0xf0a + 14 * (number - 18),
                    number => 0xb60 + 14 * (number - 34),
                },
                shape: Shape {
                    filter: &[5],
                    ..Shape::in_msrs(1, 8)
                },
            },
            format: &[
                EVENT,
                Field::of_bits("umask", &[(8, 15), (32, 57)]),
                EDGE,
                TID_EN,
                INV,
                THRESH,
                filter("filter_tid", 0, 9),
            ],
            filter: Some(|config| TID_EN.get(config) * THREAD),
            ..skx::CHA_TYPE
        },
    ),
    (Programmable(IIO), IIO_TYPE),
    free_of_stacks(9, |stack, umask| {
        let ports = [0xaa0, 0xab0, 0xac0, 0xb30, 0xb40, 0xb50]
            .get(usize::from(stack))
            .copied()?;
        match umask {
            CLOCK => Some(iio(stack) as u16 + 5),
            0x20..=0x27 => Some(ports + u16::from(umask - 0x20)),
            _ => None,
        }
    }),
    (
        Programmable(IRP),
        BoxType::new(
            "irp",
            Place::Msrs {
                count: Count::Of(STACKS),
                base: |stack| iio(stack) - 6,
                shape: skx::IRP_SHAPE,
            },
        ),
    ),
    (
        Programmable(M2PCIE),
        BoxType {
            constraints: &[
                (0x14..=0x14, 0b11),
                (0x23..=0x23, 0b11),
                (0x2d..=0x2d, 0b11),
            ],
            ..BoxType::new(
                "m2pcie",
                Place::Msrs {
                    count: Count::Of(STACKS),
                    base: |stack| iio(stack) - 0x10,
                    shape: Shape::in_msrs(6, 1),
                },
            )
        },
    ),
    (
        Programmable(IMC),
        BoxType {
            events: &[
                Named::new("clockticks", 0, 0),
                Named::new("cas_count_read", 0x04, 0x0f).lines(),
                Named::new("cas_count_write", 0x04, 0x30).lines(),
            ],
            ..BoxType::new(
                "imc",
                Place::Channels {
                    offsets: &[0x2_2800, 0x2_6800, 0x2_a800],
                    shape: Shape {
                        fixed: Some(CHANNEL_CLOCK),
                        ..Shape::in_bytes(0, 0x40, 4, 0x08)
                    },
                },
            )
        },
    ),
    (
        TypeId::FreeRunning(IMC),
        BoxType::free(
            "imc_free_running",
            Place::FreeOfControllers(
                FREE_OF_CONTROLLER,
                FreeRunning {
                    width: 48,
                    count: 5,
                    register: |_, umask| match umask {
                        CLOCK => Some(0xb0),
                        0x20..=0x21 => Some(0x90 + 8 * u16::from(umask - 0x20)),
                        0x30..=0x31 => Some(0xa0 + 8 * u16::from(umask - 0x30)),
                        _ => None,
                    },
                },
            ),
            &[
                Named::free("dclk", CLOCK),
                Named::free("read", 0x20).lines(),
                Named::free("write", 0x21).lines(),
                Named::free("ddrt_read", 0x30).lines(),
                Named::free("ddrt_write", 0x31).lines(),
            ],
        ),
    ),
    (
        Programmable(M2M),
        BoxType {
            format: &[
                EVENT,
                Field::of_bits("umask", &[(8, 15), (32, 39)]),
                EDGE,
                INV,
                THRESH,
            ],
            ..BoxType::new(
                "m2m",
                Place::Functions {
                    slots: &[
                        (12, 0, Some(0x344a)),
                        (13, 0, Some(0x344a)),
                        (14, 0, Some(0x344a)),
                        (15, 0, Some(0x344a)),
                    ],
                    shape: Shape::in_bytes(0x438, 0x468, 8, 0x440),
                },
            )
        },
    ),
    (
        Programmable(UPI),
        BoxType {
            format: WIDE_FORMAT,
            ..BoxType::new("upi", LINKS)
        },
    ),
    (Programmable(M3UPI), M3UPI_TYPE),
];

pub(super) const ICE_LAKE: Generation = Generation {
    name: "icelake",
    layout: Layout {
        anchor: Anchor::UboxLast(ubox::ICX),
        types: &[skx::CONTROLS, TYPES],
        upi: Some(Upi {
            functions: upi::ICX,
            second_function: None,
            tells_far_end: true,
        }),
        root_buses: RootBuses::OnEachBus {
            pmus: &[5, 0, 1, 2, 3, 4],
        },
        controllers: Some(0x3451),
        ..SKYLAKE.layout
    },
    ..SKYLAKE
};

/// Intel's PCM is the only source for the numbering of its stacks.
pub(super) const ICE_LAKE_D: Generation = Generation {
    layout: Layout {
        root_buses: RootBuses::OnEachBus {
            pmus: &[2, 5, 1, 0, 3, 4],
        },
        ..ICE_LAKE.layout
    },
    ..ICE_LAKE
};
