// SPDX-License-Identifier: GPL-2.0

//! Haswell.

use super::kind::{Events::*, Kind, ARCHITECTURAL, LOW_FOUR};
use crate::sys::perf::Cache;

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
