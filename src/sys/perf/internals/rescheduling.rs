// SPDX-License-Identifier: GPL-2.0

//! Has perf take a CPU's events off a PMU, and try to add them again.
//!
//! It does that when the CPU gets a pinned event of its own, which comes before all others.

use crate::sys::{bindings, perf::request::Request};
use core::ptr;
use kernel::{cpu::CpuId, error::from_err_ptr, prelude::*};

/// Its address is the context of such an event.
static MARK: u8 = 0;

fn mark() -> *mut c_void {
    ptr::from_ref(&MARK).cast_mut().cast()
}

/// perf keeps an event's context only if it has a handler.
extern "C" fn ignore(
    _event: *mut bindings::perf_event,
    _sample: *mut bindings::perf_sample_data,
    _regs: *mut bindings::pt_regs,
) {
}

/// Does so for the core PMU of this type, which must accept [that event](Request::only_reschedules).
/// Does nothing if the CPU is offline. May sleep.
pub(crate) fn reschedule(pmu_type: u32, cpu: CpuId) -> Result {
    let mut attr = bindings::perf_event_attr {
        type_: bindings::PERF_TYPE_HARDWARE,
        size: size_of::<bindings::perf_event_attr>() as u32,
        config: (u64::from(pmu_type) << 32) | u64::from(bindings::PERF_COUNT_HW_CPU_CYCLES),
        ..Zeroable::zeroed()
    };
    attr.set_pinned(1);
    // perf refuses any other while a guest has a PMU to itself.
    attr.set_exclude_guest(1);
    let (cpu, no_task) = (cpu.as_u32() as c_int, ptr::null_mut());
    // SAFETY: The attributes and the CPU are valid, and the handler does not look at the context.
    let event = unsafe {
        bindings::perf_event_create_kernel_counter(&mut attr, cpu, no_task, Some(ignore), mark())
    };
    match from_err_ptr(event) {
        // SAFETY: The event is ours to release.
        Ok(event) => _ = unsafe { bindings::perf_event_release_kernel(event) },
        Err(error) if error == ENODEV => {}
        Err(error) => return Err(error),
    }
    Ok(())
}

impl<D> Request<'_, D> {
    /// Whether the event is that of [`reschedule`], and needs no counter.
    pub(crate) fn only_reschedules(&self) -> bool {
        // SAFETY: By the invariant of `Request` the event is alive.
        unsafe { (*self.as_raw()).overflow_handler_context == mark() }
    }
}
