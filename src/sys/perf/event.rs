// SPDX-License-Identifier: GPL-2.0

//! An event that a driver has accepted.

use super::Driver;
use crate::sys::{bindings, local::Local};
use core::marker::PhantomData;
use kernel::{
    prelude::*,
    sync::atomic::{Atomic, Relaxed},
    types::Opaque,
};

/// The slot of an event that has none.
pub(super) const NO_SLOT: u64 = u64::MAX;

/// What `pmu_private` points to.
pub(super) struct Private<T: Driver> {
    data: T::EventData,
    /// Where its CPU keeps the event, or [`NO_SLOT`].
    pub(super) slot: Local<u64>,
    /// The overflow handler that the event was created with.
    pub(super) handler: bindings::perf_overflow_handler_t,
}

impl<T: Driver> Private<T> {
    pub(super) fn new(data: T::EventData, handler: bindings::perf_overflow_handler_t) -> Self {
        Self {
            data,
            slot: Local::new(NO_SLOT),
            handler,
        }
    }
}

/// A `struct perf_event`. perf goes on changing it, so there is never a `&mut` to one.
///
/// # Invariants
///
/// Its `pmu_private` points to a `Private<T>`.
#[repr(transparent)]
pub(crate) struct Event<T>(Opaque<bindings::perf_event>, PhantomData<T>);

/// A word of the event as a [`Local`].
macro_rules! word {
    ($event:expr, $type:ty, $($field:ident).+) => {
        // SAFETY: The field is a 64-bit integer of a live event.
        unsafe { Local::<$type>::from_raw((&raw mut (*$event.as_raw()).$($field).+).cast()) }
    };
}

impl<T: Driver> Event<T> {
    /// # Safety
    ///
    /// `raw` must have been accepted by a `Pmu<T>`, and not be destroyed during `'a`.
    pub(super) unsafe fn from_raw<'a>(raw: *mut bindings::perf_event) -> &'a Self {
        // SAFETY: `Self` is transparent.
        // INVARIANT: Accepting an event sets `pmu_private`.
        unsafe { &*raw.cast() }
    }

    pub(super) fn as_raw(&self) -> *mut bindings::perf_event {
        self.0.get()
    }

    pub(super) fn private(&self) -> &Private<T> {
        // SAFETY: By the invariant.
        unsafe { &*(*self.as_raw()).pmu_private.cast() }
    }

    pub(crate) fn data(&self) -> &T::EventData {
        &self.private().data
    }

    /// Where [`Context::place`](super::Context::place) has put the event.
    pub(crate) fn slot(&self) -> Option<usize> {
        let slot = self.private().slot.get();
        (slot != NO_SLOT).then_some(slot as usize)
    }

    /// The count that users see.
    pub(crate) fn count(&self) -> &Local<u64> {
        word!(self, u64, count)
    }

    /// The counter's value when [`Self::count`] was last brought up to date. The event's page
    /// needs it sign-extended.
    pub(crate) fn prev_count(&self) -> &Local<u64> {
        word!(self, u64, hw.prev_count)
    }

    /// The period that perf wants next, or 0 if the event only counts.
    pub(crate) fn sample_period(&self) -> u64 {
        word!(self, u64, hw.sample_period).get()
    }

    /// The length of the current period.
    pub(crate) fn last_period(&self) -> &Local<u64> {
        word!(self, u64, hw.__bindgen_anon_2.__bindgen_anon_1.last_period)
    }

    /// What is left of the current period of a stopped event. perf sets it to 0 to ask for a new
    /// period. It means nothing while the event runs.
    pub(crate) fn period_left(&self) -> &Local<i64> {
        word!(self, i64, hw.__bindgen_anon_2.__bindgen_anon_1.period_left)
    }

    /// Whether perf varies the period to reach a frequency.
    pub(crate) fn has_frequency(&self) -> bool {
        // SAFETY: The event is alive, and its flags do not change.
        unsafe { bindings::perf_event_attr::freq_raw(&raw const (*self.as_raw()).attr) != 0 }
    }

    pub(crate) fn is_running(&self) -> bool {
        // SAFETY: The event is alive.
        let state = unsafe { (&raw const (*self.as_raw()).hw.state).read_volatile() };
        state & bindings::PERF_HES_STOPPED as c_int == 0
    }

    /// A stopped event is taken to be up to date.
    pub(crate) fn set_running(&self, running: bool) {
        let stopped = (bindings::PERF_HES_STOPPED | bindings::PERF_HES_UPTODATE) as c_int;
        // SAFETY: The event is alive, and the state is the driver's to write.
        unsafe {
            (&raw mut (*self.as_raw()).hw.state).write_volatile(if running { 0 } else { stopped })
        };
    }

    /// Whether [`Request::offer_rdpmc`](super::Request::offer_rdpmc) was called.
    pub(crate) fn offers_rdpmc(&self) -> bool {
        // SAFETY: The event is alive, and the union is the driver's and set only by `event_init`.
        let flags = unsafe { (*self.as_raw()).hw.__bindgen_anon_1.__bindgen_anon_1.flags };
        flags & bindings::PERF_EVENT_FLAG_USER_READ_CNT as c_int != 0
    }

    /// Adds to what `PERF_FORMAT_LOST` reports.
    pub(crate) fn add_lost_samples(&self, lost: u64) {
        // SAFETY: The event is alive and keeps its parent so. perf uses the word atomically.
        let total = unsafe {
            let parent = (*self.as_raw()).parent;
            let owner = if parent.is_null() {
                self.as_raw()
            } else {
                parent
            };
            Atomic::<u64>::from_ptr((&raw mut (*owner).lost_samples).cast())
        };
        total.add(lost, Relaxed);
    }
}
