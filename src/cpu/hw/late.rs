// SPDX-License-Identifier: GPL-2.0

//! NMIs that may still be on their way.
//!
//! An NMI can arrive after its overflow has been dealt with: another NMI got there first, or the
//! counter was stopped. The kernel reports an NMI that nobody claims, and can be set to panic on
//! one, so the driver must claim it. Yet every NMI that it claims wrongly is one that a watchdog or
//! a management controller has lost.
//!
//! So each overflow earns its counter one credit, each NMI without an overflow spends one, and they
//! lapse. On AMD that is all that can be known. On Intel [LVTPC](super::lvtpc) tells whether an NMI
//! is the PMU's, and only such an NMI is given a credit to spend.

use crate::counter::{CounterMask, LocalMask};
use crate::sys::local::Local;
use kernel::time::Delta;

/// Long enough for a hypervisor that has descheduled the CPU in between.
pub(in crate::cpu) const LIFETIME: Delta = Delta::from_millis(100);

#[derive(Default)]
pub(super) struct Credits {
    counters: LocalMask,
    granted: Local<u64>,
}

impl Credits {
    pub(super) fn grant(&self, counters: CounterMask, now: u64) {
        self.lapse(now);
        self.granted.set(now);
        self.counters.insert(counters);
    }

    /// Whether an NMI that has found no overflow is ours all the same.
    pub(super) fn spend(&self, now: u64) -> bool {
        self.lapse(now);
        self.counters
            .get()
            .first()
            .inspect(|&counter| self.counters.remove(counter.into()))
            .is_some()
    }

    /// Whether there may be any.
    pub(super) fn any(&self) -> bool {
        !self.counters.get().is_empty()
    }

    fn lapse(&self, now: u64) {
        // Either way: an NMI may have granted one since the caller read the clock, and the clock
        // may have gone back in sleep.
        if now.abs_diff(self.granted.get()) > LIFETIME.as_nanos() as u64 {
            self.counters.take();
        }
    }
}

#[kernel::prelude::kunit_tests(rpmu_credits)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    #[test]
    fn a_counter_earns_one_credit_however_often_it_overflows() {
        let credits = Credits::default();
        assert!(!credits.spend(0));
        for _ in 0..10 {
            credits.grant(CounterMask::new(0b101, 0), 0);
        }
        assert_eq!([(); 3].map(|()| credits.spend(MS)), [true, true, false]);
    }

    #[test]
    fn credits_lapse_and_a_new_one_does_not_revive_them() {
        let credits = Credits::default();
        credits.grant(CounterMask::new(0b11, 0), 0);
        assert!(credits.spend(100 * MS));
        assert!(!credits.spend(101 * MS));

        credits.grant(CounterMask::new(0b11, 0), 200 * MS);
        credits.grant(CounterMask::new(0b100, 0), 400 * MS);
        assert_eq!([(); 2].map(|()| credits.spend(400 * MS)), [true, false]);
    }
}
