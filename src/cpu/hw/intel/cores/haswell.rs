// SPDX-License-Identifier: GPL-2.0

//! Haswell.

use super::kind::{
    demand_requests, Events::*, Kind, OffCore, Retirement, Sampling, Topdown, ARCHITECTURAL,
    BASIC_SAMPLING, LOW_FOUR,
};
use super::sources::{self, Accesses::*};
use crate::cpu::hw::events::Named;
use crate::sys::perf::Cache;

pub(super) const OFF_CORE: OffCore = OffCore {
    codes: [0x01b7, 0x01bb],
    bits: [0x3f_ffff_8fff; 2],
    cache: &demand_requests([0x1_0000, 0x3f_b840_0000, 0x1f_8040_0000, 0x1f_b800_0000]),
};

/// Restricted transactional memory.
pub(super) const RTM: &[Named] = &[
    Named::new("tx-start", 0x01c9),
    Named::new("tx-commit", 0x02c9),
    Named::new("tx-abort", 0x04c9),
    Named::new("tx-conflict", 0x0154),
    Named::new("cycles-t", 0x1_0000_003c),
    Named::new("cycles-ct", 0x3_0000_003c),
];

/// Hardware lock elision.
pub(super) const HLE: &[Named] = &[
    Named::new("el-start", 0x01c8),
    Named::new("el-commit", 0x02c8),
    Named::new("el-abort", 0x04c8),
    Named::new("el-conflict", 0x0154),
];

const CAPACITY: &[Named] = &[
    Named::new("tx-capacity", 0x0254),
    Named::new("el-capacity", 0x0254),
];

/// In a select: the cycles in which it has fewer than sixteen events, which here is all.
pub(super) const EVERY_CYCLE: u32 = 0x1080_0000;

pub(super) const SAMPLING: Sampling = Sampling {
    retirement: Some(Retirement {
        events: &[
            Selects(0xc0, 0xc9),
            Selects(0xcd, 0xcd),
            Selects(0xd0, 0xd3),
        ],
        cycles: [EVERY_CYCLE | 0x01c2, EVERY_CYCLE | 0x01c0],
    }),
    constraints: &[(Code(0x01c0), 1 << 1)],
    unbiased: LOW_FOUR,
    accesses: &[
        (Code(0x01cd), TimedLoads),
        (Code(0x11d0), Loads),
        (Code(0x21d0), Loads),
        (Code(0x41d0), Loads),
        (Code(0x81d0), Loads),
        (Selects(0xd1, 0xd3), Loads),
        (Code(0x12d0), Stores),
        (Code(0x22d0), Stores),
        (Code(0x42d0), Stores),
        (Code(0x82d0), Stores),
    ],
    sources: &sources::HASWELL,
    named: Some([0x01cd, 0x82d0]),
    ..BASIC_SAMPLING
};

pub(super) const KIND: Kind = Kind {
    name: "haswell",
    constraints: &[
        (Code(0x0148), 1 << 2),
        (Code(0x01c0), 1 << 1),
        (Code(0x04a3), LOW_FOUR),
        (Code(0x08a3), 1 << 2),
        (Code(0x0ca3), 1 << 2),
        (Selects(0xcd, 0xcd), 1 << 3),
        (Selects(0xd0, 0xd3), LOW_FOUR),
    ],
    off_core: Some(OFF_CORE),
    load_latency: Some(0x01cd),
    lbr_depth: 16,
    doubles_aborts: true,
    sampling: Some(SAMPLING),
    topdown: Topdown::Events(0x030d),
    // Erratum HSD29.
    leak_to_sibling: Some(Selects(0xd0, 0xd3)),
    // Erratum HSW11. Below 32, any counter can keep the handler from finishing.
    period_floors: &[(Code(0x01c0), 128, 0), (All, 32, 0)],
    cache: &[
        (Cache::L1D, 0x81d0),
        (Cache::L1D.misses(), 0x0151),
        (Cache::L1D.writes(), 0x82d0),
        (Cache::L1I.misses(), 0x0280),
        (Cache::DTLB, 0x81d0),
        (Cache::DTLB.misses(), 0x0108),
        (Cache::DTLB.writes(), 0x82d0),
        (Cache::DTLB.writes().misses(), 0x0149),
        (Cache::ITLB, 0x6085),
        (Cache::ITLB.misses(), 0x0185),
        (Cache::BPU, 0x00c4),
        (Cache::BPU.misses(), 0x00c5),
    ],
    transactional: &[RTM, HLE, CAPACITY],
    ..ARCHITECTURAL
};
