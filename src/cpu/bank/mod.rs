// SPDX-License-Identifier: GPL-2.0

//! One CPU's counters: starting and stopping them, holding them all, and finding their overflows.
//!
//! Two rules hold. Except while perf has all counters held, one that is not running has a clear
//! select register, because KVM and the built-in driver's NMI handler open the global gate unasked.
//! And a running counter has been loaded with its top bit set, so that a clear one means an overflow.

#[cfg(CONFIG_KUNIT = "y")]
mod tests;

use super::{
    counter::{Counter, CounterSet, LocalSet, SLOTS},
    credits::Credits,
    hal::{Hal, Registers, Select},
};
use crate::sys::local::Local;

/// How often one NMI goes back to the status register before it gives up on a bit.
const MAX_ROUNDS: u32 = 8;

/// What a [`Bank`] remembers.
#[derive(Default)]
pub(super) struct State<S> {
    selects: [Local<u64>; SLOTS],
    running: LocalSet,
    /// The running counters that count in the kernel, and so would count the NMI handler.
    in_kernel: LocalSet,
    /// Stopped since perf has had all counters held, and still selected. Most are about to start
    /// again.
    lingering: LocalSet,
    /// perf wants all counters held.
    paused: Local<bool>,
    /// The NMI handler does.
    frozen: Local<bool>,
    /// Whether running counters count. The gate is the global control register or, without one,
    /// every running counter's select.
    gate_open: Local<bool>,
    pub(super) credits: Credits,
    shadow: S,
}

/// What one NMI has found.
#[derive(Default)]
pub(super) struct Found {
    pub(super) overflows: u32,
    /// A status bit stayed set however often it was acknowledged.
    pub(super) stuck: bool,
}

pub(super) struct Bank<'a, H: Hal, R> {
    pub(super) hal: &'a H,
    pub(super) regs: &'a R,
    pub(super) state: &'a State<H::Shadow>,
}

impl<H: Hal, R: Registers> Bank<'_, H, R> {
    pub(super) fn running(&self) -> CounterSet {
        self.state.running.get()
    }

    pub(super) fn is_paused(&self) -> bool {
        self.state.paused.get()
    }

    fn select_of(&self, counter: Counter) -> Select {
        Select::from_raw(self.state.selects[counter.slot()].get())
    }

    fn switch(&self, counter: Counter, on: bool) {
        let (shadow, select) = (&self.state.shadow, self.select_of(counter));
        match on {
            true => self.hal.select(self.regs, shadow, counter, select),
            false => self.hal.deselect(self.regs, shadow, counter, select),
        }
    }

    /// Whether the running counters' selects are in the hardware.
    fn selects_are_live(&self) -> bool {
        self.hal.layout().global || self.state.gate_open.get()
    }

    #[inline(always)]
    fn update_gate(&self) {
        let state = self.state;
        let open = !state.paused.get() && !state.frozen.get() && !self.running().is_empty();
        if open == state.gate_open.get() {
            return;
        }
        state.gate_open.set(open);
        let layout = self.hal.layout();
        if layout.global {
            self.hal.gate(
                self.regs,
                if open {
                    layout.counters
                } else {
                    CounterSet::EMPTY
                },
            );
        } else {
            self.switch_running(open);
        }
    }

    #[inline(never)]
    fn switch_running(&self, on: bool) {
        self.running()
            .iter()
            .for_each(|counter| self.switch(counter, on));
    }

    /// Holds all counters, or lets them go on.
    pub(super) fn set_paused(&self, paused: bool) {
        if H::SELECTS_STAND_ALONE && !paused {
            self.state
                .lingering
                .take()
                .iter()
                .for_each(|counter| self.switch(counter, false));
        }
        self.state.paused.set(paused);
        self.update_gate();
    }

    /// The counter's value, sign-extended: negative until it overflows.
    pub(super) fn read(&self, counter: Counter) -> u64 {
        self.hal
            .layout()
            .sign_extend(self.regs.rdpmc(self.hal.rdpmc_index(counter)))
    }

    /// Sets a counter to overflow after `distance` events, which must be within the layout's
    /// longest period. Returns its value as [`Self::read`] would.
    pub(super) fn load(&self, counter: Counter, distance: u64) -> u64 {
        let value = distance.wrapping_neg();
        self.hal.write(
            self.regs,
            counter,
            self.select_of(counter),
            value & self.hal.layout().mask(),
        );
        value
    }

    /// Starts a counter, after [`Self::load`]ing it.
    pub(super) fn start(&self, counter: Counter, select: Select, distance: u64) -> u64 {
        let mut is_selected = false;
        if H::SELECTS_STAND_ALONE && self.state.lingering.get().contains(counter) {
            self.state.lingering.remove(counter.into());
            is_selected = self.select_of(counter).into_raw() == select.into_raw();
        }
        self.state.selects[counter.slot()].set(select.into_raw());
        let value = self.load(counter, distance);
        self.state.running.insert(counter.into());
        if select.os() {
            self.state.in_kernel.insert(counter.into());
        }
        if self.selects_are_live() && !is_selected {
            self.switch(counter, true);
        }
        self.update_gate();
        value
    }

    /// Stops a counter and returns its last value.
    pub(super) fn stop(&self, counter: Counter) -> u64 {
        if H::SELECTS_STAND_ALONE && self.hal.layout().global && self.is_paused() {
            self.state.lingering.insert(counter.into());
        } else if self.selects_are_live() {
            self.switch(counter, false);
        }
        let value = self.read(counter);
        // Its NMI may come when there is nothing left to show for it.
        if value as i64 >= 0 {
            self.state.credits.grant(counter.into(), self.regs.now());
        }
        self.state.running.remove(counter.into());
        self.state.in_kernel.remove(counter.into());
        value
    }

    /// Puts the hardware in a known state, whatever has happened to it. No counter may be running.
    pub(super) fn reset(&self) {
        if self.hal.layout().global {
            self.hal.gate(self.regs, CounterSet::EMPTY);
        }
        self.state.gate_open.set(false);
        for counter in self.hal.layout().counters.iter() {
            self.hal
                .deselect(self.regs, &self.state.shadow, counter, Select::from_raw(0));
        }
        self.hal.reset(self.regs);
        self.discard_overflows();
        self.regs.unmask_lvtpc();
    }

    /// Leaves no status bit for the next owner to trip over.
    pub(super) fn discard_overflows(&self) {
        self.claim(self.overflowed(CounterSet::EMPTY), self.regs.now());
    }

    fn overflowed(&self, known: CounterSet) -> CounterSet {
        if self.hal.layout().global {
            return self.hal.status(self.regs);
        }
        (self.running() - known)
            .iter()
            .filter(|&counter| self.read(counter) as i64 >= 0)
            .collect()
    }

    /// Acknowledges overflows, and provides for the NMI that each may yet cause.
    fn claim(&self, counters: CounterSet, now: u64) {
        if counters.is_empty() {
            return;
        }
        if self.hal.layout().global {
            self.hal.acknowledge(self.regs, counters);
        }
        self.state.credits.grant(counters, now);
    }

    /// Runs `action` with the counters held, if that is `allowed`, any of them would count it, and
    /// one write can do it.
    pub(super) fn frozen<T>(&self, allowed: bool, action: impl FnOnce() -> T) -> T {
        let freeze = allowed && self.hal.layout().global && !self.state.in_kernel.get().is_empty();
        let set_frozen = |frozen| {
            if freeze {
                self.state.frozen.set(frozen);
                self.update_gate();
            }
        };
        set_frozen(true);
        let result = action();
        set_frozen(false);
        result
    }

    /// The hardware's half of the NMI handler. Finds every overflow, running counter or not, and
    /// passes it to `serve`.
    ///
    /// Exactly the bits that were read are acknowledged, and before they are served, so a counter
    /// that overflows again meanwhile is not missed. Without a status register an overflow shows
    /// until its counter is loaded again; those in `known` have been found before.
    pub(super) fn collect(
        &self,
        known: CounterSet,
        now: u64,
        mut serve: impl FnMut(CounterSet),
    ) -> Found {
        let mut found = Found::default();
        let mut pending = self.overflowed(known);
        for _ in 0..MAX_ROUNDS {
            self.claim(pending, now);
            found.overflows = found.overflows.wrapping_add(pending.len());
            serve(pending);
            if !H::MASKS_LVTPC {
                return found;
            }
            // After the reload, or Haswell interrupts again for nothing. An overflow since the
            // status was read has lost its interrupt, so look once more.
            self.regs.unmask_lvtpc();
            pending = self.overflowed(known);
            if pending.is_empty() {
                return found;
            }
        }
        Found {
            stuck: true,
            ..found
        }
    }
}
