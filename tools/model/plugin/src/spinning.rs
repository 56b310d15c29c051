// SPDX-License-Identifier: GPL-2.0

//! Gives the host's core away while a CPU spins, as a hypervisor's exit on `pause` does.
//!
//! The CPU that it waits for may be one that the host is not running. Without this, each waiter for a queued
//! lock would spin through its whole time slice, and a guest with many CPUs would stall for minutes.

use std::cell::Cell;
use std::time::Duration;

/// How many times in a row a CPU runs `pause` before its first nap, and between two.
const PATIENCE: u32 = 256;
const BETWEEN_NAPS: u32 = 32;

const NAP: Duration = Duration::from_micros(50);

thread_local! {
    static PAUSES: Cell<u32> = const { Cell::new(0) };
}

/// This thread's CPU runs `pause` in kernel mode.
pub fn pause() {
    if PAUSES.replace(PAUSES.get() + 1) == PATIENCE {
        PAUSES.set(PATIENCE - BETWEEN_NAPS);
        std::thread::sleep(NAP);
    }
}

/// It has done something else.
pub fn end() {
    PAUSES.set(0);
}
