// SPDX-License-Identifier: GPL-2.0

//! Keeps the two threads of a core off each other's counters, where some events leak.
//!
//! Such an event also adds to the other thread's counter of the same number. So a counter with one
//! must be idle on the other thread. The two agree on that through one word for each core.

use crate::counter::{Counter, CounterMask};
use crate::sys::{local::Local, percpu::ThisCpu, topology, x86};
use kernel::{
    cpu::nr_cpu_ids,
    prelude::*,
    sync::atomic::{Atomic, Full, Relaxed},
    time::NSEC_PER_MSEC,
};

/// For how long an event that leaks is expected back. perf takes it off its counter and puts it on
/// again to multiplex, and tries again every few milliseconds if it did not fit.
const PATIENCE: u64 = 100 * NSEC_PER_MSEC as u64;

/// The general counters that one thread has.
#[derive(Clone, Copy)]
pub(super) struct Claim {
    pub(super) used: CounterMask,
    /// Those with an event that leaks.
    pub(super) leaking: CounterMask,
}

impl Claim {
    fn from_bytes([used, leaking]: [u8; 2]) -> Self {
        let [used, leaking] = [used, leaking].map(|bits| CounterMask::new(bits.into(), 0));
        Self { used, leaking }
    }

    fn to_bytes(self) -> [u8; 2] {
        [self.used, self.leaking].map(|counters| counters.bits() as u8)
    }

    /// This and one more counter, for an event that `leaks` or not.
    pub(super) fn with(self, counter: Counter, leaks: bool) -> Self {
        let added = CounterMask::from(counter).general();
        Self {
            used: self.used | added,
            leaking: self.leaking | if leaks { added } else { CounterMask::EMPTY },
        }
    }

    /// The counters that this keeps from an event of the other thread.
    pub(super) fn bars(self, leaks: bool) -> CounterMask {
        match leaks {
            true => self.used,
            false => self.leaking,
        }
    }
}

struct Core {
    /// Each thread's claim, in two bytes.
    claims: Atomic<u32>,
    /// When each last had or wanted a counter for an event that leaks.
    leaked_at: [Local<u64>; 2],
}

/// Every core, by its logical number.
pub(super) struct Cores(KVec<Core>);

impl Cores {
    pub(super) fn new() -> Result<Self> {
        let mut cores = KVec::new();
        for _ in 0..nr_cpu_ids() {
            let (claims, leaked_at) = (Atomic::new(0), [const { Local::new(u64::MAX) }; 2]);
            cores.push(Core { claims, leaked_at }, GFP_KERNEL)?;
        }
        Ok(Self(cores))
    }

    pub(super) fn this_thread(&self, this_cpu: &ThisCpu) -> Option<Thread<'_>> {
        let (core, is_second) = topology::core_and_thread(this_cpu);
        Some(Thread {
            core: self.0.get(core as usize)?,
            is_second,
        })
    }
}

pub(super) struct Thread<'a> {
    core: &'a Core,
    is_second: bool,
}

impl Thread<'_> {
    /// Changes this thread's claim to what `plan` makes of it and the sibling's, and returns what
    /// else that gives. Should the sibling's change meanwhile, `plan` is asked again.
    pub(super) fn negotiate<T>(
        &self,
        plan: impl Fn(Claim, Claim) -> Option<(Claim, T)>,
    ) -> Option<T> {
        let rotation = if self.is_second { u16::BITS } else { 0 };
        loop {
            let before = self.core.claims.load(Relaxed);
            let [a, b, c, d] = before.rotate_right(rotation).to_le_bytes();
            let (claim, result) = plan(Claim::from_bytes([a, b]), Claim::from_bytes([c, d]))?;
            let [a, b] = claim.to_bytes();
            let after = u32::from_le_bytes([a, b, c, d]).rotate_left(rotation);
            if after == before || self.core.claims.cmpxchg(before, after, Full).is_ok() {
                return Some(result);
            }
        }
    }

    /// Gives up the counters of an event that has stopped.
    pub(super) fn release(&self, counters: CounterMask, leaks: bool) {
        if leaks {
            self.note_leak();
        }
        self.negotiate(|Claim { used, leaking }, _| {
            let (used, leaking) = (used - counters, leaking - counters);
            Some((Claim { used, leaking }, ()))
        });
    }

    /// Asks the sibling to leave room for an event that leaks.
    pub(super) fn note_leak(&self) {
        self.core.leaked_at[usize::from(self.is_second)].set(x86::clock());
    }

    /// Whether the sibling has done so of late.
    pub(super) fn sibling_has_leaked(&self) -> bool {
        x86::clock().abs_diff(self.core.leaked_at[usize::from(!self.is_second)].get()) < PATIENCE
    }
}
