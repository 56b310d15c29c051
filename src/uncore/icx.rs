// SPDX-License-Identifier: GPL-2.0

//! Ice Lake-SP and Ice Lake-D.

use super::{
    generation::*,
    platform::Platform,
    seating::Counters,
    skx::SKYLAKE,
    sockets::Sockets,
    wiring::{Root, RootBus, Stack, Wiring},
};
use crate::sys::pci::Location;
use kernel::{bitfield, prelude::*};

/// Each PMU's control register, and its first bandwidth counter.
const CONTROLS: [u32; 6] = [0xa50, 0xa70, 0xa90, 0xae0, 0xb00, 0xb20];
const BANDWIDTHS: [u32; 6] = [0xaa0, 0xab0, 0xac0, 0xb30, 0xb40, 0xb50];

/// The PMU of each of Ice Lake-SP's stacks, by the stack's ID.
const PMUS: [u8; 6] = [5, 0, 1, 2, 3, 4];

/// A function on each stack's root bus.
const MESH2IIO_ID: u16 = 0x09a2;
const SAD_CONTROL_CFG: u16 = 0x3f4;

bitfield! {
    struct SadControlCfg(u32) {
        6:4 stack_id;
    }
}

pub(super) const ICE_LAKE: Generation = Generation {
    name: "icelake",
    family: Family::Icx,
    ubox_id: 0x3450,
    ubox_comes_first: false,
    protocol: SKYLAKE.protocol,
    upi: Upi {
        device_id: 0x3441,
        first_device: 2,
        function: 1,
        links: 3,
        tells_state: true,
        control: 0x318,
        counter: 0x320,
        format: &[
            EVENT,
            ("umask", &[(8, 15), (32, 55)]),
            EDGE,
            INV,
            UPI_THRESH,
        ],
    },
    iio: Iio {
        format: &[
            EVENT,
            UMASK,
            EDGE,
            INV,
            IIO_THRESH,
            ("ch_mask", &[(36, 47)]),
            ("fc_mask", &[(48, 50)]),
        ],
        constraints: &[
            (&[0x02, 0x03, 0x83], Counters::LOW),
            (&[0x88, 0xc0, 0xc5, 0xd5], Counters::HIGH),
        ],
        is_mapped: true,
    },
    free_running: FreeRunning {
        width: 48,
        address: |Stack(stack), umask| match umask {
            0x10 => Some(CONTROLS.get(usize::from(stack))? + 5),
            0x20..=0x27 => Some(BANDWIDTHS.get(usize::from(stack))? + u32::from(umask - 0x20)),
            _ => None,
        },
        events: &[Ports::bandwidth("bw_in_port", 8, 0x20)],
        scale: "3.0517578125e-5",
    },
};

/// It numbers its stacks differently, and only one source says how.
pub(super) const ICE_LAKE_D: Generation = Generation {
    iio: Iio {
        is_mapped: false,
        ..ICE_LAKE.iio
    },
    ..ICE_LAKE
};

pub(super) fn find_stacks(
    platform: &impl Platform,
    sockets: &Sockets,
    wiring: &mut Wiring,
) -> Result {
    wiring.add_fixed_stacks(platform.die_count(), &CONTROLS)?;
    let root_at = |at: Location| {
        let id = SadControlCfg::from_raw(platform.config(at, SAD_CONTROL_CFG)?).stack_id();
        Some(Root {
            die: sockets.die_at(at)?,
            stack: Stack(*PMUS.get(id.get() as usize)?),
            bus: RootBus {
                segment: at.segment,
                bus: at.bus,
            },
        })
    };
    for root in platform.find(MESH2IIO_ID).filter_map(root_at) {
        wiring.roots.push(root, GFP_KERNEL)?;
    }
    Ok(())
}
