// SPDX-License-Identifier: GPL-2.0

//! One CPU's branch records: when they run, and whose branches they hold.
//!
//! They hold only the current task's, and only what has been recorded without a break. After a
//! break they are cleared, or given the call stack that the task had when it was switched out.
//!
//! A debug exception turns them off, and so does `bpf_get_branch_snapshot()`. That is looked for at each
//! NMI and task switch, and whenever perf enables the PMU.

use super::{
    design::{Freezing, Lbr, RawStack},
    filter::Selection,
};
use crate::cpu::hw::registers::{Registers, DEBUG_CONTROL};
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

impl SavedStack {
    /// Its task has run on since.
    pub(in crate::cpu) fn outdate(&self) {
        self.selection.set(0);
    }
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
    fn forget(&self) {
        self.running.set(0);
        self.is_current.set(false);
        self.holds_last_save.set(false);
    }

    /// Has them cleared before they are next read.
    pub(in crate::cpu) fn outdate(&self) {
        self.is_current.set(false);
    }

    /// Whether they hold the current task's branches, up to now.
    pub(in crate::cpu) fn is_current(&self) -> bool {
        self.is_current.get()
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

    /// Takes note if someone else has turned the hardware off.
    #[inline(always)]
    pub(in crate::cpu) fn look_for_a_break(&self) {
        if self.state.running.get() != 0 && !self.lbr.is_on(self.cpu) {
            self.state.forget();
        }
    }

    /// Turns the hardware off, whatever has happened to it, and has no interrupt freeze it.
    pub(in crate::cpu) fn reset(&self) {
        self.state.forget();
        self.lbr.stop(self.cpu);
        self.cpu.set_shared(DEBUG_CONTROL, 0);
    }

    /// The same, if there has been a user since the last time. There is none now.
    pub(in crate::cpu) fn tidy(&self) {
        if self.state.selection.get() != 0 {
            self.state.selection.set(0);
            self.reset();
        }
    }

    /// Has the hardware do what the users want. `thaw` acknowledges the status bit of a freeze.
    pub(in crate::cpu) fn settle(&self, thaw: impl FnOnce()) {
        let state = self.state;
        if state.users.get() == 0 {
            state.is_current.set(false);
            return self.pause();
        }
        self.look_for_a_break();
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
        self.look_for_a_break();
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

    /// Whether no added event wants branches.
    pub(in crate::cpu) fn is_idle(&self) -> bool {
        self.state.users.get() == 0
    }

    /// While [idle](Self::is_idle): gives a task its call stack ahead of an event that perf may add for
    /// it. The task keeps its copy, in case that is an event of its own.
    pub(in crate::cpu) fn switch_in_early(&self, saved: &SavedStack) {
        let selection = saved.selection.get();
        if selection != 0 {
            self.state.selection.set(selection);
            self.switch_in(Some(saved));
            saved.selection.set(selection);
        }
    }

    /// What the registers hold is not the current task's.
    pub(in crate::cpu) fn disown(&self) {
        self.state.outdate();
    }

    /// Whether the NMI handler must stop the hardware itself.
    fn is_stopped_by_hand(&self) -> bool {
        self.lbr.freezing() == Freezing::Absent && self.running().kernel()
    }

    /// Whether the interrupt itself turns it off.
    fn is_stopped_by_nmi(&self) -> bool {
        self.lbr.freezing() == Freezing::ByStopping
            && self.state.running.get() != 0
            && !self.running().call_stack()
    }

    /// The first thing to do in an NMI. Returns whether it has found a break, which the next
    /// [`Self::settle`] mends. It looks only if it has not interrupted the driver, and so `is_ready`.
    #[inline(always)]
    pub(in crate::cpu) fn enter_nmi(&self, is_ready: bool) -> bool {
        let was_running = self.state.running.get() != 0;
        if is_ready && !self.is_stopped_by_nmi() {
            self.look_for_a_break();
        }
        if self.is_stopped_by_hand() {
            self.lbr.stop(self.cpu);
        }
        was_running && self.state.running.get() == 0
    }

    /// Undoes that, or what the interrupt has done in its place.
    #[inline(always)]
    pub(in crate::cpu) fn leave_nmi(&self) {
        if self.is_stopped_by_nmi() || self.is_stopped_by_hand() {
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
