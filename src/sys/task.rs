// SPDX-License-Identifier: GPL-2.0

//! What perf keeps for a PMU with each task.

use super::{bindings, percpu::ThisCpu};
use core::{marker::PhantomData, ptr::NonNull};
use kernel::{prelude::*, types::Opaque};

/// A task that is being switched out or in on this CPU.
#[repr(transparent)]
pub(crate) struct Task(Opaque<bindings::task_struct>);

impl Task {
    /// # Safety
    ///
    /// The task must live during `'a`.
    pub(super) unsafe fn from_raw<'a>(raw: *mut bindings::task_struct) -> &'a Self {
        // SAFETY: `Self` is transparent.
        unsafe { &*raw.cast() }
    }

    /// A number that no other living task has. It is not 0.
    pub(crate) fn identity(&self) -> u64 {
        self.0.get().addr() as u64
    }

    /// Whether it has begun to exit, and so may lose its numbers at any time.
    pub(crate) fn is_exiting(&self) -> bool {
        let task = self.0.get().cast::<kernel::bindings::task_struct>();
        // SAFETY: The task is alive, and only it writes its flags.
        unsafe { (&raw const (*task).flags).read_volatile() & kernel::bindings::PF_EXITING != 0 }
    }

    /// That of the task that is running.
    pub(crate) fn current_identity() -> u64 {
        current!().as_ptr().addr() as u64
    }
}

/// Whether a thread has a CPU at about this time.
pub(crate) fn is_running(thread: &kernel::task::Task) -> bool {
    // SAFETY: The task is alive, and the scheduler writes the field whole.
    unsafe { (&raw const (*thread.as_ptr()).on_cpu).read_volatile() != 0 }
}

/// A slab cache, from which perf gives tasks their data.
///
/// # Invariants
///
/// The pointer is to a cache that is merged with no other.
pub(crate) struct Slab(NonNull<bindings::kmem_cache>);

// SAFETY: The slab allocator does its own locking.
unsafe impl Send for Slab {}
// SAFETY: As above.
unsafe impl Sync for Slab {}

impl Slab {
    pub(super) fn as_raw(&self) -> *mut bindings::kmem_cache {
        self.0.as_ptr()
    }
}

impl Drop for Slab {
    fn drop(&mut self) {
        // SAFETY: A PMU keeps its cache, so each event that asked for data has been freed.
        unsafe { bindings::rpmu_destroy_cache_after_rcu(self.as_raw()) };
    }
}

/// A `T` for each task of an event that [asks for it](super::perf::Request::attach_task_data). It
/// begins as zeros, and is never dropped.
pub(crate) struct Store<T>(Slab, PhantomData<T>);

impl<T: Zeroable + Sync> Store<T> {
    /// `name` shows in `/proc/slabinfo`.
    pub(crate) fn new(name: &'static CStr) -> Result<Self> {
        let (size, align) = (size_of::<T>() as c_uint, align_of::<T>() as c_uint);
        // SAFETY: The name is a C string.
        let cache = unsafe { bindings::rpmu_create_own_cache(name.as_char_ptr(), size, align) };
        // INVARIANT: The helper sees to that.
        Ok(Self(Slab(NonNull::new(cache).ok_or(ENOMEM)?), PhantomData))
    }

    /// For the PMU to give to perf.
    pub(crate) fn slab(&self) -> &Slab {
        &self.0
    }

    /// `None` if the task has no data, or another PMU's.
    pub(crate) fn of<'a>(&'a self, task: &Task, _cpu: &'a ThisCpu) -> Option<&'a T> {
        // SAFETY: The task is alive. What is from this cache is a zeroed `T`, and is freed by RCU,
        // which waits while interrupts are off.
        unsafe {
            let data = bindings::rpmu_task_perf_data(task.0.get(), self.0.as_raw());
            data.cast::<T>().as_ref()
        }
    }
}
