// SPDX-License-Identifier: GPL-2.0

//! Haswell's erratum HSD29: a memory event also adds to the other thread's counter of the same
//! number. The model does not corrupt that count, but reports that it would be.

use crate::machine::Machine;
use std::sync::{Arc, Mutex};

/// The general counters that one thread is counting with.
#[derive(Clone, Copy, Default)]
pub(crate) struct Usage {
    pub counting: u64,
    /// Those with an event that leaks.
    pub leaking: u64,
}

/// One thread's view of its core.
#[derive(Default)]
pub(crate) struct Thread {
    core: Arc<Mutex<[Usage; 2]>>,
    number: usize,
}

impl Thread {
    /// One for each CPU.
    pub fn all(machine: &Machine) -> impl Iterator<Item = Self> {
        let threads = machine.threads();
        (0..machine.cpu_count() / threads).flat_map(move |_| {
            let core = Arc::<Mutex<_>>::default();
            (0..threads).map(move |number| Self {
                core: core.clone(),
                number,
            })
        })
    }

    /// Records what this thread does now, and returns the counters that are corrupted.
    pub fn announce(&self, own: Usage) -> u64 {
        let mut core = self.core.lock().unwrap();
        core[self.number] = own;
        let other = core[1 - self.number];
        (own.leaking & other.counting) | (own.counting & other.leaking)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::machine::shipped;

    #[test]
    fn only_the_same_counter_of_the_other_thread_is_corrupted() {
        let threads: Vec<_> = Thread::all(&shipped("haswell")).collect();
        let usage = |counting, leaking| Usage { counting, leaking };
        assert_eq!(threads[0].announce(usage(0b0011, 0b0001)), 0);
        assert_eq!(threads[1].announce(usage(0b1110, 0b1000)), 0);
        assert_eq!(threads[1].announce(usage(0b0011, 0b0010)), 0b0011);
    }
}
