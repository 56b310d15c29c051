// SPDX-License-Identifier: GPL-2.0

//! Skylake-SP, Cascade Lake and Cooper Lake.

use super::generation::*;
use crate::format::Field;
use crate::supported::pci::{ubox, upi};
use crate::sys::msr::Msr;
use crate::uncore::{
    hw::{
        free_running::{FreeRunning, Ports, Stack, CLOCK},
        pmon::Protocol,
        upi::Upi,
    },
    topology::{Boxes, Layout, RootBuses, Ubox},
};

/// Each stack's control register.
const CONTROLS: [u32; 6] = [0xa40, 0xa60, 0xa80, 0xaa0, 0xac0, 0xae0];

const fn utilization(name: &'static str, first_umask: u8) -> Ports {
    Ports {
        name,
        count: 4,
        first_umask,
        umask_step: 2,
        is_bandwidth: false,
    }
}

pub(super) const SKYLAKE: Generation = Generation {
    name: "skylake",
    layout: Layout {
        ubox: Ubox {
            device_id: ubox::SKX,
            comes_first: true,
        },
        upi: Upi {
            functions: upi::SKX,
            tells_state: true,
            control: 0x378,
            select: 0x350,
            counter: 0x318,
        },
        boxes: Boxes::At(&CONTROLS),
        root_buses: RootBuses::InMsr {
            msr: Msr::at::<0x300>(),
            stacks: CONTROLS.len() as u8,
        },
    },
    protocol: Protocol {
        freeze: 1 << 8,
        reset: 0b11,
        enable: 1 << 22,
        unfreeze_all: (Msr::at::<0x700>(), 1 << 61),
    },
    upi: BoxType {
        constraints: &[],
        format: &[
            EVENT,
            Field::of_bits("umask", &[(8, 15), (32, 43), (45, 55)]),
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
            Field::of_bits("ch_mask", &[(36, 43)]),
            Field::of_bits("fc_mask", &[(44, 46)]),
        ],
        constraints: &[
            (&[0x83], LOW_TWO),
            (&[0x88, 0x95, 0xc0, 0xc5, 0xd4, 0xd5], HIGH_TWO),
        ],
    },
    free_running: FreeRunning {
        width: 36,
        address: |Stack(stack), umask| {
            let ports = 0xb00 + 0x10 * u32::from(stack);
            match umask {
                CLOCK => Some(CONTROLS.get(usize::from(stack))? + 5),
                0x20..=0x27 => Some(ports + u32::from(umask - 0x20)),
                0x30..=0x37 => Some(ports + 8 + u32::from(umask - 0x30)),
                _ => None,
            }
        },
        events: &[
            Ports::bandwidth("bw_in_port", 4, 0x20),
            Ports::bandwidth("bw_out_port", 4, 0x24),
            utilization("util_in_port", 0x30),
            utilization("util_out_port", 0x31),
        ],
        scale: "3.814697266e-6",
    },
};

/// It has six links. Only three are where Skylake's are, and what their state means is unknown.
pub(super) const COOPER_LAKE: Generation = Generation {
    layout: Layout {
        upi: Upi {
            tells_state: false,
            ..SKYLAKE.layout.upi
        },
        ..SKYLAKE.layout
    },
    ..SKYLAKE
};
