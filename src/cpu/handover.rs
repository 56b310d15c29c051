// SPDX-License-Identifier: GPL-2.0

//! A CPU's registers as they change hands: at its first event, round system sleep, and at the end.

use super::{
    defer::State::{Busy, Ready},
    event::Event,
    hw::{Registers, Vendor},
    state::{Cpu, Cpus},
};
use crate::sys::percpu::ThisCpu;

impl<V: Vendor> Cpu<'_, V> {
    fn set_taken(&self, is_taken: bool) {
        self.state().is_taken.set(is_taken);
        self.state().is_open.set(false);
        self.all.taken.set(self.this_cpu, is_taken);
    }

    /// Resets the hardware, whatever has happened to it. All counters are then disabled.
    fn reset(&self) {
        // First, so that the built-in driver's NMI handler leaves the registers alone from here on.
        self.set_taken(true);
        self.bank().reset();
        self.recorder().reset();
        self.state().is_exiting.set(false);
        self.state().budget.open(self.this_cpu.now());
    }

    /// Readies this CPU for events, unless it may have none. perf has the PMU disabled.
    #[cold]
    #[inline(never)]
    pub(super) fn take(all: &Cpus<V>, this_cpu: &ThisCpu, event: &Event<V>) -> Option<()> {
        let cpu = (event.data().has_lease && !all.is_closed.get()).then(|| all.this(this_cpu))?;
        if !cpu.state().is_taken.get() {
            cpu.reset();
        }
        cpu.state().is_open.set(true);
        Some(())
    }

    /// Resets the hardware, and has any running event go on.
    pub(super) fn resume(&self) {
        let deferral = &self.state().deferral;
        deferral.set(Busy);
        self.reset();
        // Every counter is loaded here.
        deferral.take_waiting();
        self.events(self.bank().running())
            .for_each(|(_, event)| self.program(&event));
        self.enable(|cpu| cpu.tie_groups());
        deferral.set(Ready);
        self.make_up();
    }

    /// Brings every running event up to date, and stops counting until [`Self::resume`].
    pub(super) fn suspend(&self) {
        // Until then, what the counters hold means nothing.
        self.state().deferral.set(Busy);
        self.bank().disable_all();
        self.end_batch();
        for (counter, event) in self.events(self.bank().running()) {
            self.refresh(counter, &event);
        }
    }

    /// Stops every event, and clears the hardware.
    pub(super) fn shut_down(&self) {
        self.exclusive(|| {
            self.freeze_and_end_batch();
            self.events(self.bank().running())
                .for_each(|(_, event)| self.stop(&event));
            self.reset();
        });
    }

    /// Leaves the hardware fit for its next owner. No event is left.
    pub(super) fn hand_back(&self) {
        self.set_taken(false);
        self.bank().hand_back();
        // That owner may let a task use `rdpmc`, and zeroes only the counters that it has used itself.
        let counted = self.state().counted.take();
        if !self.all.is_exposed.get() {
            Self::wipe(self.all, self.this_cpu, counted);
        }
        self.recorder().tidy();
        self.recorder().put_back(true);
    }

    /// The part of that which is safe when the next owner may be at work.
    pub(super) fn abandon(&self) {
        self.set_taken(false);
        self.recorder().put_back(false);
    }
}
