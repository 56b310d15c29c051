// SPDX-License-Identifier: GPL-2.0

//! Intel's architectural performance monitoring.

// Each of these uses only those above it.
mod regs;

mod cores;

mod product;

mod selects;

mod sides;

mod extra;

mod topdown;

mod reload;

mod config;

mod counters;

mod features;

mod lbr;

mod pebs;

mod part;

mod events;

mod vendor;

#[cfg(CONFIG_KUNIT = "y")]
mod tests;

pub(in crate::cpu) use part::Intel;
