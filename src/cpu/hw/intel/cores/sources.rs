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

pub(super) const ICE_LAKE: Sources = Sources {
    places: &of_core(LEVEL_L4),
    mask: 0xf,
    tlb_miss: 1 << 4,
    locked: 1 << 5,
    blocked: [0; 2],
    blocks_stores: false,
};

pub(super) const ICE_LAKE_SERVER: Sources = Sources {
    places: &of_core(LEVEL_PERSISTENT),
    ..ICE_LAKE
};

pub(super) const GOLDEN_COVE: Sources = Sources {
    blocked: [1 << 6, 1 << 7],
    ..ICE_LAKE
};

pub(super) const GOLDEN_COVE_SERVER: Sources = Sources {
    places: ICE_LAKE_SERVER.places,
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
    tlb_miss: 1 << 10,
    locked: 1 << 11,
    blocked: [1 << 12, 1 << 13],
    blocks_stores: true,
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
        operation
            | self
                .places
                .get((bits & self.mask) as usize)
                .unwrap_or(&RESERVED)
            | either(self.tlb_miss, TLB_MISS, TLB_HIT)
            | either(self.locked, LOCKED, 0)
            | blocked
    }
}
