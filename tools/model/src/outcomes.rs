// SPDX-License-Identifier: GPL-2.0

//! What the caches and the branch predictor have made of some instructions, and what that has cost.

use serde::{Deserialize, Serialize};
use std::ops::{AddAssign, Sub};

/// Why a CPU asks for a cache line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Request {
    Load,
    Store,
    Fetch,
    Prefetch,
}

/// Where a cache line has come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    /// The first-level cache.
    L1,
    /// The second.
    L2,
    /// The socket's cache.
    L3,
    /// Another CPU of the socket, which had modified it.
    Peer,
    /// The socket's memory.
    Memory,
    /// A CPU of another socket, which had modified it.
    RemotePeer,
    /// Another socket's memory.
    RemoteMemory,
}

/// By [`Source`], in cycles. They are about those that perf's metrics assume of a Xeon.
pub(crate) const LATENCIES: [u64; 7] = [5, 16, 110, 270, 360, 560, 700];

impl Source {
    pub(crate) fn latency(self) -> u64 {
        LATENCIES[self as usize]
    }
}

/// The branches that can be mispredicted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Guess {
    Direction,
    Target,
    Return,
}

/// The cycles that a mispredicted branch costs.
pub(crate) const RECOVERY: u64 = 15;

/// The cycles for which a request holds the CPU up, by [`Request`] and [`Source`]. Nothing waits for a
/// prefetch.
pub(crate) fn stall(request: usize, source: usize) -> u64 {
    (LATENCIES[source] - LATENCIES[0]) * u64::from(request != Request::Prefetch as usize)
}

/// Running totals.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outcomes {
    /// By [`Request`] and [`Source`].
    pub(crate) served: [[u64; 7]; 4],
    /// By [`Guess`].
    pub(crate) mispredicted: [u64; 3],
}

impl Outcomes {
    /// In plain loops without checks, since this runs for each branch that is recorded.
    #[inline]
    fn combine(&mut self, other: &Self, operation: impl Fn(u64, u64) -> u64) {
        let all = |own: &mut [u64], theirs: &[u64]| {
            for (own, &theirs) in own.iter_mut().zip(theirs) {
                *own = operation(*own, theirs);
            }
        };
        all(self.served.as_flattened_mut(), other.served.as_flattened());
        all(&mut self.mispredicted, &other.mispredicted);
    }
}

impl AddAssign for Outcomes {
    fn add_assign(&mut self, more: Self) {
        self.combine(&more, u64::wrapping_add);
    }
}

impl Sub for Outcomes {
    type Output = Self;

    fn sub(mut self, earlier: Self) -> Self {
        self.combine(&earlier, u64::wrapping_sub);
        self
    }
}
