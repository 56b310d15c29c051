// SPDX-License-Identifier: GPL-2.0

//! What user space asks of the kernel and of the CPU: perf events and their samples, the kernel's
//! log, and CPUID.
//!
//! The `rpmu` command and the selftests share this crate. It has no code in common with the driver
//! or the model, so a test can take its expectations from it.

pub mod cpuid;
pub mod event;
pub mod kmsg;
pub mod reading;
pub mod ring;
pub mod sample;

use std::io;

/// The result of a system call that sets `errno`.
pub fn check<T: PartialOrd + Default>(result: T) -> io::Result<T> {
    match result < T::default() {
        true => Err(io::Error::last_os_error()),
        false => Ok(result),
    }
}
