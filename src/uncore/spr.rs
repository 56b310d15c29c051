// SPDX-License-Identifier: GPL-2.0

//! Sapphire Rapids and Emerald Rapids.

use super::{
    discovery,
    generation::*,
    icx::ICE_LAKE,
    platform::Platform,
    sockets::Sockets,
    wiring::{Root, RootBus, Stack, StackCounters, Wiring},
};
use crate::sys::{msr::Msr, pci::Location};
use kernel::{bitfield, prelude::*};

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

/// A function of each socket that lists its root buses.
const MSM_ID: u16 = 0x09a6;
/// A byte for each stack.
const CPUBUSNO: u16 = 0x190;
/// A bit for each stack.
const CPUBUSNO_VALID: u16 = 0x1a0;

const PCU_CR3_ID: u16 = 0x325b;
const CAPID4: u16 = 0x94;
const XCC: u32 = 3;

bitfield! {
    struct Capid4(u32) {
        7:6 physical_chop;
    }
}

pub(super) const SAPPHIRE_RAPIDS: Generation = Generation {
    name: "sapphire_rapids",
    family: Family::Spr,
    ubox_id: 0x3250,
    protocol: Protocol {
        freeze: 1 << 0,
        reset: 0b11 << 8,
        enable: 0,
        thaw: (Msr::at::<0x2ff0>(), 0),
    },
    upi: Upi {
        device_id: 0x3241,
        first_device: 1,
        links: 4,
        ..ICE_LAKE.upi
    },
    free_running: FreeRunning {
        address: |Stack(stack), umask| {
            let (step, umask) = (0x10 * u32::from(stack), u32::from(umask));
            match umask {
                0x10 => Some(0x340e + step),
                0x20..=0x27 => Some(0x3800 + step + umask - 0x20),
                0x30..=0x37 => Some(0x3808 + step + umask - 0x30),
                _ => None,
            }
        },
        ..ICE_LAKE.free_running
    },
    ..ICE_LAKE
};

/// The one source for the numbering of its stacks contradicts itself.
pub(super) const EMERALD_RAPIDS: Generation = Generation {
    iio: Iio {
        is_mapped: false,
        ..ICE_LAKE.iio
    },
    ..SAPPHIRE_RAPIDS
};

fn is_xcc(platform: &impl Platform) -> bool {
    let chop = |at| {
        Some(
            Capid4::from_raw(platform.config(at, CAPID4)?)
                .physical_chop()
                .get(),
        )
    };
    let mut chops = platform.find(PCU_CR3_ID).map(chop).peekable();
    chops.peek().is_some() && chops.all(|chop| chop == Some(XCC))
}

fn root(
    platform: &impl Platform,
    sockets: &Sockets,
    msm: Location,
    (id, pmu): (u8, u8),
) -> Option<Root> {
    let valid = platform.config(msm, CPUBUSNO_VALID)? & (1 << id) != 0;
    let four = platform.config(msm, CPUBUSNO + u16::from(id / 4 * 4))?;
    let bus = four.to_le_bytes()[usize::from(id % 4)];
    // A bus outside the socket's own range is not to be believed.
    let die = sockets
        .die_at(msm)
        .filter(|&die| valid && sockets.die_at(Location { bus, ..msm }) == Some(die))?;
    Some(Root {
        die,
        stack: Stack(pmu),
        bus: RootBus {
            segment: msm.segment,
            bus,
        },
    })
}

pub(super) fn find_stacks(
    platform: &impl Platform,
    sockets: &Sockets,
    wiring: &mut Wiring,
) -> Result {
    for at in platform.find(discovery::DEVICE_ID) {
        let die = sockets.die_at(at);
        for (stack, block) in discovery::stacks(platform, at).into_iter().flatten() {
            wiring
                .stacks
                .push(StackCounters { die, stack, block }, GFP_KERNEL)?;
        }
    }
    if !is_xcc(platform) {
        return Ok(());
    }
    for msm in platform.find(MSM_ID) {
        for root in XCC_PMUS
            .into_iter()
            .filter_map(|ids| root(platform, sockets, msm, ids))
        {
            wiring.roots.push(root, GFP_KERNEL)?;
        }
    }
    Ok(())
}
