// SPDX-License-Identifier: GPL-2.0

//! The core events for the cache lines that a thread reads from memory. They are from perf's lists.

use crate::host::support::Uncore;
use crate::host::wiring::Wiring;

#[derive(Clone, Copy)]
pub struct Events {
    /// The `config` and `config1` for local memory, and for remote.
    pub codes: [(u64, u64); 2],
    /// Whether they have the prefetches into the core's own caches too.
    pub are_whole: bool,
}

/// `None` for a CPU that is not known to have any.
pub fn of(wiring: &Wiring) -> Option<Events> {
    let off_core = |[first, second]: [u64; 2], local, remote, are_whole| Events {
        codes: [(first, local), (second, remote)],
        are_whole,
    };
    let fills = |event: u64, are_whole| Events {
        codes: [(event | 0x0800, 0), (event | 0x4000, 0)],
        are_whole,
    };
    const OLDER: [u64; 2] = [0x01b7, 0x01bb];
    Some(match (wiring.zen, wiring.model?, wiring.generation) {
        // Of the first-level cache on demand, all of that cache, and all of the second level.
        (Some("ZEN2"), ..) => fills(0x43, false),
        (Some("ZEN3" | "ZEN4"), ..) => fills(0x44, false),
        (Some("ZEN5" | "ZEN6"), ..) => fills(0x1_0000_0065, true),
        (_, (6, 0x3f), _) => off_core(OLDER, 0x6_0040_07f7, 0x6_3f80_07f7, true),
        (_, (6, 0x4f), _) => off_core(OLDER, 0x6_0400_07f7, 0x6_3bc0_07f7, true),
        (_, (6, 0xaf), _) => off_core([0x01b7, 0x02b7], 0x1_8400_0001, 0x7_3000_0001, false),
        (_, (6, 0xdd), _) => return None,
        (.., Some(Uncore::Skx)) => off_core(OLDER, 0x6_0400_07f7, 0x6_3b80_07f7, true),
        (.., Some(Uncore::Icx)) => off_core(OLDER, 0x7_0c00_0477, 0x7_3000_0477, true),
        (.., Some(Uncore::Spr | Uncore::Gnr)) => {
            off_core([0x012a, 0x012b], 0x7_0c00_4477, 0x7_3000_4477, true)
        }
        _ => return None,
    })
}
