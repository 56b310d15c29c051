// SPDX-License-Identifier: GPL-2.0

//! Keeps sampling from taking over a CPU.
//!
//! perf's own throttle is out of a module's reach. Here each CPU has a [`Budget`] of handler time
//! and overflows for each short window. While that is spent, an event that samples again in
//! the same window has its period doubled; each window after that halves it. So an event never
//! stops, its count stays exact, and each sample carries the period that it really stands for.

use crate::sys::local::Local;
use kernel::prelude::*;

const WINDOWS_PER_SECOND: u32 = 250;
/// In nanoseconds, as are all times here.
const WINDOW: u64 = 1_000_000_000 / WINDOWS_PER_SECOND as u64;

/// The most that one NMI is charged, so that a hypervisor which deschedules the CPU in the middle
/// of one does not spend the budget.
const MAX_CHARGE: u64 = 250_000;

/// Longer than any event takes to fill a window, and far from overflowing.
const MAX_FLOOR: u64 = 1 << 40;

/// What a CPU may spend in one window.
#[derive(Clone, Copy)]
pub(crate) struct Limits {
    time: u64,
    overflows: u64,
}

impl Limits {
    /// Checks the module's parameters.
    pub(crate) fn new(cpu_percent: u32, sample_rate: u32) -> Result<Self> {
        // Entering and leaving an NMI take time too, which the handler cannot measure.
        for (name, value, range) in [
            ("max_cpu_percent", cpu_percent, 1..=50),
            (
                "max_sample_rate",
                sample_rate,
                WINDOWS_PER_SECOND..=1_000_000,
            ),
        ] {
            if !range.contains(&value) {
                pr_err!(
                    "{} is {}; it must be from {} to {}\n",
                    name,
                    value,
                    *range.start(),
                    *range.end()
                );
                return Err(EINVAL);
            }
        }
        Ok(Self {
            time: WINDOW * u64::from(cpu_percent) / 100,
            overflows: (sample_rate / WINDOWS_PER_SECOND).into(),
        })
    }
}

/// What a CPU has spent in the current window. Only its NMI handler uses it.
#[derive(Default)]
pub(super) struct Budget {
    opened: Local<u64>,
    /// When the window would have opened, had no NMI outlasted [`MAX_CHARGE`].
    start: Local<u64>,
    time: Local<u64>,
    overflows: Local<u64>,
}

/// A window whose budget is spent.
#[derive(Clone, Copy)]
pub(super) struct Spent {
    /// When it opened.
    pub(super) since: u64,
}

impl Budget {
    pub(super) fn spent(&self, limits: &Limits, now: u64) -> Option<Spent> {
        if now.wrapping_sub(self.start.get()) >= WINDOW {
            self.opened.set(now);
            self.start.set(now);
            self.time.set(0);
            self.overflows.set(0);
        }
        (self.time.get() >= limits.time || self.overflows.get() >= limits.overflows).then(|| {
            Spent {
                since: self.opened.get(),
            }
        })
    }

    /// Charges one NMI.
    pub(super) fn charge(&self, time: u64, overflows: u32) {
        self.time.add_alone(time.min(MAX_CHARGE));
        self.overflows.add_alone(overflows.into());
        // What is not charged does not move the window on either. Otherwise NMIs that each outlast
        // a window would never spend one.
        self.start.add_alone(time.saturating_sub(MAX_CHARGE));
    }
}

/// The shortest period that an event may have for now.
#[derive(Default)]
pub(super) struct Floor {
    period: Local<u64>,
    changed: Local<u64>,
    last_sample: Local<u64>,
}

impl Floor {
    /// Moves the floor at the end of a period, and returns whether it rose.
    ///
    /// An event's first sample in a window never raises it. Otherwise another user's storm could
    /// stretch a slow event without bound.
    pub(super) fn adjust(&self, wanted: u64, spent: Option<Spent>, now: u64) -> bool {
        let floor = self.period.get();
        let raise = spent.is_some_and(|window| self.last_sample.get() >= window.since);
        self.last_sample.set(now);
        if raise {
            self.period
                .set(floor.max(wanted).saturating_mul(2).min(MAX_FLOOR));
            self.changed.set(now);
        } else if floor != 0 {
            let windows = now.wrapping_sub(self.changed.get()) / WINDOW;
            self.period.set(floor.wrapping_shr(windows.min(63) as u32));
            self.changed.add_alone(windows.wrapping_mul(WINDOW));
        }
        raise
    }

    pub(super) fn apply(&self, wanted: u64) -> u64 {
        wanted.max(self.period.get())
    }
}

#[kunit_tests(rpmu_throttle)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    /// Samples an event that occurs once a nanosecond for a second, with NMIs that take `cost`.
    /// Returns the samples, and the percentage of the time that the NMIs took.
    fn sample(limits: &Limits, floor: &Floor, period: u64, cost: u64) -> (u64, u64) {
        let budget = Budget::default();
        let (mut now, mut samples) = (0, 0);
        while now < 1000 * MS {
            floor.adjust(period, budget.spent(limits, now), now);
            budget.charge(cost, 1);
            now += cost + floor.apply(period);
            samples += 1;
        }
        (samples, 100 * samples * cost / now)
    }

    #[test]
    fn a_modest_rate_is_left_alone() -> Result {
        let floor = Floor::default();
        assert_eq!(
            sample(&Limits::new(25, 100_000)?, &floor, 18_000, 2_000),
            (50_000, 10)
        );
        assert_eq!(floor.apply(1), 1);
        Ok(())
    }

    #[test]
    fn period_one_is_held_near_whichever_limit_comes_first() -> Result {
        let limits = Limits::new(25, 100_000)?;
        let (samples, _) = sample(&limits, &Floor::default(), 1, 500);
        assert!((1_000..=110_000).contains(&samples));
        let (_, percent) = sample(&limits, &Floor::default(), 1, 20_000);
        assert!((1..=30).contains(&percent));
        Ok(())
    }

    #[test]
    fn nmis_longer_than_a_window_still_leave_the_cpu_some_time() -> Result {
        let (_, percent) = sample(&Limits::new(25, 100_000)?, &Floor::default(), 1, 5 * MS);
        assert!(percent < 97);
        Ok(())
    }

    #[test]
    fn one_long_nmi_does_not_spend_the_budget() -> Result {
        let budget = Budget::default();
        budget.charge(50 * MS, 1);
        assert!(budget.spent(&Limits::new(25, 100_000)?, 50 * MS).is_none());
        Ok(())
    }

    #[test]
    fn another_events_storm_does_not_stretch_a_slow_one() {
        let floor = Floor::default();
        for now in (1..100).map(|sample| sample * 10 * MS) {
            assert!(!floor.adjust(
                1000,
                Some(Spent {
                    since: now - 3 * MS
                }),
                now
            ));
        }
        assert_eq!(floor.apply(1000), 1000);
    }

    #[test]
    fn the_floor_halves_for_each_quiet_window() {
        let floor = Floor::default();
        floor.adjust(1000, Some(Spent { since: 0 }), 0);
        floor.adjust(1000, Some(Spent { since: 0 }), 0);
        for (now, expected) in [
            (3 * MS, 4000),
            (5 * MS, 2000),
            (8 * MS, 1000),
            (u64::MAX, 1),
        ] {
            floor.adjust(1000, None, now);
            assert_eq!(floor.apply(1), expected);
        }
    }
}
