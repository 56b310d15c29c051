// SPDX-License-Identifier: GPL-2.0

//! `perf_event_overflow()` for a module.
//!
//! The kernel does not export that function. The one exported function that leads to the same code
//! is `perf_tp_event()`, which takes a list of events and never asks whether they are tracepoints.
//! This file undoes each thing that it does because it thinks so. Documentation/architecture.rst
//! lists them.

use super::{event::Event, slots::Scheduled};
use crate::sys::{bindings, regs::Regs};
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
/// `event` must be at the end of the `event_init` of a PMU that has accepted it with a `D`.
pub(super) unsafe fn wrap_handler<D>(
    event: *mut bindings::perf_event,
) -> bindings::perf_overflow_handler_t {
    // SAFETY: By the contract nobody else can see the event. It keeps its parent alive, and a
    // parent with the same PMU has been accepted by it.
    unsafe {
        let parent = (*event).parent;
        // An inherited event starts with its parent's handler, which is wrapped already.
        let handler = if !parent.is_null() && (*parent).pmu == (*event).pmu {
            Event::<D>::from_raw(parent).private().handler
        } else {
            (*event).overflow_handler
        };
        if reports_fixed_period(event) {
            (*event).overflow_handler = Some(report_period::<D>);
        }
        handler
    }
}

/// # Safety
///
/// Only perf may call this, as the overflow handler of an event that has a `D`.
unsafe extern "C" fn report_period<D>(
    raw: *mut bindings::perf_event,
    data: *mut bindings::perf_sample_data,
    regs: *mut bindings::pt_regs,
) {
    // SAFETY: By the contract the arguments are valid, and they are the true handler's.
    unsafe {
        let event = Event::<D>::from_raw(raw);
        (*data).period = event.last_period().get();
        if let Some(handler) = event.private().handler {
            handler(raw, data, regs);
        }
    }
}

impl<D> Scheduled<'_, D> {
    /// Has perf take a sample, for a `period` that has just ended and is already in the event's
    /// count. Returns false if the sample had to be dropped, as a user-only one is unless `regs`
    /// are user mode's.
    ///
    /// perf passes over an event that is stopped or whose [PMU is
    /// disabled](Event::is_pmu_disabled). It does not throttle these samples. It may call the
    /// driver's `read` and `stop`.
    #[inline(always)]
    pub(crate) fn overflow(&self, period: u64, regs: &Regs) -> bool {
        let event = &**self;
        // perf would divide by the period.
        if period == 0 || !accepts(event, regs) {
            return false;
        }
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
                regs.as_raw(),
                &mut list,
                recursion,
                ptr::null_mut(),
            );
        }
        event.last_period().set(next_period);
        true
    }
}

/// Whether perf would take a sample of `event` with these registers, and not warn.
fn accepts<D>(event: &Event<D>, regs: &Regs) -> bool {
    // perf warns if a user-only event has a second SIGTRAP before the first has been sent.
    let sigtrap_waits = || {
        // SAFETY: The event is alive.
        unsafe { (&raw const (*event.as_raw()).pending_work).read_volatile() != 0 }
    };
    event.counts_kernel() || (regs.is_user() && !sigtrap_waits())
}
