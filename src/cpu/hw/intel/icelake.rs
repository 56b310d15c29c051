// SPDX-License-Identifier: GPL-2.0

//! Ice Lake, Tiger Lake and Rocket Lake.

use super::{
    kind::{Events::*, Kind, ANY, LOW_FOUR},
    skylake,
};

pub(super) const KIND: Kind = Kind {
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
    constraints: &[
        (Code(0x04a3), ANY),
        (Code(0x10a3), ANY),
        (Code(0x14a3), ANY),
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
    cache: skylake::KIND.cache.split_at(1).1,
    ..skylake::KIND
};
