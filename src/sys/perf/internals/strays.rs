// SPDX-License-Identifier: GPL-2.0

//! Keeps the module loaded for software events that have outlived its own.
//!
//! A software event that has been in a group with one of the module's events stays in that PMU's
//! context, and perf goes on calling the PMU for it. Yet such a *stray* holds no reference to the
//! module. The built-in core PMU is never unregistered, so perf has no need to mind.
//!
//! So the module's last event looks for a stray when it is closed. If there is one, the module
//! takes a reference to itself, and has that stray's `destroy` look again.

use super::{
    holders::Holders,
    listing::{any_event, context_pmu, lock, peek_pointer, Locked, RawEvent},
    subsystem::{SoftwarePmus, Subsystem},
};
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
        SetOnce,
    },
    time::{delay::fsleep, Delta},
};

type Destroy = Option<unsafe extern "C" fn(RawEvent)>;

// A stray's `destroy` is given no data, so these are statics. They change only under `lock`.
static WATCH: SetOnce<Watch> = SetOnce::new();
/// How many events the module's PMUs have.
static EVENTS: Local<u64> = Local::new(0);
/// Whether an event has been closed in a context that had others, since the last look found no stray.
static MAY_BE_ANY: Local<bool> = Local::new(false);
static HOLDS_MODULE: Local<bool> = Local::new(false);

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
        let (pmu, is_hooked) = unsafe { (context_pmu(event), is_hooked(event)) };
        let module = peek_pointer(pmu.cast(), offset_of!(bindings::pmu, module));
        is_hooked || module == self.module.as_ptr().cast()
    }

    fn pmus(&self) -> impl Iterator<Item = *mut bindings::pmu> + Clone + '_ {
        self.software.iter().flatten().map(|pmu| pmu.as_raw())
    }

    /// Whether `test` holds for any stray, be it open or on its way to being freed.
    fn any_stray(&self, locked: &Locked, test: impl Fn(RawEvent) -> bool) -> bool {
        // SAFETY: The PMUs differ and stay registered, and `any_event` gives allocated events.
        unsafe {
            any_event(self.pmus(), locked, |event| {
                self.is_stray(event) && test(event)
            })
        }
    }
}

/// Who has events on one of the module's PMUs, strays included.
///
/// # Safety
///
/// `pmu` must stay registered.
pub(in crate::sys::perf) unsafe fn holders(pmu: *mut bindings::pmu) -> Holders {
    let software = WATCH.as_ref().into_iter().flat_map(Watch::pmus);
    // SAFETY: By the contract, and it is none of the software PMUs.
    unsafe { Holders::find([pmu].into_iter(), software) }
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
pub(in crate::sys::perf) fn wait_for_the_last() {
    while WATCH
        .as_ref()
        .is_some_and(|watch| watch.any_stray(&lock(), |_| true))
    {
        fsleep(Delta::from_millis(1));
    }
}
