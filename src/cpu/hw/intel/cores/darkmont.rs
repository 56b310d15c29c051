// SPDX-License-Identifier: GPL-2.0

//! Darkmont: Clearwater Forest. It has the PMU of Skymont, which came first in Lunar Lake.

use super::{
    crestmont,
    kind::{last_level, Kind, Sampling, Topdown, FIRST_FIXED, FIXED_ALIASES},
    tremont,
};
use crate::counter::CounterMask;

pub(super) const KIND: Kind = Kind {
    name: "darkmont",
    // There are no slots, and so no fixed counter 3.
    counters: CounterMask::new(0xff, 0x77),
    fixed: &[
        FIRST_FIXED,
        FIXED_ALIASES,
        &[
            (0x0073, 4),
            (0x0500, 4),
            (0x019c, 5),
            (0x0600, 5),
            (0x02c2, 6),
            (0x0700, 6),
        ],
    ],
    off_core: tremont::off_core(crestmont::OFF_CORE_BITS, &last_level(0x33f_bfc0_0000)),
    topdown: Topdown::Categories([0x02c2, 0x0073, 0x019c, 0x02a4]),
    sampling: Some(Sampling {
        constraints: &[],
        ..crestmont::SAMPLING
    }),
    ..crestmont::KIND
};
