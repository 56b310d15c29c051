// SPDX-License-Identifier: GPL-2.0

//! What differs between AMD's kinds of core, which so far is a few events.

use crate::sys::perf::{Cache, Generic};

/// A kind of core.
pub(super) struct Kind {
    /// As in `caps/pmu_name`.
    pub(super) name: &'static str,
    /// Its generic events, in as many parts as it shares with others.
    pub(super) generic: &'static [&'static [(Generic, u64)]],
    pub(super) cache: &'static [(Cache, u64)],
}

/// What every Zen has, and all that an unlisted one is trusted with.
pub(super) const BASIC: &[(Generic, u64)] = &[
    (Generic::Cycles, 0x76),
    (Generic::Instructions, 0xc0),
    (Generic::Branches, 0xc2),
    (Generic::BranchMisses, 0xc3),
];
const L2: &[(Generic, u64)] = &[
    (Generic::CacheReferences, 0xff60),
    (Generic::CacheMisses, 0x0964),
];

const CACHE: &[(Cache, u64)] = &[
    (Cache::L1D, 0x0040),
    (Cache::L1D.misses(), 0xc860),
    (Cache::L1D.prefetches(), 0xff5a),
    (Cache::L1I, 0x0080),
    (Cache::L1I.misses(), 0x0081),
    (Cache::DTLB, 0xff45),
    (Cache::DTLB.misses(), 0xf045),
    (Cache::ITLB, 0x0084),
    (Cache::ITLB.misses(), 0xff85),
    (Cache::BPU, 0x00c2),
    (Cache::BPU.misses(), 0x00c3),
];

pub(super) const MEANINGLESS_CACHE: &[Cache] = &[
    Cache::NODE.writes(),
    Cache::NODE.writes().misses(),
    Cache::NODE.prefetches(),
    Cache::NODE.prefetches().misses(),
];

pub(super) const UNLISTED: Kind = Kind {
    name: "unlisted",
    generic: &[BASIC],
    cache: &[],
};

pub(super) const ZEN1: Kind = Kind {
    name: "zen1",
    generic: &[
        BASIC,
        L2,
        &[
            (Generic::StalledFrontend, 0x0287),
            (Generic::StalledBackend, 0x0187),
        ],
    ],
    cache: CACHE,
};

pub(super) const ZEN2: Kind = Kind {
    name: "zen2",
    generic: &[BASIC, L2, &[(Generic::StalledFrontend, 0xa9)]],
    ..ZEN1
};

pub(super) const ZEN3: Kind = Kind {
    name: "zen3",
    ..ZEN2
};

pub(super) const ZEN4: Kind = Kind {
    name: "zen4",
    generic: &[
        BASIC,
        L2,
        &[
            (Generic::StalledFrontend, 0xa9),
            (Generic::RefCycles, 0x1_0000_0120),
        ],
    ],
    ..ZEN3
};

pub(super) const ZEN5: Kind = Kind {
    name: "zen5",
    ..ZEN4
};

pub(super) const ZEN6: Kind = Kind {
    name: "zen6",
    ..ZEN5
};

/// It is derived from Zen 1. The built-in driver gives it Zen's cache events, but K7's generic
/// ones, of which one counts conditional branches on a Zen.
pub(super) const HYGON: Kind = Kind {
    name: "hygon",
    ..ZEN1
};
