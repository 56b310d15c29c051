// SPDX-License-Identifier: GPL-2.0

//! A PMU on one CPU, and the events that it has there.

use super::{event::NO_SLOT, Driver, Event, Pmu};
use crate::sys::{bindings, local::Local, percpu::ThisCpu};
use core::{ops::Deref, ptr};

type Slot = Local<*mut bindings::perf_event>;

/// Room for `N` events on a CPU.
pub(crate) struct Slots<const N: usize>([Slot; N]);

/// Any [`Slots`]. Nothing outside this module can name this, or make a slot that is not empty.
pub(crate) trait AnySlots {
    fn empty() -> Self;
    fn all(&self) -> &[Slot];
}

impl<const N: usize> AnySlots for Slots<N> {
    fn empty() -> Self {
        Self([const { Local::new(ptr::null_mut()) }; N])
    }

    fn all(&self) -> &[Slot] {
        &self.0
    }
}

/// # Invariants
///
/// Each of `events` is null, or an event that is added on this CPU and has that index as its slot.
pub(super) struct OnCpu<T: Driver> {
    events: T::Slots,
    pub(super) data: T::CpuData,
}

// SAFETY: `events` is used only through a `Context`, on its own CPU. The rest is `Send`.
unsafe impl<T: Driver> Send for OnCpu<T> {}
// SAFETY: `events` is used only through a `Context`, on its own CPU. The rest is `Sync`.
unsafe impl<T: Driver> Sync for OnCpu<T> {}

impl<T: Driver> Default for OnCpu<T> {
    fn default() -> Self {
        Self {
            events: AnySlots::empty(),
            data: Default::default(),
        }
    }
}

/// An event that perf is adding on this CPU.
pub(crate) struct Added<'a, T>(&'a Event<T>);

impl<'a, T> Added<'a, T> {
    /// # Safety
    ///
    /// [`Context::evict`] must be called for `event`, on this CPU, before it is freed or added
    /// again.
    pub(super) unsafe fn new(event: &'a Event<T>) -> Self {
        Self(event)
    }
}

impl<T> Deref for Added<'_, T> {
    type Target = Event<T>;

    fn deref(&self) -> &Event<T> {
        self.0
    }
}

/// A PMU on this CPU.
///
/// An event leaves its slot only when perf deletes it, which it does on this CPU and never from an
/// NMI. So one that is found here lives as long as interrupts stay off.
pub(crate) struct Context<'a, T: Driver> {
    pub(crate) pmu: &'a Pmu<T>,
    pub(crate) cpu: &'a ThisCpu,
    local: &'a OnCpu<T>,
}

impl<T: Driver> Pmu<T> {
    pub(crate) fn context<'a>(&'a self, cpu: &'a ThisCpu) -> Context<'a, T> {
        Context {
            pmu: self,
            cpu,
            local: self.cpus.get(cpu),
        }
    }
}

impl<'a, T: Driver> Context<'a, T> {
    pub(crate) fn data(&self) -> &'a T::CpuData {
        &self.local.data
    }

    pub(crate) fn event(&self, slot: usize) -> Option<&'a Event<T>> {
        let raw = self.local.events.all().get(slot)?.get();
        // SAFETY: By the invariant the event is added here, and so it outlives `self.cpu`.
        (!raw.is_null()).then(|| unsafe { Event::from_raw(raw) })
    }

    /// Puts an event, or none, in a slot whose former event has no slot or another one.
    fn fill(&self, slot: usize, event: Option<&Event<T>>) {
        let Some(entry) = self.local.events.all().get(slot) else {
            return;
        };
        if let Some(event) = event {
            event.private().slot.set(slot as u64);
        }
        entry.set(event.map_or(ptr::null_mut(), Event::as_raw));
    }

    /// Keeps an event in a free slot until perf deletes it. Does nothing if the slot is not free.
    pub(crate) fn place<'e>(&self, Added(event): Added<'e, T>, slot: usize) -> &'e Event<T> {
        // SAFETY: The event is alive.
        let ours = unsafe { (*event.as_raw()).pmu } == self.pmu.raw.get();
        if ours && self.event(slot).is_none() {
            // INVARIANT: An `Added` is used up here, so the event is in no other slot.
            self.fill(slot, Some(event));
        }
        event
    }

    /// Exchanges the contents of two slots.
    pub(crate) fn swap(&self, a: usize, b: usize) {
        if a.max(b) < self.local.events.all().len() {
            let (from_a, from_b) = (self.event(a), self.event(b));
            // INVARIANT: Each event gets its new slot.
            self.fill(a, from_b);
            self.fill(b, from_a);
        }
    }

    /// Forgets an event. It looks at every slot, so that no pointer can be left behind even if an
    /// NMI handler has swapped slots in the middle of a swap.
    pub(super) fn evict(&self, event: &Event<T>) {
        for entry in self
            .local
            .events
            .all()
            .iter()
            .filter(|entry| entry.get() == event.as_raw())
        {
            entry.set(ptr::null_mut());
        }
        event.private().slot.set(NO_SLOT);
    }

    /// Whether perf has the PMU of `event` disabled here. That begins just before it calls
    /// [`Driver::disable`], and ends just before it calls [`Driver::enable`].
    pub(crate) fn is_disabled(&self, event: &Event<T>) -> bool {
        // SAFETY: A PMU with an event is registered, and so has a context on every CPU.
        unsafe {
            let context = *self.cpu.locate((*(*event.as_raw()).pmu).cpu_pmu_context);
            (&raw const (*context).pmu_disable_count).read_volatile() != 0
        }
    }

    /// Refreshes the page that user space has mapped for an event, if it has.
    pub(crate) fn update_user_page(&self, event: &Event<T>) {
        // SAFETY: The event is alive, and the function may be called in any context.
        unsafe { bindings::perf_event_update_userpage(event.as_raw()) };
    }
}
