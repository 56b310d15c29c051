// SPDX-License-Identifier: GPL-2.0

//! One group of counters, and the time that each of its counts covers.
//!
//! On a busy host, reading all groups can take much of an interval. So each has its own times, from
//! the clock just before and after its read.

use super::group::{Group, Totals};
use super::status::Status;
use crate::host::affinity::move_to;
use crate::host::cpus::{Reader, Readers};
use anyhow::Result;
use nix::sched::{sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;
use std::time::{Duration, Instant};

/// A read that takes no longer than this, or than a 200th of the time since the last, is not repeated.
const QUICK: Duration = Duration::from_micros(500);
const TRIES: usize = 8;

/// Over so long, quick reads give a precise rate.
pub const SHORTEST_PRECISE: Duration = QUICK.saturating_mul(100);

/// A read, which the hardware has seen at some moment from `start` to `end`.
struct Stamp {
    totals: Totals,
    start: Instant,
    end: Instant,
}

impl Stamp {
    fn length(&self) -> Duration {
        self.end - self.start
    }
}

/// What a group has counted between two reads.
#[derive(Debug, PartialEq)]
pub struct Reading {
    /// Scaled to the whole time.
    pub counts: Vec<f64>,
    pub seconds: f64,
    /// Whether `seconds` is right to 1%. A ratio of two rates is then right to 2%.
    pub is_precise: bool,
    /// The share of the time for which the counters ran.
    pub share: f64,
    pub status: Status,
}

/// `has_moved` says that perf may have moved the group to another CPU. It does not count meanwhile,
/// nor does its time enabled.
fn between(before: &Stamp, after: &Stamp, has_moved: bool) -> Result<Reading, Status> {
    let seconds = ((after.start - before.start) + (after.end - before.end)).as_secs_f64() / 2.0;
    let is_precise = (before.length() + after.length()).as_secs_f64() / 2.0 <= seconds / 100.0;
    let (before, after) = (&before.totals, &after.totals);
    let enabled = after.enabled_ns.saturating_sub(before.enabled_ns) as f64;
    let running = after.running_ns.saturating_sub(before.running_ns) as f64;
    let (whole, status) = match has_moved {
        _ if after.gaps != before.gaps => return Err(Status::Disturbed),
        true if running == 0.0 => return Err(Status::Interrupted),
        true => (seconds * 1e9, Status::Interrupted),
        // perf's clock can stand still for a moment.
        false if running >= enabled => (running, Status::Ok),
        false if running == 0.0 => return Err(Status::Starved),
        false => (enabled, Status::Multiplexed),
    };
    let share = if running < whole {
        running / whole
    } else {
        1.0
    };
    let pairs = after.counts.iter().zip(&before.counts);
    let counts = pairs
        .map(|(after, &before)| after.wrapping_sub(before) as f64 / share)
        .collect();
    Ok(Reading {
        counts,
        seconds,
        is_precise,
        share,
        status,
    })
}

/// Runs `action` on a CPU, if this process may go there.
fn on_cpu<T>(cpu: u16, action: impl FnOnce() -> T) -> Result<T> {
    let this = Pid::from_raw(0);
    let before = sched_getaffinity(this)
        .ok()
        .filter(|_| move_to(cpu).is_ok());
    let result = action();
    before
        .map(|before| sched_setaffinity(this, &before))
        .transpose()?;
    Ok(result)
}

pub struct Meter {
    group: Group,
    pmu: String,
    pub reader: Reader,
    /// `None` once the group has broken up.
    last: Option<Stamp>,
    /// What [`Self::read`] has found.
    next: Option<Stamp>,
}

impl Meter {
    pub fn new(group: Group, pmu: String, reader: Reader) -> Self {
        Self {
            group,
            pmu,
            reader,
            last: None,
            next: None,
        }
    }

    fn stamp(&self) -> Result<Option<Stamp>> {
        let start = Instant::now();
        let totals = self.group.read()?;
        Ok(totals.map(|totals| Stamp {
            totals,
            start,
            end: Instant::now(),
        }))
    }

    /// Reads the counters, until that has been quick. It waits for their CPU, so the later tries are
    /// made there.
    pub fn read(&mut self) -> Result<()> {
        let since = self.last.as_ref().map(|last| last.end.elapsed());
        let quick = QUICK.max(since.unwrap_or_default() / 200);
        let improve = |mut best: Option<Stamp>, tries| -> Result<_> {
            for _ in 0..tries {
                let Some(slow) = best.take_if(|best| best.length() > quick) else {
                    break;
                };
                best = self
                    .stamp()?
                    .map(|new| std::cmp::min_by_key(new, slow, Stamp::length));
            }
            Ok(best)
        };
        let mut best = improve(self.stamp()?, 1)?;
        if best.as_ref().is_some_and(|best| best.length() > quick) {
            best = on_cpu(self.reader.cpu, || improve(best, TRIES - 2))??;
        }
        self.next = best;
        Ok(())
    }

    /// Makes the last read the start of what is counted next.
    pub fn begin(&mut self) {
        self.last = self.next.take();
    }

    /// Whether it has to be opened anew, by the `readers` of some moment after the last read.
    pub fn is_stale(&self, readers: &Readers) -> bool {
        self.last.is_none() || !readers.of(&self.pmu).any(|reader| reader == self.reader)
    }

    /// What it has counted up to the last read, which begins the next stretch.
    pub fn take(&mut self, readers: &Readers) -> Result<Reading, Status> {
        let has_moved = self.is_stale(readers);
        let reading = match (&self.last, &self.next) {
            (Some(before), Some(after)) => between(before, after, has_moved),
            _ => Err(Status::Offline),
        };
        self.begin();
        reading
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The second read is 100 ms after the first, and takes `micros`. Its totals are since the first.
    fn reading(
        micros: u64,
        [enabled_ms, running_ms, gaps]: [u64; 3],
        has_moved: bool,
    ) -> Result<Reading, Status> {
        let zero = Instant::now();
        let stamp =
            |start: Instant, micros, [enabled_ns, running_ns]: [u64; 2], count, gaps| Stamp {
                totals: Totals {
                    enabled_ns,
                    running_ns,
                    counts: vec![count],
                    gaps,
                },
                start,
                end: start + Duration::from_micros(micros),
            };
        let times = [enabled_ms, running_ms].map(|ms| 5 + ms * 1_000_000);
        let after = stamp(
            zero + Duration::from_millis(100),
            micros,
            times,
            17,
            1 + gaps,
        );
        between(&stamp(zero, 0, [5, 5], 7, 1), &after, has_moved)
    }

    #[test]
    fn a_count_is_scaled_by_its_own_intervals_share() {
        let shared = reading(0, [100, 25, 0], false).unwrap();
        assert_eq!(
            (shared.share, shared.counts, shared.status),
            (0.25, vec![40.0], Status::Multiplexed)
        );
        assert_eq!(reading(0, [100, 0, 0], false), Err(Status::Starved));
        assert_eq!(reading(0, [100, 100, 1], false), Err(Status::Disturbed));
    }

    #[test]
    fn the_time_is_the_clocks_and_not_perfs() {
        let lagging = reading(0, [80, 80, 0], false).unwrap();
        assert_eq!(
            (lagging.seconds, lagging.counts, lagging.status),
            (0.1, vec![10.0], Status::Ok)
        );
    }

    #[test]
    fn what_a_move_has_left_out_is_estimated() {
        let moved = reading(0, [80, 80, 0], true).unwrap();
        assert_eq!(
            (moved.counts, moved.status),
            (vec![12.5], Status::Interrupted)
        );
    }

    #[test]
    fn a_slow_read_leaves_the_time_in_doubt() {
        let is_precise = |micros| reading(micros, [100, 100, 0], false).unwrap().is_precise;
        assert!(is_precise(1900) && !is_precise(2100));
    }
}
