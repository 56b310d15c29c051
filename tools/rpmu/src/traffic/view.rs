// SPDX-License-Identifier: GPL-2.0

//! Chooses, orders and adds up rows.

use super::row::{Sample, Value};
use super::status::Status;
use super::subject::Subject;
use super::topic::Topic;
use std::collections::BTreeMap;

/// Bytes per second. A link that carries no data still exchanges some credits.
const IDLE_BELOW: f64 = 1e6;

/// Whether a row is known to have next to no traffic.
pub fn is_idle(sample: &Sample, topic: &Topic) -> bool {
    let is_quiet = sample.traffic(topic).is_some_and(|rate| rate < IDLE_BELOW);
    sample.status == Status::Down || (is_quiet && sample.status < Status::Partial)
}

/// Puts the highest first, and those without a figure last.
pub fn sort(samples: &mut [Sample], figure: impl Fn(&Sample) -> Option<f64>) {
    let key = |sample: &Sample| figure(sample).unwrap_or(-1.0);
    samples.sort_by(|a, b| key(b).total_cmp(&key(a)));
}

fn total(subject: Subject, rows: &[&Sample], topic: &Topic) -> Sample {
    let up = || rows.iter().filter(|row| row.status != Status::Down);
    let (measured, missing): (Vec<&Sample>, Vec<&Sample>) =
        up().partition(|row| row.traffic(topic).is_some());
    let worst = |rows: &[&Sample]| rows.iter().map(|row| row.status).max();
    let status = match (worst(&measured), worst(&missing)) {
        (Some(status), Some(_)) => status.max(Status::Partial),
        (measured, missing) => measured.or(missing).unwrap_or(Status::Down),
    };
    // A sum that lacks a term is no figure.
    let sum = |column: usize| -> Option<Value> {
        let values = measured.iter().map(|row| row.values[column]);
        values
            .reduce(|sum, value| Some(sum? + value?))?
            .filter(|_| topic.columns[column].unit.is_bytes())
    };
    Sample {
        subject,
        status,
        values: (0..topic.columns.len()).map(sum).collect(),
        share: measured
            .iter()
            .map(|row| row.share)
            .reduce(f64::min)
            .unwrap_or(0.0),
        seconds: None,
        speed: None,
    }
}

/// A row for each socket that has any, with the sum of its bytes.
pub fn totals(samples: &[Sample], topic: &Topic) -> Vec<Sample> {
    let mut sockets = BTreeMap::<_, Vec<_>>::new();
    for sample in samples {
        if let Some(socket) = sample.subject.socket() {
            sockets.entry(socket).or_default().push(sample);
        }
    }
    sockets
        .into_iter()
        .map(|(socket, rows)| total(Subject::Total { socket }, &rows, topic))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::traffic::pcie::TOPIC;

    fn row(status: Status, rate: Option<f64>) -> Sample {
        let value = rate.map(|rate| Value {
            amount: 2.0 * rate,
            rate,
        });
        Sample {
            subject: Subject::Total { socket: 1 },
            status,
            values: vec![value; 4],
            share: 1.0,
            seconds: None,
            speed: None,
        }
    }

    #[test]
    fn a_total_says_if_it_lacks_a_row_that_may_have_traffic() {
        let total = |other| {
            let total = totals(&[row(Status::Ok, Some(3.0)), other], &TOPIC).remove(0);
            (
                total.status,
                total.traffic(&TOPIC),
                total.utilisation(&TOPIC),
            )
        };
        assert_eq!(
            total(row(Status::Multiplexed, Some(1.0))),
            (Status::Multiplexed, Some(8.0), None)
        );
        assert_eq!(
            total(row(Status::Down, None)),
            (Status::Ok, Some(6.0), None)
        );
        assert_eq!(
            total(row(Status::Hidden, None)),
            (Status::Partial, Some(6.0), None)
        );
        assert_eq!(
            totals(&[row(Status::Offline, None)], &TOPIC)[0].status,
            Status::Offline
        );
    }

    #[test]
    fn a_row_that_cannot_be_seen_is_not_idle() {
        let rows = [
            (Status::Ok, Some(1e3)),
            (Status::Down, None),
            (Status::Ok, Some(1e6)),
            (Status::Hidden, None),
            (Status::Suspect, Some(0.0)),
        ];
        assert_eq!(
            rows.map(|(status, rate)| is_idle(&row(status, rate), &TOPIC)),
            [true, true, false, false, false]
        );
    }
}
