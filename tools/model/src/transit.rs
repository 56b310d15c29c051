// SPDX-License-Identifier: GPL-2.0

//! Counter interrupts between their overflow and their handler.
//!
//! The model delays an interrupt by instructions, but a driver waits for it by the clock, which is
//! the host's. When the host deschedules a CPU, an interrupt can come later than any hardware's
//! does.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// A little less than the kernel's driver waits for a late NMI.
const OVERDUE: Duration = Duration::from_millis(80);

/// Instructions within which a handler has looked at an NMI that has been sent, even under KASAN
/// and behind another NMI.
const HANDLING: u64 = 20_000;

struct Interrupt {
    overflowed: Instant,
    /// An instruction count.
    due: u64,
}

/// Takes the first of `queue` if it is due.
fn take_due(queue: &mut VecDeque<Interrupt>, now: u64) -> Option<Interrupt> {
    queue.front().filter(|first| first.due <= now)?;
    queue.pop_front()
}

/// One CPU's interrupts. Times are its instruction counts.
#[derive(Default)]
pub(crate) struct Transit {
    in_flight: VecDeque<Interrupt>,
    being_handled: VecDeque<Interrupt>,
}

impl Transit {
    pub fn raise(&mut self, due: u64) {
        let overflowed = Instant::now();
        self.in_flight.push_back(Interrupt { overflowed, due });
    }

    /// An interrupt that goes before all others.
    pub fn raise_first(&mut self, overflowed: Instant) {
        self.in_flight.push_front(Interrupt { overflowed, due: 0 });
    }

    /// Has everything be due.
    pub fn hurry(&mut self) {
        let all = self.in_flight.iter_mut().chain(&mut self.being_handled);
        all.for_each(|interrupt| interrupt.due = 0);
    }

    /// Has those in flight be due, and returns whether there are any.
    pub fn arrive_now(&mut self) -> bool {
        self.in_flight
            .iter_mut()
            .for_each(|interrupt| interrupt.due = 0);
        !self.in_flight.is_empty()
    }

    /// Whether an interrupt is in flight, or may still be in its handler.
    pub fn is_busy(&self) -> bool {
        !self.in_flight.is_empty() || !self.being_handled.is_empty()
    }

    pub fn next_arrival(&self) -> Option<u64> {
        Some(self.in_flight.front()?.due)
    }

    /// Whether an interrupt has arrived. It is then no longer in flight.
    pub fn take_arrival(&mut self, now: u64) -> bool {
        let Some(interrupt) = take_due(&mut self.in_flight, now) else {
            return false;
        };
        let due = now + HANDLING;
        self.being_handled.push_back(Interrupt { due, ..interrupt });
        true
    }

    /// How many of the interrupts that have been handled since the last call were overdue.
    pub fn take_overdue(&mut self, now: u64) -> u64 {
        let handled = std::iter::from_fn(|| take_due(&mut self.being_handled, now));
        handled
            .filter(|interrupt| interrupt.overflowed.elapsed() > OVERDUE)
            .count() as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_interrupt_is_judged_once_and_only_when_it_has_been_handled() {
        let mut transit = Transit::default();
        transit.raise_first(Instant::now() - 2 * OVERDUE);
        transit.raise_first(Instant::now() + Duration::from_secs(3600));
        assert_eq!(transit.take_overdue(u64::MAX), 0);
        assert!(transit.take_arrival(5) && transit.take_arrival(5) && !transit.take_arrival(5));
        let counts = [6, 5 + HANDLING, u64::MAX].map(|now| transit.take_overdue(now));
        assert_eq!(counts, [0, 1, 0]);
    }
}
