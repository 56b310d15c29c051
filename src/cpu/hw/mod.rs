// SPDX-License-Identifier: GPL-2.0

//! The core PMU's hardware. Nothing here knows of perf's events, beyond their attributes.

// Each of these uses only those above it.
mod registers;

mod select;

mod refusal;

mod toggle;

pub(super) mod probe;

mod counters;

mod events;

pub(super) mod lbr;

mod precise;

mod vendor;

mod encode;

pub(super) mod trial;

#[cfg(CONFIG_KUNIT = "y")]
mod script;

mod amd;

mod intel;

pub(super) mod late;

mod lvtpc;

pub(super) mod bank;

#[cfg(CONFIG_KUNIT = "y")]
mod tests;

pub(super) use amd::Amd;
pub(super) use counters::{Config, Counters, GeneralRegisters, Reading, BRANCHES_FROZEN};
pub(super) use events::{Code, Encoding, Events, PeriodRange};
pub(super) use intel::Intel;
pub(super) use precise::{Counts, Coverage, Lookup, Loss, Precise, Record};
pub(super) use refusal::Refusal;
pub(super) use registers::Registers;
pub(super) use toggle::Toggle;
pub(super) use vendor::{CounterState, PreciseState, Vendor, Wanted};
