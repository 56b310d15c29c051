// SPDX-License-Identifier: GPL-2.0

//! Skylake-SP, Cascade Lake and Cooper Lake.

use super::{
    generation::*,
    platform::Platform,
    seating::Counters,
    sockets::{Socket, Sockets},
    wiring::{Root, RootBus, Stack, Wiring},
};
use crate::sys::msr::Msr;
use kernel::{bitfield, prelude::*};

/// Each stack's control register.
const CONTROLS: [u32; 6] = [0xa40, 0xa60, 0xa80, 0xaa0, 0xac0, 0xae0];

/// Each stack's root bus, a byte apiece.
const CPU_BUS_NUMBER: Msr = Msr::at::<0x300>();

bitfield! {
    struct CpuBusNumber(u64) {
        63:63 valid => bool;
    }
}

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
    family: Family::Skx,
    ubox_id: 0x2014,
    ubox_comes_first: true,
    protocol: Protocol {
        freeze: 1 << 8,
        reset: 0b11,
        enable: 1 << 22,
        thaw: (Msr::at::<0x700>(), 1 << 61),
    },
    upi: Upi {
        device_id: 0x2058,
        first_device: 0x0e,
        function: 0,
        links: 3,
        tells_state: true,
        control: 0x378,
        counter: 0x318,
        format: &[
            EVENT,
            ("umask", &[(8, 15), (32, 43), (45, 55)]),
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
            ("ch_mask", &[(36, 43)]),
            ("fc_mask", &[(44, 46)]),
        ],
        constraints: &[
            (&[0x83], Counters::LOW),
            (&[0x88, 0x95, 0xc0, 0xc5, 0xd4, 0xd5], Counters::HIGH),
        ],
        is_mapped: true,
    },
    free_running: FreeRunning {
        width: 36,
        address: |Stack(stack), umask| {
            let (ports, umask) = (0xb00 + 0x10 * u32::from(stack), u32::from(umask));
            match umask {
                0x10 => Some(CONTROLS.get(usize::from(stack))? + 5),
                0x20..=0x27 => Some(ports + umask - 0x20),
                0x30..=0x37 => Some(ports + 8 + umask - 0x30),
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
    upi: Upi {
        tells_state: false,
        ..SKYLAKE.upi
    },
    ..SKYLAKE
};

pub(super) fn find_stacks(
    platform: &impl Platform,
    sockets: &Sockets,
    wiring: &mut Wiring,
) -> Result {
    wiring.add_fixed_stacks(platform.die_count(), &CONTROLS)?;
    for &Socket { die, ubox, .. } in sockets.iter() {
        let Some((die, raw)) = die.and_then(|die| Some((die, platform.msr(die, CPU_BUS_NUMBER)?)))
        else {
            wiring.incomplete = true;
            continue;
        };
        if raw == u64::MAX || !CpuBusNumber::from_raw(raw).valid() {
            continue;
        }
        for (stack, bus) in (0..CONTROLS.len() as u8).map(Stack).zip(raw.to_le_bytes()) {
            // 0 stands for an absent stack, unless it is the first one's and the UBOX is there.
            if bus != 0 || (stack == Stack(0) && ubox.bus == 0) {
                let bus = RootBus {
                    segment: ubox.segment,
                    bus,
                };
                wiring.roots.push(Root { die, stack, bus }, GFP_KERNEL)?;
            }
        }
    }
    Ok(())
}
