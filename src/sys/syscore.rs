// SPDX-License-Identifier: GPL-2.0

//! The last step into system sleep and the first out of it, and the last before a reboot.

use super::{bindings, percpu::ThisCpu};
use kernel::{prelude::*, sync::Arc, types::Opaque};

/// Saves and restores the state of the one CPU that stays online.
pub(crate) trait Handler: Send + Sync + 'static {
    /// The CPU is about to lose its registers. Interrupts stay off until [`Self::resume`].
    fn suspend(&self, cpu: &ThisCpu);
    /// The CPU has woken, or has not gone to sleep after all.
    fn resume(&self, cpu: &ThisCpu);
    /// The machine is about to run another kernel, or none. All CPUs are still up. May sleep.
    fn shut_down(&self) {}
}

/// A [`Handler`] that the kernel calls.
///
/// # Invariants
///
/// `syscore` is registered, with the `T` in `handler` as its data.
#[pin_data(PinnedDrop)]
pub(crate) struct Registration<T: Handler> {
    handler: Arc<T>,
    #[pin]
    syscore: Opaque<bindings::syscore>,
}

// SAFETY: Any thread may unregister.
unsafe impl<T: Handler> Send for Registration<T> {}
// SAFETY: A shared reference gives access to nothing.
unsafe impl<T: Handler> Sync for Registration<T> {}

impl<T: Handler> Registration<T> {
    const OPS: &'static bindings::syscore_ops = &bindings::syscore_ops {
        suspend: Some(Self::suspend),
        resume: Some(Self::resume),
        shutdown: Some(Self::shut_down),
    };

    /// Registers `handler`.
    pub(crate) fn new(handler: Arc<T>) -> impl PinInit<Self> {
        let data = Arc::as_ptr(&handler).cast_mut().cast();
        pin_init!(Self {
            handler,
            syscore <- Opaque::ffi_init(|syscore: *mut bindings::syscore| {
                // SAFETY: `syscore` is writable and pinned, and is unregistered before it is freed.
                unsafe {
                    syscore.write(bindings::syscore { ops: Self::OPS, data, ..Zeroable::zeroed() });
                    bindings::register_syscore(syscore);
                }
            }),
        })
    }

    /// # Safety
    ///
    /// Interrupts must be off, and `data` must be that of a registered `Self`.
    unsafe extern "C" fn suspend(data: *mut c_void) -> c_int {
        // SAFETY: By the contract and the invariant.
        unsafe { (*data.cast::<T>()).suspend(&ThisCpu::assume()) };
        0
    }

    /// # Safety
    ///
    /// As for [`Self::suspend`].
    unsafe extern "C" fn resume(data: *mut c_void) {
        // SAFETY: By the contract and the invariant.
        unsafe { (*data.cast::<T>()).resume(&ThisCpu::assume()) };
    }

    /// # Safety
    ///
    /// `data` must be that of a registered `Self`.
    unsafe extern "C" fn shut_down(data: *mut c_void) {
        // SAFETY: By the contract and the invariant.
        unsafe { &*data.cast::<T>() }.shut_down();
    }
}

#[pinned_drop]
impl<T: Handler> PinnedDrop for Registration<T> {
    fn drop(self: Pin<&mut Self>) {
        // SAFETY: By the invariant it is registered.
        unsafe { bindings::unregister_syscore(self.syscore.get()) };
    }
}
