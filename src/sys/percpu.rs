// SPDX-License-Identifier: GPL-2.0

//! Per-CPU data.

use super::bindings;
use core::{arch::asm, marker::PhantomData, ptr::NonNull};
use kernel::{
    cpu::{nr_cpu_ids, CpuId},
    prelude::*,
    types::NotThreadSafe,
};

/// Proof that interrupts are off, so that nothing but an NMI runs on this CPU meanwhile.
///
/// Unlike `LocalInterruptDisabled`, it costs no call to make, which matters in the NMI handler.
pub(crate) struct ThisCpu(NotThreadSafe);

impl ThisCpu {
    /// # Safety
    ///
    /// Interrupts must be off, and stay off as long as the result lives.
    pub(super) unsafe fn assume() -> Self {
        Self(PhantomData)
    }

    /// C's `this_cpu_ptr()`.
    #[inline]
    pub(super) fn locate<T>(&self, mut pointer: *mut T) -> *mut T {
        // SAFETY: In the kernel, `gs` leads to this CPU's variables. This only reads one of them.
        unsafe {
            asm!(
                "add {}, qword ptr gs:[rip + {}]",
                inout(reg) pointer,
                sym bindings::this_cpu_off,
                options(nostack, readonly),
            );
        }
        pointer
    }
}

/// C's `per_cpu_ptr()`, if the CPU is possible.
fn on_cpu<T>(base: *mut T, cpu: CpuId) -> Option<*mut T> {
    // SAFETY: A `CpuId` is in range. The second call only adds a possible CPU's offset.
    unsafe {
        bindings::rpmu_cpu_possible(cpu.into())
            .then(|| bindings::rpmu_per_cpu_ptr(base.cast(), cpu.into()).cast())
    }
}

/// The same for each possible CPU.
pub(super) fn on_each_cpu<T>(base: *mut T) -> impl Iterator<Item = *mut T> {
    (0..nr_cpu_ids()).filter_map(move |cpu| on_cpu(base, CpuId::from_u32(cpu)?))
}

/// One `T` for each possible CPU.
///
/// There is no way to a `&mut T`, since an NMI could alias it.
///
/// # Invariants
///
/// The pointer is from the per-CPU allocator, and holds a `T` for every possible CPU.
pub(crate) struct PerCpu<T>(NonNull<T>);

// SAFETY: The values are owned.
unsafe impl<T: Send> Send for PerCpu<T> {}
// SAFETY: A shared `PerCpu` gives out only `&T`.
unsafe impl<T: Sync> Sync for PerCpu<T> {}

impl<T: Default> PerCpu<T> {
    /// Gives each CPU a default value.
    pub(crate) fn new() -> Result<Self> {
        // SAFETY: No preconditions.
        let base = unsafe { bindings::rpmu_alloc_percpu(size_of::<T>().max(1), align_of::<T>()) };
        let this = Self(NonNull::new(base.cast()).ok_or(ENOMEM)?);
        for value in this.pointers() {
            // SAFETY: The allocation has room for a `T` there, and nobody else knows of it.
            unsafe { value.write(T::default()) };
        }
        // INVARIANT: Just filled.
        Ok(this)
    }
}

impl<T> PerCpu<T> {
    fn pointers(&self) -> impl Iterator<Item = *mut T> + '_ {
        on_each_cpu(self.0.as_ptr())
    }

    /// This CPU's value.
    pub(crate) fn get<'a>(&'a self, cpu: &'a ThisCpu) -> &'a T {
        // SAFETY: By the invariant there is a `T` for this CPU.
        unsafe { &*cpu.locate(self.0.as_ptr()) }
    }

    /// Any CPU's value, if that CPU is possible.
    pub(crate) fn of(&self, cpu: CpuId) -> Option<&T>
    where
        T: Sync,
    {
        // SAFETY: By the invariant it holds a `T`, which may be shared.
        on_cpu(self.0.as_ptr(), cpu).map(|value| unsafe { &*value })
    }

    /// Every CPU's value, online or not.
    pub(crate) fn iter(&self) -> impl Iterator<Item = &T>
    where
        T: Sync,
    {
        // SAFETY: By the invariant each holds a `T`, which may be shared.
        self.pointers().map(|value| unsafe { &*value })
    }
}

impl<T> Drop for PerCpu<T> {
    fn drop(&mut self) {
        for value in self.pointers() {
            // SAFETY: By the invariant this is a `T`, and nothing borrows it any more.
            unsafe { value.drop_in_place() };
        }
        // SAFETY: By the invariant the pointer is from the per-CPU allocator.
        unsafe { kernel::bindings::free_percpu(self.0.as_ptr().cast()) };
    }
}
