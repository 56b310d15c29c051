// SPDX-License-Identifier: GPL-2.0

//! Which counters count the host, and which a KVM guest.
//!
//! The hardware has no filter for that, and KVM switches only the built-in driver's counters. So a
//! counter's bit in the global control register is clear while the CPU is on the other side.

use crate::counter::{Counter, CounterMask, LocalMask, COUNTERS};
use crate::sys::{local::LocalByte, perf::Attr};

/// What an event counts.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Side {
    #[default]
    Both,
    Host,
    Guest,
}

impl Side {
    /// `None` for an event that excludes both.
    pub(super) fn of(attr: &Attr) -> Option<Self> {
        match (attr.counts_host(), attr.counts_guests()) {
            (true, true) => Some(Self::Both),
            (true, false) => Some(Self::Host),
            (false, true) => Some(Self::Guest),
            (false, false) => None,
        }
    }
}

/// One CPU's counters, each by the event that it has or last had.
pub(super) struct Sides {
    of_counter: [LocalByte<Side>; COUNTERS],
    host: LocalMask,
    guest: LocalMask,
    /// The counters whose bit must be clear now.
    closed: LocalMask,
}

impl Default for Sides {
    fn default() -> Self {
        Self {
            of_counter: core::array::from_fn(|_| LocalByte::default()),
            host: LocalMask::default(),
            guest: LocalMask::default(),
            closed: LocalMask::default(),
        }
    }
}

impl Sides {
    pub(super) fn closed(&self) -> CounterMask {
        self.closed.get()
    }

    /// Whether [`Self::assign`] would change nothing.
    #[inline(always)]
    pub(super) fn is_assigned(&self, counter: Counter, side: Side) -> bool {
        self.of_counter[counter.index()].get() == side
    }

    /// For a counter that is about to be started, in the host.
    pub(super) fn assign(&self, counter: Counter, side: Side) {
        self.of_counter[counter.index()].set(side);
        for (counters, own) in [(&self.host, Side::Host), (&self.guest, Side::Guest)] {
            match side == own {
                true => counters.insert(counter.into()),
                false => counters.remove(counter.into()),
            }
        }
        self.set_in_guest(false, CounterMask::EMPTY);
    }

    /// Returns whether that has opened or closed a counter.
    pub(super) fn set_in_guest(&self, in_guest: bool, running: CounterMask) -> bool {
        let (host, guest) = (self.host.get(), self.guest.get());
        let closed = match in_guest {
            // The others stay as they are, which may save a write.
            true => (host & running) | (guest - running),
            false => guest,
        };
        let before = self.closed.take();
        self.closed.insert(closed);
        closed != before
    }
}

#[kernel::prelude::kunit_tests(rpmu_sides)]
mod tests {
    use super::*;

    #[test]
    fn only_a_running_counter_changes_at_an_entry() {
        let (sides, mask) = (Sides::default(), CounterMask::from_bits);
        for (counter, side) in mask(0b111)
            .iter()
            .zip([Side::Both, Side::Host, Side::Guest])
        {
            sides.assign(counter, side);
        }
        assert!(sides.closed() == mask(0b100));
        assert!(!sides.set_in_guest(true, mask(0b001)));
        assert!(!sides.set_in_guest(false, mask(0b001)));
        assert!(sides.set_in_guest(true, mask(0b111)));
        assert!(sides.closed() == mask(0b010));
        assert!(sides.set_in_guest(false, mask(0b111)));
        assert!(sides.closed() == mask(0b100));
    }
}
