// SPDX-License-Identifier: GPL-2.0

//! A periodic timer that stays on the CPU that starts it.
//!
//! The kernel crate's timer is stopped by dropping a handle. perf's callbacks have nowhere to keep
//! one, since they can take no sleeping lock.

use super::{compat, percpu::ThisCpu};
use core::ops::Deref;
use kernel::{bindings, prelude::*, time::Delta, types::Opaque};

const CLOCK: bindings::clockid_t = bindings::CLOCK_MONOTONIC as bindings::clockid_t;
const MODE: bindings::hrtimer_mode = bindings::hrtimer_mode_HRTIMER_MODE_REL_PINNED_HARD;

/// A number that changes at each tick of the kernel's clock, which is every 1 to 10 ms.
pub(crate) fn jiffies() -> u64 {
    // SAFETY: The variable is always there, and is written whole.
    unsafe { (&raw const bindings::jiffies_64).read_volatile() }
}

/// What a [`Timer`] calls. It cannot borrow, since a timer that is leaked goes on running.
pub(crate) trait Periodic: Send + Sync + 'static {
    /// The time from one tick to the next.
    fn period(&self) -> Delta;
    /// Runs in the timer's interrupt.
    fn tick(&self, cpu: &ThisCpu);
}

/// A `T` with a timer.
///
/// # Invariants
///
/// `raw` is set up to call [`Self::expire`].
#[pin_data(PinnedDrop)]
pub(crate) struct Timer<T: Periodic> {
    inner: T,
    #[pin]
    raw: Opaque<bindings::hrtimer>,
}

// SAFETY: A timer belongs to no thread, and `T` is `Send`.
unsafe impl<T: Periodic> Send for Timer<T> {}
// SAFETY: The timer code does its own locking, and `T` is `Sync`.
unsafe impl<T: Periodic> Sync for Timer<T> {}

impl<T: Periodic> Timer<T> {
    /// A timer that has not been started.
    pub(crate) fn new(inner: T) -> impl PinInit<Self> {
        pin_init!(Self {
            inner,
            // SAFETY: `raw` is writable and pinned.
            raw <- Opaque::ffi_init(|raw| unsafe {
                bindings::hrtimer_setup(raw, Some(Self::expire), CLOCK, MODE)
            }),
        })
    }

    /// Starts the timer on this CPU.
    pub(crate) fn start(&self, _cpu: &ThisCpu) {
        let period = self.period().as_nanos();
        // SAFETY: By the invariant the timer is set up. It is pinned, and `drop` cancels it.
        unsafe { bindings::hrtimer_start_range_ns(self.raw.get(), period, 0, MODE) };
    }

    /// Stops the timer. On the CPU that started it, it cannot be in its interrupt, and so stops
    /// at once.
    pub(crate) fn stop(&self, _cpu: &ThisCpu) {
        // SAFETY: By the invariant the timer is set up.
        unsafe { bindings::hrtimer_try_to_cancel(self.raw.get()) };
    }

    /// # Safety
    ///
    /// Only the timer code may call this, for the `raw` of a live `Self`.
    unsafe extern "C" fn expire(raw: *mut bindings::hrtimer) -> bindings::hrtimer_restart {
        // SAFETY: By the contract. A hard timer runs with interrupts off, and may forward itself.
        unsafe {
            let inner = &(*kernel::container_of!(Opaque::cast_from(raw), Self, raw)).inner;
            inner.tick(&ThisCpu::assume());
            bindings::hrtimer_forward(raw, bindings::ktime_get(), inner.period().as_nanos());
        }
        compat::HRTIMER_RESTART
    }
}

impl<T: Periodic> Deref for Timer<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.inner
    }
}

#[pinned_drop]
impl<T: Periodic> PinnedDrop for Timer<T> {
    fn drop(self: Pin<&mut Self>) {
        // SAFETY: By the invariant the timer is set up.
        unsafe { bindings::hrtimer_cancel(self.raw.get()) };
    }
}
