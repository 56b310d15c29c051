// SPDX-License-Identifier: GPL-2.0

//! The rows of the IIO stacks: who asks whom for how much.

use super::meters::{Code, Meters};
use super::parts::{self, Part};
use super::row::{Figure, Row, Sample, Table, Term};
use super::status::Status;
use super::subject::Subject;
use super::topic::{About, Column, Topic, Unit::Bytes};
use crate::host::pci::Address;
use crate::host::support::Uncore;
use crate::host::wiring::Wiring;
use anyhow::Result;

pub const TOPIC: Topic = Topic {
    name: "iio",
    about: About::Ports,
    columns: &[
        Column::new(
            "Inbound Read",
            "inbound_read",
            Bytes,
            "What devices read from memory",
        ),
        Column::new(
            "Inbound Write",
            "inbound_write",
            Bytes,
            "What devices write to memory",
        ),
        Column::new(
            "Outbound Read",
            "outbound_read",
            Bytes,
            "What CPUs read from devices",
        ),
        Column::new(
            "Outbound Write",
            "outbound_write",
            Bytes,
            "What CPUs write to devices",
        ),
    ],
    first_columns: 4,
    unit: ("MiB", (1 << 20) as f64),
};

/// The events for data that is requested of the CPU and by it. They count dwords, and each can use two
/// of the four counters.
pub const OF_CPU: u64 = 0x83;
pub const BY_CPU: u64 = 0xc0;

/// Their unit masks.
pub const WRITE: u64 = 0x01;
pub const PEER_WRITE: u64 = 0x02;
pub const READ: u64 = 0x04;
pub const PEER_READ: u64 = 0x08;
pub const COMPLETION: u64 = 0x80;

pub const DWORD: f64 = 4.0;

/// The places of two of the columns.
const INBOUND_READ: usize = 0;
const OUTBOUND_READ: usize = 2;

/// In the order of the columns.
fn events(generation: Option<Uncore>) -> [Code; 4] {
    // In Intel's list for Ice Lake, a read by the CPU is its answer to a device's read.
    let [inbound, outbound] = match generation {
        Some(Uncore::Icx) => [(BY_CPU, READ), (OF_CPU, COMPLETION)],
        _ => [(OF_CPU, READ), (BY_CPU, READ)],
    };
    [inbound, (OF_CPU, WRITE), outbound, (BY_CPU, WRITE)]
}

/// What a read by the CPU is after Ice Lake, where Intel's lists and its PCM disagree. The traffic tells: answers
/// are as many as the devices' reads.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Meaning {
    Unsettled,
    AnswerToDevice,
    ReadOfDevice,
}

impl Meaning {
    fn shown_by(sample: &Sample) -> Self {
        /// In bytes. Less may be a request that has yet to be answered.
        const ENOUGH: f64 = 1e6;
        let [inbound, own] = [INBOUND_READ, OUTBOUND_READ]
            .map(|column| sample.values[column].map_or(0.0, |own| own.amount));
        match (inbound.min(own), inbound.max(own)) {
            (_, ..ENOUGH) => Self::Unsettled,
            (less, more) if less < more / 2.0 => Self::ReadOfDevice,
            (less, more) if less > more * 0.9 => Self::AnswerToDevice,
            _ => Self::Unsettled,
        }
    }

    fn apply(self, sample: &mut Sample) {
        if sample.values[OUTBOUND_READ].is_none() {
            return;
        }
        sample.status = sample.status.max(match self {
            Self::Unsettled => Status::Assumed,
            Self::AnswerToDevice => {
                sample.values[OUTBOUND_READ] = None;
                Status::Partial
            }
            Self::ReadOfDevice => Status::Ok,
        });
    }
}

/// Starts events on a part's programmable counters, and returns a term for each.
pub fn count(
    meters: &mut Meters<'_>,
    part: &Part<'_>,
    events: &[Code],
    factor: f64,
) -> Result<Vec<Term>> {
    let fields = |&(event, umask): &Code| {
        vec![
            ("event", event),
            ("umask", umask),
            ("ch_mask", part.channels.into()),
            ("fc_mask", 7),
        ]
    };
    let events = events.iter().map(fields).collect();
    meters.add(&part.stack.pmu, (part.stack.socket, 0), events, factor)
}

/// A part's row, whose own meter is that of `first`.
pub fn row(wiring: &Wiring, part: Part<'_>, first: Term, figures: Vec<Figure>) -> Row {
    let status = part.status(wiring);
    Row {
        is_doubtful: wiring.is_doubtful(part.stack),
        ..Row::new(Subject::Port(part.port), status, Some(first.meter), figures)
    }
}

pub fn table(wiring: &Wiring, meters: &mut Meters<'_>, wanted: &[Address]) -> Result<Table> {
    let of_part = |part| {
        let terms = count(meters, &part, &events(wiring.generation), DWORD)?;
        let figures = terms.iter().map(|&term| Figure::Bytes(vec![term]));
        Ok(row(wiring, part, terms[0], figures.collect()))
    };
    let parts = parts::select(wiring, wanted, false)?;
    let rows = parts.into_iter().map(of_part).collect::<Result<_>>()?;
    let mut meaning = match wiring.generation {
        Some(Uncore::Skx | Uncore::Icx) => Meaning::ReadOfDevice,
        _ => Meaning::Unsettled,
    };
    Ok(Table::with(&TOPIC, rows, move |samples| {
        meaning = samples
            .iter()
            .map(Meaning::shown_by)
            .fold(meaning, Meaning::max);
        samples.iter_mut().for_each(|sample| meaning.apply(sample));
        Ok(())
    }))
}
