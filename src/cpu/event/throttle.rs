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

/// An NMI that takes longer is charged only this much, since a hypervisor has probably descheduled
/// the CPU in the middle of it. That holds only while such NMIs are few.
const LONG_NMI: u64 = 250_000;
/// Each long NMI adds 2 to a score, and each other one takes 1 off. From this score on, long NMIs
/// are the handler's own doing. Four in a row reach it, as does more than one in three over time.
const HABITUAL: u8 = 8;
/// The most that one NMI is charged even then, so that no stall has lasting effects.
const MAX_CHARGE: u64 = 50_000_000;

/// A window is lengthened to pay for at most so many NMIs, which is enough to double any period
/// until it fits. So a storm that no period can stop, such as one of new events, does not hold it
/// open.
const MOST_NMIS_OWED: u64 = 64;

/// Longer than any event takes to fill a window, and far from overflowing.
const MAX_FLOOR: u64 = 1 << 40;

/// What a CPU may spend in one window.
#[derive(Clone, Copy)]
pub(crate) struct Limits {
    percent: u64,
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
            percent: cpu_percent.into(),
            time: WINDOW * u64::from(cpu_percent) / 100,
            overflows: (sample_rate / WINDOWS_PER_SECOND).into(),
        })
    }
}

/// What a CPU has spent in the current window. No NMI uses it while anything else does.
#[derive(Default)]
pub(in crate::cpu) struct Budget {
    opened: Local<u64>,
    time: Local<u64>,
    overflows: Local<u64>,
    /// The most that one NMI has been charged.
    longest: Local<u32>,
    /// See [`HABITUAL`].
    long_score: Local<u8>,
}

/// A window whose budget is spent.
#[derive(Clone, Copy)]
pub(in crate::cpu) struct Spent {
    /// When it opened.
    pub(in crate::cpu) since: u64,
}

impl Budget {
    /// Begins a window, with nothing spent.
    pub(in crate::cpu) fn open(&self, now: u64) {
        self.opened.set(now);
        self.time.set(0);
        self.overflows.set(0);
        self.longest.set(0);
    }

    pub(in crate::cpu) fn spent(&self, limits: &Limits, now: u64) -> Option<Spent> {
        let age = now.wrapping_sub(self.opened.get());
        // A window that has overspent stays open until its time is the permitted share of its age.
        let is_paid_for = || {
            let most = u64::from(self.longest.get()).wrapping_mul(MOST_NMIS_OWED);
            age.saturating_mul(limits.percent) >= self.time.get().min(most).wrapping_mul(100)
        };
        if age >= WINDOW && is_paid_for() {
            self.open(now);
        }
        (self.time.get() >= limits.time || self.overflows.get() >= limits.overflows).then(|| {
            Spent {
                since: self.opened.get(),
            }
        })
    }

    /// Charges one NMI.
    pub(in crate::cpu) fn charge(&self, time: u64, overflows: u32) {
        let score = self.long_score.get();
        let time = if time > LONG_NMI {
            self.long_score
                .set(score.saturating_add(2).min(2 * HABITUAL));
            time.min(if score < HABITUAL {
                LONG_NMI
            } else {
                MAX_CHARGE
            })
        } else {
            if score != 0 {
                self.long_score.set(score.wrapping_sub(1));
            }
            time
        };
        if time > self.longest.get().into() {
            self.longest.set(time as u32);
        }
        self.time.add_alone(time);
        self.overflows.add_alone(overflows.into());
    }
}

/// The shortest period that an event may have for now.
#[derive(Default)]
pub(in crate::cpu) struct Floor {
    period: Local<u64>,
    changed: Local<u64>,
    last_sample: Local<u64>,
}

impl Floor {
    /// Moves the floor at the end of a period, and returns whether it rose.
    ///
    /// An event's first sample in a window never raises it. Otherwise another user's storm could
    /// stretch a slow event without bound.
    pub(in crate::cpu) fn adjust(&self, wanted: u64, spent: Option<Spent>, now: u64) -> bool {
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

    pub(in crate::cpu) fn apply(&self, wanted: u64) -> u64 {
        wanted.max(self.period.get())
    }
}

#[kunit_tests(rpmu_throttle)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    /// Samples an event that occurs once a nanosecond, with NMIs that take each of `costs` in turn,
    /// until a window ends after 1,000 of them. Returns the samples in a second, and the percentage
    /// of the time that the NMIs took.
    fn sample(limits: &Limits, floor: &Floor, period: u64, costs: &[u64]) -> (u64, u64) {
        let budget = Budget::default();
        let (mut now, mut samples, mut taken) = (0, 0, 0);
        for &cost in costs.iter().cycle() {
            let spent = budget.spent(limits, now);
            if samples >= 1000 && budget.opened.get() == now {
                break;
            }
            floor.adjust(period, spent, now);
            budget.charge(cost, 1);
            now += cost + floor.apply(period);
            (samples, taken) = (samples + 1, taken + cost);
        }
        (samples * 1000 * MS / now, 100 * taken / now)
    }

    #[test]
    fn a_modest_sample_rate_is_not_throttled() -> Result {
        let floor = Floor::default();
        assert_eq!(
            sample(&Limits::new(25, 100_000)?, &floor, 18_000, &[2_000]),
            (50_000, 10)
        );
        assert_eq!(floor.apply(1), 1);
        Ok(())
    }

    #[test]
    fn period_one_is_held_near_the_sample_rate() -> Result {
        let (samples, _) = sample(&Limits::new(25, 100_000)?, &Floor::default(), 1, &[500]);
        assert!((1_000..=110_000).contains(&samples));
        Ok(())
    }

    #[test]
    fn nmis_keep_to_their_share_of_a_cpu_however_long_they_take() -> Result {
        let costs: [&[u64]; 6] = [
            &[20_000],
            &[200_000],
            &[MS],
            &[5 * MS],
            &[20 * MS],
            &[5 * MS, 20_000],
        ];
        for (limit, period) in [(1, 1), (25, 1), (25, 2 * MS), (50, 1000)] {
            for costs in costs {
                let (_, percent) = sample(
                    &Limits::new(limit, 100_000)?,
                    &Floor::default(),
                    period,
                    costs,
                );
                // Nor is the throttle much harsher than it must be.
                let unthrottled = 100 * costs[0] / (costs[0] + period);
                let most = unthrottled.min(limit.into());
                assert!((most / 3..=u64::from(limit)).contains(&percent));
            }
        }
        Ok(())
    }

    #[test]
    fn a_long_nmi_now_and_then_does_not_spend_the_budget() -> Result {
        let (limits, budget) = (Limits::new(25, 100_000)?, Budget::default());
        for nmi in 1..100 {
            let now = nmi * 50 * MS;
            assert!(budget.spent(&limits, now).is_none());
            budget.charge(if nmi % 4 == 0 { 40 * MS } else { 20_000 }, 1);
            assert!(budget.spent(&limits, now + 40 * MS).is_none());
        }
        Ok(())
    }

    #[test]
    fn an_endless_nmi_storm_does_not_hold_the_throttles_window_open() -> Result {
        let (limits, budget) = (Limits::new(25, 100_000)?, Budget::default());
        for now in (0..100 * MS).step_by(5_000) {
            budget.spent(&limits, now);
            budget.charge(4_000, 1);
            assert!(now - budget.opened.get() < WINDOW);
        }
        Ok(())
    }

    #[test]
    fn one_events_nmi_storm_does_not_stretch_a_slow_events_period() {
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
    fn a_stretched_period_halves_for_each_quiet_window() {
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
