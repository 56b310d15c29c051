// SPDX-License-Identifier: GPL-2.0

//! Broadwell.

use super::{
    haswell,
    kind::{demand_requests, Events::*, Kind, OffCore, LOW_FOUR},
};

pub(super) const KIND: Kind = Kind {
    name: "broadwell",
    constraints: &[
        (Code(0x0148), 1 << 2),
        (Including(0x08a3), 1 << 2),
        (Selects(0xcd, 0xcd), LOW_FOUR),
        (Selects(0xd0, 0xd2), LOW_FOUR),
    ],
    // With SMT off there are eight, but with the kernel left out the upper four count nothing.
    user_only: LOW_FOUR,
    off_core: Some(OffCore {
        cache: &demand_requests([0x1_0000, 0x1f_bc00_0000, 0x1f_8400_0000, 0x1f_b800_0000]),
        ..haswell::OFF_CORE
    }),
    leak_to_sibling: None,
    // Errata BDM11 and BDM55.
    period_floors: &[(Code(0x01c0), 128, 0x3f)],
    doubles_aborts: false,
    ..haswell::KIND
};
