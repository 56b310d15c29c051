// SPDX-License-Identifier: GPL-2.0

//! Work that recurs until it has nothing more to look after.
//!
//! The kernel crate's delayed work cannot be cancelled, and so could outlive the module.

use super::bindings;
use core::ops::Deref;
use kernel::{bindings as core_bindings, prelude::*, types::Opaque};

/// What a [`Poller`] calls. It cannot borrow, since a poller that is leaked goes on running.
pub(crate) trait Poll: Send + Sync + 'static {
    /// The time from one call to the next.
    const INTERVAL_MS: u32;

    /// Returns whether to be called again. May sleep.
    fn poll(&self) -> bool;
}

/// A `T` with its work.
///
/// # Invariants
///
/// `work` is set up to call [`Self::run`].
#[pin_data(PinnedDrop)]
pub(crate) struct Poller<T: Poll> {
    inner: T,
    #[pin]
    work: Opaque<core_bindings::delayed_work>,
}

// SAFETY: Work belongs to no thread, and `T` is `Send`.
unsafe impl<T: Poll> Send for Poller<T> {}
// SAFETY: The workqueue does its own locking, and `T` is `Sync`.
unsafe impl<T: Poll> Sync for Poller<T> {}

impl<T: Poll> Poller<T> {
    /// A poller that has not been started.
    pub(crate) fn new(inner: T) -> impl PinInit<Self> {
        pin_init!(Self {
            inner,
            // SAFETY: `work` is writable and pinned.
            work <- Opaque::ffi_init(|work: *mut core_bindings::delayed_work| unsafe {
                bindings::rpmu_init_delayed_work(work.cast(), Some(Self::run))
            }),
        })
    }

    /// Has [`Poll::poll`] called after its interval, unless a call is due already.
    pub(crate) fn start(&self) {
        // SAFETY: By the invariant the work is set up. It is pinned, and `drop` cancels it.
        unsafe { bindings::rpmu_schedule_delayed_work(self.work.get().cast(), T::INTERVAL_MS) };
    }

    /// # Safety
    ///
    /// Only the workqueue may call this, for the `work` of a live `Self`.
    unsafe extern "C" fn run(work: *mut bindings::work_struct) {
        // SAFETY: By the contract.
        let this = unsafe {
            let work = work.cast::<core_bindings::work_struct>();
            let delayed = kernel::container_of!(work, core_bindings::delayed_work, work);
            &*kernel::container_of!(Opaque::cast_from(delayed), Self, work)
        };
        if this.inner.poll() {
            this.start();
        }
    }
}

impl<T: Poll> Deref for Poller<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.inner
    }
}

#[pinned_drop]
impl<T: Poll> PinnedDrop for Poller<T> {
    fn drop(self: Pin<&mut Self>) {
        // SAFETY: By the invariant the work is set up.
        unsafe { core_bindings::cancel_delayed_work_sync(self.work.get()) };
    }
}
