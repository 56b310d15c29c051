// SPDX-License-Identifier: GPL-2.0

//! One PMU on one die: counters that do not interrupt, polled into totals that do not wrap.
//!
//! A CPU holds the unit from the first event that it adds until it deletes the last. Only that CPU
//! touches the unit, with interrupts off, so there is no lock.

use super::{
    generation::{FreeRunning, Generation},
    pmon::{self, Pmon, COUNTERS},
    seating::{self, Counters, Seat},
    wiring::Stack,
};
use crate::sys::{
    local::Local,
    msr::Msr,
    percpu::ThisCpu,
    timer::{Periodic, Timer},
};
use kernel::{
    cpu::CpuId,
    prelude::*,
    sync::atomic::{Acquire, Atomic, Relaxed, Release},
    time::Delta,
};

/// The clock, and two counters for each of eight ports.
const FREE_RUNNING_COUNTERS: usize = 17;

/// Counts per millisecond. A programmable counter can add up to its threshold's 12 bits at each
/// tick of 1 GHz. A free-running one counts at most 16 GB/s in dwords.
const TOP_RATE: u64 = 4096 * 1_000_000;
const TOP_FREE_RUNNING_RATE: u64 = 4_000_000;
const POLLS_PER_WRAP: u64 = 4;
const LONGEST_POLL_MS: u64 = 60_000;

const NOBODY: u32 = u32::MAX;

pub(super) enum Hardware {
    Programmable(Pmon),
    FreeRunning(&'static Generation, Stack),
}

/// The register that a free-running event reads.
pub(super) fn free_running_counter(spec: &FreeRunning, stack: Stack, config: u64) -> Option<Msr> {
    Msr::new((spec.address)(stack, config.to_le_bytes()[1])?)
}

/// How much a channel has counted since the unit was made.
#[derive(Clone, Copy)]
pub(super) struct Reading {
    pub(super) total: u64,
    /// How often its counter was found not to be counting.
    pub(super) gaps: u64,
}

/// What an event reads. It stays the event's own when the event moves to another counter.
#[derive(Default)]
struct Channel {
    /// Events that count the same share a channel. `perf iostat` opens each of its groups once for
    /// every socket, and would otherwise have them take turns.
    users: Local<u64>,
    config: Local<u64>,
    counter: Local<u64>,
    /// What the counter read when `total` was brought up to date, unless it did not answer.
    last: Local<u64>,
    total: Local<u64>,
    gaps: Local<u64>,
}

const UNREAD: u64 = u64::MAX;

impl Channel {
    fn is_used(&self) -> bool {
        self.users.get() != 0
    }

    fn counter(&self) -> usize {
        self.counter.get() as usize
    }

    fn reading(&self) -> Reading {
        Reading {
            total: self.total.get(),
            gaps: self.gaps.get(),
        }
    }
}

pub(super) struct Unit {
    hardware: Hardware,
    /// The bits that a counter has.
    mask: u64,
    holder: Atomic<u32>,
    /// Inside an operation, which a BPF program can interrupt to read an event.
    busy: Local<bool>,
    channels: KVec<Channel>,
}

impl Unit {
    pub(super) fn new(hardware: Hardware) -> Result<Pin<KBox<Timer<Self>>>> {
        let (count, width) = match hardware {
            Hardware::Programmable(_) => (COUNTERS, pmon::WIDTH),
            Hardware::FreeRunning(generation, _) => {
                (FREE_RUNNING_COUNTERS, generation.free_running.width)
            }
        };
        let mut channels = KVec::with_capacity(count, GFP_KERNEL)?;
        for _ in 0..count {
            channels.push_within_capacity(Channel::default())?;
        }
        let unit = Self {
            hardware,
            mask: (1 << width) - 1,
            holder: Atomic::new(NOBODY),
            busy: Local::new(false),
            channels,
        };
        KBox::pin_init(Timer::new(unit), GFP_KERNEL)
    }

    fn pmon(&self) -> Option<&Pmon> {
        match &self.hardware {
            Hardware::Programmable(pmon) => Some(pmon),
            Hardware::FreeRunning(..) => None,
        }
    }

    pub(super) fn is_up(&self) -> bool {
        self.pmon().is_none_or(Pmon::is_up)
    }

    fn is_held(&self, _cpu: &ThisCpu) -> bool {
        self.holder.load(Relaxed) == CpuId::current().as_u32()
    }

    fn used(&self) -> impl Iterator<Item = &Channel> {
        self.channels.iter().filter(|channel| channel.is_used())
    }

    /// Runs `action` unless it would interrupt another.
    #[inline(always)]
    pub(super) fn exclusive<T>(&self, action: impl FnOnce() -> T) -> Option<T> {
        if self.busy.get() {
            return None;
        }
        self.busy.set(true);
        let result = action();
        self.busy.set(false);
        Some(result)
    }

    #[inline(always)]
    fn sample(&self, cpu: &ThisCpu, channel: &Channel) -> Option<u64> {
        match self.hardware {
            Hardware::Programmable(ref pmon) => {
                pmon.read(cpu, channel.counter(), channel.last.get())
            }
            Hardware::FreeRunning(generation, stack) => pmon::read_msr(
                cpu,
                free_running_counter(&generation.free_running, stack, channel.config.get())?,
            ),
        }
    }

    /// Has a channel count from now on.
    #[inline(never)]
    fn program(&self, cpu: &ThisCpu, channel: &Channel) {
        if let Some(pmon) = self.pmon() {
            pmon.select(cpu, channel.counter(), Some(channel.config.get()));
        }
        channel
            .last
            .set(self.sample(cpu, channel).unwrap_or(UNREAD));
    }

    /// What a counter has counted since it was last read, unless someone else has meddled.
    #[inline(always)]
    fn advance(&self, cpu: &ThisCpu, channel: &Channel) -> Option<u64> {
        let last = Some(channel.last.get()).filter(|&last| last != UNREAD)?;
        let now = self.sample(cpu, channel)?;
        let events = now.wrapping_sub(last) & self.mask;
        channel.last.set(now);
        // A reset leaves a counter at 0, and so only one that has not gone up needs looking into.
        (now > last || self.is_intact(cpu, channel, events)).then_some(events)
    }

    /// Whether a counter that has not gone up is idle or has wrapped, rather than been reset.
    #[inline(never)]
    fn is_intact(&self, cpu: &ThisCpu, channel: &Channel, events: u64) -> bool {
        self.pmon().is_none_or(|pmon| {
            events <= self.mask / 2
                && pmon.is_selected(cpu, channel.counter(), channel.config.get())
        })
    }

    #[inline(always)]
    fn refresh(&self, cpu: &ThisCpu, channel: &Channel) {
        match self.advance(cpu, channel) {
            Some(events) => channel.total.add_alone(events),
            None => {
                channel.gaps.add(1);
                self.program(cpu, channel);
            }
        }
    }

    /// Brings a channel up to date. Call it inside [`Self::exclusive`].
    #[inline(always)]
    pub(super) fn read(&self, cpu: &ThisCpu, channel: usize) -> Option<Reading> {
        let channel = self.channels.get(channel)?;
        self.refresh(cpu, channel);
        Some(channel.reading())
    }

    /// A channel as it was when it was last brought up to date.
    pub(super) fn peek(&self, channel: usize) -> Option<Reading> {
        self.channels.get(channel).map(Channel::reading)
    }

    /// Frees a counter for an event, given which counters an event with a `config` is `allowed`.
    fn make_room(
        &self,
        cpu: &ThisCpu,
        config: u64,
        allowed: impl Fn(u64) -> Counters,
    ) -> Option<usize> {
        let on = |counter| self.used().find(|channel| channel.counter() == counter);
        let seats = core::array::from_fn(|counter| Some(allowed(on(counter)?.config.get())));
        let Seat { counter, aside } = seating::find(&seats, allowed(config))?;
        // The block is frozen, so the event that moves misses nothing.
        if let Some((channel, aside)) = on(counter).zip(aside) {
            self.refresh(cpu, channel);
            channel.counter.set(aside as u64);
            self.program(cpu, channel);
        }
        Some(counter)
    }

    fn open_channel(
        &self,
        cpu: &ThisCpu,
        config: u64,
        allowed: impl Fn(u64) -> Counters,
    ) -> Option<usize> {
        let channels = || self.channels.iter().enumerate();
        let same =
            |(_, channel): &(_, &Channel)| channel.is_used() && channel.config.get() == config;
        if let Some((index, channel)) = channels().find(same) {
            self.refresh(cpu, channel);
            channel.users.add(1);
            return Some(index);
        }
        let (index, channel) = channels().find(|(_, channel)| !channel.is_used())?;
        if self.pmon().is_some() {
            channel
                .counter
                .set(self.make_room(cpu, config, allowed)? as u64);
        }
        channel.config.set(config);
        channel.users.set(1);
        self.program(cpu, channel);
        Some(index)
    }

    /// Holds all of the unit's counters, so that a group's cover the same time.
    pub(super) fn set_frozen(&self, cpu: &ThisCpu, frozen: bool) {
        if let Some(pmon) = self.pmon().filter(|_| self.is_held(cpu)) {
            pmon.set_frozen(cpu, frozen);
        }
    }

    /// Sets the counters up again after they have lost power.
    pub(super) fn restore(&self, cpu: &ThisCpu) {
        if self.is_held(cpu) {
            self.exclusive(|| {
                self.pmon().inspect(|pmon| pmon.reset(cpu));
                self.used().for_each(|channel| self.program(cpu, channel));
                self.set_frozen(cpu, false);
            });
        }
    }
}

/// Gives an event a channel that is up to date. perf has the PMU disabled.
///
/// Fails if there is no counter, or if the die's events are still on their way from another CPU.
pub(super) fn attach(
    unit: &Timer<Unit>,
    cpu: &ThisCpu,
    config: u64,
    allowed: impl Fn(u64) -> Counters,
) -> Option<usize> {
    if !unit.is_held(cpu) {
        unit.holder
            .cmpxchg(NOBODY, CpuId::current().as_u32(), Acquire)
            .ok()?;
        unit.pmon().inspect(|pmon| pmon.reset(cpu));
        unit.start(cpu);
    }
    unit.exclusive(|| unit.open_channel(cpu, config, allowed))?
}

/// Undoes [`attach`].
pub(super) fn detach(unit: &Timer<Unit>, cpu: &ThisCpu, channel: usize) {
    let Some(channel) = unit.channels.get(channel) else {
        return;
    };
    channel.users.set(channel.users.get().saturating_sub(1));
    if let Some(pmon) = unit.pmon().filter(|_| !channel.is_used()) {
        pmon.select(cpu, channel.counter(), None);
    }
    if unit.used().next().is_none() {
        unit.set_frozen(cpu, false);
        unit.stop(cpu);
        unit.holder.store(NOBODY, Release);
    }
}

impl Periodic for Unit {
    fn period(&self) -> Delta {
        let rate = self.pmon().map_or(TOP_FREE_RUNNING_RATE, |_| TOP_RATE);
        let wrap_ms = self.mask / rate;
        Delta::from_millis((wrap_ms / POLLS_PER_WRAP).min(LONGEST_POLL_MS) as i64)
    }

    fn tick(&self, cpu: &ThisCpu) {
        if self.is_held(cpu) {
            self.exclusive(|| self.used().for_each(|channel| self.refresh(cpu, channel)));
        }
    }
}
