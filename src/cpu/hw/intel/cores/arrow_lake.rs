// SPDX-License-Identifier: GPL-2.0

//! Arrow Lake: the cores of Lunar Lake. Arrow Lake-H has those of Meteor Lake's Atom too.

use super::{
    kind::{last_level, Kind, OffCore},
    lunar_lake, meteor_lake,
};

pub(super) const KIND: Kind = Kind {
    name: "arrowlake_hybrid",
    off_core: Some(OffCore {
        cache: &last_level(0xfe7_f800_0000),
        ..lunar_lake::OFF_CORE
    }),
    ..lunar_lake::KIND
};

pub(super) const ATOM: Kind = Kind {
    name: KIND.name,
    ..lunar_lake::ATOM
};

pub(super) const H: Kind = Kind {
    name: "arrowlake_h_hybrid",
    ..KIND
};

pub(super) const H_ATOM: Kind = Kind {
    name: H.name,
    ..ATOM
};

pub(super) const H_LOW_POWER: Kind = Kind {
    name: H.name,
    ..meteor_lake::ATOM
};
