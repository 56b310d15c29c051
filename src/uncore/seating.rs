// SPDX-License-Identifier: GPL-2.0

//! Which event gets which of a block's counters.

use super::pmon::COUNTERS;

/// Some of a block's counters. Any two of these sets are apart, or one holds the other.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Counters(u8);

impl Counters {
    pub(super) const ALL: Self = Self(0b1111);
    pub(super) const LOW: Self = Self(0b0011);
    pub(super) const HIGH: Self = Self(0b1100);

    pub(super) fn iter(self) -> impl Iterator<Item = usize> {
        (0..COUNTERS).filter(move |counter| self.0 & (1 << counter) != 0)
    }
}

/// What an event on each counter is allowed.
pub(super) type Seats = [Option<Counters>; COUNTERS];

/// Where a new event goes.
#[derive(PartialEq, Eq)]
pub(super) struct Seat {
    pub(super) counter: usize,
    /// Where the event that is on that counter must go first.
    pub(super) aside: Option<usize>,
}

/// With these sets, one event that moves aside is enough, if anything is.
pub(super) fn find(seats: &Seats, allowed: Counters) -> Option<Seat> {
    let occupant = |counter: usize| *seats.get(counter)?;
    let free = |counters: Counters| counters.iter().find(|&counter| occupant(counter).is_none());
    if let Some(counter) = free(allowed) {
        return Some(Seat {
            counter,
            aside: None,
        });
    }
    allowed.iter().find_map(|counter| {
        Some(Seat {
            counter,
            aside: Some(free(occupant(counter)?)?),
        })
    })
}

/// Whether a block can count these events all at once.
pub(super) fn fit(events: impl Iterator<Item = Counters>) -> bool {
    let mut seats = Seats::default();
    for allowed in events {
        let Some(Seat { counter, aside }) = find(&seats, allowed) else {
            return false;
        };
        let occupant = seats[counter % COUNTERS].replace(allowed);
        if let Some(aside) = aside {
            seats[aside % COUNTERS] = occupant;
        }
    }
    true
}

#[kernel::prelude::kunit_tests(rpmu_seating)]
mod tests {
    use super::*;

    #[test]
    fn events_fit_in_any_order_unless_three_want_a_pair_or_five_the_block() {
        let sets = [Counters::ALL, Counters::LOW, Counters::HIGH];
        for length in 1..=5 {
            for choice in 0..1usize << (2 * length) {
                let events = || (0..length).map(|event| sets[(choice >> (2 * event)) % 4 % 3]);
                let want = |pair| events().filter(|&set| set == pair).count();
                let possible = length <= 4 && want(Counters::LOW) <= 2 && want(Counters::HIGH) <= 2;
                assert_eq!(fit(events()), possible);
            }
        }
    }
}
