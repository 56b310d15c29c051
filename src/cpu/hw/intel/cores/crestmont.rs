// SPDX-License-Identifier: GPL-2.0

//! Crestmont: Sierra Forest and Grand Ridge, and the E-cores of Meteor Lake.

use super::{
    gracemont,
    kind::{last_level, Kind, Sampling, Topdown},
    sources, tremont,
};
use crate::counter::CounterMask;

pub(super) const OFF_CORE_BITS: u64 = 0xf_f3ff_ffff_ffff;

pub(super) const SAMPLING: Sampling = Sampling {
    unbiased: 0b11,
    sources: &sources::CRESTMONT,
    ..gracemont::SAMPLING
};

pub(super) const KIND: Kind = Kind {
    name: "crestmont",
    counters: CounterMask::new(0xff, 0x7),
    off_core: tremont::off_core(OFF_CORE_BITS, &last_level(0x3f_bfc0_0000)),
    snoop: Some([0x0127, 0x0227]),
    topdown: Topdown::Categories([0x0072, 0x0073, 0x0071, 0x0074]),
    sampling: Some(SAMPLING),
    ..gracemont::KIND
};
