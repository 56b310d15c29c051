// SPDX-License-Identifier: GPL-2.0

//! AMD Zen, and Hygon.

// Each of these uses only those above it.
mod regs;

mod cores;

mod lbr;

mod counters;

mod part;

mod events;

mod vendor;

#[cfg(CONFIG_KUNIT = "y")]
mod tests;

pub(in crate::cpu) use part::Amd;
