// SPDX-License-Identifier: GPL-2.0

//! Keeps sampling from taking over a CPU.
//!
//! perf's own throttle is out of a module's reach. Here each CPU has a [`Budget`] of handler time
//! and overflows for each short window. While that is spent, an event that samples again in
//! the same window has its period doubled; each window after that halves it. So an event never
//! stops, its count stays exact, and each sample carries the period that it really stands for.
//!
//! Those that have been stretched pay first. Any other pays only if such others alone spend the
//! budget, and it is about the busiest of them. So a profiler does not delay a debugger's interrupts.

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
    /// How many of those were of events that are stretched.
    stretched: Local<u64>,
    /// The most samples that one of the others has been seen to have.
    busiest: Local<u64>,
    /// The time between two samples of the last one that was blamed, or 0.
    blamed_pace: Local<u64>,
    /// The most that one NMI has been charged.
    longest: Local<u32>,
    /// See [`HABITUAL`].
    long_score: Local<u8>,
}

impl Budget {
    /// Begins a window, with nothing spent.
    pub(in crate::cpu) fn open(&self, now: u64) {
        self.opened.set(now);
        self.time.set(0);
        self.overflows.set(0);
        self.stretched.set(0);
        self.busiest.set(0);
        self.blamed_pace.set(0);
        self.longest.set(0);
    }

    pub(in crate::cpu) fn is_spent(&self, limits: &Limits, now: u64) -> bool {
        let age = now.wrapping_sub(self.opened.get());
        // A window that has overspent stays open until its time is the permitted share of its age.
        let is_paid_for = || {
            let most = u64::from(self.longest.get()).wrapping_mul(MOST_NMIS_OWED);
            age.saturating_mul(limits.percent) >= self.time.get().min(most).wrapping_mul(100)
        };
        if age >= WINDOW && is_paid_for() {
            self.open(now);
        }
        self.was_spent(limits)
    }

    /// The same of the window in which that was last asked.
    pub(in crate::cpu) fn was_spent(&self, limits: &Limits) -> bool {
        self.time.get() >= limits.time || self.overflows.get() >= limits.overflows
    }

    /// Charges the `time` that a batch has taken to drain. Of one that has `lasted` for several windows,
    /// this window pays its share.
    pub(in crate::cpu) fn charge_batch(&self, limits: &Limits, now: u64, time: u64, lasted: u64) {
        self.is_spent(limits, now);
        let share = time.saturating_mul(WINDOW).checked_div(lasted.max(WINDOW));
        self.charge(share.unwrap_or(0), 0);
    }

    /// Whether an event that is not stretched, and has had so many `samples` in this spent window, is
    /// to be.
    fn blames(&self, limits: &Limits, now: u64, samples: u64) -> bool {
        let age = now.wrapping_sub(self.opened.get());
        // One at a time, several storms would only take each other's place.
        if samples.saturating_mul(self.blamed_pace.get()) > age.wrapping_sub(age / 4) {
            return true;
        }
        let all = self.overflows.get();
        let unstretched = all.saturating_sub(self.stretched.get());
        let time = self.time.get().saturating_mul(unstretched).checked_div(all);
        let exceeds = |spent: u64, limit: u64| {
            spent.saturating_mul(WINDOW) >= limit.saturating_mul(age.max(WINDOW))
        };
        if !exceeds(time.unwrap_or(0), limits.time) && !exceeds(unstretched, limits.overflows) {
            return false;
        }
        let busiest = self.busiest.get();
        let is_busiest = samples > unstretched / 2 || (busiest != 0 && samples > busiest);
        self.busiest
            .set(if is_busiest { 0 } else { busiest.max(samples) });
        if is_busiest {
            self.blamed_pace.set(age.checked_div(samples).unwrap_or(0));
        }
        is_busiest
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
    /// How many there have been in that one's window.
    samples: Local<u64>,
}

/// What the throttle knows at the start of an interrupt.
pub(in crate::cpu) struct Moment {
    pub(in crate::cpu) now: u64,
    pub(in crate::cpu) is_spent: bool,
}

impl Floor {
    /// Moves the floor at the end of a period, and returns whether it rose.
    ///
    /// An event's first sample in a window never raises it. Otherwise another user's storm could
    /// stretch a slow event without bound.
    #[inline(always)]
    pub(in crate::cpu) fn adjust(
        &self,
        wanted: u64,
        cpu: (&Budget, &Limits),
        moment: &Moment,
    ) -> bool {
        match self.last_sample.get() >= cpu.0.opened.get() {
            true => self.samples.add_alone(1),
            false => self.samples.set(1),
        }
        self.last_sample.set(moment.now);
        (moment.is_spent || self.is_set()) && self.follow(wanted, cpu, moment)
    }

    #[inline(always)]
    fn follow(&self, wanted: u64, (budget, limits): (&Budget, &Limits), moment: &Moment) -> bool {
        let (floor, samples, now) = (self.period.get(), self.samples.get(), moment.now);
        let is_stretched = floor > wanted;
        let rises =
            moment.is_spent && samples > 1 && (is_stretched || budget.blames(limits, now, samples));
        if is_stretched || rises {
            budget
                .stretched
                .add_alone(if is_stretched { 1 } else { samples });
        }
        if rises {
            self.raise(wanted, now);
        } else {
            self.ease(now);
        }
        rises
    }

    pub(in crate::cpu) fn is_set(&self) -> bool {
        self.period.get() != 0
    }

    /// Halves it for each window that has passed.
    #[inline(always)]
    pub(in crate::cpu) fn ease(&self, now: u64) {
        let windows = now.wrapping_sub(self.changed.get()) / WINDOW;
        self.period
            .set(self.period.get().wrapping_shr(windows.min(63) as u32));
        self.changed.add_alone(windows.wrapping_mul(WINDOW));
    }

    /// Doubles the period.
    pub(super) fn raise(&self, wanted: u64, now: u64) {
        self.period
            .set(self.apply(wanted).saturating_mul(2).min(MAX_FLOOR));
        self.changed.set(now);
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
            let is_spent = budget.is_spent(limits, now);
            if samples >= 1000 && budget.opened.get() == now {
                break;
            }
            floor.adjust(period, (&budget, limits), &Moment { now, is_spent });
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
            assert!(!budget.is_spent(&limits, now));
            budget.charge(if nmi % 4 == 0 { 40 * MS } else { 20_000 }, 1);
            assert!(!budget.is_spent(&limits, now + 40 * MS));
        }
        Ok(())
    }

    #[test]
    fn an_endless_nmi_storm_does_not_hold_the_throttles_window_open() -> Result {
        let (limits, budget) = (Limits::new(25, 100_000)?, Budget::default());
        for now in (0..100 * MS).step_by(5_000) {
            budget.is_spent(&limits, now);
            budget.charge(4_000, 1);
            assert!(now - budget.opened.get() < WINDOW);
        }
        Ok(())
    }

    /// Samples events that each occur once a nanosecond, for a second, with NMIs of 2 us. Returns the
    /// longest period of each, and the percentage of the time that the NMIs took.
    fn sample_together<const N: usize>(periods: [u64; N]) -> Result<([u64; N], u64)> {
        const COST: u64 = 2000;
        let (limits, budget) = (Limits::new(25, 100_000)?, Budget::default());
        let floors = periods.map(|_| Floor::default());
        let (mut ends, mut longest, mut taken, mut now) = (periods, periods, 0, 0);
        while now < 1000 * MS {
            let next = (0..N).min_by_key(|&n| ends[n]).ok_or(EINVAL)?;
            now = ends[next] + taken;
            let is_spent = budget.is_spent(&limits, now);
            floors[next].adjust(periods[next], (&budget, &limits), &Moment { now, is_spent });
            budget.charge(COST, 1);
            let period = floors[next].apply(periods[next]);
            ends[next] += period;
            (longest[next], taken) = (longest[next].max(period), taken + COST);
        }
        Ok((longest, 100 * taken / now))
    }

    #[test]
    fn one_events_nmi_storm_stretches_no_event_that_keeps_to_the_budget() -> Result {
        for modest in [20_000, 100_000, 10 * MS] {
            let ([storm, other], percent) = sample_together([100, modest])?;
            assert!(storm > 100 && percent <= 25);
            assert_eq!(other, modest);
        }
        Ok(())
    }

    #[test]
    fn events_that_spend_the_budget_only_together_are_throttled() -> Result {
        assert!(sample_together([20_000; 8])?.1 <= 25);
        assert!(sample_together([1, 9000, 9100, 9200, 9300, 9400])?.1 <= 25);
        Ok(())
    }

    #[test]
    fn a_storm_on_every_counter_leaves_time_to_the_program() -> Result {
        // The handler cannot measure the rest of an NMI, which here is nearly half.
        const COST: u64 = 140_000;
        const NMI: u64 = 260_000;
        let (limits, budget) = (Limits::new(50, 1_000_000)?, Budget::default());
        let mut events = [(); 6].map(|()| (Floor::default(), 0));
        let (mut ran, mut now) = (0, 0);
        while now < 1000 * MS {
            let next = events.iter().map(|event| event.1).min().ok_or(EINVAL)? + 10;
            (now, ran) = (now + next - ran, next);
            let (is_spent, mut overflows) = (budget.is_spent(&limits, now), 0);
            for (floor, end) in events.iter_mut().filter(|event| event.1 <= ran) {
                floor.adjust(1, (&budget, &limits), &Moment { now, is_spent });
                (*end, overflows) = (ran + floor.apply(1), overflows + 1);
            }
            budget.charge(COST, overflows);
            now += NMI;
        }
        assert!(ran > now / 8);
        Ok(())
    }

    #[test]
    fn a_stretched_period_halves_for_each_quiet_window() -> Result {
        let (floor, cpu) = (
            Floor::default(),
            (&Budget::default(), &Limits::new(25, 250)?),
        );
        floor.raise(1000, 0);
        floor.raise(1000, 0);
        for (now, expected) in [
            (3 * MS, 4000),
            (5 * MS, 2000),
            (8 * MS, 1000),
            (u64::MAX, 1),
        ] {
            floor.adjust(
                1000,
                cpu,
                &Moment {
                    now,
                    is_spent: false,
                },
            );
            assert_eq!(floor.apply(1), expected);
        }
        Ok(())
    }
}
