// SPDX-License-Identifier: GPL-2.0

//! One CPU's branch records and its buffer of records, from an event's `add` to its `del`.

use super::{event::Recording, stacks::Stacks};
use crate::counter::{Counter, CounterMask, LocalMask};
use crate::cpu::hw::{
    lbr::{self, Filter, Unit},
    Counters, Precise, PreciseState, Vendor, Wanted, BRANCHES_FROZEN,
};
use crate::sys::{local::Local, pebs, percpu::ThisCpu, perf::Event, task::Task};
use kernel::{cpu::CpuId, error::Result};

/// What a [`Recorder`] remembers. `P` is the vendor's part.
#[derive(Default)]
pub(in crate::cpu) struct State<P> {
    /// How many added events have a recording that is not empty.
    events: Local<u8>,
    /// Whether there are any, or have been since perf last enabled the PMU.
    is_active: Local<bool>,
    /// Whether the buffer is collecting many records for one interrupt.
    pub(super) is_batching: Local<bool>,
    /// How many [may be batched](Recording::may_batch).
    pub(super) batch_users: Local<u8>,
    /// How many take their branches from the registers, and not from a record.
    pub(super) snapshot_users: Local<u8>,
    /// How many [are tied](Recording::is_tied) to their groups.
    tied_users: Local<u8>,
    /// How many have all of this CPU's branches.
    probe_users: Local<u8>,
    /// The precise counters that have been stopped for a guest.
    paused: LocalMask,
    /// The task that was leaving when the next one [got its call stack early](Recorder::look_ahead).
    leaving: Local<u64>,
    /// The task that the probe has last seen go. It stays the current one a little longer.
    left: Local<u64>,
    pub(super) lbr: lbr::State,
    pub(super) precise: P,
}

impl<P> State<P> {
    /// Gives `cpu`, whose state this is, the buffer that precise events need. May sleep.
    pub(in crate::cpu) fn allocate<C>(
        &self,
        precise: &impl Precise<C, State = P>,
        cpu: CpuId,
    ) -> Result {
        precise.allocate(&self.precise, cpu)
    }
}

fn count(users: &Local<u8>, add: bool) {
    users.set(users.get().wrapping_add_signed(if add { 1 } else { -1 }));
}

/// Takes any event. One whose recording is empty pays only for what is inlined.
pub(in crate::cpu) struct Recorder<'a, V: Vendor> {
    pub(in crate::cpu) hw: &'a V,
    pub(in crate::cpu) this_cpu: &'a ThisCpu,
    pub(in crate::cpu) state: &'a State<PreciseState<V>>,
}

impl<'a, V: Vendor> Recorder<'a, V> {
    pub(super) fn lbr(&self) -> Option<Unit<'a, V::Lbr, ThisCpu>> {
        Some(Unit {
            lbr: self.hw.lbr()?,
            cpu: self.this_cpu,
            state: &self.state.lbr,
        })
    }

    /// `None` for an event that is not precise.
    #[inline(always)]
    pub(super) fn precise_for<'r>(
        &self,
        recording: &'r Recording<V>,
    ) -> Option<(&'a V::Precise, &'r Wanted<V>)> {
        let wanted = recording.precise.as_ref()?;
        Some((self.hw.precise().ok()?, wanted))
    }

    /// Whether the hardware may be recording.
    pub(in crate::cpu) fn is_active(&self) -> bool {
        self.state.is_active.get()
    }

    /// Whether the buffer is collecting many records for one interrupt.
    #[inline(always)]
    pub(in crate::cpu) fn is_batching(&self) -> bool {
        self.state.is_batching.get() && self.hw.precise().is_ok()
    }

    /// Whether some event [is tied](Recording::is_tied) to its group.
    #[inline(always)]
    pub(in crate::cpu) fn has_ties(&self) -> bool {
        size_of::<Option<Wanted<V>>>() != 0 && self.state.tied_users.get() != 0
    }

    /// See [`Precise::snap`].
    pub(in crate::cpu) fn snap(&self, counters: CounterMask) {
        if let Ok(precise) = self.hw.precise() {
            precise.snap(self.this_cpu, &self.state.precise, counters);
        }
    }

    /// Whether it hears of task switches from the probe, and so need not from perf.
    pub(in crate::cpu) fn uses_probe(&self) -> bool {
        self.state.probe_users.get() != 0
    }

    /// Takes what an event needs beside a counter, if that is to be had.
    #[inline(always)]
    pub(in crate::cpu) fn claim<D>(&self, event: &Event<D>, recording: &Recording<V>) -> bool {
        recording.is_empty() || Self::add_user(self.state, self.this_cpu, event, recording)
    }

    /// Undoes [`Self::claim`].
    #[inline(always)]
    pub(in crate::cpu) fn release<D>(
        &self,
        counter: Counter,
        event: &Event<D>,
        recording: &Recording<V>,
    ) {
        if !recording.is_empty() {
            self.state.paused.remove(counter.into());
            Self::remove_user(self.state, self.this_cpu, event, recording);
        }
    }

    // Passing `self` to these would have every event put it on the stack.
    #[cold]
    #[inline(never)]
    fn add_user<D>(
        state: &State<PreciseState<V>>,
        this_cpu: &ThisCpu,
        event: &Event<D>,
        recording: &Recording<V>,
    ) -> bool {
        let claim = |filter: Filter| state.lbr.claim(filter.selection);
        let is_granted = recording.branches.is_none_or(claim);
        if is_granted {
            state.is_active.set(true);
            Self::note_new_counter(state, recording);
            Self::count_user(state, this_cpu, event, recording, true);
        }
        is_granted
    }

    /// An event gets a counter. What the branch records have for that is another's.
    pub(in crate::cpu) fn note_new_counter(
        state: &State<PreciseState<V>>,
        recording: &Recording<V>,
    ) {
        if recording.is_tied() && recording.ties.is_between_branches {
            state.lbr.outdate();
        }
    }

    #[cold]
    #[inline(never)]
    fn remove_user<D>(
        state: &State<PreciseState<V>>,
        this_cpu: &ThisCpu,
        event: &Event<D>,
        recording: &Recording<V>,
    ) {
        if recording.branches.is_some() {
            state.lbr.release();
        }
        Self::count_user(state, this_cpu, event, recording, false);
    }

    fn count_user<D>(
        state: &State<PreciseState<V>>,
        this_cpu: &ThisCpu,
        event: &Event<D>,
        recording: &Recording<V>,
        add: bool,
    ) {
        count(&state.events, add);
        if recording.may_batch() {
            count(&state.batch_users, add);
        }
        if recording.is_tied() {
            count(&state.tied_users, add);
        }
        if recording.branches.is_none() {
            return;
        }
        if recording.reads_branches {
            count(&state.snapshot_users, add);
        }
        match recording.uses_probe {
            true => count(&state.probe_users, add),
            false => event.count_switch_user(this_cpu, add),
        }
    }

    /// An event's counter has been loaded, and is about to be started.
    #[inline(always)]
    pub(in crate::cpu) fn arm(&self, counter: Counter, recording: &Recording<V>) {
        if let Some((precise, wanted)) = self.precise_for(recording) {
            precise.start(self.this_cpu, &self.state.precise, counter, wanted);
        }
    }

    /// Undoes [`Self::arm`], for a counter that has just been stopped.
    #[inline(always)]
    pub(in crate::cpu) fn disarm(&self, counter: Counter, recording: &Recording<V>) {
        if let Some((precise, _)) = self.precise_for(recording) {
            precise.stop(self.this_cpu, &self.state.precise, counter);
        }
    }

    /// That counter has been found to have overflowed.
    #[inline(always)]
    pub(in crate::cpu) fn disown_record(&self, counter: Counter, recording: &Recording<V>) {
        if let Some((precise, _)) = self.precise_for(recording) {
            precise.disown_record(&self.state.precise, counter);
        }
    }

    /// Has the branch records follow the events that have been added and deleted. perf often takes
    /// an event off only to put it back, so this waits until it enables the PMU.
    #[inline(always)]
    pub(in crate::cpu) fn settle(&self) {
        #[cold]
        #[inline(never)]
        fn while_active<V: Vendor>(hw: &V, this_cpu: &ThisCpu, state: &State<PreciseState<V>>) {
            Recorder {
                hw,
                this_cpu,
                state,
            }
            .settle_at_once();
        }

        if self.is_active() {
            while_active(self.hw, self.this_cpu, self.state);
        }
    }

    /// The same, for a caller that knows that the hardware may be recording.
    #[inline(always)]
    pub(in crate::cpu) fn settle_at_once(&self) {
        let (hw, state) = (self.hw, self.state);
        if let Some(lbr) = self.lbr() {
            // An event that comes once that task runs has missed some of its calls.
            let leaving = state.leaving.get();
            if leaving != 0 && leaving != Task::current_identity() {
                lbr.disown();
            }
            state.leaving.set(0);
            lbr.settle(|| hw.counters().acknowledge(self.this_cpu, BRANCHES_FROZEN));
        }
        state.is_active.set(state.events.get() != 0);
    }

    /// For the probe, which comes before perf's own steps and before `new` is the current task.
    pub(in crate::cpu) fn switch_tasks(&self, stacks: &Stacks, old: &Task, new: &Task) {
        self.state.left.set(old.identity());
        if !self.uses_probe() {
            return self.look_ahead(stacks, old, new);
        }
        self.disown_records();
        self.switch_task(stacks, old, false);
        self.switch_task(stacks, new, true);
        self.settle();
    }

    /// Whether the branch records may be the next task's already. That can seem so for longer once the
    /// probe has gone, until [`Self::note_switch_over`].
    pub(in crate::cpu) fn is_switching(&self) -> bool {
        self.state.left.get() == Task::current_identity()
    }

    /// Interrupts are on, so no task switch is under way.
    pub(in crate::cpu) fn note_switch_over(&self) {
        self.state.left.set(0);
    }

    /// Keeps each task's branches from the next, and its call stack for itself.
    pub(in crate::cpu) fn switch_task(&self, stacks: &Stacks, task: &Task, is_in: bool) {
        let Some(lbr) = self.lbr() else { return };
        let saved = lbr.is_call_stack().then(|| stacks.of(task, self.this_cpu));
        match (saved.flatten(), is_in) {
            (saved, true) => lbr.switch_in(saved),
            (Some(saved), false) => lbr.switch_out(saved),
            (None, false) => {}
        }
    }

    /// For a task switch while no event has the whole CPU's branches. perf may be about to add a cgroup's
    /// event, and does so while `old` is still the current task.
    fn look_ahead(&self, stacks: &Stacks, old: &Task, new: &Task) {
        let Some(lbr) = self.lbr().filter(Unit::is_idle) else {
            return;
        };
        stacks
            .of(old, self.this_cpu)
            .inspect(|saved| saved.outdate());
        lbr.disown();
        self.state.leaving.set(0);
        if let Some(saved) = stacks.of(new, self.this_cpu) {
            lbr.switch_in_early(saved);
            self.state.leaving.set(old.identity());
        }
    }

    /// perf may be about to hand the running events to another task. A record that has yet to interrupt is
    /// not to pass for that one's.
    #[inline(always)]
    pub(in crate::cpu) fn disown_records(&self) {
        if let (true, Ok(precise)) = (self.is_active(), self.hw.precise()) {
            precise.disown_all(self.this_cpu, &self.state.precise);
        }
    }

    /// Stops the branch records until the next [`Self::settle`].
    pub(in crate::cpu) fn pause_branches(&self) {
        self.lbr().iter().for_each(Unit::pause);
    }

    /// Notes a precise counter that has been stopped for a guest. Its event's `del` forgets that.
    pub(in crate::cpu) fn note_paused(&self, counter: Counter) {
        self.state.paused.insert(counter.into());
    }

    /// The CPU has left a guest. Returns those counters, which the caller is going to start.
    pub(in crate::cpu) fn take_paused(&self) -> CounterMask {
        if let Ok(precise) = self.hw.precise() {
            precise.doubt(&self.state.precise);
        }
        self.state.paused.take()
    }

    /// Has nothing write a record, whatever has happened to the registers.
    pub(in crate::cpu) fn reset(&self) {
        self.state.is_batching.set(false);
        match self.hw.precise() {
            Ok(precise) => precise.reset(self.this_cpu, &self.state.precise),
            // Firmware or an earlier kernel may have used the PEBS that this driver cannot.
            Err(_) if pebs::is_available() => pebs::turn_off(self.this_cpu),
            Err(_) => {}
        }
        self.lbr().iter().for_each(Unit::reset);
    }

    /// Leaves nothing of the branch records' settings for the next owner.
    pub(in crate::cpu) fn tidy(&self) {
        self.lbr().iter().for_each(Unit::tidy);
    }

    /// See [`Precise::put_back`].
    pub(in crate::cpu) fn put_back(&self, still_ours: bool) {
        if let Ok(precise) = self.hw.precise() {
            precise.put_back(self.this_cpu, &self.state.precise, still_ours);
        }
    }
}
