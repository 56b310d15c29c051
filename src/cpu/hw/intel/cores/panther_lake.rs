// SPDX-License-Identifier: GPL-2.0

//! Panther Lake and Wildcat Lake: Cougar Cove with Darkmont, which count as Lunar Lake's cores do.

use super::{darkmont, kind::Kind, lunar_lake};

pub(super) const KIND: Kind = Kind {
    name: "pantherlake_hybrid",
    ..lunar_lake::KIND
};

pub(super) const ATOM: Kind = Kind {
    name: KIND.name,
    sampling: darkmont::KIND.sampling,
    ..lunar_lake::ATOM
};
