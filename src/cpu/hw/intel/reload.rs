// SPDX-License-Identifier: GPL-2.0

//! Automatic counter reload: one counter's overflow has others, or itself, begin a new period.

use super::regs::*;
use crate::counter::{Counter, CounterMask, Number};
use crate::cpu::hw::registers::Registers;
use crate::sys::{local::Local, msr::Msr, pebs::configuration, percpu::ThisCpu};

fn causes_of(counter: Counter) -> Msr {
    match counter.number() {
        Number::General(number) => RELOAD_CAUSES[0].at(number),
        Number::Fixed(number) => RELOAD_CAUSES[1].at(number),
    }
}

pub(super) fn set(cpu: &ThisCpu, counter: Counter, causes: CounterMask, period: u32) {
    configuration::set_reload(cpu, counter.bit(), period.wrapping_neg());
    cpu.wrmsr(causes_of(counter), causes.bits());
}

/// Undoes [`set`].
#[cold]
#[inline(never)]
pub(super) fn clear(cpu: &impl Registers, counter: Counter) {
    cpu.wrmsr(causes_of(counter), 0);
}

/// What the built-in driver has left on one CPU. It clears a counter's causes only for its next event there,
/// and writes them only if it remembers others.
#[derive(Default)]
pub(super) struct Leftovers {
    are_taken: Local<bool>,
    causes: [Local<u64>; (GENERAL_COUNTERS + FIXED_COUNTERS) as usize],
}

impl Leftovers {
    /// Has none of the `reloaded` counters be reloaded.
    pub(super) fn take(&self, cpu: &impl Registers, reloaded: CounterMask) {
        for (counter, found) in reloaded.iter().zip(&self.causes) {
            if !self.are_taken.get() {
                found.set(cpu.rdmsr(causes_of(counter)));
            }
            clear(cpu, counter);
        }
        self.are_taken.set(true);
    }

    /// Undoes [`Self::take`].
    pub(super) fn put_back(&self, cpu: &impl Registers, reloaded: CounterMask) {
        for (counter, found) in reloaded.iter().zip(&self.causes) {
            if self.are_taken.get() && found.get() != 0 {
                cpu.wrmsr(causes_of(counter), found.get());
            }
        }
        self.are_taken.set(false);
    }
}
