// SPDX-License-Identifier: GPL-2.0

//! Intel's events with an extra register: load latency, and what has answered a request that missed
//! the second level.

use super::{Design, Design::*};
use crate::effect::{by_bits, from::*, Effect};

/// The sources that the `value` of an off-core or off-module register names.
fn sources(design: Design, value: u64) -> u8 {
    let only_if = |bits: u64, sources| if value & bits != 0 { sources } else { 0 };
    match design {
        PantherCove | ArcticWolf => only_if(1 << 62, L2_MISS) | only_if(0xff << 48, L3_MISS),
        _ if value & (1 << 16) != 0 => L2_MISS,
        LionCove => {
            only_if(0xf << 31, MEMORY)
                | only_if(0x7 << 21, only_if(1 << 42, PEER) | only_if(0x7 << 38, L3))
        }
        _ => {
            let (local, remote) = match design {
                Haswell => ((1 << 22) | (1 << 26), 0x7 << 27),
                _ => (1 << 26, 0x3 << 28),
            };
            let by_snoop = |clean, modified| only_if(0xf << 31, clean) | only_if(1 << 36, modified);
            only_if(0xf << 18, by_snoop(L3, PEER))
                | only_if(local, MEMORY)
                | only_if(remote, by_snoop(REMOTE_MEMORY, REMOTE_PEER))
        }
    }
}

pub(super) fn effect(design: Design, code: u64, value: u64) -> Option<Effect> {
    match (code as u8, code >> 16) {
        (0xcd | 0xd0, 0) => Some(Effect::loads(Effect::slower_than(value))),
        (0x2a | 0x2b | 0xb7 | 0xbb, 0) => {
            let (sources, never) = (sources(design, value), Effect::NEVER);
            let [loads, stores, fetches, prefetches] = [
                Effect::loads,
                Effect::stores,
                Effect::fetches,
                Effect::prefetches,
            ]
            .map(|kind| kind(sources));
            Some(by_bits(
                value as u8,
                &[loads, stores, fetches, never, prefetches],
            ))
        }
        _ => None,
    }
}
