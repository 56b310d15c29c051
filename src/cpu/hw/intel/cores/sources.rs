// SPDX-License-Identifier: GPL-2.0

//! Where a sampled access has found its data: from the bits of a PEBS record to perf's own.

use crate::sys::perf::memory::*;

/// What sort of access an event samples, and how much its records tell.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::cpu) enum Accesses {
    /// Only the address.
    Loads,
    /// The address, and whether the first-level cache was hit.
    Stores,
    /// The latency and the data's source too.
    TimedLoads,
    TimedStores,
}

/// What the records of one kind of core mean.
pub(in crate::cpu) struct Sources {
    /// By the number in the low bits, which are as many as there are in `mask`. Others are reserved.
    places: &'static [u64],
    mask: u64,
    /// The bit, if any, with which the low eight are an off-module response instead.
    left_module: u64,
    /// The bits for a miss in the second-level TLB and for a locked access.
    tlb_miss: u64,
    locked: u64,
    /// Those for a load that had to wait for an earlier store's data, and for its address.
    blocked: [u64; 2],
    /// Whether a store can have those too.
    blocks_stores: bool,
}

const fn with(mut places: [u64; 16], mut changes: &[(usize, u64)]) -> [u64; 16] {
    while let [(number, place), rest @ ..] = changes {
        places[*number] = *place;
        changes = rest;
    }
    places
}

const REMOTE_CACHE: u64 = HIT | OLD_REMOTE_CACHE | REMOTE;
const REMOTE_RAM: u64 = HIT | LEVEL_RAM | REMOTE;

/// The numbers that have been handed down since Sandy Bridge.
const INHERITED: [u64; 16] = [
    MISS | LEVEL_L3 | SNOOP_UNKNOWN,
    L1 | NO_SNOOP,
    FILL_BUFFER | NO_SNOOP,
    L2 | NO_SNOOP,
    L3 | NO_SNOOP,
    L3 | SNOOP_MISS,
    L3 | SNOOP_HIT,
    L3 | SNOOP_MODIFIED,
    REMOTE_CACHE | LEVEL_L3 | SNOOP_HIT,
    REMOTE_CACHE | LEVEL_L3 | SNOOP_MODIFIED,
    RAM | SNOOP_HIT,
    HIT | OLD_REMOTE_RAM | REMOTE | LEVEL_L3 | SNOOP_HIT,
    RAM | NO_SNOOP | SNOOP_MISS,
    REMOTE_RAM | OLD_REMOTE_RAM | NO_SNOOP | SNOOP_MISS,
    HIT | OLD_IO | LEVEL_UNKNOWN | NO_SNOOP,
    HIT | OLD_UNCACHED | LEVEL_UNKNOWN | NO_SNOOP,
];

/// Those of a P-core whose level behind the third is `far`.
const fn of_core(far: u64) -> [u64; 16] {
    let changes = [
        (0x8, HIT | far | SNOOP_HIT),
        (0x9, HIT | far | REMOTE | SNOOP_HIT),
        (0xb, REMOTE_RAM | NO_SNOOP),
        (0xc, HIT | LEVEL_ANY_CACHE | REMOTE | SNOOP_FORWARD),
        (0xd, HIT | LEVEL_ANY_CACHE | REMOTE | SNOOP_MODIFIED),
    ];
    with(INHERITED, &changes)
}

pub(super) const HASWELL: Sources = Sources {
    places: &INHERITED,
    mask: 0xf,
    left_module: 0,
    tlb_miss: 1 << 4,
    locked: 1 << 5,
    blocked: [0; 2],
    blocks_stores: false,
};

pub(super) const SKYLAKE: Sources = Sources {
    places: &of_core(LEVEL_L4),
    ..HASWELL
};

pub(super) const SKYLAKE_SERVER: Sources = Sources {
    places: &of_core(LEVEL_PERSISTENT),
    ..SKYLAKE
};

pub(super) const GOLDEN_COVE: Sources = Sources {
    blocked: [1 << 6, 1 << 7],
    ..SKYLAKE
};

pub(super) const GOLDEN_COVE_SERVER: Sources = Sources {
    places: SKYLAKE_SERVER.places,
    ..GOLDEN_COVE
};

pub(super) const LION_COVE: Sources = Sources {
    places: &[
        INHERITED[0],
        L1 | NO_SNOOP,
        L1 | NO_SNOOP,
        FILL_BUFFER | NO_SNOOP,
        RESERVED,
        L2 | NO_SNOOP,
        HIT | LEVEL_L2_MISS_BUFFER | NO_SNOOP,
        RESERVED,
        L3 | NO_SNOOP,
        RESERVED,
        RESERVED,
        RESERVED,
        L3 | SNOOP_FORWARD,
        L3 | SNOOP_MODIFIED,
        RESERVED,
        (L3 & !HIT) | MISS | SNOOP_MODIFIED,
        HIT | LEVEL_MEMORY_SIDE_CACHE | NO_SNOOP,
        RAM | NO_SNOOP,
    ],
    mask: 0xff,
    left_module: 0,
    tlb_miss: 1 << 10,
    locked: 1 << 11,
    blocked: [1 << 12, 1 << 13],
    blocks_stores: true,
};

const NOT_CACHEABLE: u64 = OLD_UNKNOWN | RESERVED;

pub(super) const PANTHER_COVE: Sources = Sources {
    places: &with(
        [RESERVED; 16],
        &[
            (0x0, NOT_CACHEABLE),
            (0x1, HIT | LEVEL_L0 | NO_SNOOP),
            (0x2, L1 | NO_SNOOP),
            (0x3, FILL_BUFFER | NO_SNOOP),
            (0x4, L2 | NO_SNOOP),
            (0x7, L2 | SNOOP_HIT),
            (0x8, L2 | SNOOP_MODIFIED),
            (0x9, L2 | NO_SNOOP),
            (0xa, L2 | NO_SNOOP),
            (0xf, INHERITED[0xf]),
        ],
    ),
    mask: 0xf,
    left_module: 1 << 8,
    tlb_miss: 1 << 11,
    locked: 1 << 12,
    blocked: [1 << 13, 1 << 14],
    blocks_stores: true,
};

pub(super) const ARCTIC_WOLF: Sources = Sources {
    places: &[
        NOT_CACHEABLE,
        L1 | NO_SNOOP,
        FILL_BUFFER | NO_SNOOP,
        L2 | NO_SNOOP,
        L2 | SNOOP_HIT,
        L2 | SNOOP_MODIFIED,
        INHERITED[0xf],
    ],
    ..PANTHER_COVE
};

pub(super) const GRACEMONT: Sources = Sources {
    places: &with(
        INHERITED,
        &[
            (5, L3 | SNOOP_HIT),
            (6, L3 | SNOOP_MODIFIED),
            (8, L3 | SNOOP_FORWARD),
        ],
    ),
    mask: 0xf,
    left_module: 0,
    tlb_miss: 1 << 5,
    locked: 1 << 4,
    blocked: [1 << 6, 0],
    blocks_stores: true,
};

pub(super) const CRESTMONT: Sources = Sources {
    places: &with(
        INHERITED,
        &[
            (0x7, L3 | SNOOP_FORWARD),
            (0x8, L3 | SNOOP_MODIFIED),
            (0xa, RAM | NO_SNOOP),
            (0xb, REMOTE_RAM | NO_SNOOP),
            (0xc, REMOTE_RAM | SNOOP_FORWARD),
            (0xd, REMOTE_RAM | SNOOP_MODIFIED),
        ],
    ),
    tlb_miss: 1 << 6,
    locked: 1 << 5,
    blocked: [1 << 7, 0],
    ..GRACEMONT
};

const RESERVED: u64 = LEVEL_UNKNOWN | SNOOP_UNKNOWN;

/// Where an access that has missed its module's cache has found its data.
#[inline(never)]
fn off_module(response: u8) -> u64 {
    let (source, flag) = (u64::from(response & 0xf), |bit: u8| {
        response >> bit & 1 != 0
    });
    let (is_remote, is_modified, has_snooped, is_promoted) = (flag(4), flag(5), flag(6), flag(7));
    let either = |test: bool, set: u64, clear: u64| if test { set } else { clear };
    let cache = L3 | region(source) | either(is_remote, OLD_REMOTE_CACHE, 0);
    let memory = HIT | LEVEL_RAM | region(source) | NO_SNOOP;
    let place = match source {
        0 => NOT_CACHEABLE | NO_SNOOP,
        1 => NO_SNOOP,
        // The shared cache of its own caching agent.
        2 => {
            cache
                | match (is_modified, is_promoted, has_snooped) {
                    (true, ..) => SNOOP_MODIFIED,
                    (_, false, false) => SNOOP_UNKNOWN,
                    (_, false, true) => SNOOP_MISS,
                    (_, true, false) => SNOOP_HIT,
                    (_, true, true) => NO_SNOOP,
                }
        }
        3..=6 => {
            cache
                | either(is_modified, SNOOP_MODIFIED, SNOOP_HIT)
                | either(has_snooped, SNOOP_FORWARD, 0)
        }
        // A device's.
        7 => memory,
        _ => memory | either(is_remote, OLD_REMOTE_RAM, OLD_RAM),
    };
    place | either(is_remote, REMOTE, 0)
}

impl Sources {
    /// A `union perf_mem_data_src`, for a record that has these `bits`.
    pub(in crate::cpu) fn decode(&self, accesses: Option<Accesses>, bits: u64) -> u64 {
        let either = |bit: u64, set: u64, clear: u64| if bits & bit != 0 { set } else { clear };
        let (operation, blocks) = match accesses {
            None => return NO_OPERATION | OLD_UNKNOWN | NOTHING_ELSE,
            Some(Accesses::Loads) => return LOAD | OLD_UNKNOWN | NOTHING_ELSE,
            Some(Accesses::Stores) => return STORE | OLD_L1 | either(1, HIT, MISS) | NOTHING_ELSE,
            Some(Accesses::TimedLoads) => (LOAD, true),
            Some(Accesses::TimedStores) => (STORE, self.blocks_stores),
        };
        let [data, address] = self.blocked;
        let blocked =
            match either(data, BLOCKED_BY_DATA, 0) | either(address, BLOCKED_BY_ADDRESS, 0) {
                reasons if reasons != 0 && blocks => reasons,
                _ => NOT_BLOCKED,
            };
        let place = match bits & self.left_module {
            0 => *self
                .places
                .get((bits & self.mask) as usize)
                .unwrap_or(&RESERVED),
            _ => off_module(bits as u8),
        };
        operation
            | place
            | either(self.tlb_miss, TLB_MISS, TLB_HIT)
            | either(self.locked, LOCKED, 0)
            | blocked
    }
}
