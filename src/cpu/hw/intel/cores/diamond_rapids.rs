// SPDX-License-Identifier: GPL-2.0

//! Diamond Rapids, whose core is Panther Cove.

use super::{
    kind::{beyond_module, Events::*, Kind, OffModule, Sampling, LOW_FOUR},
    lunar_lake, sources,
};
use crate::counter::CounterMask;
use crate::sys::perf::Cache;

pub(super) const OFF_MODULE: OffModule = OffModule {
    events: &[0x2a, 0x4f, 0xd6],
    bits: 0x40ff_ffff_0000_ffff,
    follows_counter: false,
    cache: &beyond_module(0xff_fff0_0000_0000, 0),
};

pub(super) const KIND: Kind = Kind {
    name: "panthercove",
    counters: CounterMask::new(0xff, 0xf),
    constraints: &[
        (Selects(0x20, 0x20), LOW_FOUR),
        (Code(0x0446), LOW_FOUR),
        (Code(0x0846), LOW_FOUR),
        (Code(0x0847), LOW_FOUR),
        (Code(0x0148), LOW_FOUR),
        (Code(0x0275), LOW_FOUR),
        (Code(0x0176), LOW_FOUR),
        (Selects(0x79, 0x79), LOW_FOUR),
        (Code(0x04a4), 1 << 0),
        (Code(0x08a4), 1 << 0),
        (Code(0x01b1), 1 << 3),
        (Code(0x01b2), LOW_FOUR),
        (Code(0x02b2), LOW_FOUR),
        (Code(0x01cd), !0b11),
        (Code(0x02cd), 0b11),
        (Selects(0xce, 0xce), 1 << 0),
        (Selects(0xd0, 0xd1), LOW_FOUR),
        (Selects(0xd4, 0xd4), LOW_FOUR),
        (Selects(0xd6, 0xd6), LOW_FOUR),
        (Selects(0xdf, 0xdf), LOW_FOUR),
    ],
    off_core: None,
    off_module: Some(OFF_MODULE),
    sampling: Some(Sampling {
        constraints: &[],
        sources: &sources::PANTHER_COVE,
        ..lunar_lake::SAMPLING
    }),
    meaningless_cache: &[Cache::ITLB, Cache::NODE, Cache::NODE.misses()],
    ..lunar_lake::KIND
};
