// SPDX-License-Identifier: GPL-2.0

//! Keeps CPUs fighting over a cache line while the host runs only one of them.
//!
//! A host with few cores stops a CPU for milliseconds, and the others would meanwhile have its lines to
//! themselves. So a CPU that stands still just after it has written a line is taken to go on writing it.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

/// For how many blocks a store is recent.
const RECENT: u32 = 32;

/// What one CPU has done last. Only that one writes here.
#[derive(Default)]
#[repr(align(128))]
pub(super) struct Trail {
    blocks: AtomicU32,
    /// Each is a line, and the number of blocks when it was written.
    stores: [AtomicU64; 8],
}

impl Trail {
    #[inline]
    pub fn add_block(&self) {
        self.blocks
            .store(self.blocks.load(Relaxed).wrapping_add(1), Relaxed);
    }

    fn slot(&self, line: u32) -> &AtomicU64 {
        &self.stores[line as usize % self.stores.len()]
    }

    #[inline]
    pub fn add_store(&self, line: u32) {
        let entry = (u64::from(line) << 32) | u64::from(self.blocks.load(Relaxed));
        self.slot(line).store(entry, Relaxed);
    }
}

/// Another CPU, which was writing a line when this one took it.
#[derive(Clone, Copy)]
pub(super) struct Rival {
    pub line: u32,
    pub cpu: usize,
    blocks: u32,
}

impl Rival {
    pub fn find(trails: &[Trail], cpu: usize, line: u32) -> Option<Self> {
        let (blocks, entry) = (
            trails[cpu].blocks.load(Relaxed),
            trails[cpu].slot(line).load(Relaxed),
        );
        let is_recent = (entry >> 32) as u32 == line && blocks.wrapping_sub(entry as u32) <= RECENT;
        is_recent.then_some(Self { line, cpu, blocks })
    }

    pub fn stands_still(self, trails: &[Trail]) -> bool {
        trails[self.cpu].blocks.load(Relaxed) == self.blocks
    }
}
