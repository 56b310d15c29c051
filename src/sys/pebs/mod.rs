// SPDX-License-Identifier: GPL-2.0

//! The memory that a CPU writes its PEBS records to, and the registers that make it do so.
//!
//! Whoever uses these must have the counters reserved, or the built-in driver may point the CPU at
//! memory of its own.

// Each of these uses only those above it.
mod window;

pub(crate) mod configuration;

mod buffer;

pub(crate) use buffer::{is_available, turn_off, Buffer, Interface};
