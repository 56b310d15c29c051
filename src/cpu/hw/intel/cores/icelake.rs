// SPDX-License-Identifier: GPL-2.0

//! Ice Lake, Tiger Lake and Rocket Lake.

use super::{
    haswell,
    kind::{
        Events::*, Kind, OffCore, Sampling, Topdown, ANY, BASIC_SAMPLING, FIRST_FIXED, LOW_FOUR,
        SLOTS,
    },
    skylake,
    sources::{self, Accesses::*},
};
use crate::cpu::hw::events::Named;
use crate::sys::perf::Cache;

const OFF_CORE: OffCore = OffCore {
    bits: [0x3f_ffff_bfff; 2],
    ..skylake::OFF_CORE
};

pub(super) const SERVER_CACHE: &[(Cache, u64)] = &[
    (Cache::LLC, 0x1_0001),
    (Cache::LLC.misses(), 0x3f_bfc0_0001),
    (Cache::LLC.writes(), 0x3f_3ffc_0002),
    (Cache::LLC.writes().misses(), 0x3f_3fc0_0002),
    (Cache::NODE, 0x1_0400_0001),
    (Cache::NODE.misses(), 0x7_3000_0001),
    // Sapphire Rapids has all but these two.
    (Cache::NODE.writes(), 0x1_0400_0002),
    (Cache::NODE.writes().misses(), 0x7_3000_0002),
];

pub(super) const RTM_CAPACITY: &[Named] = &[
    Named::new("tx-capacity-read", 0x8054),
    Named::new("tx-capacity-write", 0x0254),
];
const HLE_CAPACITY: &[Named] = &[
    Named::new("el-capacity-read", 0x8054),
    Named::new("el-capacity-write", 0x0254),
];

pub(super) const SAMPLING: Sampling = Sampling {
    unbiased: ANY,
    unbiased_fixed: ANY,
    has_untimed_fixed: true,
    accesses: &[
        // Only later cores have this one.
        (Code(0x02cd), TimedStores),
        (Code(0x01cd), TimedLoads),
        (Code(0x11d0), Loads),
        (Code(0x21d0), Loads),
        (Code(0x41d0), Loads),
        (Code(0x81d0), Loads),
        (Selects(0xd1, 0xd4), Loads),
        (Code(0x12d0), Stores),
        (Code(0x42d0), Stores),
        (Code(0x82d0), Stores),
    ],
    named: Some([0x01cd, 0x82d0]),
    ..BASIC_SAMPLING
};

const CLIENT_SAMPLING: Sampling = Sampling {
    accesses: SAMPLING.accesses.split_at(1).1,
    ..SAMPLING
};

pub(super) const KIND: Kind = Kind {
    name: "icelake",
    fixed: &[FIRST_FIXED, &[(0x01c0, 0), (0x0100, 0), (0x0200, 1)], SLOTS],
    constraints: &[
        (Code(0x04a3), ANY),
        (Code(0x10a3), ANY),
        (Code(0x14a3), ANY),
        (Selects(0x03, 0x0a), LOW_FOUR),
        (Selects(0x1f, 0x28), LOW_FOUR),
        (Selects(0x32, 0x32), LOW_FOUR),
        (Selects(0x48, 0x56), LOW_FOUR),
        (Selects(0x60, 0x8b), LOW_FOUR),
        (Selects(0xa3, 0xa3), LOW_FOUR),
        (Selects(0xa8, 0xb0), LOW_FOUR),
        (Selects(0xb7, 0xbd), LOW_FOUR),
        (Selects(0xd0, 0xe6), LOW_FOUR),
        (Selects(0xef, 0xf4), LOW_FOUR),
    ],
    cache: skylake::KIND.cache.split_at(1).1,
    meaningless_cache: &[Cache::ITLB],
    off_core: Some(OFF_CORE),
    topdown: Topdown::Metrics(4),
    sampling: Some(CLIENT_SAMPLING),
    transactional: &[haswell::RTM, haswell::HLE, RTM_CAPACITY, HLE_CAPACITY],
    ..skylake::KIND
};

/// The Xeons, whose responses differ.
pub(super) const SERVER: Kind = Kind {
    off_core: Some(OffCore {
        cache: SERVER_CACHE,
        ..OFF_CORE
    }),
    sampling: Some(Sampling {
        sources: &sources::SKYLAKE_SERVER,
        ..CLIENT_SAMPLING
    }),
    ..KIND
};
