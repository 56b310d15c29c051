// SPDX-License-Identifier: GPL-2.0

//! Keeps the module loaded for software events that have outlived its own.
//!
//! A software event that has been in a group with one of the module's events stays in that PMU's
//! context, and perf goes on calling the PMU for it. Yet such a *stray* holds no reference to the
//! module. The built-in core PMU is never unregistered, so perf has no need to mind.
//!
//! So the module's last event looks for a stray when it is closed. If there is one, the module
//! takes a reference to itself, and has that stray's `destroy` look again.

use super::subsystem::{SoftwarePmus, Subsystem};
use crate::sys::{bindings, local::Local};
use core::{
    mem::{offset_of, transmute},
    ptr,
};
use kernel::{
    bindings as core_bindings,
    prelude::*,
    sync::{
        atomic::{Atomic, Full},
        Mutex, MutexGuard, SetOnce,
    },
    time::{delay::fsleep, Delta},
};

type RawEvent = *mut bindings::perf_event;
type Destroy = Option<unsafe extern "C" fn(RawEvent)>;
type Locked = MutexGuard<'static, ()>;

// A stray's `destroy` is given no data, so these are statics. They change only under `lock`.
static WATCH: SetOnce<Watch> = SetOnce::new();
/// How many events the module's PMUs have.
static EVENTS: Local<u64> = Local::new(0);
/// Whether an event has been closed in a context that had others, since the last look found no stray.
static MAY_BE_ANY: Local<bool> = Local::new(false);
static HOLDS_MODULE: Local<bool> = Local::new(false);

fn lock() -> Locked {
    // SAFETY: It is a static mutex, which C has initialised.
    unsafe { Mutex::<()>::from_raw((&raw mut bindings::rpmu_strays_lock).cast()) }.lock()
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

/// The pointer at `offset` in an object that may be null or freed. Null if it cannot be read.
fn peek(object: *mut c_void, offset: usize) -> *mut c_void {
    let mut field: *mut c_void = ptr::null_mut();
    // SAFETY: The function takes any source, and `field` has room for what is copied.
    unsafe {
        bindings::copy_from_kernel_nofault(
            (&raw mut field).cast(),
            object.wrapping_byte_add(offset),
            size_of_val(&field),
        )
    };
    field
}

/// # Safety
///
/// `event` must be allocated.
unsafe fn is_hooked(event: RawEvent) -> bool {
    // SAFETY: By the contract.
    let current = unsafe { (&raw const (*event).destroy).read_volatile() };
    current.is_some_and(|current| ptr::fn_addr_eq(current, destroy as unsafe extern "C" fn(_)))
}

/// Puts [`destroy`] in front of an event's own. Returns whether perf is sure to call it yet.
///
/// # Safety
///
/// `event` must be allocated and a software PMU's, and [`lock`] be held.
unsafe fn hook(event: RawEvent) -> bool {
    // SAFETY: By the contract. No software PMU uses `pmu_private`, and none changes `destroy` after
    // its `event_init`.
    unsafe {
        let is_open = move || (&raw const (*event).refcount.counter).read_volatile() != 0;
        // An inherited event keeps its parent open, and that is a stray too.
        if !(*event).parent.is_null() || !is_open() {
            return false;
        }
        if !is_hooked(event) {
            (*event).pmu_private = transmute::<Destroy, *mut c_void>((*event).destroy);
            // The barrier has whoever drops the last reference after the next look see the hook.
            Atomic::<usize>::from_ptr((&raw mut (*event).destroy).cast())
                .xchg(destroy as *const () as usize, Full);
        }
        is_open()
    }
}

/// # Safety
///
/// Only perf may call this, as the `destroy` of an event that has been through [`hook`].
unsafe extern "C" fn destroy(event: RawEvent) {
    // SAFETY: By the contract that is where the event's own `destroy` is, and it is time to call
    // it.
    unsafe {
        if let Some(own) = transmute::<*mut c_void, Destroy>((*event).pmu_private) {
            own(event);
        }
    }
    // SAFETY: The module is held already, or no open stray is left to hold it for. The event stays
    // listed until this has returned, so `wait_for_the_last` keeps this code from being freed.
    unsafe { update_reference(&lock()) };
}

struct Watch {
    module: &'static ThisModule,
    software: SoftwarePmus,
}

impl Watch {
    /// # Safety
    ///
    /// `event` must be allocated.
    unsafe fn is_stray(&self, event: RawEvent) -> bool {
        // SAFETY: By the contract.
        let (context, is_hooked) = unsafe {
            (
                (&raw const (*event).pmu_ctx).read_volatile(),
                is_hooked(event),
            )
        };
        // An event that is being opened has no context yet, and one that is being freed has let go.
        let pmu = peek(
            context.cast(),
            offset_of!(bindings::perf_event_pmu_context, pmu),
        );
        is_hooked || peek(pmu, offset_of!(bindings::pmu, module)) == self.module.as_ptr().cast()
    }

    /// Whether `test` holds for any stray, be it open or on its way to being freed.
    fn any_stray(&self, _locked: &Locked, test: impl Fn(RawEvent) -> bool) -> bool {
        let pmus = || self.software.iter().flatten().map(|pmu| pmu.as_raw());
        // SAFETY: The PMUs stay registered, and their locks keep their events allocated. Nothing
        // else takes two of these locks, and this does so under `lock`.
        unsafe {
            for pmu in pmus() {
                let outer = &raw mut bindings::rpmu_strays_lock;
                bindings::rpmu_spin_lock_nest_lock(&raw mut (*pmu).events_lock, outer);
            }
            // A new event can join a stray's group just before that is closed. With every list
            // locked no event comes or goes, so what the first pass misses, the second finds.
            let found = Iterator::chain(pmus(), pmus())
                .flat_map(|pmu| events_of(pmu))
                .any(|event| self.is_stray(event) && test(event));
            for pmu in pmus() {
                core_bindings::spin_unlock((&raw mut (*pmu).events_lock).cast());
            }
            found
        }
    }
}

/// Once the module has no event, holds it just if there is an open stray.
///
/// # Safety
///
/// If there may be an open stray, something must hold the module.
unsafe fn update_reference(locked: &Locked) {
    let Some(watch) = WATCH
        .as_ref()
        .filter(|_| EVENTS.get() == 0 && MAY_BE_ANY.get())
    else {
        return;
    };
    // SAFETY: `any_stray` gives allocated events of the software PMUs, and the lock is held.
    let is_needed = watch.any_stray(locked, |event| unsafe { hook(event) });
    match (HOLDS_MODULE.get(), is_needed) {
        // SAFETY: By the contract the module is held.
        (false, true) => unsafe { core_bindings::__module_get(watch.module.as_ptr()) },
        // SAFETY: This is the reference that was taken above.
        (true, false) => unsafe { core_bindings::module_put(watch.module.as_ptr()) },
        _ => {}
    }
    HOLDS_MODULE.set(is_needed);
    MAY_BE_ANY.set(is_needed);
}

/// Says where strays can be. Must come before the first PMU is registered.
pub(in crate::sys::perf) fn watch_for(perf: &Subsystem) {
    let _locked = lock();
    WATCH.populate(Watch {
        module: perf.module,
        software: perf.software,
    });
}

/// One of the module's PMUs has accepted an event.
pub(in crate::sys::perf) fn event_opened() {
    let _locked = lock();
    EVENTS.add(1);
}

/// One of the module's events is being freed.
///
/// # Safety
///
/// That event must be in its `destroy`, and so still hold the module.
pub(in crate::sys::perf) unsafe fn event_closed(event: RawEvent) {
    // SAFETY: By the contract the event is alive, and it keeps any context that it has.
    let was_alone = unsafe {
        let context = (*event).pmu_ctx;
        // A CPU's own context has a reference for being there.
        !context.is_null()
            && (&raw const (*context).refcount.counter).read_volatile()
                == 1 + c_int::from((*context).embedded() != 0)
    };
    let locked = lock();
    MAY_BE_ANY.set(MAY_BE_ANY.get() || !was_alone);
    EVENTS.set(EVENTS.get() - 1);
    // SAFETY: By the contract.
    unsafe { update_reference(&locked) };
}

/// Waits for the strays that have been closed to be freed. No open one is left, or the module would
/// not be unloading.
pub(super) fn wait_for_the_last() {
    while WATCH
        .as_ref()
        .is_some_and(|watch| watch.any_stray(&lock(), |_| true))
    {
        fsleep(Delta::from_millis(1));
    }
}
