// SPDX-License-Identifier: GPL-2.0

//! Counters, and masks of them. Both are numbered as in a PMU's global status register.

use crate::sys::local::Local;
use core::ops::{BitAnd, BitOr, Sub};

/// How many counters a mask has room for. Real PMUs have far fewer, with gaps between them.
pub(crate) const COUNTERS: usize = u64::BITS as usize;

/// The bit of fixed counter 0. The general counters start at bit 0.
const FIRST_FIXED: u32 = 32;

/// A counter of a CPU or of an uncore box.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Counter(u8);

/// A counter as its own registers number it.
pub(crate) enum Number {
    General(u32),
    Fixed(u32),
}

impl Counter {
    pub(crate) const fn from_bit(bit: u32) -> Self {
        Self((bit % u64::BITS) as u8)
    }

    /// Its place in a mask. For a general counter, that is its number.
    pub(crate) const fn bit(self) -> u32 {
        self.0 as u32
    }

    /// Always below [`COUNTERS`], so that indexing by it cannot panic.
    pub(crate) const fn index(self) -> usize {
        self.0 as usize % COUNTERS
    }

    pub(crate) fn number(self) -> Number {
        self.bit()
            .checked_sub(FIRST_FIXED)
            .map_or(Number::General(self.bit()), Number::Fixed)
    }

    /// The other half of the pair that begins here.
    pub(crate) const fn partner(self) -> Self {
        Self(self.0 ^ 1)
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct CounterMask(u64);

impl CounterMask {
    pub(crate) const EMPTY: Self = Self(0);

    /// From a mask of general counters and one of fixed counters.
    pub(crate) const fn new(general: u32, fixed: u32) -> Self {
        Self(general as u64 | ((fixed as u64) << FIRST_FIXED))
    }

    pub(crate) const fn from_bits(bits: u64) -> Self {
        Self(bits)
    }

    pub(crate) const fn bits(self) -> u64 {
        self.0
    }

    pub(crate) const fn general(self) -> Self {
        Self(self.0 & Self::new(u32::MAX, 0).0)
    }

    pub(crate) const fn fixed(self) -> Self {
        Self(self.0 & Self::new(0, u32::MAX).0)
    }

    pub(crate) const fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// The kernel is built without `popcnt`, and in an NMI there is seldom more than one.
    pub(crate) const fn len(self) -> u32 {
        #[cold]
        #[inline(never)]
        const fn several(bits: u64) -> u32 {
            bits.count_ones()
        }

        if self.0 & self.0.wrapping_sub(1) == 0 {
            return (self.0 != 0) as u32;
        }
        several(self.0)
    }

    pub(crate) fn contains(self, counter: Counter) -> bool {
        !(self & counter.into()).is_empty()
    }

    pub(crate) fn first(self) -> Option<Counter> {
        (!self.is_empty()).then(|| Counter::from_bit(self.0.trailing_zeros()))
    }

    pub(crate) fn iter(mut self) -> impl Iterator<Item = Counter> {
        core::iter::from_fn(move || self.first().inspect(|_| self.0 &= self.0.wrapping_sub(1)))
    }
}

impl From<Counter> for CounterMask {
    fn from(counter: Counter) -> Self {
        Self(1 << counter.index())
    }
}

impl FromIterator<Counter> for CounterMask {
    fn from_iter<I: IntoIterator<Item = Counter>>(counters: I) -> Self {
        counters
            .into_iter()
            .fold(Self::EMPTY, |mask, counter| mask | counter.into())
    }
}

impl BitOr for CounterMask {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitAnd for CounterMask {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl Sub for CounterMask {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}

/// A mask that an NMI handler may change in the middle of any other change.
#[derive(Default)]
pub(crate) struct LocalMask(Local<u64>);

impl From<CounterMask> for LocalMask {
    fn from(counters: CounterMask) -> Self {
        Self(Local::new(counters.0))
    }
}

impl LocalMask {
    pub(crate) fn get(&self) -> CounterMask {
        CounterMask(self.0.get())
    }

    /// For a mask that no NMI handler changes.
    pub(crate) fn set(&self, counters: CounterMask) {
        self.0.set(counters.0);
    }

    pub(crate) fn insert(&self, counters: CounterMask) {
        self.0.or(counters.0);
    }

    pub(crate) fn remove(&self, counters: CounterMask) {
        self.0.and(!counters.0);
    }

    /// Removes and returns what is there.
    pub(crate) fn take(&self) -> CounterMask {
        let counters = self.get();
        self.remove(counters);
        counters
    }
}
