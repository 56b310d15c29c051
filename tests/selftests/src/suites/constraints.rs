// SPDX-License-Identifier: GPL-2.0

//! The tables of Intel's kinds of core, against the built-in driver's.

use crate::support::chip::{ENABLE, FIXED_CTR_CTRL};
use crate::support::{features::Core, prelude::*};

const GLOBAL_CTRL: u64 = 0x38f;

fn chip() -> Chip {
    model::need();
    require(Chip::this().intel, "an Intel CPU");
    Chip::this()
}

/// Every event select, and the unit masks of those whose constraints go by the unit mask.
fn codes() -> impl Iterator<Item = u64> {
    let by_umask = |select: u64| (2..=0x14).map(move |umask: u64| (umask << 8) | select);
    (0x101..=0x1ff)
        .chain(
            [0x48, 0xa3, 0xa4, 0xc0, 0xcd]
                .into_iter()
                .flat_map(by_umask),
        )
        .chain([0x0073, 0x02c2, 0x87d0])
}

/// The counters that a group of as many such events as fit is given, as in the status register.
fn counters(chip: &Chip, options: Options) -> Result<u64, i32> {
    let leader = options.try_open()?;
    let _others: Vec<_> = std::iter::from_fn(|| options.beside(&leader).try_open().ok()).collect();
    leader.enable();
    let general = (0..chip.counters).filter(|&n| model::peek(chip.select_msr(n)) & ENABLE != 0);
    let fixed = chip
        .fixed_counters()
        .filter(|n| (model::peek(FIXED_CTR_CTRL) >> (4 * n)) & 3 != 0);
    let selected: u64 = general
        .chain(fixed.map(|n| 32 + n))
        .map(|bit| 1 << bit)
        .sum();
    // A group that did not fit can leave its selects behind, with all counters disabled.
    Ok(selected & model::peek(GLOBAL_CTRL))
}

tests!(
    fn each_event_gets_the_counters_that_the_built_in_driver_gives_it() {
        on_each_kind(|_| {
            let chip = chip();
            let [theirs, ours] = [Pmu::built_in(), Pmu::ours()].map(|pmu| {
                // Or the counters would be taken and given back for each.
                let (_hold, raw) = (pmu.branches().open(), pmu.raw(0));
                let with = |code| raw.with(|attr| attr.config = code);
                codes()
                    .map(|code| counters(&chip, with(code)))
                    .collect::<Vec<_>>()
            });
            let pairs = codes().zip(theirs.into_iter().zip(ours));
            let different: Vec<_> = pairs.filter(|(_, (theirs, ours))| theirs != ours).collect();
            assert!(different.is_empty(), "{different:x?}");
        });
    }

    fn each_event_has_the_shortest_period_that_the_errata_allow() {
        chip();
        let expected = match features::core() {
            Some(Core::Haswell) => [32, 128, 32],
            Some(Core::Broadwell) => [1, 128, 1],
            _ => [1; 3],
        };
        both(|pmu| {
            let _hold = pmu.branches().open();
            let shortest =
                |code| (1..=256).find(|&period| pmu.raw(code).every(period).error().is_none());
            assert_eq!([0x00c0, 0x01c0, 0x00c5].map(shortest), expected.map(Some));
        });
    }
);
