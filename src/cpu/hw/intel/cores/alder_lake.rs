// SPDX-License-Identifier: GPL-2.0

//! Alder Lake and Raptor Lake: Golden Cove or Raptor Cove, with Gracemont.

use super::{
    gracemont,
    kind::{last_level, Kind, OffCore, Sampling, Topdown},
    sapphire_rapids, sources,
};
use crate::counter::CounterMask;

pub(super) const SAMPLING: Sampling = Sampling {
    sources: &sources::GOLDEN_COVE,
    ..sapphire_rapids::SAMPLING
};

pub(super) const KIND: Kind = Kind {
    name: "alderlake_hybrid",
    counters: CounterMask::new(0xff, 0xf),
    off_core: Some(OffCore {
        cache: &last_level(0x3f_bfc0_0000),
        ..sapphire_rapids::OFF_CORE
    }),
    sampling: Some(SAMPLING),
    ..sapphire_rapids::KIND
};

pub(super) const ATOM: Kind = Kind {
    name: KIND.name,
    topdown: Topdown::Categories([0x00c2, 0x0073, 0x0071, 0x0074]),
    ..gracemont::KIND
};

pub(super) const RAPTOR_LAKE: Kind = Kind {
    hides_metrics: true,
    ..KIND
};

/// Raptor Cove alone. The built-in driver does not list it.
pub(super) const BARTLETT_LAKE: Kind = Kind {
    name: "bartlettlake",
    ..KIND
};
