// SPDX-License-Identifier: GPL-2.0

//! Gracemont: Alder Lake-N, and the E-cores of Alder Lake and Raptor Lake.

use super::{
    kind::{last_level, Kind},
    tremont,
};
use crate::counter::CounterMask;

pub(super) const KIND: Kind = Kind {
    name: "gracemont",
    counters: CounterMask::new(0x3f, 0x7),
    has_general_ref_cycles: true,
    fixed: &[
        (0x00c0, 0),
        (0x0100, 0),
        (0x003c, 1),
        (0x0200, 1),
        (0x013c, 2),
        (0x0300, 2),
    ],
    off_core: tremont::off_core(0x3_f03f_ffff_ffff, &last_level(0x3f_8440_0000)),
    load_latency: Some(0x05d0),
    ..tremont::KIND
};
