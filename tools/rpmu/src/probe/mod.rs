// SPDX-License-Identifier: GPL-2.0

//! Finds out which counters see some work of ours, while they see other programs' traffic too.
//!
//! The work runs for a moment, and is then left off for as long. What a counter counts in the first, beyond its
//! rate in the second, is the work's. That is believed only if it repeats itself.

mod buffer;

pub use buffer::Buffer;

use crate::host::wiring::{End, Wiring};
use crate::traffic::{meter::Reading, row::Term, upi, Meters};
use anyhow::{anyhow, ensure, Result};
use std::time::{Duration, Instant};

/// Longer work stands out better from other traffic.
const LENGTHS_MS: [u64; 5] = [4, 16, 64, 256, 1024];

/// Of these, the highest and the lowest are dropped. The others must be so close, as a share of the work.
const ROUNDS: usize = 5;
const AGREEMENT: f64 = 0.05;

pub const UNSTEADY: &str = "other traffic varies too much";

/// Whether a share is all of the work. Headers and snoops are not counted as data, but a few lines are sent twice.
pub fn is_all(share: f64) -> bool {
    (0.9..=1.3).contains(&share)
}

pub struct Probe<'a> {
    pub meters: Meters<'a>,
    /// A group that has a clock tells its own time, far better than the host's does.
    pub clocks: Vec<Term>,
}

/// The middle one, if they agree.
fn agreed(mut rounds: Vec<f64>) -> Option<f64> {
    rounds.sort_by(f64::total_cmp);
    (rounds[ROUNDS - 2] - rounds[1] <= AGREEMENT).then_some(rounds[ROUNDS / 2])
}

impl<'a> Probe<'a> {
    pub fn new(meters: Meters<'a>) -> Self {
        Self {
            meters,
            clocks: Vec::new(),
        }
    }

    /// Starts counting the bytes of data that an end of a link sends and receives, if it has counters.
    pub fn add_link(&mut self, wiring: &Wiring, end: End) -> Result<Option<[Term; 2]>> {
        Ok(
            upi::data(wiring, &mut self.meters, end)?.map(|[sent, received, clock]| {
                self.clocks.push(clock);
                [sent, received]
            }),
        )
    }

    fn excess(&self, term: &Term, [busy, idle]: [&Reading; 2]) -> f64 {
        let clock = self.clocks.iter().find(|clock| clock.meter == term.meter);
        let ticks = clock.map(|clock| busy.counts[clock.event] / idle.counts[clock.event]);
        let ratio = ticks
            .filter(|ratio| ratio.is_normal())
            .unwrap_or(busy.seconds / idle.seconds);
        (busy.counts[term.event] - ratio * idle.counts[term.event]) * term.factor
    }

    fn round(
        &mut self,
        sums: &[Vec<Term>],
        length: Duration,
        work: &mut dyn FnMut() -> Result<f64>,
    ) -> Result<Vec<f64>> {
        let (start, mut amount) = (Instant::now(), work()?);
        while start.elapsed() < length {
            amount += work()?;
        }
        let length = start.elapsed();
        let (busy, _) = self.meters.take()?;
        std::thread::sleep(length);
        let (idle, is_stale) = self.meters.take()?;
        ensure!(!is_stale, "a CPU has come or gone meanwhile");
        let of_term = |term: &Term| match (&busy[term.meter], &idle[term.meter]) {
            (Ok(busy), Ok(idle)) => Ok(self.excess(term, [busy, idle]) / amount),
            (Err(status), _) | (_, Err(status)) => Err(anyhow!(status.words().1)),
        };
        sums.iter()
            .map(|terms| terms.iter().map(of_term).sum())
            .collect()
    }

    /// The share of the work that each of the `sums` counts. `work` does a little, and says how much. It goes on
    /// for longer until the shares `make_sense`, and for twenty seconds at most. None if they are [`UNSTEADY`].
    pub fn shares(
        &mut self,
        sums: &[Vec<Term>],
        work: &mut dyn FnMut() -> Result<f64>,
        make_sense: &dyn Fn(&[f64]) -> bool,
    ) -> Result<Option<Vec<f64>>> {
        self.meters.begin()?;
        let mut last: Option<Vec<f64>> = None;
        for length in LENGTHS_MS.map(Duration::from_millis) {
            let rounds = (0..ROUNDS).map(|_| self.round(sums, length, work));
            let rounds = rounds.collect::<Result<Vec<_>>>()?;
            let shares: Option<Vec<_>> = (0..sums.len())
                .map(|sum| agreed(rounds.iter().map(|own| own[sum]).collect()))
                .collect();
            // What a longer run only repeats will not change.
            let is_repeated = |new: &[f64]| {
                last.as_ref()
                    .is_some_and(|old| old.iter().zip(new).all(|(a, b)| (a - b).abs() <= AGREEMENT))
            };
            if shares
                .as_deref()
                .is_some_and(|own| make_sense(own) || is_repeated(own))
            {
                return Ok(shares);
            }
            last = shares;
        }
        Ok(last)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounds_agree_despite_one_that_is_far_off_either_way() {
        assert_eq!(agreed(vec![1.01, -40.0, 0.99, 7.0, 1.0]), Some(1.0));
        assert_eq!(agreed(vec![1.0, 1.0, 1.0, 7.0, 7.0]), None);
    }
}
