// SPDX-License-Identifier: GPL-2.0

//! `perf_event_overflow()` for a module.
//!
//! The kernel does not export that function. The one exported function that leads to the same code
//! is `perf_tp_event()`, which takes a list of events and never asks whether they are tracepoints.
//! This file undoes each thing that it does because it thinks so. Documentation/architecture.rst
//! lists them.

use super::{Context, Driver, Event};
use crate::sys::{bindings, nmi::Regs};
use core::ptr;

/// Whether the event's samples hold a period that perf does not vary. For those, `perf_tp_event()`
/// reports the count that it was given as the period.
///
/// # Safety
///
/// `event` must be alive.
unsafe fn reports_fixed_period(event: *const bindings::perf_event) -> bool {
    // SAFETY: By the contract. Neither field ever changes.
    unsafe {
        (*event).attr.sample_type & u64::from(bindings::PERF_SAMPLE_PERIOD) != 0
            && bindings::perf_event_attr::freq_raw(&raw const (*event).attr) == 0
    }
}

/// Puts [`report_period`] in front of the event's overflow handler, if it needs that, and returns
/// the true handler.
///
/// # Safety
///
/// `event` must be at the end of the `event_init` of a `Pmu<T>` that has accepted it.
pub(super) unsafe fn wrap_handler<T: Driver>(
    event: *mut bindings::perf_event,
) -> bindings::perf_overflow_handler_t {
    // SAFETY: By the contract nobody else can see the event. It keeps its parent alive, and a
    // parent with the same PMU has been accepted by it.
    unsafe {
        let parent = (*event).parent;
        // An inherited event starts with its parent's handler, which is wrapped already.
        let handler = if !parent.is_null() && (*parent).pmu == (*event).pmu {
            Event::<T>::from_raw(parent).private().handler
        } else {
            (*event).overflow_handler
        };
        if reports_fixed_period(event) {
            (*event).overflow_handler = Some(report_period::<T>);
        }
        handler
    }
}

/// # Safety
///
/// Only perf may call this, as the overflow handler of an event of a `Pmu<T>`.
unsafe extern "C" fn report_period<T: Driver>(
    raw: *mut bindings::perf_event,
    data: *mut bindings::perf_sample_data,
    regs: *mut bindings::pt_regs,
) {
    // SAFETY: By the contract the arguments are valid, and they are the true handler's.
    unsafe {
        let event = Event::<T>::from_raw(raw);
        (*data).period = event.last_period().get();
        if let Some(handler) = event.private().handler {
            handler(raw, data, regs);
        }
    }
}

impl<T: Driver> Context<'_, T> {
    /// Has perf take a sample of the event in `slot`, for a `period` that has just ended and is
    /// already in its count. Returns false if the sample had to be dropped.
    ///
    /// perf passes over an event that is stopped or whose PMU [`Self::is_disabled`]. It does not
    /// throttle these samples. It may call [`Driver::read`] and [`Driver::stop`].
    pub(crate) fn overflow(&self, slot: usize, period: u64, regs: &Regs) -> bool {
        // perf would divide by the period.
        let Some(event) = self.event(slot).filter(|_| period != 0) else {
            return false;
        };
        let Some(regs) = sampled_registers(event, regs) else {
            return false;
        };
        // SAFETY: Interrupts are off. `perf_tp_event()` gives the context back.
        let recursion = unsafe { bindings::perf_swevent_get_recursion_context() };
        if recursion < 0 {
            return false;
        }

        let raw = event.as_raw();
        // A BPF program runs before the handler, so the period must reach it as the count. perf
        // adds that to the event's, and a reader on another CPU can see the dip.
        // SAFETY: The event is alive.
        let count = match unsafe {
            !(&raw const (*raw).prog).read_volatile().is_null() && reports_fixed_period(raw)
        } {
            true => period,
            false => 0,
        };
        event.count().add(count.wrapping_neg());

        // perf works out for itself how many periods have ended. Make that one, of this length.
        let next_period = event.last_period().get();
        event.last_period().set(period);
        event.period_left().set(0);

        // perf writes a trace header here, and reads the padding of an empty raw sample.
        let mut record = [0u64; 2];
        kernel::static_assert!(size_of::<bindings::trace_entry>() <= size_of::<[u64; 2]>());
        // SAFETY: The event is added on this CPU. Only software PMUs link `hlist_entry`, so its
        // `next` is null. The record is large enough, and the recursion context is ours.
        unsafe {
            let mut list = bindings::hlist_head {
                first: &raw mut (*raw).hlist_entry,
            };
            let record = record.as_mut_ptr().cast();
            bindings::perf_tp_event(
                0,
                count,
                record,
                0,
                regs,
                &mut list,
                recursion,
                ptr::null_mut(),
            );
        }
        event.last_period().set(next_period);
        true
    }
}

/// C's `user_mode()`.
///
/// # Safety
///
/// `regs` must be readable.
unsafe fn user_mode(regs: *const bindings::pt_regs) -> bool {
    // SAFETY: By the contract. Every member of the union begins with the selector.
    unsafe { (*regs).__bindgen_anon_1.cs & 3 != 0 }
}

/// The registers to report, or `None` if no sample can be taken.
fn sampled_registers<T: Driver>(event: &Event<T>, regs: &Regs) -> Option<*mut bindings::pt_regs> {
    let raw = event.as_raw();
    // SAFETY: The event is alive, and its flags do not change.
    if unsafe { bindings::perf_event_attr::exclude_kernel_raw(&raw const (*raw).attr) } == 0 {
        return Some(regs.as_raw());
    }
    // perf warns if a user-only event has a second SIGTRAP before the first has been sent.
    // SAFETY: The event is alive.
    if unsafe { (&raw const (*raw).pending_work).read_volatile() } != 0 {
        return None;
    }
    // An NMI can skid into the kernel, and perf drops a user-only tracepoint's sample there. The
    // registers that the task entered the kernel with are where the overflow happened.
    // SAFETY: Both point to registers on a stack of this CPU; a kernel thread's are zeroed.
    unsafe {
        if user_mode(regs.as_raw()) {
            return Some(regs.as_raw());
        }
        Some(bindings::rpmu_current_pt_regs()).filter(|&entry| user_mode(entry))
    }
}
