// SPDX-License-Identifier: GPL-2.0

//! PERF_METRICS: each top-down category's share of the slots in fixed counter 3, in 255ths.

use crate::activity::Category;

/// The register's bit in the global registers.
pub(super) const BIT: u64 = 1 << 48;

/// The slots at which the register overflows. Intel does not say where that is.
pub(super) const CAPACITY: u64 = 1 << 47;

/// The counts behind the register, in sixteenths of a slot.
#[derive(Default)]
pub(super) struct Metrics([u128; 8]);

impl Metrics {
    pub fn advance(&mut self, sixteenths: impl Fn(Category) -> u128) {
        for (count, category) in self.0.iter_mut().zip(Category::ALL) {
            *count += sixteenths(category);
        }
    }

    /// The first four bytes add up to 255, or all are 0.
    pub fn read(&self) -> u64 {
        let up_to = |end: usize| self.0[..end].iter().sum::<u128>();
        let share = |count: u128| (510 * count).checked_div(up_to(4)).unwrap_or(0).div_ceil(2);
        u64::from_le_bytes(std::array::from_fn(|n| match n {
            ..4 => share(up_to(n + 1)) - share(up_to(n)),
            _ => share(self.0[n]),
        } as u8))
    }

    /// The shares are of the slots that the counter holds by now.
    pub fn write(&mut self, value: u64, slots: u64) {
        self.0 = value
            .to_le_bytes()
            .map(|share| 16 * u128::from(slots) * u128::from(share) / 255);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::activity::Activity;

    proptest::proptest! {
        #[test]
        fn level_one_is_the_whole_and_level_two_a_part_of_it(
            instructions in 1..1u64 << 40,
            [branches, loads, stores] in [0..=100u64, 0..=100, 0..=100],
        ) {
            let [branches, loads, stores] = [branches, loads, stores].map(|n| instructions * n / 100);
            let all = Activity { instructions, branches, conditional: branches, loads, stores, ..Activity::default() };
            let mut metrics = Metrics::default();
            metrics.advance(|category| category.sixteenths(&all));
            let bytes = metrics.read().to_le_bytes().map(u32::from);
            proptest::prop_assert_eq!(bytes[..4].iter().sum::<u32>(), 255);
            proptest::prop_assert!((0..4).all(|n| bytes[n + 4] <= bytes[n] + 1));
        }
    }

    #[test]
    fn what_is_written_back_goes_on_with_the_weight_of_its_slots() {
        let mut metrics = Metrics::default();
        metrics.write(0xff, 4000);
        assert_eq!(metrics.read(), 0xff);
        metrics.advance(|category| category.sixteenths(&Activity::plain(1000)));
        // Half of all, and a quarter of the other half.
        assert_eq!(metrics.read() & 0xff, 159);
    }
}
