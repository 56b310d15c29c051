// SPDX-License-Identifier: GPL-2.0

//! The uncore's registers.

// Each of these uses only those above it.
pub(super) mod space;

pub(super) mod platform;

pub(super) mod upi;

pub(super) mod pmon;

pub(super) mod box_type;
