// SPDX-License-Identifier: GPL-2.0

//! The driver's count of its own work. Documentation/ABI/testing/debugfs-rpmu defines each figure.

use super::{hal::Hal, pmu::Core};
use crate::sys::{local::Local, perf::Pmu};
use kernel::{fmt, prelude::*, sync::Arc};

#[derive(Clone, Copy)]
pub(super) enum Stat {
    Nmis,
    Overflows,
    Spurious,
    Samples,
    Dropped,
    Throttles,
    Late,
    Deferred,
    Events,
}

/// In the order of [`Stat`].
const NAMES: [&str; Stat::Events as usize + 1] = [
    "nmis",
    "overflows",
    "spurious",
    "samples",
    "dropped",
    "throttles",
    "late",
    "deferred",
    "events",
];

/// One CPU's share.
#[derive(Default)]
pub(super) struct Stats([Local<u64>; NAMES.len()]);

impl Stats {
    /// For the NMI handler.
    pub(super) fn add(&self, stat: Stat, count: u32) {
        self.0[stat as usize].add_alone(count.into());
    }

    /// For code that the NMI handler can interrupt.
    pub(super) fn count(&self, stat: Stat) {
        self.0[stat as usize].add(1);
    }
}

pub(super) fn show<H: Hal>(pmu: &Arc<Pmu<Core<H>>>, out: &mut fmt::Formatter<'_>) -> fmt::Result {
    for (index, name) in NAMES.iter().enumerate() {
        let total = pmu
            .cpu_data()
            .fold(0u64, |sum, cpu| sum.wrapping_add(cpu.stats.0[index].get()));
        out.write_fmt(fmt!("{name} {total}\n"))?;
    }
    Ok(())
}
