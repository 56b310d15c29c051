// SPDX-License-Identifier: GPL-2.0

//! How hard the random tests try, and where their choices come from.

use crate::harness::note;
use fastrand::Rng;

/// `full` under `make stress`, and otherwise `quick`.
pub fn size<T>(quick: T, full: T) -> T {
    match std::env::var_os("RPMU_STRESS") {
        Some(_) => full,
        None => quick,
    }
}

pub fn is_kasan() -> bool {
    std::fs::exists("/sys/kernel/debug/failslab").unwrap()
}

/// The same `RPMU_SEED` gives the same choices.
pub fn rng() -> Rng {
    let seed = std::env::var("RPMU_SEED").map_or(1, |seed| seed.parse().unwrap());
    note(format_args!("seed {seed}"));
    Rng::with_seed(seed)
}

/// A word in which about one bit in `2^rarity` is set.
pub fn sparse(rng: &mut Rng, rarity: u32) -> u64 {
    (0..rarity).fold(u64::MAX, |bits, _| bits & rng.u64(..))
}
