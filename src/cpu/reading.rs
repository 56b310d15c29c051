// SPDX-License-Identifier: GPL-2.0

//! Brings a running event up to date for whoever reads it.

use super::{
    event::Event,
    hw::{Config, Reading, Vendor},
    state::{Cpu, Cpus},
};
use crate::counter::Counter;
use crate::sys::percpu::ThisCpu;

impl<V: Vendor> Cpu<'_, V> {
    /// Brings an event up to date for a reader, if it is running.
    #[inline(always)]
    pub(super) fn read(&self, event: &Event<V>) {
        let data = event.data();
        if data.encoding.config.reading() != Reading::Direct || self.recorder().is_batching() {
            return Self::read_otherwise(self.all, self.this_cpu, event);
        }
        self.exclusive(|| {
            if event.is_running() {
                let value = self.bank().read(data.counter.get(), Reading::Direct);
                self.update(event, value);
            }
        });
    }

    #[cold]
    #[inline(never)]
    fn read_otherwise(all: &Cpus<V>, this_cpu: &ThisCpu, event: &Event<V>) {
        let (cpu, counter) = (all.this(this_cpu), event.data().counter.get());
        cpu.exclusive(|| match event.data().encoding.config.reading() {
            _ if !event.is_running() => {}
            Reading::ShareOf(whole) => {
                // A group's read begins with the leader, and the shares are to add up to that.
                if !cpu.state().is_reading_group.get() {
                    cpu.read_whole(whole);
                }
                cpu.refresh(counter, event);
            }
            Reading::Whole => cpu.read_whole(counter),
            Reading::Direct | Reading::Reloaded => {
                // The batch's records may have its count too.
                if event.data().recording.is_precise() || cpu.recorder().has_ties() {
                    cpu.renew_batch();
                }
                cpu.refresh(counter, event);
            }
        });
    }

    fn read_whole(&self, whole: Counter) {
        self.bank().frozen(|| {
            for (counter, event) in self.events(self.bank().running() & whole.into()) {
                self.refresh(counter, &event);
                self.reload(counter, &event, 0);
            }
        });
    }
}
