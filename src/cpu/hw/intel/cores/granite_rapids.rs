// SPDX-License-Identifier: GPL-2.0

//! Granite Rapids, whose core is Redwood Cove.

use super::{
    kind::{Kind, Sampling},
    sapphire_rapids,
};

pub(super) const KIND: Kind = Kind {
    name: "granite_rapids",
    front_end: &[
        (0x02c6, 0x9),
        (0x03c6, 0x7f_ff1f),
        (0x40ad, 0x7),
        (0x04c2, 0x8),
    ],
    sampling: Some(Sampling {
        loads_companion: None,
        ..sapphire_rapids::SAMPLING
    }),
    named: &[],
    ..sapphire_rapids::KIND
};
