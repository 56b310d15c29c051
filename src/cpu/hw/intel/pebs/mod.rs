// SPDX-License-Identifier: GPL-2.0

//! Precise event-based sampling.

// Each of these uses only those above it.
mod record;

mod offer;

mod precise;

pub(super) use offer::Pebs;
