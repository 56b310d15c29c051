// SPDX-License-Identifier: GPL-2.0

//! A group of `slots` and every top-down metric, beside what the model has counted.

use super::event::{group, Event, Options};
use super::{features, model, pmu::Pmu};
use crate::harness::require;

/// In the order of their bytes in PERF_METRICS.
const METRICS: [&str; 8] = [
    "topdown-retiring",
    "topdown-bad-spec",
    "topdown-fe-bound",
    "topdown-be-bound",
    "topdown-heavy-ops",
    "topdown-br-mispredict",
    "topdown-fetch-lat",
    "topdown-mem-bound",
];

/// The model's code for the slots.
const SLOTS: u64 = 0x01a4;

/// The slots, and then each metric that the CPU has. Skips the test if it has none.
pub fn events(pmu: &Pmu) -> Vec<Options> {
    let metrics = features::metrics();
    require(metrics != 0, "top-down metrics");
    let names = ["slots"].iter().chain(&METRICS[..metrics]);
    names.map(|name| pmu.event(name)).collect()
}

/// Opens them, so that the first is read with [`Event::read_group`].
pub fn open(pmu: &Pmu) -> Vec<Event> {
    let mut events = events(pmu);
    events[0] = events[0].read_as_group();
    group(events)
}

/// What the model had counted at some moment.
pub struct Truth([u64; 9]);

impl Truth {
    pub fn now() -> Self {
        Self(std::array::from_fn(|n| match n as u64 {
            0 => model::counted(SLOTS),
            n => model::counted(0x8000 | ((n - 1) << 8)),
        }))
    }

    /// The slots and each metric, since that moment.
    pub fn since(&self) -> Vec<u64> {
        let now = Self::now().0.into_iter();
        now.zip(self.0).map(|(now, then)| now - then).collect()
    }

    /// Asserts that the slots are just what has been counted since, and that each metric is within
    /// so many 255ths of those.
    #[track_caller]
    pub fn assert_equals(&self, counts: &[u64], steps: u64) {
        let truth = self.since();
        let slack = steps * truth[0] / 255;
        let is_near = counts
            .iter()
            .zip(&truth)
            .all(|(count, truth)| count.abs_diff(*truth) <= slack);
        assert!(
            counts[0] == truth[0] && is_near,
            "{counts:?}, not {truth:?}"
        );
    }
}
