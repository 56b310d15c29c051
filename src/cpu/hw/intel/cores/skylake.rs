// SPDX-License-Identifier: GPL-2.0

//! Skylake, and its successors up to Comet Lake and Cooper Lake.

use super::{
    haswell::{self, EVERY_CYCLE},
    kind::{
        demand_requests, Events::*, Kind, OffCore, Retirement, Sampling, Topdown, ARCHITECTURAL,
        LOW_FOUR,
    },
    sources,
};
use crate::sys::perf::Cache;

const CACHE: &[(Cache, u64)] = &[
    // Ice Lake has all but this one.
    (Cache::ITLB, 0x2085),
    (Cache::ITLB.misses(), 0x0e85),
    (Cache::L1D, 0x81d0),
    (Cache::L1D.misses(), 0x0151),
    (Cache::L1D.writes(), 0x82d0),
    (Cache::L1I.misses(), 0x0283),
    (Cache::DTLB, 0x81d0),
    (Cache::DTLB.misses(), 0x0e08),
    (Cache::DTLB.writes(), 0x82d0),
    (Cache::DTLB.writes().misses(), 0x0e49),
    (Cache::BPU, 0x00c4),
    (Cache::BPU.misses(), 0x00c5),
];

pub(super) const OFF_CORE: OffCore = OffCore {
    cache: &demand_requests([
        0x3f_c001_0000,
        0x3f_fc02_0000,
        0x1f_c400_0000,
        0x1f_f800_0000,
    ]),
    ..haswell::OFF_CORE
};

const SAMPLING: Sampling = Sampling {
    retirement: Some(Retirement {
        events: &[
            Selects(0xc0, 0xc9),
            Selects(0xcd, 0xcd),
            Selects(0xd0, 0xd4),
        ],
        cycles: [EVERY_CYCLE | 0x00c0, EVERY_CYCLE | 0x01c0],
    }),
    sources: &sources::SKYLAKE,
    ..haswell::SAMPLING
};

pub(super) const KIND: Kind = Kind {
    name: "skylake",
    constraints: &[
        (Code(0x01c0), 1 << 1),
        (Selects(0xc6, 0xc6), LOW_FOUR),
        (Selects(0xcd, 0xcd), LOW_FOUR),
        (Selects(0xd0, 0xd2), LOW_FOUR),
    ],
    off_core: Some(OFF_CORE),
    load_latency: Some(0x01cd),
    front_end: &[(0x01c6, 0x7f_ff17)],
    lbr_depth: 32,
    sampling: Some(SAMPLING),
    topdown: Topdown::Events(0x010d),
    cache: CACHE,
    transactional: haswell::KIND.transactional,
    ..ARCHITECTURAL
};

/// The Xeons, which can have persistent memory.
pub(super) const SERVER: Kind = Kind {
    sampling: Some(Sampling {
        sources: &sources::SKYLAKE_SERVER,
        ..SAMPLING
    }),
    ..KIND
};
