// SPDX-License-Identifier: GPL-2.0

//! Keeps `exclude_guest` right while KVM turns virtualization on and off.
//!
//! AMD's filter for the host must be set only while SVM is on. Each start of an event looks, which
//! is enough for a task's: KVM makes that change in a thread on each CPU. An event for a whole CPU
//! may never be started again, and KVM tells only the built-in driver. So this polls.

use crate::cpu::owner::{Machine, Owner};
use crate::sys::{
    local::Local,
    poller::{Poll, Poller},
    x86,
};
use kernel::sync::{
    atomic::{Atomic, Relaxed},
    Arc,
};

pub(super) struct Watch<M: Machine> {
    owner: Arc<Owner<M>>,
    events: Atomic<u32>,
    was_on: Local<bool>,
    /// The last poll saw a change, which other CPUs may have made later.
    is_settling: Local<bool>,
}

impl<M: Machine> Watch<M> {
    pub(super) fn new(owner: Arc<Owner<M>>) -> Self {
        Self {
            owner,
            events: Atomic::new(0),
            was_on: Local::new(false),
            is_settling: Local::new(false),
        }
    }

    /// Polls for the sake of one more event.
    pub(super) fn add(this: &Poller<Self>) {
        if this.events.fetch_add(1, Relaxed) == 0 {
            this.was_on.set(x86::virtualization_enabled());
        }
        this.start();
    }

    /// Undoes [`Self::add`].
    pub(super) fn remove(&self) {
        self.events.add(u32::MAX, Relaxed);
    }
}

impl<M: Machine> Poll for Watch<M> {
    const INTERVAL_MS: u32 = 100;

    fn poll(&self) -> bool {
        let is_on = x86::virtualization_enabled();
        let has_changed = is_on != self.was_on.get();
        if has_changed || self.is_settling.get() {
            self.owner.restart();
        }
        self.was_on.set(is_on);
        self.is_settling.set(has_changed);
        self.events.load(Relaxed) != 0
    }
}
