// SPDX-License-Identifier: GPL-2.0

//! Which event gets which counter.

use super::counter::{Counter, CounterSet, SLOTS};

/// The counters that an event can use.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Need {
    pub(super) allowed: CounterSet,
    /// It takes that counter's partner too.
    pair: bool,
}

impl Need {
    pub(super) fn one_of(allowed: CounterSet) -> Self {
        Self {
            allowed,
            pair: false,
        }
    }

    pub(super) fn pair(allowed: CounterSet) -> Self {
        Self {
            allowed,
            pair: true,
        }
    }

    /// What the event occupies when it is on `counter`.
    pub(super) fn footprint(self, counter: Counter) -> CounterSet {
        CounterSet::from(counter)
            | if self.pair {
                counter.partner().into()
            } else {
                CounterSet::EMPTY
            }
    }

    /// A place that is free. Fixed counters go first, since fewer events can use them. Then the
    /// lowest goes, which puts off Skylake's counter 3 and the transactions that it aborts.
    pub(super) fn find(self, used: CounterSet) -> Option<Counter> {
        let free = self.allowed - used;
        let fits = |&counter: &Counter| (self.footprint(counter) & used).is_empty();
        free.fixed().first().or_else(|| free.iter().find(fits))
    }
}

/// A place for each of some events, found from scratch.
#[derive(Default)]
pub(super) struct Plan {
    needs: [Need; SLOTS],
    places: [Counter; SLOTS],
    used: CounterSet,
}

impl Plan {
    /// Finds one if there is any.
    ///
    /// Pairs take the first places that are free. That loses nothing, because a CPU that has them
    /// lets every other event use any counter. The rest is a bipartite matching.
    pub(super) fn new(needs: impl Iterator<Item = Need>) -> Option<Self> {
        let mut plan = Self::default();
        let mut count = 0;
        for need in needs {
            *plan.needs.get_mut(count)? = need;
            count += 1;
        }
        // The event on each counter, unless it is a pair's.
        let mut movable = [None; SLOTS];
        for pairs in [true, false] {
            for event in 0..count {
                let mut tried = CounterSet::EMPTY;
                if plan.needs[event % SLOTS].pair == pairs
                    && !plan.seat(event, &mut movable, &mut tried)
                {
                    return None;
                }
            }
        }
        Some(plan)
    }

    /// Seats an event, moving others aside if it must. Each level of recursion adds a counter to
    /// `tried`, so there are at most [`SLOTS`].
    fn seat(
        &mut self,
        event: usize,
        movable: &mut [Option<usize>; SLOTS],
        tried: &mut CounterSet,
    ) -> bool {
        let need = self.needs[event % SLOTS];
        let place = need.find(self.used).or_else(|| {
            need.allowed.iter().find(|&counter| {
                let untried = !tried.contains(counter);
                *tried = *tried | counter.into();
                untried
                    && movable[counter.slot()].is_some_and(|other| self.seat(other, movable, tried))
            })
        });
        let Some(counter) = place else { return false };
        self.places[event % SLOTS] = counter;
        self.used = self.used | need.footprint(counter);
        movable[counter.slot()] = (!need.pair).then_some(event);
        true
    }

    /// In the order of the needs, and then filler.
    pub(super) fn places(&self) -> impl Iterator<Item = Counter> {
        self.places.into_iter()
    }

    pub(super) fn used(&self) -> CounterSet {
        self.used
    }
}

#[kernel::prelude::kunit_tests(rpmu_schedule)]
mod tests {
    use super::*;

    fn on(mask: u32) -> Need {
        Need::one_of(CounterSet::new(mask, 0))
    }

    fn plan<const N: usize>(needs: [Need; N]) -> Option<[usize; N]> {
        let plan = Plan::new(needs.into_iter())?;
        Some(core::array::from_fn(|event| plan.places[event].slot()))
    }

    #[test]
    fn a_fixed_counter_goes_first() {
        let either = Need::one_of(CounterSet::new(0b1111, 0b10));
        assert_eq!(plan([either, either]), Some([13, 0]));
    }

    #[test]
    fn events_move_aside_in_a_chain() {
        assert_eq!(plan([on(0b011), on(0b110), on(0b001)]), Some([1, 2, 0]));
    }

    #[test]
    fn pairs_get_whole_pairs() {
        let (any, pair) = (on(0x3f), Need::pair(CounterSet::new(0b010101, 0)));
        assert_eq!(plan([any, pair, any, pair]), Some([4, 0, 5, 2]));
        assert_eq!(plan([any, pair, any, pair, any]), None);
        assert!(pair.find(CounterSet::new(0b100110, 0)).is_none());
    }

    #[test]
    fn more_events_than_slots_do_not_fit() {
        assert_eq!(
            plan([Need::one_of(CounterSet::new(!0, !0)); SLOTS + 1]),
            None
        );
    }

    /// By Hall's theorem, there is a plan unless some events can use fewer counters than they are.
    #[test]
    fn every_four_events_on_four_counters_are_placed_if_they_can_be() {
        for choice in 0..1u32 << 16 {
            let masks = [0, 4, 8, 12].map(|shift| (choice >> shift) & 0xf);
            let possible = (1..16u32).all(|subset| {
                let chosen = (0..4).filter(|event| subset >> event & 1 != 0);
                chosen.fold(0, |all, event| all | masks[event]).count_ones() >= subset.count_ones()
            });
            let places = plan(masks.map(on));
            assert_eq!(places.is_some(), possible);
            if let Some(places) = places {
                let seats = places
                    .iter()
                    .zip(masks)
                    .fold(0, |all, (place, mask)| all | ((1 << place) & mask));
                assert_eq!(seats, 0xf);
            }
        }
    }
}
