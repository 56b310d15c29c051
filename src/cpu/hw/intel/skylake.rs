// SPDX-License-Identifier: GPL-2.0

//! Skylake, and its successors up to Comet Lake and Cooper Lake.

use super::kind::{Events::*, Kind, ARCHITECTURAL, LOW_FOUR};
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

pub(super) const KIND: Kind = Kind {
    name: "skylake",
    constraints: &[
        (Code(0x01c0), 1 << 1),
        (Selects(0xc6, 0xc6), LOW_FOUR),
        (Selects(0xcd, 0xcd), LOW_FOUR),
        (Selects(0xd0, 0xd2), LOW_FOUR),
    ],
    extra_register: &[0x01b7, 0x01bb, 0x01c6, 0x01cd],
    cache: CACHE,
    ..ARCHITECTURAL
};
