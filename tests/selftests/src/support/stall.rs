// SPDX-License-Identifier: GPL-2.0

//! Telling a failure that a busy host has caused from one of the driver's.
//!
//! The model counts in instructions, but the driver waits for a late NMI, and charges its throttle,
//! by the clock. So a host that deschedules a CPU can make a sound driver disown an NMI, or stretch
//! a period that is long.

use super::{driver::Stats, model, os};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::OnceLock;

/// The overdue NMIs and the throttles when the test called [`rerun_if_stalled`].
static AT_START: OnceLock<(u64, u64)> = OnceLock::new();
static WAS_THROTTLED: AtomicBool = AtomicBool::new(false);

fn throttles() -> u64 {
    Stats::try_now().map_or(0, |stats| stats.get("throttles"))
}

/// For a test that needs each NMI in time, and each period as it has asked. If it fails after either
/// was not so, it runs again, a few times at most. It must pass in the end.
pub fn rerun_if_stalled() {
    AT_START.get_or_init(|| (model::overdue_nmis(), throttles()));
}

/// To be called as a test fails, before it reloads the module and so clears the statistics.
pub fn note_failure() {
    if let Some(&(_, before)) = AT_START.get() {
        WAS_THROTTLED.fetch_or(![0, before].contains(&throttles()), Relaxed);
    }
}

/// Whether the test that has just failed should run again.
pub fn explains_failure() -> bool {
    AT_START.get().is_some_and(|&(overdue, _)| {
        // The model judges an interrupt when the CPU next halts.
        os::sleep_ms(20);
        WAS_THROTTLED.load(Relaxed) || model::overdue_nmis() != overdue
    })
}
