// SPDX-License-Identifier: GPL-2.0

//! Nova Lake: Coyote Cove, which counts as Panther Cove does, with Arctic Wolf.

use super::{
    crestmont, darkmont, diamond_rapids,
    kind::{beyond_module, Events::*, Kind, OffModule, Sampling, LOW_FOUR},
    sources,
};

const MISS: u64 = 0xff_03f0_0000_0000;

pub(super) const KIND: Kind = Kind {
    name: "novalake_hybrid",
    off_module: Some(OffModule {
        cache: &beyond_module(MISS, 0),
        ..diamond_rapids::OFF_MODULE
    }),
    ..diamond_rapids::KIND
};

pub(super) const ATOM: Kind = Kind {
    name: KIND.name,
    constraints: &[
        (Code(0x0175), 1 << 0),
        (Code(0x0275), 1 << 1),
        (Code(0x01b7), LOW_FOUR),
        (Code(0x02b7), LOW_FOUR),
        (Code(0x04b7), LOW_FOUR),
        (Code(0x08b7), LOW_FOUR),
        (Code(0x21d3), 1 << 0),
        (Code(0x22d3), 1 << 0),
    ],
    off_core: None,
    off_module: Some(OffModule {
        events: &[0xb7],
        bits: 0xc0ff_ffff_ffff_ffff,
        follows_counter: true,
        cache: &beyond_module(MISS, 1 << 3),
    }),
    sampling: Some(Sampling {
        constraints: &[],
        sources: &sources::ARCTIC_WOLF,
        ..crestmont::SAMPLING
    }),
    ..darkmont::KIND
};
