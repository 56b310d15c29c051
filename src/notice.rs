// SPDX-License-Identifier: GPL-2.0

//! Lines for the kernel's log that a user or the hardware could otherwise flood it with.

use crate::sys::{irq_work::IrqWork, local::Local, x86};
use kernel::{prelude::*, time::NSEC_PER_SEC};

/// How often a line may be logged.
pub(crate) struct Pace {
    /// The least time from one line to the next, in nanoseconds.
    quiet: u64,
    /// When it was last logged. To begin with, that is further from any time than `quiet`.
    logged: Local<u64>,
}

impl Pace {
    fn new(quiet: u64) -> Self {
        Self {
            quiet,
            logged: Local::new(u64::MAX),
        }
    }

    /// At most every 10 seconds.
    pub(crate) fn recurring() -> Self {
        Self::new(10 * NSEC_PER_SEC as u64)
    }

    /// Whether the line may be logged now. If so, the caller must.
    pub(crate) fn allows(&self) -> bool {
        let now = x86::clock();
        // The clock can go back in system sleep.
        let is_time = now.abs_diff(self.logged.get()) >= self.quiet;
        if is_time {
            self.logged.set(now);
        }
        is_time
    }
}

/// A line for the log. It is printed from an interrupt of its own, so it can be given in an NMI and
/// under perf's locks.
#[pin_data]
pub(crate) struct Notice {
    pace: Pace,
    #[pin]
    print: IrqWork,
}

impl Notice {
    fn new(pace: Pace, print: fn()) -> impl PinInit<Self> {
        pin_init!(Self { pace, print <- IrqWork::new(print) })
    }

    /// One that is printed once for each load of the module.
    pub(crate) fn once(print: fn()) -> impl PinInit<Self> {
        Self::new(Pace::new(u64::MAX / 2), print)
    }

    /// One that is printed at most every 10 seconds.
    pub(crate) fn recurring(print: fn()) -> impl PinInit<Self> {
        Self::new(Pace::recurring(), print)
    }

    /// Has the line printed, unless it is too soon for that.
    #[cold]
    pub(crate) fn give(&self) {
        if self.pace.allows() {
            self.print.queue();
        }
    }
}
