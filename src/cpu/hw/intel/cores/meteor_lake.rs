// SPDX-License-Identifier: GPL-2.0

//! Meteor Lake and Arrow Lake-U: Redwood Cove with Crestmont.

use super::{
    alder_lake, crestmont, granite_rapids,
    kind::{Kind, Sampling},
};

pub(super) const SAMPLING: Sampling = Sampling {
    loads_companion: None,
    ..alder_lake::SAMPLING
};

pub(super) const KIND: Kind = Kind {
    name: "meteorlake_hybrid",
    front_end: granite_rapids::KIND.front_end,
    hides_metrics: true,
    sampling: Some(SAMPLING),
    named: &[],
    ..alder_lake::KIND
};

pub(super) const ATOM: Kind = Kind {
    name: KIND.name,
    topdown: alder_lake::ATOM.topdown,
    ..crestmont::KIND
};

/// In Arrow Lake-U.
pub(super) const REFRESH: Kind = Kind {
    hides_metrics: false,
    ..KIND
};
