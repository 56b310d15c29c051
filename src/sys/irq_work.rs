// SPDX-License-Identifier: GPL-2.0

//! Work that an NMI handler leaves to an ordinary interrupt.

use super::bindings;
use kernel::{prelude::*, types::Opaque};

/// A function to be called soon, in interrupt context.
///
/// # Invariants
///
/// `work` is initialised to call [`Self::run`].
#[pin_data(PinnedDrop)]
pub(crate) struct IrqWork {
    action: fn(),
    #[pin]
    work: Opaque<bindings::irq_work>,
}

// SAFETY: An `irq_work` belongs to no thread.
unsafe impl Send for IrqWork {}
// SAFETY: Any number of CPUs may queue an `irq_work` at once.
unsafe impl Sync for IrqWork {}

impl IrqWork {
    /// Work that calls `action`.
    pub(crate) fn new(action: fn()) -> impl PinInit<Self> {
        pin_init!(Self {
            action,
            // SAFETY: `work` is writable.
            work <- Opaque::ffi_init(|work| unsafe {
                bindings::rpmu_init_irq_work(work, Some(Self::run))
            }),
        })
    }

    /// Has the function called, unless that is pending already. May be called in an NMI handler.
    pub(crate) fn queue(&self) {
        // SAFETY: By the invariant the work is initialised. It is pinned, and `drop` waits for it.
        unsafe { bindings::irq_work_queue(self.work.get()) };
    }

    /// # Safety
    ///
    /// `work` must be that of a live `Self`.
    unsafe extern "C" fn run(work: *mut bindings::irq_work) {
        // SAFETY: By the contract.
        (unsafe { (*kernel::container_of!(Opaque::cast_from(work), Self, work)).action })();
    }
}

#[pinned_drop]
impl PinnedDrop for IrqWork {
    fn drop(self: Pin<&mut Self>) {
        // SAFETY: By the invariant the work is initialised.
        unsafe { bindings::irq_work_sync(self.work.get()) };
    }
}
