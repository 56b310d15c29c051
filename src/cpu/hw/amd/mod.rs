// SPDX-License-Identifier: GPL-2.0

//! AMD Zen.

// Each of these uses only those above it.
mod regs;

mod kinds;

mod pmu;

pub(in crate::cpu) use pmu::Amd;
