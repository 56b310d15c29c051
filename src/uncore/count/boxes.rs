// SPDX-License-Identifier: GPL-2.0

//! One box on one die: counters that do not interrupt, polled into totals that do not wrap.
//!
//! A CPU holds the box from the first event that it adds until it deletes the last. Only that CPU
//! touches the box, with interrupts off, so there is no lock.

use crate::assign::{Assignment, Constraint};
use crate::counter::{Counter, CounterMask};
use crate::sys::{
    local::{Local, LocalByte},
    percpu::ThisCpu,
    timer::{Periodic, Timer},
};
use crate::uncore::hw::{
    free_running::{self, FreeRunning, Stack},
    pmon::{self, Pmon},
};
use kernel::{
    cpu::CpuId,
    prelude::*,
    sync::atomic::{Acquire, Atomic, Relaxed, Release},
    time::Delta,
};

/// Counts per millisecond. A programmable counter can add up to its threshold's 12 bits at each
/// tick of 1 GHz. A free-running one counts at most 16 GB/s in dwords.
const TOP_RATE: u64 = 4096 * 1_000_000;
const TOP_FREE_RUNNING_RATE: u64 = 4_000_000;
const POLLS_PER_WRAP: u64 = 4;
const LONGEST_POLL_MS: u64 = 60_000;

const NOBODY: u32 = u32::MAX;

pub(in crate::uncore) enum Hardware {
    Programmable(Pmon),
    FreeRunning(&'static FreeRunning, Stack),
}

/// How much a total has counted since the box was made.
#[derive(Clone, Copy)]
pub(in crate::uncore) struct Reading {
    pub(in crate::uncore) events: u64,
    /// How often its counter was found not to be counting.
    pub(in crate::uncore) gaps: u64,
}

/// What an event reads. It stays the event's own when the event moves to another counter.
#[derive(Default)]
struct Total {
    /// Events that count the same share a total. `perf iostat` opens each of its groups once for
    /// every socket, and would otherwise have them take turns.
    users: Local<u64>,
    config: Local<u64>,
    counter: LocalByte<Counter>,
    /// What the counter read when `events` was brought up to date, unless it did not answer.
    last: Local<u64>,
    events: Local<u64>,
    gaps: Local<u64>,
}

const UNREAD: u64 = u64::MAX;

impl Total {
    fn is_used(&self) -> bool {
        self.users.get() != 0
    }

    fn counter(&self) -> usize {
        self.counter.get().index()
    }

    fn reading(&self) -> Reading {
        Reading {
            events: self.events.get(),
            gaps: self.gaps.get(),
        }
    }
}

/// A PMON box, or the free-running counters of a stack.
pub(in crate::uncore) struct PolledBox {
    hardware: Hardware,
    /// The bits that a counter has.
    mask: u64,
    holder: Atomic<u32>,
    /// Inside an operation, which a BPF program can interrupt to read an event.
    busy: Local<bool>,
    totals: KVec<Total>,
}

impl PolledBox {
    pub(in crate::uncore) fn new(hardware: Hardware) -> Result<Pin<KBox<Timer<Self>>>> {
        let (count, width) = match hardware {
            Hardware::Programmable(_) => (pmon::COUNTERS, pmon::WIDTH),
            Hardware::FreeRunning(counters, _) => (free_running::COUNTERS, counters.width),
        };
        let mut totals = KVec::with_capacity(count, GFP_KERNEL)?;
        for _ in 0..count {
            totals.push_within_capacity(Total::default())?;
        }
        let this = Self {
            hardware,
            mask: (1 << width) - 1,
            holder: Atomic::new(NOBODY),
            busy: Local::new(false),
            totals,
        };
        KBox::pin_init(Timer::new(this), GFP_KERNEL)
    }

    fn pmon(&self) -> Option<&Pmon> {
        match &self.hardware {
            Hardware::Programmable(pmon) => Some(pmon),
            Hardware::FreeRunning(..) => None,
        }
    }

    pub(in crate::uncore) fn is_up(&self) -> bool {
        self.pmon().is_none_or(Pmon::is_up)
    }

    fn is_held(&self, _cpu: &ThisCpu) -> bool {
        self.holder.load(Relaxed) == CpuId::current().as_u32()
    }

    fn used(&self) -> impl Iterator<Item = &Total> {
        self.totals.iter().filter(|total| total.is_used())
    }

    /// Runs `action` unless it would interrupt another.
    #[inline(always)]
    pub(in crate::uncore) fn exclusive<T>(&self, action: impl FnOnce() -> T) -> Option<T> {
        if self.busy.get() {
            return None;
        }
        self.busy.set(true);
        let result = action();
        self.busy.set(false);
        Some(result)
    }

    #[inline(always)]
    fn sample(&self, cpu: &ThisCpu, total: &Total) -> Option<u64> {
        match self.hardware {
            Hardware::Programmable(ref pmon) => pmon.read(cpu, total.counter(), total.last.get()),
            Hardware::FreeRunning(counters, stack) => {
                pmon::read_msr(cpu, counters.counter(stack, total.config.get())?)
            }
        }
    }

    /// Has a total count from now on.
    #[inline(never)]
    fn program(&self, cpu: &ThisCpu, total: &Total) {
        if let Some(pmon) = self.pmon() {
            pmon.select(cpu, total.counter(), Some(total.config.get()));
        }
        total.last.set(self.sample(cpu, total).unwrap_or(UNREAD));
    }

    /// What a counter has counted since it was last read, unless someone else has meddled.
    #[inline(always)]
    fn advance(&self, cpu: &ThisCpu, total: &Total) -> Option<u64> {
        let last = Some(total.last.get()).filter(|&last| last != UNREAD)?;
        let now = self.sample(cpu, total)?;
        let events = now.wrapping_sub(last) & self.mask;
        total.last.set(now);
        // A reset leaves a counter at 0, and so only one that has not gone up needs looking into.
        (now > last || self.is_intact(cpu, total, events)).then_some(events)
    }

    /// Whether a counter that has not gone up is idle or has wrapped, rather than been reset.
    #[inline(never)]
    fn is_intact(&self, cpu: &ThisCpu, total: &Total, events: u64) -> bool {
        self.pmon().is_none_or(|pmon| {
            events <= self.mask / 2 && pmon.is_selected(cpu, total.counter(), total.config.get())
        })
    }

    #[inline(always)]
    fn refresh(&self, cpu: &ThisCpu, total: &Total) {
        match self.advance(cpu, total) {
            Some(events) => total.events.add_alone(events),
            None => {
                total.gaps.add(1);
                self.program(cpu, total);
            }
        }
    }

    /// Brings a total up to date. Call it inside [`Self::exclusive`].
    #[inline(always)]
    pub(in crate::uncore) fn read(&self, cpu: &ThisCpu, total: usize) -> Option<Reading> {
        let total = self.totals.get(total)?;
        self.refresh(cpu, total);
        Some(total.reading())
    }

    /// A total as it was when it was last brought up to date.
    pub(in crate::uncore) fn peek(&self, total: usize) -> Option<Reading> {
        self.totals.get(total).map(Total::reading)
    }

    /// A counter for an event, if need be by moving others. `constraint` is that of a `config`.
    fn assign(
        &self,
        cpu: &ThisCpu,
        pmon: &Pmon,
        config: u64,
        constraint: impl Fn(u64) -> Constraint,
    ) -> Option<Counter> {
        let used: CounterMask = self.used().map(|total| total.counter.get()).collect();
        if let Some(counter) = constraint(config).free_counter(used) {
            return Some(counter);
        }
        let others = self.used().map(|total| total.config.get());
        let assignment =
            Assignment::find(Iterator::chain([config].into_iter(), others).map(constraint))?;
        let room = assignment.counters().next()?;
        let moves = || {
            let all = self.used().zip(assignment.counters().skip(1));
            all.filter(|&(total, to)| total.counter.get() != to)
        };
        // The box is frozen, so the events that move miss nothing.
        for (total, _) in moves() {
            self.refresh(cpu, total);
            pmon.select(cpu, total.counter(), None);
        }
        for (total, to) in moves() {
            total.counter.set(to);
            self.program(cpu, total);
        }
        Some(room)
    }

    fn open_total(
        &self,
        cpu: &ThisCpu,
        config: u64,
        constraint: impl Fn(u64) -> Constraint,
    ) -> Option<usize> {
        let totals = || self.totals.iter().enumerate();
        let same = |(_, total): &(_, &Total)| total.is_used() && total.config.get() == config;
        if let Some((index, total)) = totals().find(same) {
            self.refresh(cpu, total);
            total.users.add(1);
            return Some(index);
        }
        let (index, total) = totals().find(|(_, total)| !total.is_used())?;
        if let Some(pmon) = self.pmon() {
            total
                .counter
                .set(self.assign(cpu, pmon, config, constraint)?);
        }
        total.config.set(config);
        total.users.set(1);
        self.program(cpu, total);
        Some(index)
    }

    /// Freezes all of the box's counters, so that a group's cover the same time.
    pub(in crate::uncore) fn set_frozen(&self, cpu: &ThisCpu, frozen: bool) {
        if let Some(pmon) = self.pmon().filter(|_| self.is_held(cpu)) {
            pmon.set_frozen(cpu, frozen);
        }
    }

    /// Sets the counters up again after they have lost power.
    pub(in crate::uncore) fn restore(&self, cpu: &ThisCpu) {
        if self.is_held(cpu) {
            self.exclusive(|| {
                self.pmon().inspect(|pmon| pmon.reset(cpu));
                self.used().for_each(|total| self.program(cpu, total));
                self.set_frozen(cpu, false);
            });
        }
    }
}

/// Gives an event a total that is up to date. perf has the PMU disabled.
///
/// Fails if there is no counter, or if the die's events are still on their way from another CPU.
pub(in crate::uncore) fn attach(
    this: &Timer<PolledBox>,
    cpu: &ThisCpu,
    config: u64,
    constraint: impl Fn(u64) -> Constraint,
) -> Option<usize> {
    if !this.is_held(cpu) {
        this.holder
            .cmpxchg(NOBODY, CpuId::current().as_u32(), Acquire)
            .ok()?;
        this.pmon().inspect(|pmon| pmon.reset(cpu));
        this.start(cpu);
    }
    this.exclusive(|| this.open_total(cpu, config, constraint))?
}

/// Undoes [`attach`].
pub(in crate::uncore) fn detach(this: &Timer<PolledBox>, cpu: &ThisCpu, total: usize) {
    let Some(total) = this.totals.get(total) else {
        return;
    };
    total.users.set(total.users.get().saturating_sub(1));
    if let Some(pmon) = this.pmon().filter(|_| !total.is_used()) {
        pmon.select(cpu, total.counter(), None);
    }
    if this.used().next().is_none() {
        this.set_frozen(cpu, false);
        this.stop(cpu);
        this.holder.store(NOBODY, Release);
    }
}

impl Periodic for PolledBox {
    fn period(&self) -> Delta {
        let rate = self.pmon().map_or(TOP_FREE_RUNNING_RATE, |_| TOP_RATE);
        let wrap_ms = self.mask / rate;
        Delta::from_millis((wrap_ms / POLLS_PER_WRAP).min(LONGEST_POLL_MS) as i64)
    }

    fn tick(&self, cpu: &ThisCpu) {
        if self.is_held(cpu) {
            self.exclusive(|| self.used().for_each(|total| self.refresh(cpu, total)));
        }
    }
}
