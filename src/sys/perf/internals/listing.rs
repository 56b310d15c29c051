// SPDX-License-Identifier: GPL-2.0

//! Looks through the list that perf keeps of each PMU's events.

use crate::sys::bindings;
use core::{mem::offset_of, ptr};
use kernel::{
    bindings as core_bindings,
    prelude::*,
    sync::{Mutex, MutexGuard},
    transmute::FromBytes,
};

pub(super) type RawEvent = *mut bindings::perf_event;
pub(super) type Locked = MutexGuard<'static, ()>;

/// The lock under which several lists may be locked at once.
pub(super) fn lock() -> Locked {
    // SAFETY: It is a static mutex, which C has initialised.
    unsafe { Mutex::<()>::from_raw((&raw mut bindings::rpmu_listing_lock).cast()) }.lock()
}

/// The value at `offset` in an object that may be null or freed. Zeros if it cannot be read.
pub(super) fn peek<T: FromBytes + Zeroable>(object: *const c_void, offset: usize) -> T {
    let mut field = T::zeroed();
    // SAFETY: The function takes any source. `field` has room, and any bytes will do for it.
    unsafe {
        bindings::copy_from_kernel_nofault(
            (&raw mut field).cast(),
            object.wrapping_byte_add(offset),
            size_of::<T>(),
        )
    };
    field
}

/// The same for a pointer.
pub(super) fn peek_pointer(object: *const c_void, offset: usize) -> *mut c_void {
    ptr::with_exposed_provenance_mut(peek::<u64>(object, offset) as usize)
}

/// The PMU in whose context an event is scheduled. It may be null or freed.
///
/// # Safety
///
/// `event` must be allocated.
pub(super) unsafe fn context_pmu(event: RawEvent) -> *mut bindings::pmu {
    // SAFETY: By the contract.
    let context = unsafe { (&raw const (*event).pmu_ctx).read_volatile() };
    // An event that is being opened has no context yet, and one that is being freed has let go.
    let offset = offset_of!(bindings::perf_event_pmu_context, pmu);
    peek_pointer(context.cast(), offset).cast()
}

/// The events of `pmu`, newest first.
///
/// # Safety
///
/// `pmu` must be registered, and its `events_lock` be held while the result is used.
unsafe fn events_of(pmu: *mut bindings::pmu) -> impl Iterator<Item = RawEvent> {
    // SAFETY: By the contract the list is whole, and each link but its head is an event's.
    unsafe {
        let head = &raw mut (*pmu).events;
        core::iter::successors(Some((*head).next), |&link| Some((*link).next))
            .take_while(move |&link| link != head)
            .map(|link| kernel::container_of!(link, bindings::perf_event, pmu_list))
    }
}

/// Whether `test` holds for any event of `pmus`, be it open or on its way to being freed. It is given
/// allocated events, each up to twice, and must not sleep.
///
/// # Safety
///
/// `pmus` must differ from each other, and stay registered.
pub(super) unsafe fn any_event(
    pmus: impl Iterator<Item = *mut bindings::pmu> + Clone,
    _locked: &Locked,
    mut test: impl FnMut(RawEvent) -> bool,
) -> bool {
    // SAFETY: By the contract, and the PMUs' locks keep their events allocated. Nothing else takes
    // two of these locks, and this does so under `lock`.
    unsafe {
        for pmu in pmus.clone() {
            let outer = &raw mut bindings::rpmu_listing_lock;
            bindings::rpmu_spin_lock_nest_lock(&raw mut (*pmu).events_lock, outer);
        }
        // A new event can join another's group just before that is closed. With every list locked no
        // event comes or goes, so what the first pass misses, the second finds.
        let mut found = false;
        for pmu in Iterator::chain(pmus.clone(), pmus.clone()) {
            found = found || events_of(pmu).any(&mut test);
        }
        for pmu in pmus {
            core_bindings::spin_unlock((&raw mut (*pmu).events_lock).cast());
        }
        found
    }
}
