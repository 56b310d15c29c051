// SPDX-License-Identifier: GPL-2.0

//! The model's part of a saved guest.
//!
//! The hardware's state follows from what the CPUs have run and written, so that is what is saved,
//! and a new register needs no code here. A test's requests are not saved, nor interrupts on their way.

use crate::activity::Activity;
use crate::pci::Address;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub(crate) enum Step {
    /// A CPU's totals have come this far, by mode.
    Run(usize, Box<[Activity; 2]>),
    Msr(usize, u32, u64),
    IbsEntry(usize, u32),
    Config(Address, u32),
    Store(u64, u64),
    PowerLoss,
}
