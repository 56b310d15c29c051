// SPDX-License-Identifier: GPL-2.0

//! What `perf_pmu_unregister()` frees while perf may still use it.
//!
//! The built-in core PMU is never unregistered, so it meets neither case.

use super::Host;
use crate::sys::{bindings, percpu};
use core::ptr;
use kernel::{
    bindings as core_bindings,
    prelude::*,
    time::{delay::fsleep, Delta},
};

/// A stray can hand on to a new event of another PMU while the lists are searched, so one search
/// that finds nothing proves little.
const SEARCHES: u32 = 8;

/// Whether an event of `software` is scheduled with the events of `pmu`.
///
/// # Safety
///
/// `software` must be registered.
unsafe fn has_stray(software: *mut bindings::pmu, pmu: *mut bindings::pmu) -> bool {
    let mut found = false;
    // SAFETY: The lock keeps the list whole and its events alive. Their contexts can be null or
    // just freed, so those are read in a way that cannot fault.
    unsafe {
        let (lock, head) = (
            &raw mut (*software).events_lock,
            &raw mut (*software).events,
        );
        core_bindings::spin_lock(lock.cast());
        let mut link = (*head).next;
        while link != head && !found {
            let event = kernel::container_of!(link, bindings::perf_event, pmu_list);
            let context = (&raw const (*event).pmu_ctx).read_volatile();
            let mut owner: *mut bindings::pmu = ptr::null_mut();
            bindings::copy_from_kernel_nofault(
                (&raw mut owner).cast(),
                context
                    .wrapping_byte_add(core::mem::offset_of!(bindings::perf_event_pmu_context, pmu))
                    .cast(),
                size_of_val(&owner),
            );
            found = owner == pmu;
            link = (*link).next;
        }
        core_bindings::spin_unlock(lock.cast());
    }
    found
}

/// Waits until no software event points to `pmu`.
///
/// One that has been in a group with its events goes on being scheduled with them after the last
/// has been closed, but holds no reference to the module.
pub(super) fn wait_for_strays(host: &Host, pmu: *mut bindings::pmu) {
    // SAFETY: `Host::software` gives registered PMUs.
    let has_one = |software| unsafe { has_stray(software, pmu) };
    let search = |_| host.software().any(has_one);
    let mut announced = false;
    while (0..SEARCHES).any(search) {
        if !core::mem::replace(&mut announced, true) {
            pr_notice!(
                "unloading waits until the software events that were grouped with rpmu's are \
                 closed\n"
            );
        }
        fsleep(Delta::from_millis(100));
    }
}

/// Cancels the timers that take turns among events. perf leaves each to run out by itself.
///
/// # Safety
///
/// `pmu` must be registered.
pub(super) unsafe fn cancel_rotation(pmu: *mut bindings::pmu) {
    // SAFETY: A registered PMU has a context on every possible CPU, with its timer set up.
    unsafe {
        for context in percpu::on_each_cpu((*pmu).cpu_pmu_context) {
            core_bindings::hrtimer_cancel((&raw mut (**context).hrtimer).cast());
        }
    }
}
