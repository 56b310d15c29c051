// SPDX-License-Identifier: GPL-2.0

//! Events that have the hardware record more than a count: branches, or a precise sample. What they
//! need of their CPU is here, from their `add` to their `del`, and what they find in [`super::details`].

use super::{
    event::{Data, Event},
    hw::{
        lbr::{Filter, Unit},
        Vendor, BRANCHES_FROZEN,
    },
    state::{Cpu, Cpus},
};
use crate::sys::{local::Local, percpu::ThisCpu, task::Task};

fn count(users: &Local<u8>, add: bool) {
    users.set(users.get().wrapping_add_signed(if add { 1 } else { -1 }));
}

impl<'a, V: Vendor> Cpu<'a, V> {
    pub(super) fn branches(&self) -> Option<Unit<'a, V::Lbr, ThisCpu>> {
        Some(Unit {
            lbr: self.all.hw.lbr()?,
            cpu: self.this_cpu,
            state: &self.state().lbr,
        })
    }

    fn count_recording_event(&self, event: &Event<V::Config>, add: bool) {
        let (state, data) = (self.state(), event.data());
        count(&state.recording_events, add);
        if data.encoding.branches.is_none() {
            return;
        }
        if !data.encoding.is_precise {
            count(&state.snapshot_users, add);
        }
        match data.hears_of_switches {
            true => count(&state.whole_cpu_users, add),
            false => event.count_switch_user(self.this_cpu, add),
        }
    }

    /// Takes what such an event needs beside a counter, if that is to be had.
    #[cold]
    #[inline(never)]
    pub(super) fn claim_recorders(
        all: &Cpus<V>,
        this_cpu: &ThisCpu,
        event: &Event<V::Config>,
    ) -> bool {
        let cpu = all.this(this_cpu);
        let claim = |filter: Filter| cpu.state().lbr.claim(filter.selection);
        let is_granted = event.data().encoding.branches.is_none_or(claim);
        if is_granted {
            cpu.state().is_recording.set(true);
            cpu.count_recording_event(event, true);
        }
        is_granted
    }

    /// Undoes [`Self::claim_recorders`].
    #[cold]
    #[inline(never)]
    pub(super) fn release_recorders(all: &Cpus<V>, this_cpu: &ThisCpu, event: &Event<V::Config>) {
        let (
            cpu,
            Data {
                counter, encoding, ..
            },
        ) = (all.this(this_cpu), event.data());
        if encoding.branches.is_some() {
            cpu.state().lbr.release();
        }
        cpu.state().paused.remove(counter.get().into());
        cpu.count_recording_event(event, false);
    }

    /// Has the branch records follow the events that have been added and deleted. perf often takes
    /// an event off only to put it back, so this waits until it enables the PMU.
    #[cold]
    #[inline(never)]
    pub(super) fn settle_recorders(all: &Cpus<V>, this_cpu: &ThisCpu) {
        let cpu = all.this(this_cpu);
        if let Some(branches) = cpu.branches() {
            branches.settle(|| all.hw.acknowledge(this_cpu, BRANCHES_FROZEN));
        }
        let state = cpu.state();
        state.is_recording.set(state.recording_events.get() != 0);
    }

    /// What perf means by enabling the PMU.
    #[inline(always)]
    pub(super) fn enable(&self) {
        if self.state().is_recording.get() {
            Self::settle_recorders(self.all, self.this_cpu);
        }
        self.enable_all();
    }

    /// Keeps each task's branches from the next, and its call stack for itself.
    pub(super) fn switch_task(&self, task: &Task, is_in: bool) {
        let Some(branches) = self.branches() else {
            return;
        };
        let stacks = self
            .all
            .stacks
            .as_ref()
            .filter(|_| branches.is_call_stack());
        match (
            stacks.and_then(|stacks| stacks.of(task, self.this_cpu)),
            is_in,
        ) {
            (saved, true) => branches.switch_in(saved),
            (Some(saved), false) => branches.switch_out(saved),
            (None, false) => {}
        }
    }

    /// KVM switches only the built-in driver's registers round a guest. PEBS would write into the
    /// guest's memory, and the guest's branches would pass for the host's. So both stop meanwhile.
    pub(super) fn set_in_guest(&self, in_guest: bool) {
        let paused = &self.state().paused;
        if !in_guest {
            let events = self.events(paused.take() - self.bank().running());
            events.for_each(|(_, event)| self.start(&event));
            return Self::settle_recorders(self.all, self.this_cpu);
        }
        self.branches().iter().for_each(Unit::pause);
        for (counter, event) in self.events(self.bank().running()) {
            if event.data().encoding.is_precise {
                self.stop(&event);
                paused.insert(counter.into());
            }
        }
    }
}
