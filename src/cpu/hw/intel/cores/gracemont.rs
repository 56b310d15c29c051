// SPDX-License-Identifier: GPL-2.0

//! Gracemont: Alder Lake-N, and the E-cores of Alder Lake and Raptor Lake.

use super::{
    kind::{last_level, Events::Code, Kind, Sampling, FIRST_FIXED, FIXED_ALIASES},
    sources::{self, Accesses::*},
    tremont,
};
use crate::counter::CounterMask;

pub(super) const SAMPLING: Sampling = Sampling {
    constraints: &[(Code(0x05d0), 0b11)],
    shortest_unbiased_period: 128,
    accesses: &[(Code(0x05d0), TimedLoads), (Code(0x06d0), TimedStores)],
    sources: &sources::GRACEMONT,
    times_instructions: true,
    named: Some([0x05d0, 0x06d0]),
    ..tremont::SAMPLING
};

pub(super) const KIND: Kind = Kind {
    name: "gracemont",
    counters: CounterMask::new(0x3f, 0x7),
    has_general_ref_cycles: true,
    fixed: &[FIRST_FIXED, FIXED_ALIASES],
    off_core: tremont::off_core(0x3_f03f_ffff_ffff, &last_level(0x3f_8440_0000)),
    load_latency: Some(0x05d0),
    lbr_depth: 0,
    sampling: Some(SAMPLING),
    ..tremont::KIND
};
