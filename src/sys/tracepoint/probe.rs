// SPDX-License-Identifier: GPL-2.0

//! Finds tracepoints, and puts probes on them.

use crate::sys::{bindings, percpu::ThisCpu, task::Task};
use kernel::{error::to_result, prelude::*};

/// Calls `visit` for each tracepoint of `module`, or of the kernel itself if that is null.
///
/// # Safety
///
/// `module` must be null or stay loaded.
pub(super) unsafe fn for_each<F: FnMut(&[u8], *mut bindings::tracepoint)>(
    module: *mut bindings::module,
    mut visit: F,
) {
    /// # Safety
    ///
    /// `tracepoint` must be alive, and `visit` must point to an `F` that nothing else uses.
    unsafe extern "C" fn call<F: FnMut(&[u8], *mut bindings::tracepoint)>(
        tracepoint: *mut bindings::tracepoint,
        visit: *mut c_void,
    ) {
        // SAFETY: By the contract. Every tracepoint has a name.
        unsafe {
            let name = CStr::from_char_ptr((*tracepoint).name);
            (*visit.cast::<F>())(name.to_bytes(), tracepoint);
        }
    }

    let visit = (&raw mut visit).cast();
    // SAFETY: By the contract, and `visit` outlives the calls.
    unsafe {
        if module.is_null() {
            return bindings::for_each_kernel_tracepoint(Some(call::<F>), visit);
        }
        (0..)
            .map(|index| bindings::rpmu_module_tracepoint(module, index))
            .take_while(|tracepoint| !tracepoint.is_null())
            .for_each(|tracepoint| call::<F>(tracepoint, visit));
    }
}

/// Adds a probe to a tracepoint, or takes it off.
///
/// # Safety
///
/// `probe` must have the tracepoint's signature, and `data` must stay valid for it until it has
/// been taken off and no CPU runs it any more.
pub(super) unsafe fn set_probe(
    tracepoint: *mut bindings::tracepoint,
    (probe, data): (*const (), *const ()),
    on: bool,
) -> Result {
    let (probe, data) = (probe.cast_mut().cast(), data.cast_mut().cast());
    // SAFETY: By the contract.
    to_result(unsafe {
        match on {
            true => bindings::tracepoint_probe_register(tracepoint, probe, data),
            false => bindings::tracepoint_probe_unregister(tracepoint, probe, data),
        }
    })
}

/// What the probes call. Nothing here may sleep.
pub(crate) trait Handler: Send + Sync + 'static {
    /// This CPU is about to switch tasks. perf has yet to take the old task's events off.
    fn switch_tasks(&self, cpu: &ThisCpu, old: &Task, new: &Task);

    /// This CPU is about to enter a guest, or has left one. It may be told of leaving without having
    /// entered.
    fn set_in_guest(&self, cpu: &ThisCpu, in_guest: bool);
}
