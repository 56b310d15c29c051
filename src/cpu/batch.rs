// SPDX-License-Identifier: GPL-2.0

//! Many precise samples for one interrupt, or for none.
//!
//! In a *batch* the hardware begins each period by itself, and the records gather in the buffer. A CPU
//! has one only while all of its precise events allow that. A batch *ends* before anything else looks at
//! those events: its records become samples and counts, and the next record interrupts again. So nothing
//! outside this file knows of two ways to count.
//!
//! A batch has the records of one task, in one address space. It ends at each NMI, whenever perf disables
//! the PMU, at a read, at a guest's entry, and when [`super::drains`] says.

use super::{
    event::{Data, Event},
    hw::{Config, Loss, Registers, Vendor},
    state::{Cpu, Cpus},
    stats::Stat,
};
use crate::counter::CounterMask;
use crate::sys::{
    percpu::ThisCpu,
    perf::{Batch, Clock},
};

/// The architectural interface has 32 bits for what a counter is loaded with.
const LONGEST_PERIOD: u64 = i32::MAX as u64;

/// A batch's records may be at most this share of a ring. A sample is at most 2.25 times the size of its
/// record, and the reader is woken at half the ring.
const SHARE_OF_RING: u64 = 8;

/// Brings an event up to the hardware's reload at the end of its period, and returns that period's length.
#[inline(always)]
fn pass_reload<V: Vendor>(event: &Event<V>) -> u64 {
    let (period, ended) = (&event.data().period, event.last_period().get());
    let next = u64::from(event.data().reloaded.get());
    let left = (event.prev_count().get() as i64).min(0).unsigned_abs();
    event.count().add(left);
    event.prev_count().set(next.wrapping_neg());
    event.last_period().set(next);
    period.set_left(next as i64);
    ended
}

impl<V: Vendor> Cpu<'_, V> {
    /// How many bytes of records the event allows a batch. It is told its period for that.
    #[inline(always)]
    fn allowance(&self, event: &Event<V>) -> Option<u64> {
        let data = event.data();
        let batching = data.batching.as_ref()?;
        let (wanted, range) = (event.sample_period(), &data.encoding.periods);
        let period = wanted.max(range.min).wrapping_add(range.zeros) & !range.zeros;
        let is_fit = (period == wanted || event.has_frequency())
            && period.max(event.last_period().get()) <= range.max.min(LONGEST_PERIOD)
            && !data.period.is_throttled(wanted)
            && data.recording.is_all_in_a_record()
            && !event.is_watched();
        let reader = batching.reader.as_ref().filter(|_| is_fit);
        // With a fixed period, the built-in driver keeps no order across rings either.
        let is_awaited = reader.is_some_and(|own| own.owe(self.this_cpu)) && event.has_frequency();
        if !is_fit || is_awaited {
            return None;
        }
        data.reloaded.set(period as u32);
        if batching.has_whole_cpu {
            self.state().has_lasting_batch.set(true);
        }
        let ring = event.ring_bytes(self.this_cpu);
        Some(ring.min(batching.wakeup_bytes.into()) / SHARE_OF_RING).filter(|&bytes| bytes != 0)
    }

    /// Begins a batch, if it can. No precise counter may be counting, and perf must not be changing the
    /// events.
    #[inline(always)]
    pub(super) fn begin_batch(&self) {
        if self.recorder().wants_batch() {
            Self::try_to_begin(self.all, self.this_cpu);
        }
    }

    #[inline(never)]
    fn try_to_begin(all: &Cpus<V>, this_cpu: &ThisCpu) {
        let cpu = all.this(this_cpu);
        let (state, recorder) = (cpu.state(), cpu.recorder());
        if recorder.is_batching() {
            return;
        }
        state.has_lasting_batch.set(false);
        let (counters, mut bytes) = (recorder.precise_counters(), u64::MAX);
        for (_, event) in cpu.events(counters) {
            let Some(own) = cpu.allowance(&event) else {
                return;
            };
            bytes = bytes.min(own);
        }
        let may_lose_task = state.has_lasting_batch.get() && state.is_exiting.get();
        if counters.is_empty()
            || !recorder.tells_apart(counters)
            || may_lose_task
            || state.budget.was_spent(&all.limits)
            || recorder.has_records()
        {
            return;
        }
        // Until this is set, an NMI can have a precise counter wait to be loaded.
        recorder.set_batching(true);
        if !(state.deferral.waiting() & counters).is_empty() {
            return recorder.set_batching(false);
        }
        for (counter, event) in cpu.events(counters) {
            let data = event.data();
            recorder.set_reload(counter, &data.recording, data.reloaded.get().into());
        }
        recorder.collect(bytes);
    }

    /// Ends the batch, if there is one. No precise counter may be counting.
    #[inline(always)]
    pub(super) fn end_batch(&self) {
        if self.recorder().is_batching() {
            Self::end(self.all, self.this_cpu);
        }
    }

    /// The same while they are.
    #[inline(always)]
    pub(super) fn freeze_and_end_batch(&self) {
        if self.recorder().is_batching() {
            Self::while_frozen(self.all, self.this_cpu, false);
        }
    }

    /// The same, and begins the next.
    #[inline(always)]
    pub(super) fn renew_batch(&self) {
        if self.recorder().is_batching() {
            Self::while_frozen(self.all, self.this_cpu, true);
        }
    }

    #[cold]
    #[inline(never)]
    fn while_frozen(all: &Cpus<V>, this_cpu: &ThisCpu, begins_next: bool) {
        let cpu = all.this(this_cpu);
        cpu.bank().frozen(|| {
            Self::end(all, this_cpu);
            cpu.recorder().mend_break();
            if begins_next {
                Self::try_to_begin(all, this_cpu);
            }
        });
    }

    #[inline(never)]
    fn end(all: &Cpus<V>, this_cpu: &ThisCpu) {
        let cpu = all.this(this_cpu);
        let (recorder, counters) = (cpu.recorder(), cpu.recorder().precise_counters());
        let loss = match recorder.has_records() {
            true if recorder.has_ties() => Self::take_samples::<true>(all, this_cpu, counters),
            true => Self::take_samples::<false>(all, this_cpu, counters),
            false => recorder.drain(|_| ()),
        };
        if loss.unread != 0 || loss.was_full {
            Self::make_good(all, this_cpu, counters, &loss);
        }
        for (counter, event) in cpu.events(counters) {
            let data = event.data();
            recorder.set_reload(counter, &data.recording, 0);
            let value = cpu.bank().read(counter, data.encoding.config.reading());
            // It has been loaded again, and no record has told.
            if (value as i64) < event.prev_count().get() as i64 {
                cpu.lose_samples(&event, 1);
            }
            cpu.update(&event, value);
        }
        recorder.set_batching(false);
        if loss.was_full {
            Self::restart_overrun(all, this_cpu, counters);
        }
    }

    /// Only one copy of this looks for `TIES`.
    #[inline(never)]
    fn take_samples<const TIES: bool>(
        all: &Cpus<V>,
        this_cpu: &ThisCpu,
        counters: CounterMask,
    ) -> Loss {
        let cpu = all.this(this_cpu);
        let (state, recorder, clock) = (cpu.state(), cpu.recorder(), Clock::read(this_cpu));
        let (mut batch, mut first, mut samples) = (Batch::new(this_cpu, &clock), None, 0u64);
        recorder.look_for_a_break();
        let loss = recorder.drain(|record| {
            first.get_or_insert(record.tsc);
            for (counter, event) in cpu.events(CounterMask::from_bits(record.counters) & counters) {
                let (recording, ended) = (&event.data().recording, (pass_reload(&event), record));
                let has_counts = TIES && recording.ties.wants_counts;
                if has_counts {
                    cpu.catch_up((counter, &event), record.counts);
                }
                if recorder.add_to_batch(&mut batch, (&event, recording), ended, has_counts) {
                    samples = samples.wrapping_add(1);
                } else {
                    state.stats.count(Stat::Dropped);
                    event.add_lost_samples(1);
                }
            }
        });
        state.stats.add(Stat::Samples, samples);
        state.stats.add(Stat::Batched, samples);
        let (now, lasted) = (this_cpu.now(), first.map_or(0, |tsc| clock.age_of(tsc)));
        let time = now.wrapping_sub(clock.now);
        state.budget.charge_batch(&all.limits, now, time, lasted);
        loss
    }

    /// For so many periods that the hardware has ended, and whose records cannot be had.
    #[cold]
    fn lose_samples(&self, event: &Event<V>, count: u64) {
        for _ in 0..count {
            pass_reload(event);
        }
        self.state().stats.add(Stat::Dropped, count);
        event.add_lost_samples(count);
    }

    /// Records that cannot be read do not tell their counter. They can be counted if there is only one.
    #[cold]
    #[inline(never)]
    fn make_good(all: &Cpus<V>, this_cpu: &ThisCpu, counters: CounterMask, loss: &Loss) {
        let cpu = all.this(this_cpu);
        let bad = u64::from(loss.unread != 0);
        cpu.state().stats.add(Stat::BadRecords, bad);
        for (_, event) in cpu.events(counters).filter(|_| counters.len() == 1) {
            cpu.lose_samples(&event, loss.unread);
        }
    }

    /// A counter that has found no room for its record has counted on, and would never overflow again.
    #[cold]
    #[inline(never)]
    fn restart_overrun(all: &Cpus<V>, this_cpu: &ThisCpu, counters: CounterMask) {
        let cpu = all.this(this_cpu);
        for (_, event) in cpu.events(counters) {
            let Data {
                period, reloaded, ..
            } = event.data();
            if period.is_due() {
                let overrun = period.left().unsigned_abs();
                event.add_lost_samples(overrun.checked_div(reloaded.get().into()).unwrap_or(0));
                cpu.stop(&event);
                cpu.start(&event);
            }
        }
    }
}
