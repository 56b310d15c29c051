// SPDX-License-Identifier: GPL-2.0

//! Assigns events to counters under their constraints, for the core PMU and the uncore alike.

use crate::counter::{Counter, CounterMask, COUNTERS};

/// The most events that one CPU or one box can count at once: fourteen counters and eight
/// top-down metrics on Lion Cove.
pub(crate) const MAX_EVENTS: usize = 22;

/// The counters that an event can use.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Constraint {
    counters: CounterMask,
    /// The event takes its counter's partner too.
    pair: bool,
}

impl Constraint {
    pub(crate) const fn one_of(counters: CounterMask) -> Self {
        Self {
            counters,
            pair: false,
        }
    }

    /// Any of `counters`, which are even, together with its partner.
    pub(crate) const fn pair(counters: CounterMask) -> Self {
        Self {
            counters,
            pair: true,
        }
    }

    pub(crate) fn counters(self) -> CounterMask {
        self.counters
    }

    pub(crate) fn is_pair(self) -> bool {
        self.pair
    }

    /// The same, but for some counters that no pair may need.
    pub(crate) fn without(self, counters: CounterMask) -> Self {
        Self {
            counters: self.counters - counters,
            ..self
        }
    }

    /// What the event occupies when it is on `counter`.
    pub(crate) fn occupied(self, counter: Counter) -> CounterMask {
        CounterMask::from_bits((1 + 2 * u64::from(self.pair)) << counter.index())
    }

    /// A counter that the event can have with no other event moving. Fixed counters go first, since
    /// fewer events can use them. Then the lowest goes, which puts off Skylake's counter 3 and the
    /// transactions that it aborts.
    pub(crate) fn free_counter(self, used: CounterMask) -> Option<Counter> {
        let free =
            self.counters - used - CounterMask::from_bits(used.bits() >> u8::from(self.pair));
        free.fixed().first().or(free.first())
    }
}

/// A counter for each of some events.
pub(crate) struct Assignment {
    constraints: [Constraint; MAX_EVENTS],
    counters: [Counter; MAX_EVENTS],
    len: usize,
    used: CounterMask,
    /// The event on each counter, unless it is a pair's.
    movable: [Option<u8>; COUNTERS],
}

impl Assignment {
    /// Finds one if there is any.
    #[inline(always)]
    pub(crate) fn find(constraints: impl Iterator<Item = Constraint>) -> Option<Self> {
        let mut this = Self {
            constraints: Default::default(),
            counters: Default::default(),
            len: 0,
            used: CounterMask::EMPTY,
            movable: [None; COUNTERS],
        };
        for constraint in constraints {
            *this.constraints.get_mut(this.len)? = constraint;
            this.len += 1;
        }
        this.assign_all().map(|()| this)
    }

    /// Pairs take the first counters that are free. That loses nothing, because a CPU that has them
    /// lets every other event use any counter. The rest is a bipartite matching.
    #[inline(never)]
    fn assign_all(&mut self) -> Option<()> {
        for pairs in [true, false] {
            for event in 0..self.len {
                if self.constraints[event.min(MAX_EVENTS - 1)].pair == pairs {
                    self.assign(event, &mut CounterMask::default())?;
                }
            }
        }
        Some(())
    }

    /// Gives an event a counter, moving others aside if it must. Each level of recursion adds a
    /// used counter to `tried`, so there are at most [`MAX_EVENTS`].
    fn assign(&mut self, event: usize, tried: &mut CounterMask) -> Option<()> {
        let constraint = self.constraints[event.min(MAX_EVENTS - 1)];
        let counter = constraint.free_counter(self.used).or_else(|| {
            constraint.counters.iter().find(|&counter| {
                let untried = !tried.contains(counter);
                *tried = *tried | counter.into();
                let other = self.movable[counter.index()].filter(|_| untried);
                other.is_some_and(|other| self.assign(other.into(), tried).is_some())
            })
        })?;
        self.counters[event.min(MAX_EVENTS - 1)] = counter;
        self.used = self.used | constraint.occupied(counter);
        self.movable[counter.index()] = (!constraint.pair).then_some(event as u8);
        Some(())
    }

    /// Each event's counter, in the order of the constraints.
    pub(crate) fn counters(&self) -> impl Iterator<Item = Counter> + '_ {
        self.counters.iter().copied().take(self.len)
    }

    /// Every counter that is occupied.
    pub(crate) fn used(&self) -> CounterMask {
        self.used
    }
}

#[kernel::prelude::kunit_tests(rpmu_assign)]
mod tests {
    use super::*;

    fn on(mask: u32) -> Constraint {
        Constraint::one_of(CounterMask::new(mask, 0))
    }

    fn assign<const N: usize>(constraints: [Constraint; N]) -> Option<[u32; N]> {
        let assignment = Assignment::find(constraints.into_iter())?;
        Some(core::array::from_fn(|event| {
            assignment.counters[event].bit()
        }))
    }

    #[test]
    fn an_event_gets_a_fixed_counter_before_a_general_one() {
        let either = Constraint::one_of(CounterMask::new(0b1111, 0b10));
        assert_eq!(assign([either, either]), Some([33, 0]));
    }

    #[test]
    fn gaps_among_the_counters_stay_unused() {
        let any = Constraint::one_of(CounterMask::new(0b10_0000_0001, 0b101_0000));
        assert_eq!(assign([any; 4]), Some([36, 38, 0, 9]));
        assert_eq!(assign([any; 5]), None);
    }

    #[test]
    fn events_move_aside_in_a_chain() {
        assert_eq!(assign([on(0b011), on(0b110), on(0b001)]), Some([1, 2, 0]));
    }

    #[test]
    fn an_event_that_needs_a_pair_gets_both_of_its_counters() {
        let (any, pair) = (on(0x3f), Constraint::pair(CounterMask::new(0b010101, 0)));
        assert_eq!(assign([any, pair, any, pair]), Some([4, 0, 5, 2]));
        assert_eq!(assign([any, pair, any, pair, any]), None);
        assert!(pair.free_counter(CounterMask::new(0b100110, 0)).is_none());
    }

    #[test]
    fn no_assignment_has_more_than_max_events() {
        assert!(assign([on(!0); MAX_EVENTS]).is_some());
        assert_eq!(assign([on(!0); MAX_EVENTS + 1]), None);
    }

    /// By Hall's theorem, there is an assignment unless some events can use fewer counters than
    /// they are.
    #[test]
    fn every_four_events_on_four_counters_are_assigned_if_they_can_be() {
        for choice in 0..1u32 << 16 {
            let masks = [0, 4, 8, 12].map(|shift| (choice >> shift) & 0xf);
            let possible = (1..16u32).all(|subset| {
                let chosen = (0..4).filter(|event| subset >> event & 1 != 0);
                chosen.fold(0, |all, event| all | masks[event]).count_ones() >= subset.count_ones()
            });
            let counters = assign(masks.map(on));
            assert_eq!(counters.is_some(), possible);
            if let Some(counters) = counters {
                let used = counters
                    .iter()
                    .zip(masks)
                    .fold(0, |all, (counter, mask)| all | ((1 << counter) & mask));
                assert_eq!(used, 0xf);
            }
        }
    }
}
