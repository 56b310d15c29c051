// SPDX-License-Identifier: GPL-2.0

//! Lets an address space use `rdpmc` while it maps an event.
//!
//! The kernel sets CR4.PCE by a count in the address space, whenever a CPU switches to that. Its
//! call to do so at once is not exported, so each CPU that is there already is made to leave.

use crate::sys::{bindings, smp};
use core::ptr;

/// Counts one mapping more or less, and returns once every CPU goes by that. May sleep.
///
/// # Safety
///
/// `mm` must be alive. A mapping that is taken away must have been added.
pub(in crate::sys::perf) unsafe fn count_mapping(mm: *mut bindings::mm_struct, add: bool) {
    // SAFETY: By the contract.
    if !unsafe { bindings::rpmu_mm_count_rdpmc(mm, add) } {
        return;
    }
    for cpu in smp::online_cpus() {
        // SAFETY: `mm` is alive, and a worker is a kernel thread without an address space. Should
        // the CPU go offline meanwhile, the work runs elsewhere, which does no harm.
        unsafe {
            if bindings::rpmu_mm_may_run_on(mm, cpu.into()) {
                bindings::rpmu_work_on_cpu(
                    cpu.into(),
                    Some(smp::leave_address_space),
                    ptr::null_mut(),
                );
            }
        }
    }
}
