// SPDX-License-Identifier: GPL-2.0

//! A box of programmable counters.

use super::fabric::FabricTraffic;
use super::kind::{Kind, Name};
use super::memory::{self, MemoryTraffic};
use super::traffic::{LinkTraffic, Rate, StackTraffic, MEGA};
use crate::machine::Generation;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

/// The number of the fixed counter, which counts a clock.
pub(super) const FIXED: usize = 16;
const COUNTER_MASK: u64 = (1 << 48) - 1;
const ENABLE: u64 = 1 << 22;
const UMC_ENABLE: u64 = 1 << 31;

#[derive(Clone, Copy)]
pub(super) enum Source {
    Link(LinkTraffic),
    Stack(StackTraffic),
    /// A memory channel, or a CXL port.
    Channel(MemoryTraffic, u16),
    Cache(MemoryTraffic),
    /// One of so many.
    HomeAgent(MemoryTraffic, u16),
    Fabric(FabricTraffic),
    /// No event has a rule.
    Other,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Register {
    Control,
    Select(usize),
    Counter(usize),
    Filter(usize),
}

pub(super) struct Pmon {
    pub name: Name,
    /// How many general ones.
    pub count: usize,
    generation: Generation,
    source: Source,
    pub frozen: bool,
    selects: [u64; FIXED + 1],
    counters: [u64; FIXED + 1],
    filters: [u64; 2],
    /// When the counters were last brought up to date.
    settled: Duration,
}

impl Pmon {
    pub fn new(generation: Generation, name: Name, source: Source, count: usize) -> Self {
        Self {
            name,
            count,
            generation,
            source,
            frozen: false,
            selects: [0; FIXED + 1],
            counters: [0; FIXED + 1],
            filters: [0; 2],
            settled: Duration::ZERO,
        }
    }

    /// The control register's bits: freeze, reset the selects, reset the counters.
    fn control_bits(&self) -> [u64; 3] {
        match self.generation.has_tables() {
            false => [1 << 8, 1 << 0, 1 << 1],
            true => [1 << 0, 1 << 8, 1 << 9],
        }
    }

    /// 0 if any event code enables the counter.
    fn enable_bit(&self, counter: usize) -> u64 {
        match self.name.kind {
            Kind::Umc => UMC_ENABLE,
            _ if self.generation.has_tables() && counter != FIXED => 0,
            _ => ENABLE,
        }
    }

    fn is_enabled(&self, counter: usize) -> bool {
        match self.enable_bit(counter) {
            0 => self.selects[counter] as u8 != 0,
            bit => self.selects[counter] & bit != 0,
        }
    }

    pub fn enabled(&self) -> impl Iterator<Item = usize> + '_ {
        (0..=FIXED).filter(|&counter| self.is_enabled(counter))
    }

    fn can_count(&self, counter: usize) -> bool {
        let event = self.selects[counter] as u8;
        counter == FIXED
            || (self.name.kind.counters_for(self.generation, event) >> counter) & 1 != 0
    }

    fn rate(&self, counter: usize) -> Rate {
        let select = self.selects[counter];
        let by_rule = match self.source {
            Source::Channel(memory, _) if counter == FIXED => Some(memory.clock()),
            _ if counter == FIXED => Some(memory::CLOCK),
            Source::Link(link) => Some(link.rate(select)),
            Source::Stack(stack) => Some(stack.rate(select, self.generation)),
            Source::Channel(memory, channel) => memory.rate(self.name.kind, channel, select),
            Source::Cache(memory) => memory.of_cache(select),
            Source::HomeAgent(memory, agents) => memory.of_home_agent(agents, select),
            Source::Fabric(fabric) => fabric.rate(select),
            Source::Other => None,
        };
        by_rule.unwrap_or_else(|| {
            let mut hasher = DefaultHasher::new();
            (self.name, select).hash(&mut hasher);
            Rate::of(MEGA + hasher.finish() % (99 * MEGA), 1)
        })
    }

    /// Counts what has flowed until `now`.
    pub fn settle(&mut self, now: Duration, socket_frozen: bool) {
        let socket_frozen = socket_frozen && self.name.kind.has_global_control(self.generation);
        let since = std::mem::replace(&mut self.settled, now);
        for n in 0..=FIXED {
            if !self.frozen && !socket_frozen && self.is_enabled(n) && self.can_count(n) {
                let rate = self.rate(n);
                let events = rate.total(now).wrapping_sub(rate.total(since));
                self.counters[n] = self.counters[n].wrapping_add(events) & COUNTER_MASK;
            }
        }
    }

    /// Counts something that a program has done, of which a select counts so many `events`.
    pub fn add(&mut self, events: impl Fn(u64) -> u64) {
        for n in 0..self.count {
            if !self.frozen && self.is_enabled(n) {
                self.counters[n] = (self.counters[n] + events(self.selects[n])) & COUNTER_MASK;
            }
        }
    }

    /// Its socket's traffic, if it is a channel of ordinary memory.
    pub fn memory(&self) -> Option<MemoryTraffic> {
        match (self.source, self.name.kind) {
            (Source::Channel(memory, _), Kind::Imc | Kind::Umc) => Some(memory),
            _ => None,
        }
    }

    pub fn read(&self, register: Register) -> u64 {
        match register {
            Register::Control if self.frozen => self.control_bits()[0],
            Register::Control => 0,
            Register::Select(n) => self.selects[n],
            Register::Counter(n) => self.counters[n],
            Register::Filter(n) => self.filters[n],
        }
    }

    /// Says what is wrong with the write, if something is.
    pub fn write(&mut self, register: Register, value: u64) -> Option<String> {
        match register {
            Register::Control => {
                let [freeze, selects, counters] = self.control_bits();
                self.frozen = value & freeze != 0;
                if value & selects != 0 {
                    self.selects[..FIXED].fill(0);
                }
                if value & counters != 0 {
                    self.counters[..FIXED].fill(0);
                }
                let reserved = value & !(freeze | selects | counters);
                (reserved != 0).then(|| format!("a box control has reserved bits {reserved:#x}"))
            }
            Register::Select(n) => {
                self.selects[n] = value;
                if self.enable_bit(n) == 0 && value & ENABLE != 0 {
                    return Some("a select has bit 22, which is reserved".to_owned());
                }
                (self.is_enabled(n) && !self.can_count(n)).then(|| {
                    let kind = format!("{:?}", self.name.kind).to_uppercase();
                    format!("{kind} counter {n} cannot count event {:#x}", value as u8)
                })
            }
            Register::Counter(n) => {
                self.counters[n] = value & COUNTER_MASK;
                None
            }
            Register::Filter(n) => {
                self.filters[n] = value;
                (value >> 32 != 0).then(|| "a filter has more than 32 bits".to_owned())
            }
        }
    }

    pub fn lose_power(&mut self) {
        *self = Self::new(self.generation, self.name, self.source, self.count);
    }
}
