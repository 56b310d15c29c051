// SPDX-License-Identifier: GPL-2.0

//! The driver's count of its own work. Documentation/ABI/testing/debugfs-rpmu defines each figure.

use crate::sys::local::Local;
use kernel::{fmt, prelude::*};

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
    BadRecords,
    Batched,
}

/// In the order of [`Stat`].
const NAMES: [&str; Stat::Batched as usize + 1] = [
    "nmis",
    "overflows",
    "spurious",
    "samples",
    "dropped",
    "throttles",
    "late",
    "deferred",
    "events",
    "bad_records",
    "batched",
];

/// One CPU's share.
#[derive(Default)]
pub(super) struct Stats([Local<u64>; NAMES.len()]);

impl Stats {
    /// For the figures that only the NMI handler changes.
    pub(super) fn add_in_nmi(&self, stat: Stat, count: u32) {
        self.0[stat as usize].add_alone(count.into());
    }

    /// For the figures that change outside it too.
    pub(super) fn count(&self, stat: Stat) {
        self.add(stat, 1);
    }

    /// The same, for many.
    pub(super) fn add(&self, stat: Stat, count: u64) {
        self.0[stat as usize].add(count);
    }
}

/// Prints the sum of every CPU's figures.
pub(super) fn show<'a>(
    cpus: impl Iterator<Item = &'a Stats>,
    out: &mut fmt::Formatter<'_>,
) -> fmt::Result {
    let mut totals = [0u64; NAMES.len()];
    for cpu in cpus {
        for (total, figure) in totals.iter_mut().zip(&cpu.0) {
            *total = total.wrapping_add(figure.get());
        }
    }
    for (name, total) in NAMES.iter().zip(totals) {
        out.write_fmt(fmt!("{name} {total}\n"))?;
    }
    Ok(())
}
