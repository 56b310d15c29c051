// SPDX-License-Identifier: GPL-2.0

//! A block of four programmable counters.

use super::traffic::{LinkTraffic, Rate, StackTraffic};
use crate::machine::Generation;
use std::time::Duration;

pub(super) const COUNTERS: usize = 4;
const COUNTER_MASK: u64 = (1 << 48) - 1;
const ENABLE: u64 = 1 << 22;

#[derive(Clone, Copy)]
pub(super) enum Source {
    Link(LinkTraffic),
    Stack(StackTraffic),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Register {
    Control,
    Select(usize),
    Counter(usize),
}

pub(super) struct Pmon {
    pub socket: usize,
    generation: Generation,
    source: Source,
    frozen: bool,
    selects: [u64; COUNTERS],
    counters: [u64; COUNTERS],
    /// When the counters were last brought up to date.
    settled: Duration,
}

impl Pmon {
    pub fn new(generation: Generation, socket: usize, source: Source) -> Self {
        Self {
            socket,
            generation,
            source,
            frozen: false,
            selects: [0; COUNTERS],
            counters: [0; COUNTERS],
            settled: Duration::ZERO,
        }
    }

    /// The control register's bits: freeze, reset the selects, reset the counters.
    fn control_bits(&self) -> [u64; 3] {
        match self.generation {
            Generation::Skx | Generation::Icx => [1 << 8, 1 << 0, 1 << 1],
            Generation::Spr => [1 << 0, 1 << 8, 1 << 9],
        }
    }

    fn is_enabled(&self, select: u64) -> bool {
        match self.generation {
            Generation::Skx | Generation::Icx => select & ENABLE != 0,
            Generation::Spr => select as u8 != 0,
        }
    }

    fn can_count(&self, counter: usize, select: u64) -> bool {
        let skylake = self.generation == Generation::Skx;
        match (self.source, select as u8) {
            (Source::Link(_), _) => true,
            (_, 0x83) => counter < 2,
            (_, 0x02 | 0x03) if !skylake => counter < 2,
            (_, 0x88 | 0xc0 | 0xc5 | 0xd5) => counter >= 2,
            (_, 0x95 | 0xd4) if skylake => counter >= 2,
            _ => true,
        }
    }

    fn rate(&self, select: u64) -> Rate {
        match self.source {
            Source::Link(link) => link.rate(select),
            Source::Stack(stack) => stack.rate(select, self.generation),
        }
    }

    /// Counts what has flowed until `now`.
    pub fn settle(&mut self, now: Duration, socket_frozen: bool) {
        let since = std::mem::replace(&mut self.settled, now);
        for (n, select) in self.selects.into_iter().enumerate() {
            let running = !self.frozen && !socket_frozen && self.is_enabled(select);
            if running && self.can_count(n, select) {
                let rate = self.rate(select);
                let events = rate.total(now).wrapping_sub(rate.total(since));
                self.counters[n] = self.counters[n].wrapping_add(events) & COUNTER_MASK;
            }
        }
    }

    pub fn read(&self, register: Register) -> u64 {
        match register {
            Register::Control if self.frozen => self.control_bits()[0],
            Register::Control => 0,
            Register::Select(n) => self.selects[n],
            Register::Counter(n) => self.counters[n],
        }
    }

    /// Says what is wrong with the write, if something is.
    pub fn write(&mut self, register: Register, value: u64) -> Option<String> {
        match register {
            Register::Control => {
                let [freeze, selects, counters] = self.control_bits();
                self.frozen = value & freeze != 0;
                if value & selects != 0 {
                    self.selects = [0; COUNTERS];
                }
                if value & counters != 0 {
                    self.counters = [0; COUNTERS];
                }
                let reserved = value & !(freeze | selects | counters);
                (reserved != 0).then(|| format!("a box control has reserved bits {reserved:#x}"))
            }
            Register::Select(n) => {
                self.selects[n] = value;
                if self.generation == Generation::Spr && value & ENABLE != 0 {
                    return Some("a select has bit 22, which is reserved".to_owned());
                }
                (self.is_enabled(value) && !self.can_count(n, value))
                    .then(|| format!("IIO counter {n} cannot count event {:#x}", value as u8))
            }
            Register::Counter(n) => {
                self.counters[n] = value & COUNTER_MASK;
                None
            }
        }
    }

    pub fn lose_power(&mut self) {
        *self = Self::new(self.generation, self.socket, self.source);
    }
}
