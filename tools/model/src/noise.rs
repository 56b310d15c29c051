// SPDX-License-Identifier: GPL-2.0

//! The ways in which silicon is not exact. All amounts are in instructions.

use fastrand::Rng;
use std::ops::Range;

/// From an overflow to its interrupt.
const SKID: Range<u64> = 0..200;
/// The same for a late interrupt. It can outlast a system call that stops its counter, but not one
/// that closes the last event: the kernel's driver would then disown it.
const LATE: Range<u64> = 200..4_000;
const ONE_LATE_IN: u64 = 16;
const BETWEEN_SMIS: Range<u64> = 2_000_000..20_000_000;
const SMI: Range<u64> = 10_000..100_000;

/// One CPU's.
pub(crate) struct Noise {
    /// Each has a sequence of its own, so that more overflows do not move the SMIs.
    delays: Rng,
    smis: Rng,
    next_smi: u64,
}

impl Noise {
    pub fn new(seeds: &mut Rng) -> Self {
        let mut smis = seeds.fork();
        Self {
            delays: seeds.fork(),
            next_smi: smis.u64(BETWEEN_SMIS),
            smis,
        }
    }

    /// How long the next counter interrupt takes to arrive.
    pub fn delay(&mut self) -> u64 {
        let is_late = self.delays.u64(..ONE_LATE_IN) == 0;
        self.delays.u64(if is_late { LATE } else { SKID })
    }

    /// The same for an interrupt that is never late.
    pub fn skid(&mut self) -> u64 {
        self.delays.u64(SKID)
    }

    /// The length of an SMI, if one is due when the CPU has run `now` instructions.
    pub fn take_smi(&mut self, now: u64) -> Option<u64> {
        (now >= self.next_smi).then(|| {
            self.next_smi = now + self.smis.u64(BETWEEN_SMIS);
            self.smis.u64(SMI)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn delays(seed: u64) -> Vec<u64> {
        let mut noise = Noise::new(&mut Rng::with_seed(seed));
        (0..1600).map(|_| noise.delay()).collect()
    }

    #[test]
    fn a_seed_repeats_its_noise_and_a_few_interrupts_are_late() {
        assert_eq!(delays(1), delays(1));
        assert_ne!(delays(1), delays(2));
        let late = delays(1).into_iter().filter(|delay| LATE.contains(delay));
        assert!((50..200).contains(&late.count()));
    }
}
