// SPDX-License-Identifier: GPL-2.0

//! AMD Zen, and Hygon.

// Each of these uses only those above it.
mod regs;

mod cores;

mod lbr;

mod part;

mod pmu;

pub(in crate::cpu) use part::Amd;
