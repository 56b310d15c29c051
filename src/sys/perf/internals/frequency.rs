// SPDX-License-Identifier: GPL-2.0

//! The step that perf takes toward an event's frequency at each sample that it delivers itself.

use crate::sys::bindings;
use kernel::time::NSEC_PER_SEC;

/// The period to use next instead of `current`, when `events` have taken `elapsed` nanoseconds.
pub(super) fn next_period(current: u64, frequency: u64, events: u64, elapsed: u64) -> u64 {
    // After a longer time the task may not have been running, and the tick has adjusted the period.
    if elapsed >= 2 * bindings::rpmu_TICK_NSEC {
        return current;
    }
    let interval = (NSEC_PER_SEC as u64).checked_div(frequency).unwrap_or(0);
    let Some(ideal) = events.saturating_mul(interval).checked_div(elapsed) else {
        return current;
    };
    // An eighth of the way, so that one odd period does little.
    let step = ideal.abs_diff(current).div_ceil(8);
    match ideal > current {
        true => current.saturating_add(step).min(i64::MAX as u64),
        false => current.saturating_sub(step).max(1),
    }
}

#[kernel::prelude::kunit_tests(rpmu_frequency)]
mod tests {
    use super::*;

    #[test]
    fn the_period_moves_an_eighth_of_the_way_toward_its_frequency() {
        assert_eq!(next_period(1000, 4000, 1000, 250_000), 1000);
        assert_eq!(next_period(1000, 4000, 1000, 125_000), 1125);
        assert_eq!(next_period(1000, 4000, 1000, 500_000), 937);
        assert_eq!(next_period(1, 4000, 1, 1_000_000), 1);
    }

    #[test]
    fn an_interval_of_no_time_or_of_two_ticks_leaves_the_period_alone() {
        assert_eq!(next_period(1000, 4000, 1000, 0), 1000);
        assert_eq!(next_period(1000, 4000, 1000, u64::MAX), 1000);
        assert_eq!(
            next_period(i64::MAX as u64, 1, u64::MAX, 1),
            i64::MAX as u64
        );
    }
}
