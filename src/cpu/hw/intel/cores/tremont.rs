// SPDX-License-Identifier: GPL-2.0

//! Tremont: Snow Ridge, Elkhart Lake and Jasper Lake.

use super::kind::{last_level, Kind, OffCore, Sampling, Topdown, ARCHITECTURAL, BASIC_SAMPLING};
use crate::sys::perf::Cache;

/// The off-core response events of an Atom whose registers have these bits.
pub(super) const fn off_core(bits: u64, cache: &'static [(Cache, u64)]) -> Option<OffCore> {
    /// Counts the cycles for which requests are outstanding. Only the first register can.
    const LATENCY: u64 = 1 << 63;
    Some(OffCore {
        codes: [0x01b7, 0x02b7],
        bits: [bits | LATENCY, bits],
        cache,
    })
}

pub(super) const SAMPLING: Sampling = Sampling {
    unbiased: 1 << 0,
    unbiased_fixed: 1 << 0,
    ..BASIC_SAMPLING
};

pub(super) const KIND: Kind = Kind {
    // The built-in driver spells only this one with a capital.
    name: "Tremont",
    off_core: off_core(0xf_f0ff_ffff_9fff, &last_level(0x3f_0400_0000)),
    topdown: Topdown::Categories([0x00c2, 0x0673, 0x0071, 0x0074]),
    lbr_depth: 32,
    sampling: Some(SAMPLING),
    cache: &[
        (Cache::L1D, 0x81d0),
        (Cache::L1D.writes(), 0x82d0),
        (Cache::L1I, 0x0380),
        (Cache::L1I.misses(), 0x0280),
        (Cache::DTLB, 0x81d0),
        (Cache::DTLB.misses(), 0x0e08),
        (Cache::DTLB.writes(), 0x82d0),
        (Cache::DTLB.writes().misses(), 0x0e49),
        (Cache::ITLB.misses(), 0x0481),
        (Cache::BPU, 0x00c4),
        (Cache::BPU.misses(), 0x00c5),
    ],
    meaningless_cache: &[Cache::ITLB],
    ..ARCHITECTURAL
};
