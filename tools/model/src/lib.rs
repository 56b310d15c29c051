// SPDX-License-Identifier: GPL-2.0

//! A model of x86 performance monitoring hardware.
//!
//! This crate is the devices; `plugin/` connects them to QEMU. It shares no code with
//! the driver, and the kernel's C drivers must work on it unmodified.

#![forbid(unsafe_code)]

pub mod activity;
mod control;
pub mod cpu;
mod cpuid;
pub mod decode;
mod effect;
mod journal;
pub mod machine;
mod noise;
pub mod outcomes;
pub mod pci;
mod pmu;
mod replay;
mod siblings;
pub mod simulation;
mod smm;
mod stepping;
pub mod stream;
pub mod system;
mod tally;
mod transit;
mod trap;
mod uncore;

pub use tally::Notice;

/// The access raises a general protection fault.
#[derive(Debug, PartialEq, Eq)]
pub struct Fault;
