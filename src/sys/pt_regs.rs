// SPDX-License-Identifier: GPL-2.0

//! The registers of code that has been interrupted.

use super::{bindings, percpu::ThisCpu};
use kernel::types::Opaque;

/// A `struct pt_regs`.
#[repr(transparent)]
pub(crate) struct PtRegs(Opaque<bindings::pt_regs>);

impl PtRegs {
    pub(super) fn as_raw(&self) -> *mut bindings::pt_regs {
        self.0.get()
    }

    /// Where the current task's registers are saved when it enters the kernel. A kernel thread's
    /// are zeroed.
    pub(super) fn of_current_task(_cpu: &ThisCpu) -> &Self {
        // SAFETY: They are at the top of the task's stack, and the task stays current while
        // interrupts are off. `Self` is transparent.
        unsafe { &*bindings::rpmu_current_pt_regs().cast() }
    }

    /// C's `user_mode()`, which each sample would have to call twice.
    pub(crate) fn is_user(&self) -> bool {
        // SAFETY: The registers are readable. Every member of the union begins with the selector.
        unsafe { (*self.as_raw()).__bindgen_anon_1.cs & 3 != 0 }
    }

    /// The registers with which the interrupted task entered the kernel, if they are sure to have
    /// been saved.
    ///
    /// An NMI can land in the first instructions of a system call or an interrupt, and what is
    /// saved is then still the previous entry's. Every way into the kernel has saved them by the
    /// time that it runs on the task's stack, below them.
    pub(crate) fn at_kernel_entry<'a>(&self, cpu: &'a ThisCpu) -> Option<&'a Self> {
        let saved = Self::of_current_task(cpu);
        // SAFETY: The registers are readable, and every task has a stack.
        let (bottom, pointer) = unsafe { (bindings::rpmu_current_stack(), (*self.as_raw()).sp) };
        (bottom.addr()..=saved.as_raw().addr())
            .contains(&pointer)
            .then_some(saved)
    }
}
