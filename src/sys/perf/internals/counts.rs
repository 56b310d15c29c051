// SPDX-License-Identifier: GPL-2.0

//! Counts that perf keeps for itself, and changes through functions that it does not export.

use crate::sys::{bindings, local::Local, percpu::ThisCpu, perf::event::Event};
use kernel::sync::atomic::{Atomic, Relaxed};

/// How deeply perf has a PMU disabled on this CPU.
///
/// # Safety
///
/// `pmu` must be registered, and stay so as long as the result lives.
unsafe fn disable_count(pmu: *mut bindings::pmu, cpu: &ThisCpu) -> &Local<u32> {
    // SAFETY: By the contract it has a context on every CPU. The count is an `int`.
    unsafe {
        let context = *cpu.locate((*pmu).cpu_pmu_context);
        Local::from_raw((&raw mut (*context).pmu_disable_count).cast())
    }
}

/// The count's half of `perf_pmu_disable()`. Returns whether the PMU must now be disabled.
///
/// # Safety
///
/// `pmu` must be registered.
pub(in crate::sys::perf) unsafe fn nest_disable(pmu: *mut bindings::pmu, cpu: &ThisCpu) -> bool {
    // SAFETY: By the contract.
    let depth = unsafe { disable_count(pmu, cpu) };
    let before = depth.get();
    depth.set(before.wrapping_add(1));
    before == 0
}

/// Undoes [`nest_disable`]. Returns whether the PMU must now be enabled.
///
/// # Safety
///
/// `pmu` must be registered.
pub(in crate::sys::perf) unsafe fn unnest_disable(pmu: *mut bindings::pmu, cpu: &ThisCpu) -> bool {
    // SAFETY: By the contract.
    let depth = unsafe { disable_count(pmu, cpu) };
    let after = depth.get().wrapping_sub(1);
    depth.set(after);
    after == 0
}

impl<D> Event<D> {
    /// Has perf call [`Driver::switch_task`](crate::sys::perf::Driver::switch_task) on this CPU
    /// for one more event, or for one fewer.
    ///
    /// `perf_sched_cb_inc()` is not exported. Its list serves only events for a whole CPU.
    pub(crate) fn count_switch_user(&self, cpu: &ThisCpu, add: bool) {
        // SAFETY: A PMU with an event has a context on every CPU. The count is an `int`, of which
        // perf only asks whether it is 0.
        let users = unsafe {
            let context = *cpu.locate((*(*self.as_raw()).pmu).cpu_pmu_context);
            Local::<u32>::from_raw((&raw mut (*context).sched_cb_usage).cast())
        };
        users.set(users.get().wrapping_add_signed(if add { 1 } else { -1 }));
    }

    /// Whether perf has the event's PMU disabled on this CPU. That begins just before perf calls
    /// [`Driver::disable`](crate::sys::perf::Driver::disable), and ends just before it
    /// calls `enable`.
    pub(crate) fn is_pmu_disabled(&self, cpu: &ThisCpu) -> bool {
        // SAFETY: A PMU with an event is registered.
        unsafe { disable_count((*self.as_raw()).pmu, cpu) }.get() != 0
    }

    /// Adds to what `PERF_FORMAT_LOST` reports.
    pub(crate) fn add_lost_samples(&self, lost: u64) {
        // SAFETY: The event is alive and keeps its parent so. perf uses the word atomically.
        let total = unsafe {
            let owner = self.private().delivery.owner;
            Atomic::<u64>::from_ptr((&raw mut (*owner).lost_samples).cast())
        };
        total.add(lost, Relaxed);
    }
}
