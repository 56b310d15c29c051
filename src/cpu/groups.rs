// SPDX-License-Identifier: GPL-2.0

//! Counters that the hardware ties to others of their group.
//!
//! A precise event's records can have the others' counts, one counter's overflow can reload others, and branch
//! records can count some. All that goes by the counters' numbers, and so is set up when perf enables the PMU.

use super::{
    event::{Data, Event},
    hw::{Config, Counters, Counts, Reading, Vendor},
    state::{Cpu, Cpus},
};
use crate::counter::{Counter, CounterMask};
use crate::sys::{percpu::ThisCpu, perf::Scheduled};

fn counter_of<V: Vendor>(member: &Event<V>) -> Option<Counter> {
    (member.has_slot() && member.is_running()).then(|| member.data().counter.get())
}

/// The running counters of an event's group, if those have all of its counts. Top-down metrics and other PMUs'
/// events are read as the sample is taken, and then so are the rest.
fn to_snap<V: Vendor>(event: &Scheduled<'_, Data<V>>) -> Option<CounterMask> {
    event.members().try_fold(CounterMask::EMPTY, |all, member| {
        let member =
            member.filter(|own| own.data().encoding.config.reading() == Reading::Direct)?;
        Some(counter_of(member).map_or(all, |counter| all | counter.into()))
    })
}

/// The order of the counts that come with an event's branches.
fn order_of<V: Vendor>(event: &Scheduled<'_, Data<V>>) -> u32 {
    let members = event.members().flatten();
    let counted = members.filter(|own| own.data().recording.ties.is_between_branches);
    let mut order = [u8::MAX; 4];
    for (place, member) in order.iter_mut().zip(counted) {
        *place =
            counter_of(member).map_or(u8::MAX, |counter| (counter.bit() as u8).wrapping_add(1));
    }
    u32::from_le_bytes(order)
}

/// The period that the hardware is to begin for an event, as the throttle has made it.
fn reload_period<V: Vendor>(event: &Event<V>) -> u32 {
    let range = &event.data().encoding.periods;
    event.last_period().get().max(range.min).min(range.max) as u32
}

impl<V: Vendor> Cpu<'_, V> {
    /// Sets all that up for the events that are running. None is counting.
    #[inline(always)]
    pub(super) fn tie_groups(&self) {
        if self.recorder().has_ties() {
            Self::tie_all(self.all, self.this_cpu);
        }
    }

    #[cold]
    #[inline(never)]
    fn tie_all(all: &Cpus<V>, this_cpu: &ThisCpu) {
        let (cpu, mut snapped) = (all.this(this_cpu), CounterMask::EMPTY);
        for (counter, event) in cpu.events(cpu.bank().running()) {
            let recording = &event.data().recording;
            if recording.ties.order.get() != 0 {
                recording.ties.order.set(order_of(&event));
            }
            if recording.ties.wants_counts {
                recording.set_snapped(to_snap(&event).unwrap_or_default());
                snapped = snapped | recording.ties.snapped.get();
            }
            cpu.tie_reload(counter, &event);
        }
        if !snapped.is_empty() {
            cpu.recorder().snap(snapped);
        }
    }

    /// If the hardware reloads an event's counter, gives it its causes and its present period.
    pub(super) fn tie_reload(&self, counter: Counter, event: &Scheduled<'_, Data<V>>) {
        let Data {
            encoding,
            recording,
            reloaded,
            ..
        } = event.data();
        if encoding.config.reading() != Reading::Reloaded {
            return;
        }
        let members = event.members().flatten().zip(0..u32::BITS);
        let causes = members.filter(|&(_, place)| recording.ties.causes >> place & 1 != 0);
        let causes: CounterMask = causes.filter_map(|(own, _)| counter_of(own)).collect();
        reloaded.set(reload_period(event));
        self.all.hw.counters().set_reload(
            self.this_cpu,
            (counter, &encoding.config),
            causes - counter.into(),
            reloaded.get(),
        );
    }

    /// The same for an event that has had that done since it was started.
    pub(super) fn retie_reload(&self, counter: Counter, event: &Scheduled<'_, Data<V>>) {
        if event.data().reloaded.get() != reload_period(event) {
            self.tie_reload(counter, event);
        }
    }

    /// Brings an event whose counter has written a record up to its overflow.
    pub(super) fn reach_overflow(&self, event: &Event<V>) {
        if (event.prev_count().get() as i64) < 0 {
            self.update_reloaded(event, 0);
        }
    }

    /// Brings the others of an event's group up to the `counts` in one of its records. No count goes back, and
    /// none goes by a value from before its counter was last loaded.
    #[inline(always)]
    pub(super) fn catch_up(&self, (counter, event): (Counter, &Event<V>), counts: Counts<'_>) {
        let (bank, layout) = (self.bank(), self.all.hw.counters().layout());
        let others = (event.data().recording.ties.snapped.get() & bank.running()) - counter.into();
        let reloaded = match self.recorder().is_batching() {
            true => self.recorder().precise_counters(),
            false => CounterMask::EMPTY,
        };
        for (counter, value) in counts.iter().filter(|&(own, _)| others.contains(own)) {
            let Some(member) = self.event_on(counter) else {
                continue;
            };
            // In a batch, its own record is what takes a precise counter past its overflow.
            let highest = match reloaded.contains(counter) {
                true => -1,
                false => bank.read(counter, Reading::Direct) as i64,
            };
            let value = layout.sign_extend(value);
            if (member.prev_count().get() as i64..=highest).contains(&(value as i64)) {
                self.update(&member, value);
            }
        }
    }
}
