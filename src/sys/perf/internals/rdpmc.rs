// SPDX-License-Identifier: GPL-2.0

//! Lets an address space use `rdpmc` while it maps an event.
//!
//! The kernel sets CR4.PCE by a count in the address space, whenever a CPU switches to that. Its
//! call to do so at once is not exported, so each CPU that is there already is made to leave.

use crate::sys::{bindings, smp};
use core::ptr;
use kernel::{bindings as core_bindings, cpu::CpuId, prelude::*};

/// Has this CPU give up the address space that it holds lazily, so that it switches to the next.
///
/// # Safety
///
/// The caller must be a kernel thread without an address space.
unsafe extern "C" fn leave_address_space(_: *mut c_void) -> c_long {
    // SAFETY: Interrupts are off, and such a thread holds its address space lazily.
    smp::on_this_cpu(|_| unsafe { bindings::leave_mm() });
    0
}

/// Has each of `cpus` zero the counters that the built-in driver has used there. May sleep.
///
/// A CPU does that once, when it next switches to an address space that may use `rdpmc`, whoever has
/// the counters by then. None may while that driver's `rdpmc` file is 0.
pub(crate) fn zero_used_counters(cpus: impl Iterator<Item = CpuId>) {
    /// # Safety
    ///
    /// The caller must be a bound worker, and `mm` an address space with a user.
    unsafe extern "C" fn visit(mm: *mut c_void) -> c_long {
        // SAFETY: A worker is a kernel thread without an address space, and `mm` has a user.
        unsafe {
            // The CPU may have `mm` loaded already.
            leave_address_space(ptr::null_mut());
            core_bindings::kthread_use_mm(mm.cast());
            core_bindings::kthread_unuse_mm(mm.cast());
            leave_address_space(ptr::null_mut())
        }
    }

    // SAFETY: The helper makes us a user of `mm` until `mmput()`, and the work is waited for. Should a
    // CPU go offline meanwhile, the work runs elsewhere, which does no harm.
    unsafe {
        let mm = bindings::rpmu_get_first_process_mm();
        if mm.is_null() {
            return;
        }
        bindings::rpmu_mm_count_rdpmc(mm, true);
        for cpu in cpus {
            bindings::rpmu_work_on_cpu(cpu.into(), Some(visit), mm.cast());
        }
        count_mapping(mm, false);
        core_bindings::mmput(mm.cast());
    }
}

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
                bindings::rpmu_work_on_cpu(cpu.into(), Some(leave_address_space), ptr::null_mut());
            }
        }
    }
}
