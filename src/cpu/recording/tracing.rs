// SPDX-License-Identifier: GPL-2.0

//! Keeps branch records and Intel PT apart, on a CPU that cannot do both at once. Whichever comes
//! second is refused.

use crate::sys::{
    perf::{self, SoftwarePmu},
    poller::{Poll, Poller},
};
use kernel::sync::atomic::{Acquire, Atomic, Full, Relaxed, Release};

pub(super) struct Tracing {
    pmu: SoftwarePmu,
    branch_events: Atomic<u32>,
    /// How many events of PT have been let through, and how many of them are sure to have reached its
    /// list or to have failed.
    admitted: Atomic<u32>,
    listed: Atomic<u32>,
}

impl Tracing {
    pub(super) fn new(pmu: SoftwarePmu) -> Self {
        Self {
            pmu,
            branch_events: Atomic::new(0),
            admitted: Atomic::new(0),
            listed: Atomic::new(0),
        }
    }

    /// Counts one more event with branches, unless PT is in use. An inherited one always may.
    pub(super) fn add_branch_event(&self, is_inherited: bool) -> bool {
        self.branch_events.fetch_add(1, Full);
        let is_traced =
            || self.listed.load(Acquire) != self.admitted.load(Relaxed) || self.pmu.has_events();
        let is_refused = !is_inherited && is_traced();
        if is_refused {
            self.remove_branch_event();
        }
        !is_refused
    }

    pub(super) fn remove_branch_event(&self) {
        self.branch_events.add(u32::MAX, Relaxed);
    }

    /// Whether PT may have the event that is being opened.
    pub(super) fn admit_trace(this: &Poller<Self>) -> bool {
        let has_no_branches = || this.branch_events.load(Relaxed) == 0;
        // The first look spares the branch events that are to follow a needless refusal.
        has_no_branches() && {
            this.admitted.fetch_add(1, Full);
            this.start();
            has_no_branches()
        }
    }
}

impl Poll for Tracing {
    const INTERVAL_MS: u32 = 0;

    fn poll(&self) -> bool {
        let admitted = self.admitted.load(Relaxed);
        perf::wait_for_openers();
        self.listed.store(admitted, Release);
        false
    }
}
