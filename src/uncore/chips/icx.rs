// SPDX-License-Identifier: GPL-2.0

//! Ice Lake-SP and Ice Lake-D.

use super::{generation::*, skx::SKYLAKE};
use crate::format::Field;
use crate::supported::pci::{ubox, upi};
use crate::uncore::{
    hw::{
        free_running::{FreeRunning, Ports, Stack, CLOCK},
        upi::Upi,
    },
    topology::{Boxes, Layout, RootBuses, Ubox},
};

/// Each PMU's control register, and its first bandwidth counter.
const CONTROLS: [u32; 6] = [0xa50, 0xa70, 0xa90, 0xae0, 0xb00, 0xb20];
const BANDWIDTHS: [u32; 6] = [0xaa0, 0xab0, 0xac0, 0xb30, 0xb40, 0xb50];

pub(super) const ICE_LAKE: Generation = Generation {
    name: "icelake",
    layout: Layout {
        ubox: Ubox {
            device_id: ubox::ICX,
            comes_first: false,
        },
        upi: Upi {
            functions: upi::ICX,
            tells_state: true,
            control: 0x318,
            select: 0x350,
            counter: 0x320,
        },
        boxes: Boxes::At(&CONTROLS),
        root_buses: RootBuses::OnEachBus {
            pmus: &[5, 0, 1, 2, 3, 4],
        },
    },
    protocol: SKYLAKE.protocol,
    upi: BoxType {
        constraints: &[],
        format: &[
            EVENT,
            Field::of_bits("umask", &[(8, 15), (32, 55)]),
            EDGE,
            INV,
            UPI_THRESH,
        ],
    },
    iio: BoxType {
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
            (&[0x02, 0x03, 0x83], LOW_TWO),
            (&[0x88, 0xc0, 0xc5, 0xd5], HIGH_TWO),
        ],
    },
    free_running: FreeRunning {
        width: 48,
        address: |Stack(stack), umask| match umask {
            CLOCK => Some(CONTROLS.get(usize::from(stack))? + 5),
            0x20..=0x27 => Some(BANDWIDTHS.get(usize::from(stack))? + u32::from(umask - 0x20)),
            _ => None,
        },
        events: &[Ports::bandwidth("bw_in_port", 8, 0x20)],
        scale: "3.0517578125e-5",
    },
};

/// It numbers its stacks differently, and only one source says how.
pub(super) const ICE_LAKE_D: Generation = Generation {
    layout: Layout {
        root_buses: RootBuses::Unknown,
        ..ICE_LAKE.layout
    },
    ..ICE_LAKE
};
