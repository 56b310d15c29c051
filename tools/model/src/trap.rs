// SPDX-License-Identifier: GPL-2.0

//! An overflow or an NMI that a test has placed at a chosen instruction.

use rpmu_control::Trace;
use std::time::Instant;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Stage {
    /// A counter is to overflow.
    Overflow,
    /// The counter interrupt is to be raised.
    Interrupt,
    /// The NMI has been sent, and has yet to be taken.
    Sent,
    #[default]
    Done,
}

/// Times are counts of kernel instructions.
#[derive(Default)]
pub(crate) struct Trap {
    pub stage: Stage,
    /// When a counter has overflowed, if one has.
    pub overflowed: Option<Instant>,
    pub avoids_reloads: bool,
    set_at: u64,
    pub due: u64,
    taken: Option<(u64, u64)>,
    disturbances: u64,
}

impl Trap {
    pub fn new(now: u64, delay: u64) -> Self {
        Self {
            set_at: now,
            due: now + delay,
            ..Self::default()
        }
    }

    pub fn is_waiting(&self) -> bool {
        matches!(self.stage, Stage::Overflow | Stage::Interrupt)
    }

    /// The CPU has taken some interrupt.
    pub fn interrupted(&mut self, address: u64, now: u64) {
        if self.stage == Stage::Sent {
            (self.stage, self.taken) = (Stage::Done, Some((address, now - self.set_at)));
        }
        self.disturbances += u64::from(self.is_waiting());
    }

    pub fn trace(&self, what: Trace) -> u64 {
        let (address, instructions) = self.taken.unwrap_or_default();
        match what {
            Trace::Waiting => self.is_waiting().into(),
            Trace::Overflowed => self.overflowed.is_some().into(),
            Trace::Address => address,
            Trace::Instructions => instructions,
            Trace::Disturbances => self.disturbances,
        }
    }
}
