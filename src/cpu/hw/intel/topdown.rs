// SPDX-License-Identifier: GPL-2.0

//! Top-down analysis: its named events, and the metrics from Ice Lake on.
//!
//! Fixed counter 3 counts the pipeline's slots, and PERF_METRICS says in a byte for each metric what
//! share of them it has had since both were zero. This file turns those shares into running totals,
//! which the rest of the driver reads as if they were counters.
//!
//! A byte is precise to 1/255 of all slots so far. So both registers start from zero at each read,
//! at their overflow, and whenever the group is scheduled in. Only for a task that reads them with
//! `rdpmc` are they put back as it left them. With `metrics_clear` that task's `rdpmc` zeroes them, and what it
//! has read so is in no total.

use super::{cores::kind::Topdown, regs::*};
use crate::counter::Counter;
use crate::cpu::hw::{events::Named, registers::Registers, select::Select};
use crate::sys::local::Local;
use kernel::alloc::{flags::GFP_KERNEL, AllocError, KVec};

const SLOTS_NUMBER: u32 = 3;
pub(super) const SLOTS: Counter = Counter::from_bit(32 + SLOTS_NUMBER);
pub(super) const SLOTS_CODE: u16 = 0x0400;

/// The bit of the first metric's total in a mask of counters. No real counter is there.
const FIRST_METRIC: u32 = 48;
const MOST_METRICS: usize = 8;

/// Well short of where either register overflows.
const MOST_SAVED_SLOTS: u64 = 1 << 46;

/// perf's names for the bytes of PERF_METRICS, and its codes, which mean nothing to the hardware.
const METRICS: [Named; MOST_METRICS] = [
    Named::new("topdown-retiring", 0x8000),
    Named::new("topdown-bad-spec", 0x8100),
    Named::new("topdown-fe-bound", 0x8200),
    Named::new("topdown-be-bound", 0x8300),
    Named::new("topdown-heavy-ops", 0x8400),
    Named::new("topdown-br-mispredict", 0x8500),
    Named::new("topdown-fetch-lat", 0x8600),
    Named::new("topdown-mem-bound", 0x8700),
];

/// The counter of the metric with this code, if it is among the first `count`.
pub(super) fn metric(code: u16, count: usize) -> Option<Counter> {
    let index = METRICS
        .iter()
        .take(count)
        .position(|metric| metric.code.config == code.into())?;
    Some(Counter::from_bit(FIRST_METRIC + index as u32))
}

pub(super) fn is_metric(counter: Counter) -> bool {
    counter.bit() >= FIRST_METRIC
}

/// The named events of a part that has so many `metrics`, or else has only ordinary events.
pub(super) fn named(
    topdown: &Topdown,
    metrics: usize,
    smt: bool,
) -> Result<KVec<Named>, AllocError> {
    // A cycle has four slots, which with SMT the two threads share.
    let per_cycle = move |name, select: Select| Named {
        name,
        code: select.with_any(smt).into_raw().into(),
        scale: Some(if smt { 2 } else { 4 }),
    };
    let mut all = KVec::new();
    let mut add = |events: &[Named]| all.extend_from_slice(events, GFP_KERNEL);
    if metrics != 0 {
        add(&[Named::new("slots", SLOTS_CODE.into())])?;
    }
    match *topdown {
        Topdown::Events(recovery) => add(&[
            per_cycle("topdown-total-slots", Select::from_raw(0x003c)),
            per_cycle(
                "topdown-recovery-bubbles",
                Select::from_raw(recovery).with_const_cmask::<1>(),
            ),
            Named::new("topdown-slots-issued", 0x010e),
            Named::new("topdown-slots-retired", 0x02c2),
            Named::new("topdown-fetch-bubbles", 0x019c),
        ])?,
        Topdown::Categories(codes) => {
            for (&config, metric) in codes.iter().zip(&METRICS) {
                add(&[Named::new(metric.name, config)])?;
            }
        }
        // A guest seldom has the metrics. It has their names all the same, since plain `perf stat`
        // shows a name that does not open as unsupported, but gives up on one that is missing.
        Topdown::Metrics(count) => add(METRICS.get(..count).unwrap_or(&METRICS))?,
        Topdown::None => {}
    }
    Ok(all)
}

/// The two registers as a stopped `slots` event has left them.
#[derive(Default)]
pub(super) struct Saved {
    slots: Local<u64>,
    metrics: Local<u64>,
}

/// One CPU's totals.
#[derive(Default)]
pub(super) struct Totals {
    /// Whether a `slots` event that only counts is running.
    is_running: Local<bool>,
    totals: [Local<u64>; MOST_METRICS],
    /// The slots of each metric in the registers that are in its total already.
    added: [Local<u64>; MOST_METRICS],
    /// Whether `rdpmc` clears the registers. If so: the slots that they last had, and those that have gone.
    is_clearing: Local<bool>,
    seen: Local<u64>,
    cleared: Local<u64>,
}

/// Each metric's slots.
fn shares(slots: u64, metrics: u64) -> [u64; MOST_METRICS] {
    metrics
        .to_le_bytes()
        .map(|share| slots.wrapping_mul(share.into()) / 0xff)
}

/// The counter goes first, since the shares are of what it holds.
pub(super) fn write(cpu: &impl Registers, slots: u64, metrics: u64) {
    cpu.wrmsr(NARROW.fixed.at(SLOTS_NUMBER), slots);
    cpu.wrmsr(PERF_METRICS, metrics);
}

impl Totals {
    /// The value of a metric's counter, as of the last read of the slots.
    pub(super) fn total(&self, metric: Counter) -> u64 {
        self.totals[metric.index() % MOST_METRICS].get()
    }

    /// Reads the metrics that go with these `slots`, in a way that does not clear them.
    #[cold]
    fn read_clearing(&self, cpu: &impl Registers, slots: u64) -> u64 {
        if slots < self.seen.get() {
            self.cleared.add_alone(self.seen.get());
            self.added.iter().for_each(|added| added.set(0));
        }
        self.seen.set(slots);
        cpu.rdmsr(PERF_METRICS)
    }

    /// Brings the totals up to date, and returns the two registers.
    fn update(&self, cpu: &impl Registers) -> (u64, u64) {
        let slots = cpu.rdpmc(RDPMC_FIXED | SLOTS_NUMBER);
        let metrics = match self.is_clearing.get() {
            true => self.read_clearing(cpu, slots),
            false => cpu.rdpmc(RDPMC_METRICS),
        };
        for ((total, added), share) in self
            .totals
            .iter()
            .zip(&self.added)
            .zip(shares(slots, metrics))
        {
            // Rounding can make a share fall, but a count must not.
            let more = share.saturating_sub(added.get());
            total.add_alone(more);
            added.add_alone(more);
        }
        (slots, metrics)
    }

    fn begin(&self, cpu: &impl Registers, slots: u64, metrics: u64) -> u64 {
        write(cpu, slots, metrics);
        self.seen.set(slots);
        self.cleared.set(0);
        self.added
            .iter()
            .zip(shares(slots, metrics))
            .for_each(|(added, share)| added.set(share));
        slots
    }

    #[cold]
    #[inline(never)]
    pub(super) fn read_slots(&self, cpu: &impl Registers) -> u64 {
        self.update(cpu).0.wrapping_add(self.cleared.get())
    }

    /// Has the registers, which have just been read, start from zero. Returns that.
    #[cold]
    #[inline(never)]
    pub(super) fn restart(&self, cpu: &impl Registers) -> u64 {
        self.begin(cpu, 0, 0)
    }

    /// Loads the registers for a `slots` event, and returns the counter's value.
    #[inline(never)]
    pub(super) fn start(&self, cpu: &impl Registers, saved: &Saved, is_clearing: bool) -> u64 {
        self.is_running.set(true);
        self.is_clearing.set(is_clearing);
        let slots = self.begin(cpu, saved.slots.get(), saved.metrics.get());
        saved.slots.set(0);
        saved.metrics.set(0);
        slots
    }

    /// The last value of a `slots` event's counter.
    #[inline(never)]
    pub(super) fn stop(&self, cpu: &impl Registers, saved: &Saved) -> u64 {
        let (slots, metrics) = self.update(cpu);
        self.is_running.set(false);
        if slots < MOST_SAVED_SLOTS && cpu.user_rdpmc_enabled() {
            saved.slots.set(slots);
            saved.metrics.set(metrics);
        }
        slots.wrapping_add(self.cleared.get())
    }

    /// The last value of a metric. Its leader goes on if only this event is disabled.
    #[inline(never)]
    pub(super) fn stop_metric(&self, cpu: &impl Registers, metric: Counter) -> u64 {
        if self.is_running.get() {
            self.update(cpu);
        }
        self.total(metric)
    }
}
