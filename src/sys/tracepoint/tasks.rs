// SPDX-License-Identifier: GPL-2.0

//! The probes that tell what a CPU's task is about to do.

use super::{on_demand::ProbeSet, probe::Handler};
use crate::sys::{bindings, percpu::ThisCpu, smp, task::Task};
use kernel::{prelude::*, sync::Arc};

/// Calls [`Handler::switch_tasks`].
pub(crate) struct TaskSwitches<T>(pub(crate) Arc<T>);

impl<T: Handler> TaskSwitches<T> {
    /// # Safety
    ///
    /// Only `sched_switch` may call this, with a live `Self`.
    unsafe extern "C" fn switch(
        this: *mut c_void,
        _preempted: bool,
        old: *mut bindings::task_struct,
        new: *mut bindings::task_struct,
        _old_state: c_uint,
    ) {
        // SAFETY: By the contract. The scheduler has interrupts off, and both tasks are alive.
        unsafe {
            let (old, new) = (Task::from_raw(old), Task::from_raw(new));
            let Self(handler) = &*this.cast();
            handler.switch_tasks(&ThisCpu::assume(), old, new);
        }
    }
}

// SAFETY: The function has that signature.
unsafe impl<T: Handler> ProbeSet for TaskSwitches<T> {
    const PROBES: &'static [(&'static [u8], *const ())] =
        &[(b"sched_switch", Self::switch as *const ())];
}

/// What [`TaskEnds`] and [`TaskSteps`] call. Nothing here may sleep.
pub(crate) trait TaskHandler: Send + Sync + 'static {
    /// As [`Handler::switch_tasks`].
    fn switch_tasks(&self, cpu: &ThisCpu, new: &Task);

    /// The current task has begun to exit. perf has yet to report that.
    fn exit(&self, cpu: &ThisCpu);

    /// It has just been switched in. Interrupts are on, and the scheduler has no lock.
    fn arrive(&self);

    /// It is about to change an address space, by `mmap()` or `execve()` for instance.
    fn change_mappings(&self, cpu: &ThisCpu);
}

/// Calls [`TaskHandler::switch_tasks`] and [`TaskHandler::exit`].
#[repr(transparent)]
pub(crate) struct TaskEnds<T>(pub(crate) T);

/// Calls [`TaskHandler::arrive`] and [`TaskHandler::change_mappings`].
#[repr(transparent)]
pub(crate) struct TaskSteps<T>(pub(crate) T);

/// The probes of both. They share one contract: only its tracepoint may call each, with a live `T`.
#[allow(clippy::missing_safety_doc)]
mod probes {
    use super::*;

    pub(super) unsafe extern "C" fn switch<T: TaskHandler>(
        handler: *mut c_void,
        _preempted: bool,
        _old: *mut bindings::task_struct,
        new: *mut bindings::task_struct,
        _old_state: c_uint,
    ) {
        // SAFETY: By the shared contract. The scheduler has interrupts off, and the task is alive.
        unsafe { (*handler.cast::<T>()).switch_tasks(&ThisCpu::assume(), Task::from_raw(new)) };
    }

    pub(super) unsafe extern "C" fn exit<T: TaskHandler>(
        handler: *mut c_void,
        _task: *mut bindings::task_struct,
        _is_last: bool,
    ) {
        // SAFETY: By the shared contract.
        smp::on_this_cpu(|cpu| unsafe { &*handler.cast::<T>() }.exit(cpu));
    }

    pub(super) unsafe extern "C" fn leave_scheduler<T: TaskHandler>(
        handler: *mut c_void,
        has_switched: bool,
    ) {
        if has_switched {
            // SAFETY: By the shared contract.
            unsafe { &*handler.cast::<T>() }.arrive();
        }
    }

    pub(super) unsafe extern "C" fn lock<T: TaskHandler>(
        handler: *mut c_void,
        _space: *mut bindings::mm_struct,
        writes: bool,
    ) {
        if writes {
            // SAFETY: By the shared contract.
            smp::on_this_cpu(|cpu| unsafe { &*handler.cast::<T>() }.change_mappings(cpu));
        }
    }
}

// SAFETY: The functions have those signatures, and `Self` is transparent.
unsafe impl<T: TaskHandler> ProbeSet for TaskEnds<T> {
    const PROBES: &'static [(&'static [u8], *const ())] = &[
        (b"sched_switch", probes::switch::<T> as *const ()),
        (b"sched_process_exit", probes::exit::<T> as *const ()),
    ];
}

// SAFETY: As above.
unsafe impl<T: TaskHandler> ProbeSet for TaskSteps<T> {
    const PROBES: &'static [(&'static [u8], *const ())] = &[
        (b"sched_exit_tp", probes::leave_scheduler::<T> as *const ()),
        (b"mmap_lock_start_locking", probes::lock::<T> as *const ()),
    ];
}
