// SPDX-License-Identifier: GPL-2.0

//! What differs between Intel's microarchitectures. An event's code is its unit mask and its event
//! select, as in the low 16 bits of `config`.

use crate::sys::perf::Cache;

/// Some events.
#[derive(Clone, Copy)]
pub(super) enum Events {
    Code(u16),
    /// Every unit mask of these event selects, inclusive.
    Selects(u8, u8),
    /// This event select with at least these bits of unit mask.
    Including(u16),
    All,
}

use Events::{All, Code, Including, Selects};

impl Events {
    pub(super) fn contains(self, code: u16) -> bool {
        let select = code as u8;
        match self {
            Code(own) => code == own,
            Selects(first, last) => (first..=last).contains(&select),
            Including(own) => select == own as u8 && code & own == own,
            All => true,
        }
    }
}

/// In each list, the first entry that matches applies.
pub(super) struct Model {
    pub(super) name: &'static str,
    /// The code of `ref-cycles`.
    pub(super) ref_cycles: u64,
    /// Codes that a fixed counter can count, and its number. One with event select 0 is only
    /// perf's name for that counter, and means nothing to the others.
    pub(super) fixed: &'static [(u16, u32)],
    /// Events that work only on the general counters in a mask.
    pub(super) restricted: &'static [(Events, u32)],
    /// Events that take part of their configuration from another register.
    pub(super) extra_register: &'static [u16],
    /// Events that add to the other thread's counters.
    pub(super) leak_to_sibling: Option<Events>,
    /// The shortest period of some events, and its low bits that must be 0.
    pub(super) period_floors: &'static [(Events, u64, u64)],
    pub(super) cache: &'static [(Cache, u64)],
}

/// What a model that is not listed is trusted with.
pub(super) const ARCHITECTURAL: Model = Model {
    name: "unlisted",
    ref_cycles: 0x0300,
    fixed: &[(0x00c0, 0), (0x003c, 1), (0x0300, 2)],
    restricted: &[],
    extra_register: &[],
    leak_to_sibling: None,
    period_floors: &[],
    cache: &[],
};

const LOW_FOUR: u32 = 0x0f;

const HASWELL: Model = Model {
    name: "haswell",
    restricted: &[
        (Code(0x0148), 1 << 2),
        (Code(0x01c0), 1 << 1),
        (Code(0x04a3), LOW_FOUR),
        (Code(0x08a3), 1 << 2),
        (Code(0x0ca3), 1 << 2),
        (Selects(0xcd, 0xcd), 1 << 3),
        (Selects(0xd0, 0xd3), LOW_FOUR),
    ],
    extra_register: &[0x01b7, 0x01bb, 0x01cd],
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
    ..ARCHITECTURAL
};

const BROADWELL: Model = Model {
    name: "broadwell",
    restricted: &[
        (Code(0x0148), 1 << 2),
        (Including(0x08a3), 1 << 2),
        (Selects(0xcd, 0xcd), LOW_FOUR),
        (Selects(0xd0, 0xd2), LOW_FOUR),
    ],
    leak_to_sibling: None,
    // Errata BDM11 and BDM55.
    period_floors: &[(Code(0x01c0), 128, 0x3f)],
    ..HASWELL
};

const SKYLAKE_CACHE: &[(Cache, u64)] = &[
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

const SKYLAKE: Model = Model {
    name: "skylake",
    restricted: &[
        (Code(0x01c0), 1 << 1),
        (Selects(0xc6, 0xc6), LOW_FOUR),
        (Selects(0xcd, 0xcd), LOW_FOUR),
        (Selects(0xd0, 0xd2), LOW_FOUR),
    ],
    extra_register: &[0x01b7, 0x01bb, 0x01c6, 0x01cd],
    cache: SKYLAKE_CACHE,
    ..ARCHITECTURAL
};

const ICELAKE: Model = Model {
    name: "icelake",
    fixed: &[
        (0x00c0, 0),
        (0x01c0, 0),
        (0x0100, 0),
        (0x003c, 1),
        (0x0200, 1),
        (0x0300, 2),
        (0x0400, 3),
    ],
    restricted: &[
        (Code(0x04a3), u32::MAX),
        (Code(0x10a3), u32::MAX),
        (Code(0x14a3), u32::MAX),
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
    cache: SKYLAKE_CACHE.split_at(1).1,
    ..SKYLAKE
};

const SAPPHIRE_RAPIDS: Model = Model {
    name: "sapphire_rapids",
    // The general counters can count this one too.
    ref_cycles: 0x013c,
    fixed: &[
        (0x00c0, 0),
        (0x0100, 0),
        (0x003c, 1),
        (0x0200, 1),
        (0x013c, 2),
        (0x0300, 2),
        (0x0400, 3),
    ],
    restricted: &[
        (Selects(0x2e, 0x2e), u32::MAX),
        (Selects(0x3c, 0x3c), u32::MAX),
        (Selects(0x01, 0x8f), LOW_FOUR),
        (Code(0x01a3), LOW_FOUR),
        (Code(0x02a3), LOW_FOUR),
        (Code(0x05a3), LOW_FOUR),
        (Code(0x06a3), LOW_FOUR),
        (Code(0x08a3), LOW_FOUR),
        (Code(0x0ca3), LOW_FOUR),
        (Code(0x04a4), 1 << 0),
        (Code(0x08a4), 1 << 0),
        (Code(0x02cd), 1 << 0),
        (Selects(0xce, 0xce), 1 << 0),
        (Selects(0xd0, 0xdf), LOW_FOUR),
    ],
    extra_register: &[0x012a, 0x012b, 0x40ad, 0x04c2, 0x01c6, 0x01cd],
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
    ..ARCHITECTURAL
};

/// The allow-list.
pub(super) fn find(family: u32, model: u32) -> Option<&'static Model> {
    Some(match (family, model) {
        (6, 0x3c | 0x3f | 0x45 | 0x46) => &HASWELL,
        (6, 0x3d | 0x47 | 0x4f | 0x56) => &BROADWELL,
        // With Kaby, Coffee, Comet, Cascade and Cooper Lake.
        (6, 0x4e | 0x55 | 0x5e | 0x8e | 0x9e | 0xa5 | 0xa6) => &SKYLAKE,
        // With Tiger and Rocket Lake.
        (6, 0x6a | 0x6c | 0x7d | 0x7e | 0x8c | 0x8d | 0xa7) => &ICELAKE,
        // With Emerald Rapids.
        (6, 0x8f | 0xcf) => &SAPPHIRE_RAPIDS,
        _ => return None,
    })
}
