// SPDX-License-Identifier: GPL-2.0

//! An event that a driver has accepted.

use crate::sys::{bindings, local::Local, percpu::ThisCpu};
use core::{marker::PhantomData, ptr};
use kernel::{prelude::*, types::Opaque};

/// Where a CPU keeps an event that is added on it. Null if it is free.
pub(super) type Slot = Local<*mut bindings::perf_event>;

/// What `pmu_private` points to.
pub(super) struct Private<D> {
    data: D,
    /// The slot that holds the event, or null.
    pub(super) slot: Local<*mut Slot>,
    pub(super) delivery: Delivery,
}

/// How an event's samples reach perf.
pub(super) struct Delivery {
    /// The overflow handler that the event was created with.
    pub(super) handler: bindings::perf_overflow_handler_t,
    /// The event itself or, if it is inherited, the one that was opened.
    pub(super) owner: *mut bindings::perf_event,
    /// A word that is not null while perf must do more at an overflow than call that handler. It is where
    /// perf keeps whom to signal, unless the event's attributes always ask for more.
    pub(super) needs_more: *const *const (),
    /// Null, or the `Details` of the sample that perf is taking.
    pub(super) details: Local<*mut ()>,
}

impl<D> Private<D> {
    pub(super) fn new(data: D, delivery: Delivery) -> Self {
        Self {
            data,
            slot: Local::new(ptr::null_mut()),
            delivery,
        }
    }
}

/// A `struct perf_event`, with the driver's own `D`. perf goes on changing it, so there is never a
/// `&mut` to one.
///
/// # Invariants
///
/// Its `pmu_private` points to a `Private<D>`.
#[repr(transparent)]
pub(crate) struct Event<D>(Opaque<bindings::perf_event>, PhantomData<*mut D>);

/// A word of the event as a [`Local`].
macro_rules! word {
    ($event:expr, $type:ty, $($field:ident).+) => {
        // SAFETY: The field is a 64-bit integer of a live event.
        unsafe { Local::<$type>::from_raw((&raw mut (*$event.as_raw()).$($field).+).cast()) }
    };
}

/// The members of an event's group in their order, unless it `has_any`. Another PMU's are `None`.
///
/// # Safety
///
/// `event` must be alive and of a PMU whose events have a `D`. Each of that PMU's that is found in the group must
/// have been accepted, and every member live during `'a`.
pub(super) unsafe fn members<'a, D: 'a>(
    event: *mut bindings::perf_event,
    has_any: bool,
) -> impl Iterator<Item = Option<&'a Event<D>>> + Clone {
    // SAFETY: By the contract.
    let (pmu, leader) = unsafe { ((*event).pmu, (*event).group_leader) };
    let next = move |&member: &*mut bindings::perf_event| {
        // SAFETY: By the contract the member is alive. The list of siblings is a ring through the leader.
        let next = unsafe {
            let link = (&raw const (*member).sibling_list.next).read_volatile();
            kernel::container_of!(link, bindings::perf_event, sibling_list)
        };
        (next != leader && next != member).then_some(next)
    };
    core::iter::successors(has_any.then_some(leader), next)
        // SAFETY: By the contract.
        .map(move |member| unsafe { ((*member).pmu == pmu).then(|| Event::from_raw(member)) })
}

impl<D> Event<D> {
    /// # Safety
    ///
    /// `raw` must have been accepted by a PMU whose events have a `D`, and not be destroyed during
    /// `'a`.
    pub(super) unsafe fn from_raw<'a>(raw: *mut bindings::perf_event) -> &'a Self {
        // SAFETY: `Self` is transparent.
        // INVARIANT: Accepting an event sets `pmu_private`.
        unsafe { &*raw.cast() }
    }

    pub(super) fn as_raw(&self) -> *mut bindings::perf_event {
        self.0.get()
    }

    pub(super) fn private(&self) -> &Private<D> {
        // SAFETY: By the invariant.
        unsafe { &*(*self.as_raw()).pmu_private.cast() }
    }

    /// The driver's own part of the event.
    pub(crate) fn data(&self) -> &D {
        &self.private().data
    }

    /// Whether the event is in a CPU's [`Slots`](super::Slots).
    pub(crate) fn has_slot(&self) -> bool {
        !self.private().slot.get().is_null()
    }

    /// Whether it is a task's copy of an event that its parent has.
    pub(crate) fn is_inherited(&self) -> bool {
        self.private().delivery.owner != self.as_raw()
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

    /// Whether `exclude_kernel` is clear.
    pub(crate) fn counts_kernel(&self) -> bool {
        // SAFETY: The event is alive, and its flags do not change.
        unsafe {
            bindings::perf_event_attr::exclude_kernel_raw(&raw const (*self.as_raw()).attr) == 0
        }
    }

    /// Whether the driver has started the event, and not stopped it since.
    pub(crate) fn is_running(&self) -> bool {
        // SAFETY: The event is alive.
        let state = unsafe { (&raw const (*self.as_raw()).hw.state).read_volatile() };
        state & bindings::PERF_HES_STOPPED as c_int == 0
    }

    /// Tells perf whether the event is running. A stopped one is taken to be up to date.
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

    /// Tells the kernel's own readers, such as resctrl, which counter to read.
    pub(crate) fn set_rdpmc_operand(&self, operand: u32) {
        // SAFETY: The event is alive, and the union is the driver's.
        unsafe {
            (*self.as_raw())
                .hw
                .__bindgen_anon_1
                .__bindgen_anon_1
                .event_base_rdpmc = operand as c_int
        };
    }

    /// Refreshes the page that user space has mapped for the event, if it has.
    pub(crate) fn update_user_page(&self, _cpu: &ThisCpu) {
        // SAFETY: The event is alive, and the function may be called in any context. It would look
        // at the same pointer first, and `mmap()` calls it once that is set.
        unsafe {
            if !(&raw const (*self.as_raw()).rb).read_volatile().is_null() {
                bindings::perf_event_update_userpage(self.as_raw());
            }
        }
    }
}
