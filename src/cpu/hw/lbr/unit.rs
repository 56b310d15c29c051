// SPDX-License-Identifier: GPL-2.0

//! One CPU's branch records: when they run, and whose branches they hold.
//!
//! They hold only the current task's, and only what has been recorded without a break. After a
//! break they are cleared, or given the call stack that the task had when it was switched out.

use super::{
    design::{Freezing, Lbr, RawStack},
    filter::Selection,
};
use crate::cpu::hw::registers::Registers;
use crate::sys::local::Local;
use kernel::prelude::*;

/// A task's call stack, while it is not running.
#[derive(Zeroable)]
pub(in crate::cpu) struct SavedStack {
    /// The selection that it was recorded with, or 0 if there is none.
    selection: Local<u32>,
    /// Which CPU has saved it, and which of that one's saves this was.
    origin: [Local<u64>; 2],
    stack: RawStack,
}

/// What the driver remembers of one CPU's.
#[derive(Default)]
pub(in crate::cpu) struct State {
    /// How many added events want `selection`.
    users: Local<u8>,
    selection: Local<u32>,
    /// The selection that the hardware is running with, or 0.
    running: Local<u32>,
    /// Whether the registers hold the current task's branches, up to now.
    is_current: Local<bool>,
    saves: Local<u64>,
    /// Whether they still hold the stack of the last save.
    holds_last_save: Local<bool>,
    /// What the last interrupt has found in them.
    pub(in crate::cpu) snapshot: RawStack,
}

impl State {
    /// Adds a user, unless others want another selection.
    pub(in crate::cpu) fn claim(&self, selection: Selection) -> bool {
        if self.selection.get() != selection.into_raw() {
            if self.users.get() != 0 {
                return false;
            }
            self.selection.set(selection.into_raw());
            self.is_current.set(false);
        }
        self.users.set(self.users.get().wrapping_add(1));
        true
    }

    pub(in crate::cpu) fn release(&self) {
        self.users.set(self.users.get().wrapping_sub(1));
    }

    /// The registers may hold anything now.
    pub(in crate::cpu) fn forget(&self) {
        self.running.set(0);
        self.is_current.set(false);
        self.holds_last_save.set(false);
    }

    fn origin(&self) -> [u64; 2] {
        [core::ptr::from_ref(self) as u64, self.saves.get()]
    }
}

/// A [`State`] with its hardware.
pub(in crate::cpu) struct Unit<'a, L, R> {
    pub(in crate::cpu) lbr: &'a L,
    pub(in crate::cpu) cpu: &'a R,
    pub(in crate::cpu) state: &'a State,
}

impl<L: Lbr, R: Registers> Unit<'_, L, R> {
    fn wanted(&self) -> Selection {
        Selection::from_raw(self.state.selection.get())
    }

    fn running(&self) -> Selection {
        Selection::from_raw(self.state.running.get())
    }

    /// Stops the hardware until the next [`Self::settle`].
    pub(in crate::cpu) fn pause(&self) {
        if self.state.running.get() != 0 {
            // First, or an NMI could start it again.
            self.state.running.set(0);
            self.lbr.stop(self.cpu);
        }
    }

    /// Before the registers are rewritten or saved, keeps the driver's own branches out of them.
    fn steady(&self) {
        if self.running().kernel() || self.running() != self.wanted() {
            self.pause();
        }
    }

    /// Has the hardware do what the users want. `thaw` acknowledges the status bit of a freeze.
    pub(in crate::cpu) fn settle(&self, thaw: impl FnOnce()) {
        let state = self.state;
        if state.users.get() == 0 {
            state.is_current.set(false);
            return self.pause();
        }
        if !state.is_current.get() {
            self.switch_in(None);
        }
        if self.running() != self.wanted() {
            state.holds_last_save.set(false);
            // Every interrupt freezes them, even while nobody looks.
            if self.lbr.freezing() == Freezing::ByStatus {
                thaw();
            }
            self.lbr.select(self.cpu, self.wanted());
            state.running.set(state.selection.get());
            self.lbr.start(self.cpu, self.wanted());
        }
    }

    /// Whether a task's data is of any use to the next two.
    pub(in crate::cpu) fn is_call_stack(&self) -> bool {
        self.wanted().call_stack()
    }

    /// The current task is about to stop running.
    pub(in crate::cpu) fn switch_out(&self, saved: &SavedStack) {
        let state = self.state;
        if !state.is_current.get() {
            return;
        }
        self.steady();
        self.lbr.read(self.cpu, self.wanted(), &saved.stack);
        state.saves.add_alone(1);
        state.holds_last_save.set(true);
        saved.selection.set(state.selection.get());
        for (word, value) in saved.origin.iter().zip(state.origin()) {
            word.set(value);
        }
    }

    /// Another task is running.
    pub(in crate::cpu) fn switch_in(&self, saved: Option<&SavedStack>) {
        let state = self.state;
        self.steady();
        match saved.filter(|saved| saved.selection.get() == state.selection.get()) {
            None => self.lbr.clear(self.cpu),
            Some(saved) => {
                saved.selection.set(0);
                let is_there = state.holds_last_save.get()
                    && saved.origin.each_ref().map(Local::get) == state.origin()
                    && self.lbr.still_has(self.cpu, &saved.stack);
                if !is_there {
                    self.lbr.restore(self.cpu, self.wanted(), &saved.stack);
                }
            }
        }
        state.holds_last_save.set(false);
        state.is_current.set(true);
    }

    /// Whether the NMI handler must stop the hardware itself.
    fn is_stopped_by_hand(&self) -> bool {
        self.lbr.freezing() == Freezing::Absent && self.running().kernel()
    }

    /// The first thing to do in an NMI.
    #[inline(always)]
    pub(in crate::cpu) fn enter_nmi(&self) {
        if self.is_stopped_by_hand() {
            self.lbr.stop(self.cpu);
        }
    }

    /// Undoes that, or what the interrupt has done in its place.
    #[inline(always)]
    pub(in crate::cpu) fn leave_nmi(&self) {
        let has_stopped = self.lbr.freezing() == Freezing::ByStopping
            && self.state.running.get() != 0
            && !self.running().call_stack();
        if has_stopped || self.is_stopped_by_hand() {
            self.lbr.start(self.cpu, self.running());
        }
    }

    /// Reads the registers into [`State::snapshot`].
    pub(in crate::cpu) fn take_snapshot(&self) {
        match self.state.is_current.get() {
            true => self.lbr.read(self.cpu, self.wanted(), &self.state.snapshot),
            false => self.state.snapshot.fill(0, |_| None),
        }
    }
}
