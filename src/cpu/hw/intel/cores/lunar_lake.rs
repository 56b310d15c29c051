// SPDX-License-Identifier: GPL-2.0

//! Lunar Lake: Lion Cove with Skymont.

use super::{
    crestmont, darkmont,
    kind::{last_level, Events::*, Kind, OffCore, Sampling, ANY, LOW_FOUR},
    meteor_lake, sapphire_rapids,
    sources::{self, Accesses::*},
    tremont,
};
use crate::counter::CounterMask;

pub(super) const OFF_CORE: OffCore = OffCore {
    bits: [0xfff_ffff_ffff; 2],
    cache: &last_level(0x9e7_fa00_0000),
    ..sapphire_rapids::OFF_CORE
};

pub(super) const SAMPLING: Sampling = Sampling {
    constraints: &[(Code(0x012a), 1 << 0), (Code(0x012b), 1 << 0)],
    accesses: &[(Code(0x01cd), TimedLoads), (Code(0x02cd), TimedStores)],
    sources: &sources::LION_COVE,
    ..meteor_lake::SAMPLING
};

pub(super) const KIND: Kind = Kind {
    name: "lunarlake_hybrid",
    counters: CounterMask::new(0x3ff, 0xf),
    constraints: &[
        (Selects(0x20, 0x20), LOW_FOUR),
        (Code(0x0148), 1 << 2),
        (Code(0x0175), 1 << 2),
        (Code(0x08a3), 1 << 2),
        (Code(0x0ca3), 1 << 2),
        (Code(0x04a4), 1 << 0),
        (Code(0x08a4), 1 << 0),
        (Code(0x10a4), 1 << 3),
        (Code(0x01b1), 1 << 3),
        (Code(0x01cd), !0b11),
        (Code(0x02cd), 0b11),
        (Code(0x87d0), ANY),
        (Selects(0xd0, 0xdf), LOW_FOUR),
    ],
    off_core: Some(OFF_CORE),
    front_end: &[
        (0x02c6, 0x9),
        (0x03c6, 0x7f_ff1f),
        (0x40ad, 0xf),
        (0x04c2, 0x8),
    ],
    sampling: Some(SAMPLING),
    ..meteor_lake::REFRESH
};

pub(super) const ATOM: Kind = Kind {
    name: KIND.name,
    sampling: Some(crestmont::SAMPLING),
    off_core: tremont::off_core(crestmont::OFF_CORE_BITS, &last_level(0x13f_bfc0_0000)),
    ..darkmont::KIND
};
