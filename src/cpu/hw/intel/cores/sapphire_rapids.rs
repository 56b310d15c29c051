// SPDX-License-Identifier: GPL-2.0

//! Sapphire Rapids and Emerald Rapids.

use super::{
    haswell, icelake,
    kind::{
        Events::*, Kind, OffCore, Sampling, Topdown, ANY, ARCHITECTURAL, FIRST_FIXED,
        FIXED_ALIASES, LOW_FOUR, SLOTS,
    },
    sources,
};
use crate::cpu::hw::events::Named;
use crate::sys::perf::Cache;

pub(super) const OFF_CORE: OffCore = OffCore {
    codes: [0x012a, 0x012b],
    bits: [0x3f_ffff_ffff; 2],
    cache: icelake::SERVER_CACHE.split_at(6).0,
};

const MEM_LOADS_AUX: u16 = 0x8203;

pub(super) const SAMPLING: Sampling = Sampling {
    constraints: &[(Selects(0xc0, 0xc0), !(1 << 0))],
    unbiased: 1 << 0,
    unbiased_fixed: 0,
    shortest_unbiased_period: 128,
    sources: &sources::GOLDEN_COVE_SERVER,
    times_instructions: true,
    named: Some([0x01cd, 0x02cd]),
    loads_companion: Some(MEM_LOADS_AUX),
    ..icelake::SAMPLING
};

pub(super) const KIND: Kind = Kind {
    name: "sapphire_rapids",
    has_general_ref_cycles: true,
    fixed: &[FIRST_FIXED, FIXED_ALIASES, SLOTS],
    constraints: &[
        (Selects(0x2e, 0x2e), ANY),
        (Selects(0x3c, 0x3c), ANY),
        (Selects(0x01, 0x8f), LOW_FOUR),
        (Code(0x01a3), LOW_FOUR),
        (Code(0x02a3), LOW_FOUR),
        (Code(0x05a3), LOW_FOUR),
        (Code(0x06a3), LOW_FOUR),
        (Code(0x08a3), LOW_FOUR),
        (Code(0x0ca3), LOW_FOUR),
        (Code(0x04a4), 1 << 0),
        (Code(0x08a4), 1 << 0),
        (Code(0x01cd), !(1 << 0)),
        (Code(0x02cd), 1 << 0),
        (Selects(0xce, 0xce), 1 << 0),
        (Selects(0xd0, 0xdf), LOW_FOUR),
    ],
    off_core: Some(OFF_CORE),
    load_latency: Some(0x01cd),
    front_end: &[(0x01c6, 0x7f_ff1f), (0x40ad, 0x7), (0x04c2, 0x8)],
    topdown: Topdown::Metrics(8),
    sampling: Some(SAMPLING),
    cache: &[
        (Cache::L1D, 0x81d0),
        (Cache::L1D.misses(), 0xe124),
        (Cache::L1D.writes(), 0x82d0),
        (Cache::L1I.misses(), 0xe424),
        (Cache::DTLB, 0x81d0),
        (Cache::DTLB.misses(), 0x0e12),
        (Cache::DTLB.writes(), 0x82d0),
        (Cache::DTLB.writes().misses(), 0x0e13),
        (Cache::ITLB.misses(), 0x0e11),
        (Cache::BPU, 0x04c4),
        (Cache::BPU.misses(), 0x04c5),
    ],
    meaningless_cache: &[Cache::ITLB],
    named: &[Named::new("mem-loads-aux", MEM_LOADS_AUX as u64)],
    transactional: &[haswell::RTM, icelake::RTM_CAPACITY],
    ..ARCHITECTURAL
};
