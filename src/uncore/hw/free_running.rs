// SPDX-License-Identifier: GPL-2.0

//! The free-running counters of an IIO stack, which can only be read.

use crate::sys::msr::Msr;

/// The event code of every free-running counter, and of no other.
pub(in crate::uncore) const EVENT: u8 = 0xff;
/// The umask of a stack's clock.
pub(in crate::uncore) const CLOCK: u8 = 0x10;
/// The clock, and two counters for each of eight ports.
pub(in crate::uncore) const COUNTERS: usize = 17;

/// The number of an IIO stack's PMU on its die. The stack's own ID can differ.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::uncore) struct Stack(pub(in crate::uncore) u8);

#[derive(Clone, Copy)]
pub(in crate::uncore) struct FreeRunning {
    pub(in crate::uncore) width: u32,
    /// The address of the counter with a umask.
    pub(in crate::uncore) address: fn(Stack, u8) -> Option<u32>,
    pub(in crate::uncore) events: &'static [Ports],
    /// MiB for each count of a bandwidth event.
    pub(in crate::uncore) scale: &'static str,
}

impl FreeRunning {
    /// The register that an event reads.
    pub(in crate::uncore) fn counter(&self, stack: Stack, config: u64) -> Option<Msr> {
        Msr::new((self.address)(stack, config.to_le_bytes()[1])?)
    }
}

/// A free-running event for each port of a stack.
pub(in crate::uncore) struct Ports {
    /// The port's number follows.
    pub(in crate::uncore) name: &'static str,
    pub(in crate::uncore) count: u8,
    pub(in crate::uncore) first_umask: u8,
    pub(in crate::uncore) umask_step: u8,
    pub(in crate::uncore) is_bandwidth: bool,
}

impl Ports {
    pub(in crate::uncore) const fn bandwidth(
        name: &'static str,
        count: u8,
        first_umask: u8,
    ) -> Self {
        Self {
            name,
            count,
            first_umask,
            umask_step: 1,
            is_bandwidth: true,
        }
    }
}
