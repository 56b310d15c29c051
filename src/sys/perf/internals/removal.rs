// SPDX-License-Identifier: GPL-2.0

//! What `perf_pmu_unregister()` leaves undone for a PMU that has had tasks' events.

use super::built_in::directory;
use crate::sys::{bindings, percpu};
use core::ptr;
use kernel::{bindings as core_bindings, prelude::*};

/// Cancels the timers that rotate a PMU's events, which perf would free while they are pending.
///
/// # Safety
///
/// As for [`unregister`]. An event could start them again.
unsafe fn cancel_rotation(pmu: *mut bindings::pmu) {
    // A write to this file starts them too.
    let interval = core_bindings::attribute {
        name: c"perf_event_mux_interval_ms".as_char_ptr(),
        ..Default::default()
    };
    // SAFETY: sysfs finds a file by the attribute's name alone. By the contract the PMU is
    // registered, and so has a context on every possible CPU, with its timer set up.
    unsafe {
        core_bindings::sysfs_remove_file_ns(directory(pmu), &interval, ptr::null());
        for context in percpu::on_each_cpu((*pmu).cpu_pmu_context) {
            core_bindings::hrtimer_cancel((&raw mut (**context).hrtimer).cast());
        }
    }
}

/// Takes a PMU away, and returns once perf will not call it again.
///
/// # Safety
///
/// `pmu` must be registered, with a device. It must have no event and no stray, and accept none.
pub(in crate::sys::perf) unsafe fn unregister(pmu: *mut bindings::pmu) {
    // SAFETY: By the contract, and with no event nobody looks for the operation. perf refuses only
    // a PMU that has it, while a closed event is still listed.
    unsafe {
        cancel_rotation(pmu);
        let unmapped = (*pmu).event_unmapped.take();
        bindings::perf_pmu_unregister(pmu);
        (*pmu).event_unmapped = unmapped;
    }
}
