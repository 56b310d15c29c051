// SPDX-License-Identifier: GPL-2.0

//! Counting: the totals of each box, and the PMU through which perf reads them.

// Each of these uses only those above it.
pub(super) mod refusal;

pub(super) mod dies;

mod total;

pub(super) mod boxes;

pub(super) mod pmu;
