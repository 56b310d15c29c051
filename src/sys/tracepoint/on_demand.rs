// SPDX-License-Identifier: GPL-2.0

//! Probes that are on only while somebody needs them.

use super::probe::{for_each, set_probe};
use crate::sys::bindings;
use core::ptr;
use kernel::{
    new_mutex,
    prelude::*,
    sync::{
        atomic::{Atomic, Full, Relaxed},
        Mutex,
    },
};

const MOST_PROBES: usize = 2;

/// Some probes on tracepoints of the kernel itself.
///
/// # Safety
///
/// Each function must have the signature of its tracepoint, and take a `&Self` for its data.
pub(crate) unsafe trait ProbeSet: Send + Sync + 'static {
    /// The tracepoints' names, and the functions.
    const PROBES: &'static [(&'static [u8], *const ())];
}

/// The addresses of the tracepoints, or 0 for one that has not been found.
type Found = [usize; MOST_PROBES];

/// # Invariants
///
/// The probes are on just while `users` is not 0, and that changes to or from 0 under the lock of
/// `found`.
#[pin_data(PinnedDrop)]
pub(crate) struct OnDemand<P: ProbeSet> {
    probes: P,
    users: Atomic<u32>,
    #[pin]
    found: Mutex<Found>,
}

impl<P: ProbeSet> OnDemand<P> {
    /// With no user yet.
    pub(crate) fn new(probes: P) -> impl PinInit<Self> {
        const { assert!(P::PROBES.len() <= MOST_PROBES) };
        pin_init!(Self {
            probes,
            users: Atomic::new(0),
            found <- new_mutex!(Found::default()),
        })
    }

    fn find(found: &mut Found) {
        let visit = |name: &[u8], tracepoint: *mut bindings::tracepoint| {
            for (place, (wanted, _)) in found.iter_mut().zip(P::PROBES) {
                if name == *wanted {
                    *place = tracepoint as usize;
                }
            }
        };
        // SAFETY: The module is null.
        unsafe { for_each(ptr::null_mut(), visit) };
    }

    /// Turns the probes of the first few `tracepoints` on or off. If one cannot be turned on, none is.
    fn turn(&self, tracepoints: &[usize], on: bool) -> Result {
        for (done, (&tracepoint, &(_, function))) in tracepoints.iter().zip(P::PROBES).enumerate() {
            let probe = (function, ptr::from_ref(&self.probes).cast());
            let result = match tracepoint {
                0 => Err(ENOENT),
                // SAFETY: By the contract of `P`. `self` is pinned, and `drop` waits for the probes.
                _ => unsafe { set_probe(tracepoint as *mut _, probe, on) },
            };
            if on && result.is_err() {
                return self.turn(&tracepoints[..done], false).and(result);
            }
        }
        Ok(())
    }

    /// Adds a user if there is one already. Takes no lock.
    pub(crate) fn join(&self) -> bool {
        let mut seen = self.users.load(Relaxed);
        while seen != 0 {
            match self.users.cmpxchg(seen, seen.wrapping_add(1), Full) {
                Ok(_) => return true,
                Err(now) => seen = now,
            }
        }
        false
    }

    /// Adds a user. This may take the hotplug lock, as may the next.
    pub(crate) fn add(&self) -> Result {
        let mut found = self.found.lock();
        if !self.join() {
            if found[0] == 0 {
                Self::find(&mut found);
            }
            self.turn(&*found, true)?;
            self.users.add(1, Relaxed);
        }
        Ok(())
    }

    /// [Adds](Self::add) a user if that `may_lock`, and otherwise [joins](Self::join). Returns whether it could.
    pub(crate) fn add_or_join(&self, may_lock: bool) -> bool {
        self.join() || (may_lock && self.add().is_ok())
    }

    /// Undoes [`Self::add`] or [`Self::join`].
    pub(crate) fn remove(&self) {
        let found = self.found.lock();
        if self.users.fetch_add(u32::MAX, Full) == 1 {
            let _ = self.turn(&*found, false);
        }
    }
}

#[pinned_drop]
impl<P: ProbeSet> PinnedDrop for OnDemand<P> {
    fn drop(self: Pin<&mut Self>) {
        if self.users.load(Relaxed) != 0 {
            let _ = self.turn(&*self.found.lock(), false);
        }
        // SAFETY: No preconditions.
        unsafe { bindings::rpmu_tracepoint_synchronize_unregister() };
    }
}
