// SPDX-License-Identifier: GPL-2.0

//! Lines for the kernel's log that a user or the hardware could otherwise flood it with.

use crate::sys::{irq_work::IrqWork, local::Local, x86};
use kernel::{prelude::*, time::NSEC_PER_SEC};

/// A line for the log. It is printed from an interrupt of its own, so it can be given in an NMI and
/// under perf's locks.
#[pin_data]
pub(crate) struct Notice {
    /// The least time from one line to the next, in nanoseconds.
    quiet: u64,
    /// When it was last given. To begin with, that is further from any time than `quiet`.
    given: Local<u64>,
    #[pin]
    print: IrqWork,
}

impl Notice {
    fn new(quiet: u64, print: fn()) -> impl PinInit<Self> {
        pin_init!(Self { quiet, given: Local::new(u64::MAX), print <- IrqWork::new(print) })
    }

    /// One that is printed once for each load of the module.
    pub(crate) fn once(print: fn()) -> impl PinInit<Self> {
        Self::new(u64::MAX / 2, print)
    }

    /// One that is printed at most every 10 seconds.
    pub(crate) fn recurring(print: fn()) -> impl PinInit<Self> {
        Self::new(10 * NSEC_PER_SEC as u64, print)
    }

    /// Has the line printed, unless it is too soon for that.
    #[cold]
    pub(crate) fn give(&self) {
        let now = x86::clock();
        // The clock can go back in system sleep.
        if now.abs_diff(self.given.get()) >= self.quiet {
            self.given.set(now);
            self.print.queue();
        }
    }
}
