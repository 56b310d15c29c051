// SPDX-License-Identifier: GPL-2.0

//! The events that are added on each CPU, for an NMI handler to find.
//!
//! An event enters a slot only in `add`, and leaves it only in `del`. perf calls both on the
//! event's CPU and never from an NMI, so an event that is found in this CPU's slots lives for as
//! long as interrupts stay off. Safe code has no way to move or copy what a slot holds.

use super::event::{self, Event, Slot};
use crate::sys::{
    local::Local,
    percpu::{PerCpu, ThisCpu},
};
use core::{cell::Cell, marker::PhantomData, ops::Deref, ptr};
use kernel::{cpu::CpuId, prelude::*};

/// # Invariants
///
/// Each of `slots` is null, or an event with a `D` that is added on this CPU and points back to it.
struct OnCpu<D, S, const N: usize> {
    slots: [Slot; N],
    state: S,
    _events: PhantomData<fn(D) -> D>,
}

// SAFETY: `slots` is used only with a `ThisCpu`, on its own CPU. The rest is `Send`.
unsafe impl<D, S: Send, const N: usize> Send for OnCpu<D, S, N> {}
// SAFETY: `slots` is used only with a `ThisCpu`, on its own CPU. The rest is `Sync`.
unsafe impl<D, S: Sync, const N: usize> Sync for OnCpu<D, S, N> {}

impl<D, S: Default, const N: usize> Default for OnCpu<D, S, N> {
    fn default() -> Self {
        Self {
            slots: [const { Local::new(ptr::null_mut()) }; N],
            state: S::default(),
            _events: PhantomData,
        }
    }
}

/// For each CPU, room for `N` events that have a `D`, and the driver's own state `S`.
pub(crate) struct Slots<D, S, const N: usize>(PerCpu<OnCpu<D, S, N>>);

impl<D, S: Default + Sync, const N: usize> Slots<D, S, N> {
    /// Empty slots, and default states.
    pub(crate) fn new() -> Result<Self> {
        PerCpu::new().map(Self)
    }

    /// This CPU's slots and state.
    pub(crate) fn local<'a>(&'a self, cpu: &'a ThisCpu) -> LocalSlots<'a, D, S, N> {
        LocalSlots(self.0.get(cpu), PhantomData)
    }

    /// Any CPU's state, if that CPU is possible.
    pub(crate) fn state_of(&self, cpu: CpuId) -> Option<&S> {
        self.0.of(cpu).map(|cpu| &cpu.state)
    }

    /// Every CPU's state.
    pub(crate) fn states(&self) -> impl Iterator<Item = &S> {
        self.0.iter().map(|cpu| &cpu.state)
    }

    /// Keeps an event in a slot of this CPU until perf deletes it, and returns the slot's number.
    /// `None` if no slot is free.
    pub(crate) fn insert<'pmu>(&'pmu self, cpu: &ThisCpu, added: Added<'pmu, D>) -> Option<usize> {
        let mut slots = self.0.get(cpu).slots.iter().enumerate();
        let (number, slot) = slots.find(|(_, slot)| slot.get().is_null())?;
        // SAFETY: By its invariant the event is alive.
        let event = unsafe { &*added.event };
        // INVARIANT: `added` is used up, so the event is in no other slot.
        event.private().slot.set(ptr::from_ref(slot).cast_mut());
        slot.set(event.as_raw());
        Some(number)
    }
}

/// The right to put an event in [`Slots`] that live for `'pmu`.
///
/// # Invariants
///
/// perf is adding `event` on this CPU, and [`evict`] will be called for it here, within `'pmu`.
pub(crate) struct Added<'pmu, D> {
    event: *const Event<D>,
    /// Keeps `'pmu` from being shortened.
    _pmu: PhantomData<Cell<&'pmu ()>>,
}

impl<D> Added<'_, D> {
    /// # Safety
    ///
    /// The result must not outlast the `add` of `event`. [`evict`] must be called for `event`, on
    /// this CPU and within `'pmu`, before the event is freed or added again.
    pub(super) unsafe fn new(event: &Event<D>) -> Self {
        Self {
            event,
            _pmu: PhantomData,
        }
    }
}

/// Takes an event out of its slot, if it has one.
///
/// # Safety
///
/// This must be the call that [`Added::new`] asks for, and no [`Scheduled`] may be left of `event`.
pub(super) unsafe fn evict<D>(event: &Event<D>) {
    let slot = &event.private().slot;
    // SAFETY: By the contract the slots that were borrowed for `'pmu` are alive, and this CPU's.
    if let Some(slot) = unsafe { slot.get().as_ref() } {
        slot.set(ptr::null_mut());
    }
    slot.set(ptr::null_mut());
}

/// This CPU's part of [`Slots`].
pub(crate) struct LocalSlots<'a, D, S, const N: usize>(
    &'a OnCpu<D, S, N>,
    PhantomData<&'a ThisCpu>,
);

impl<'a, D, S, const N: usize> LocalSlots<'a, D, S, N> {
    /// The driver's state.
    pub(crate) fn state(&self) -> &'a S {
        &self.0.state
    }

    /// The event in a slot, if there is one.
    pub(crate) fn event(&self, slot: usize) -> Option<Scheduled<'a, D>> {
        let raw = self.0.slots.get(slot)?.get();
        // SAFETY: By the invariant the event has a `D` and is added here, and so it outlives the
        // `ThisCpu` that `'a` borrows.
        (!raw.is_null()).then(|| Scheduled(unsafe { Event::from_raw(raw) }))
    }
}

/// An event in one of this CPU's slots.
///
/// # Invariants
///
/// The event is added on this CPU, and interrupts are off, during `'a`.
pub(crate) struct Scheduled<'a, D>(&'a Event<D>);

impl<'a, D> Scheduled<'a, D> {
    /// The members of its group in their order, with itself. Another PMU's are `None`.
    pub(crate) fn members(&self) -> impl Iterator<Item = Option<&'a Event<D>>> + Clone {
        // SAFETY: By the invariant the group is on this CPU. perf takes a member out of such a group only by a
        // call to that CPU, and puts one in only once it has been accepted.
        unsafe { event::members(self.0.as_raw(), true) }
    }
}

impl<D> Deref for Scheduled<'_, D> {
    type Target = Event<D>;

    fn deref(&self) -> &Event<D> {
        self.0
    }
}
