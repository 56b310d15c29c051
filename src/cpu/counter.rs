// SPDX-License-Identifier: GPL-2.0

//! Counters, and sets of them.

use crate::sys::local::Local;
use core::ops::{BitAnd, BitOr, Sub};

/// How many counters a CPU can have.
pub(super) const SLOTS: usize = 16;
pub(super) const MAX_GENERAL: u32 = 12;
pub(super) const MAX_FIXED: u32 = SLOTS as u32 - MAX_GENERAL;

/// A counter of this CPU. The general ones come first, then the fixed.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Counter(u8);

/// A counter as the hardware numbers it.
pub(super) enum Kind {
    General(u32),
    Fixed(u32),
}

impl Counter {
    pub(super) const fn from_slot(slot: usize) -> Self {
        Self((slot % SLOTS) as u8)
    }

    /// Where its event is kept. Always below [`SLOTS`], so that indexing by it cannot panic.
    pub(super) const fn slot(self) -> usize {
        self.0 as usize % SLOTS
    }

    pub(super) fn kind(self) -> Kind {
        let number = self.slot() as u32;
        number
            .checked_sub(MAX_GENERAL)
            .map_or(Kind::General(number), Kind::Fixed)
    }

    /// The other half of the pair that begins here.
    pub(super) const fn partner(self) -> Self {
        Self::from_slot(self.slot() ^ 1)
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct CounterSet(u16);

impl CounterSet {
    pub(super) const EMPTY: Self = Self(0);

    /// The counters whose bits are set in these masks. Those beyond the limits are left out.
    pub(super) const fn new(general: u32, fixed: u32) -> Self {
        Self(((general % (1 << MAX_GENERAL)) | ((fixed % (1 << MAX_FIXED)) << MAX_GENERAL)) as u16)
    }

    /// The general counters, as a mask.
    pub(super) const fn general_mask(self) -> u32 {
        self.0 as u32 % (1 << MAX_GENERAL)
    }

    /// The fixed counters, as a mask.
    pub(super) const fn fixed_mask(self) -> u32 {
        self.0 as u32 >> MAX_GENERAL
    }

    pub(super) const fn general(self) -> Self {
        Self::new(self.general_mask(), 0)
    }

    pub(super) const fn fixed(self) -> Self {
        Self::new(0, self.fixed_mask())
    }

    pub(super) const fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// The kernel is built without `popcnt`, and in an NMI there is seldom more than one.
    pub(super) const fn len(self) -> u32 {
        #[cold]
        #[inline(never)]
        const fn several(bits: u16) -> u32 {
            bits.count_ones()
        }

        if self.0 & self.0.wrapping_sub(1) == 0 {
            return (self.0 != 0) as u32;
        }
        several(self.0)
    }

    pub(super) fn contains(self, counter: Counter) -> bool {
        !(self & counter.into()).is_empty()
    }

    pub(super) fn first(self) -> Option<Counter> {
        (!self.is_empty()).then(|| Counter::from_slot(self.0.trailing_zeros() as usize))
    }

    pub(super) fn iter(mut self) -> impl Iterator<Item = Counter> {
        core::iter::from_fn(move || self.first().inspect(|&first| self = self - first.into()))
    }
}

impl From<Counter> for CounterSet {
    fn from(counter: Counter) -> Self {
        Self(1 << counter.slot())
    }
}

impl FromIterator<Counter> for CounterSet {
    fn from_iter<I: IntoIterator<Item = Counter>>(counters: I) -> Self {
        counters
            .into_iter()
            .fold(Self::EMPTY, |set, counter| set | counter.into())
    }
}

impl BitOr for CounterSet {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitAnd for CounterSet {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl Sub for CounterSet {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}

/// A set that an NMI handler may change in the middle of any other change.
#[derive(Default)]
pub(super) struct LocalSet(Local<u64>);

impl LocalSet {
    pub(super) fn get(&self) -> CounterSet {
        CounterSet(self.0.get() as u16)
    }

    pub(super) fn insert(&self, counters: CounterSet) {
        self.0.or(counters.0.into());
    }

    pub(super) fn remove(&self, counters: CounterSet) {
        self.0.and((!counters.0).into());
    }

    /// Removes and returns what is there.
    pub(super) fn take(&self) -> CounterSet {
        let counters = self.get();
        self.remove(counters);
        counters
    }
}
