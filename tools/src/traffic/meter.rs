// SPDX-License-Identifier: GPL-2.0

//! One row's counters, and how far they can be trusted.

use super::counters::{Group, Totals};
use crate::host::wiring::{End, Link, Port, State};
use anyhow::Result;
use serde::Serialize;

#[derive(Serialize)]
#[serde(untagged)]
pub enum Subject {
    Link(Link),
    Port(Port),
}

impl std::fmt::Display for Subject {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Link(link) => link.fmt(f),
            Self::Port(port) => port.fmt(f),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Status {
    Ok,
    Down,
    Offline,
    Starved,
    Disturbed,
    Multiplexed,
    Unmapped,
    Ambiguous,
}

impl Status {
    /// Its name, and what that means.
    pub fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Ok => ("ok", ""),
            Self::Down => ("down", "the link is down or absent"),
            Self::Offline => (
                "offline",
                "the socket has no CPU online that can read the counters",
            ),
            Self::Starved => (
                "starved",
                "other perf events had the counters all of the time",
            ),
            Self::Disturbed => (
                "disturbed",
                "something else reset the counters, or they stopped answering",
            ),
            Self::Multiplexed => (
                "multiplexed",
                "other perf events had the counters part of the time, so these are estimates",
            ),
            Self::Unmapped => (
                "unmapped",
                "the driver does not say what is connected, so 0 may mean that nothing is",
            ),
            Self::Ambiguous => (
                "ambiguous",
                "several PMUs claim this bus, so 0 may mean that the stack is absent",
            ),
        }
    }
}

/// What has been counted since the last one.
pub struct Sample<'a> {
    pub subject: &'a Subject,
    pub status: Status,
    /// Scaled to the whole time. `None` if there is no measurement.
    pub counts: Option<Vec<u64>>,
    /// The share of the time for which the counters ran.
    pub share: f64,
}

pub struct Meter {
    subject: Subject,
    group: Option<Group>,
    /// Unless the counting itself goes wrong.
    status: Status,
    last: Totals,
}

/// The share of the time that was counted, and the counts or why there are none.
fn between(before: &Totals, after: &Totals) -> (f64, Result<Vec<u64>, Status>) {
    let enabled = after.enabled_ns.saturating_sub(before.enabled_ns);
    let running = after.running_ns.saturating_sub(before.running_ns);
    if running == 0 {
        return (0.0, Err(Status::Starved));
    }
    let share = running as f64 / enabled.max(running) as f64;
    if after.gaps != before.gaps {
        return (share, Err(Status::Disturbed));
    }
    let counts = after.counts.iter().enumerate().map(|(n, count)| {
        let events = count.wrapping_sub(before.counts.get(n).copied().unwrap_or(0));
        let scaled = u128::from(events) * u128::from(enabled.max(running)) / u128::from(running);
        scaled.try_into().unwrap_or(u64::MAX)
    });
    (share, Ok(counts.collect()))
}

impl Meter {
    pub fn new(subject: Subject, group: Option<Group>, status: Status) -> Self {
        Self {
            subject,
            group,
            status,
            last: Totals::default(),
        }
    }

    pub fn start(&mut self) -> Result<()> {
        self.group.as_ref().map_or(Ok(()), Group::start)
    }

    pub fn sample(&mut self) -> Result<Sample<'_>> {
        let totals = self.group.as_ref().map(Group::read).transpose()?.flatten();
        if let Subject::Link(
            link @ Link {
                state: State::Up, ..
            },
        ) = &mut self.subject
        {
            if link.file.as_deref().map(End::read).transpose()? == Some(None) {
                (link.state, self.status) = (State::Down, Status::Down);
            }
        }
        let (share, counts) = match totals {
            _ if self.status == Status::Down => (0.0, Err(Status::Down)),
            None => (0.0, Err(Status::Offline)),
            Some(totals) => between(&std::mem::replace(&mut self.last, totals.clone()), &totals),
        };
        let status = match counts {
            Err(status) => status,
            Ok(_) if share < 1.0 => Status::Multiplexed,
            Ok(_) => self.status,
        };
        Ok(Sample {
            subject: &self.subject,
            status,
            counts: counts.ok(),
            share,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_count_is_scaled_by_its_own_intervals_share() {
        let totals = |enabled_ns, running_ns, count, gaps| Totals {
            enabled_ns,
            running_ns,
            counts: vec![count],
            gaps,
        };
        let before = totals(100, 100, 7, 1);
        assert_eq!(
            between(&before, &totals(200, 125, 17, 1)),
            (0.25, Ok(vec![40]))
        );
        assert_eq!(
            between(&before, &totals(200, 100, 7, 1)).1,
            Err(Status::Starved)
        );
        assert_eq!(
            between(&before, &totals(200, 200, 17, 2)).1,
            Err(Status::Disturbed)
        );
    }
}
