// SPDX-License-Identifier: GPL-2.0

//! Keeps the kernel from zeroing a running counter.
//!
//! A CPU remembers which counters the built-in driver has used, and zeroes them before it next lets a
//! task use `rdpmc`. So that is brought about before they count for us. It cannot be while the
//! driver's `rdpmc` file is 0, and then that file must stay as it is.

use crate::sys::{
    local::Local,
    perf::{self, Setting},
    smp,
};
use kernel::{cpu::CpuId, prelude::*};

/// All but [`Self::note_use`] and [`Self::setting`] need the lock of the owner's lease.
pub(super) struct Zeroing {
    /// `None` without the built-in driver.
    file: Option<Setting>,
    /// What that holds. Every write to it goes through here.
    setting: Local<u8>,
    writers: Local<u32>,
    /// Whether some online CPU may have counters to zero.
    is_due: Local<bool>,
}

impl Zeroing {
    pub(super) fn new(file: Option<Setting>) -> Self {
        Self {
            file,
            setting: Local::new(0),
            writers: Local::new(0),
            is_due: Local::new(file.is_some()),
        }
    }

    /// The value of the `rdpmc` file, and 0 without one.
    pub(super) fn setting(&self) -> u8 {
        self.setting.get()
    }

    /// Reads the file again.
    pub(super) fn refresh(&self) {
        self.setting.set(self.file.map_or(0, Setting::get));
    }

    /// The built-in driver has an event, or a CPU has come online.
    pub(super) fn note_use(&self) {
        self.is_due.set(self.file.is_some());
    }

    fn is_possible(&self) -> bool {
        self.setting() != 0 && self.writers.get() == 0
    }

    /// Before the first event. Fails with `EBUSY` if a write to the file could yet zero its counter.
    pub(super) fn get_over_with(&self) -> Result {
        if self.is_due.get() && self.writers.get() != 0 {
            return Err(EBUSY);
        }
        if self.is_due.get() && self.is_possible() {
            perf::zero_used_counters(smp::online_cpus());
            self.is_due.set(false);
        }
        Ok(())
    }

    /// For a CPU that has come online while there are events, and whose counters are suspended.
    pub(super) fn get_over_with_on(&self, cpu: CpuId) {
        match self.is_possible() {
            true => perf::zero_used_counters([cpu].into_iter()),
            false => self.note_use(),
        }
    }

    /// Returns whether the file may be written now. If so, [`Self::end_write`] must follow.
    pub(super) fn begin_write(&self, has_counters: bool) -> bool {
        let is_safe = !(has_counters && self.is_due.get());
        self.writers.set(self.writers.get() + u32::from(is_safe));
        is_safe
    }

    pub(super) fn end_write(&self) {
        self.writers.set(self.writers.get() - 1);
        self.refresh();
    }
}
