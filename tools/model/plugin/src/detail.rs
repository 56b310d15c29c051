// SPDX-License-Identifier: GPL-2.0

//! Whether code is translated so that the model sees more than its counts.
//!
//! That is slower, so it lasts only while some CPU's PMU needs it, and a little longer. To
//! change it, QEMU must discard all that it has translated.

use crate::ffi;
use std::collections::{BTreeSet, VecDeque};
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};
use std::sync::Mutex;
use std::time::{Duration, Instant};

/// Longer than the pauses between one program's events.
const LINGER: Duration = Duration::from_secs(3);

/// QEMU moves its offset of the TSC now and then. Each read gives one that is too low by the time until the
/// plugin looks, so the highest of so many counts.
const TSC_LESSONS: usize = 16;

#[derive(Clone, Copy)]
pub enum Need {
    /// Each instruction and branch, for the hardware that records them.
    Steps,
    /// Each access and block, for the caches and the predictor.
    Simulation,
}

#[derive(Default)]
struct Demand {
    cpus: BTreeSet<usize>,
    last: Option<Instant>,
}

impl Demand {
    fn is_there(&self) -> bool {
        !self.cpus.is_empty() || self.last.is_some_and(|last| last.elapsed() < LINGER)
    }
}

pub struct Detail {
    id: ffi::Id,
    after_discarding: extern "C" fn(ffi::Opaque),
    /// By [`Need`], as are the demands.
    is_on: [AtomicBool; 2],
    demands: Mutex<[Demand; 2]>,
    /// QEMU has been asked to discard the code, and has yet to. It changes under the lock.
    is_changing: AtomicBool,
    /// From the host's TSC to the guest's.
    tsc_offset: AtomicI64,
    /// What the guest's last reads have made of that.
    tsc_lessons: Mutex<VecDeque<i64>>,
}

fn host_tsc() -> u64 {
    // SAFETY: Every x86-64 CPU has the instruction.
    unsafe { std::arch::x86_64::_rdtsc() }
}

impl Detail {
    /// `after_discarding` must call [`Self::settle`], and register the plugin's callbacks again.
    pub fn new(id: ffi::Id, after_discarding: extern "C" fn(ffi::Opaque)) -> Self {
        Self {
            id,
            after_discarding,
            is_on: Default::default(),
            demands: Mutex::default(),
            is_changing: AtomicBool::new(false),
            tsc_offset: AtomicI64::new(0),
            tsc_lessons: Mutex::default(),
        }
    }

    pub fn has(&self, need: Need) -> bool {
        self.is_on[need as usize].load(Relaxed)
    }

    /// Says whether a CPU needs it. A change takes effect when the current block has run.
    pub fn set_wanted(&self, cpu: usize, need: Need, wanted: bool) {
        if !wanted && !self.has(need) {
            return;
        }
        let demand = &mut self.demands.lock().unwrap()[need as usize];
        if wanted {
            demand.cpus.insert(cpu);
        } else if demand.cpus.remove(&cpu) {
            demand.last = Some(Instant::now());
        }
        if demand.is_there() != self.has(need) && !self.is_changing.swap(true, Relaxed) {
            // SAFETY: The id is this plugin's.
            unsafe { ffi::qemu_plugin_reset(self.id, self.after_discarding, std::ptr::null_mut()) };
        }
    }

    /// Decides how code is translated from now on, while there is none. Returns the plugin's id.
    pub fn settle(&self) -> ffi::Id {
        let demands = self.demands.lock().unwrap();
        self.is_changing.store(false, Relaxed);
        for (is_on, demand) in self.is_on.iter().zip(&*demands) {
            is_on.store(demand.is_there(), Relaxed);
        }
        self.id
    }

    /// The guest has read `value` a moment ago.
    pub fn learn_tsc(&self, value: u64) {
        let offset = value.wrapping_sub(host_tsc()) as i64;
        let mut lessons = self.tsc_lessons.lock().unwrap();
        if lessons.len() == TSC_LESSONS {
            lessons.pop_front();
        }
        lessons.push_back(offset);
        let best = lessons.iter().copied().fold(offset, i64::max);
        self.tsc_offset.store(best, Relaxed);
    }

    pub fn forget_tsc(&self) {
        self.tsc_lessons.lock().unwrap().clear();
    }

    pub fn tsc(&self) -> u64 {
        host_tsc().wrapping_add_signed(self.tsc_offset.load(Relaxed))
    }
}
