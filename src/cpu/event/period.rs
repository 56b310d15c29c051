// SPDX-License-Identifier: GPL-2.0

//! An event's way through its sampling periods.

use super::throttle::Floor;
use crate::{cpu::hw::PeriodRange, sys::local::Local};

/// What is left of the current period.
///
/// When that is not above 0 a sample is due. It stays due until it has been taken, however often
/// the event is stopped and started, and meanwhile the counter is loaded to overflow at once.
#[derive(Default)]
pub(in crate::cpu) struct Period {
    left: Local<i64>,
    /// What perf wanted instead, if the throttle has stretched this period; otherwise 0.
    stretched_from: Local<u64>,
    pub(in crate::cpu) floor: Floor,
}

impl Period {
    pub(in crate::cpu) fn new(period: u64) -> Self {
        Self {
            left: Local::new(period as i64),
            ..Self::default()
        }
    }

    pub(in crate::cpu) fn left(&self) -> i64 {
        self.left.get()
    }

    pub(in crate::cpu) fn is_due(&self) -> bool {
        self.left() <= 0
    }

    pub(in crate::cpu) fn set_left(&self, left: i64) {
        self.left.set(left);
    }

    pub(in crate::cpu) fn advance(&self, events: u64) {
        self.left.set(self.left().wrapping_sub_unsigned(events));
    }

    /// Begins a period, of `wanted` events unless the throttle says more, and returns its length.
    /// What overran the last one counts toward it, unless that is all of it.
    pub(in crate::cpu) fn begin(&self, wanted: u64) -> u64 {
        let period = self.floor.apply(wanted);
        self.stretched_from
            .set(if period > wanted { wanted } else { 0 });
        // perf keeps a period below 2^63.
        let left = self.left().min(0).wrapping_add_unsigned(period);
        self.left.set(if left > 0 { left } else { period as i64 });
        period
    }

    /// Whether the throttle has stretched this period, or would stretch one of `wanted` events.
    pub(in crate::cpu) fn is_throttled(&self, wanted: u64) -> bool {
        self.stretched_from.get() != 0 || self.floor.apply(wanted) != wanted
    }

    /// If the throttle has stretched this period to `length`, how many samples that has cost.
    pub(in crate::cpu) fn passed_over(&self, length: u64) -> Option<u64> {
        length
            .checked_div(self.stretched_from.get())?
            .checked_sub(1)
    }

    /// How far from overflow to load the counter: at the period's end or as soon after it as can be, but
    /// no nearer than `at_least`.
    pub(in crate::cpu) fn distance(&self, range: &PeriodRange, at_least: u64) -> u64 {
        let wanted = (self.left().max(0) as u64).max(at_least).max(range.min);
        wanted.wrapping_add(range.zeros).min(range.max) & !range.zeros
    }
}

#[kernel::prelude::kunit_tests(rpmu_period)]
mod tests {
    use super::*;

    const NARROW: PeriodRange = PeriodRange::of_width(32);

    fn distance(period: &Period) -> u64 {
        period.distance(&NARROW, 0)
    }

    #[test]
    fn skid_shortens_the_next_period_unless_it_swallows_it() {
        let period = Period::new(1000);
        period.advance(1007);
        assert!(period.is_due());
        assert_eq!(distance(&period), 2);
        assert_eq!((period.begin(1000), distance(&period)), (1000, 993));
        period.advance(1993);
        assert_eq!((period.begin(1000), distance(&period)), (1000, 1000));
    }

    #[test]
    fn a_period_beyond_the_counter_takes_several_overflows() {
        let period = Period::new(5_000_000_000);
        for expected in [0x7fff_ffff, 0x7fff_ffff, 705_032_706] {
            assert!(!period.is_due());
            assert_eq!(distance(&period), expected);
            period.advance(expected);
        }
        assert!(period.is_due());
    }

    #[test]
    fn only_a_stretched_period_passes_samples_over() {
        let period = Period::new(1_000_000);
        assert_eq!(period.passed_over(1_000_000), None);
        period.floor.raise(1000, 0);
        assert_eq!(period.passed_over(period.begin(500)), Some(3));
        assert_eq!(period.passed_over(period.begin(5000)), None);
    }

    #[test]
    fn a_counter_is_loaded_within_the_periods_that_errata_allow() {
        let range = PeriodRange {
            min: 128,
            zeros: 0x3f,
            ..NARROW
        };
        for (left, expected) in [(1, 128), (191, 192), (1000, 1024)] {
            assert_eq!(Period::new(left).distance(&range, 0), expected);
        }
    }
}
