// SPDX-License-Identifier: GPL-2.0

//! The rows of the IIO stacks: who asks whom for how much.

use super::meters::Meters;
use super::parts::{self, Part};
use super::row::{About, Column, Figure, Row, Term, Topic, Unit::Bytes};
use super::subject::Subject;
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
pub const READ: u64 = 0x04;
const COMPLETION: u64 = 0x80;

/// In the order of the columns.
#[derive(Clone, Copy)]
pub enum Flow {
    InboundRead,
    InboundWrite,
    OutboundRead,
    OutboundWrite,
}

impl Flow {
    pub const ALL: [Self; 4] = [
        Self::InboundRead,
        Self::InboundWrite,
        Self::OutboundRead,
        Self::OutboundWrite,
    ];

    /// Its event select and unit mask.
    fn event(self, generation: Option<Uncore>) -> (u64, u64) {
        // In Intel's list for Ice Lake, a read by the CPU is its answer to a device's read.
        let is_ice_lake = generation == Some(Uncore::Icx);
        match self {
            Self::InboundRead if is_ice_lake => (BY_CPU, READ),
            Self::OutboundRead if is_ice_lake => (OF_CPU, COMPLETION),
            Self::InboundRead => (OF_CPU, READ),
            Self::InboundWrite => (OF_CPU, WRITE),
            Self::OutboundRead => (BY_CPU, READ),
            Self::OutboundWrite => (BY_CPU, WRITE),
        }
    }
}

/// Starts events, by their selects and unit masks, on a part's programmable counters. Returns a term
/// for the bytes of each.
pub fn count(meters: &mut Meters<'_>, part: &Part<'_>, events: &[(u64, u64)]) -> Result<Vec<Term>> {
    let fields = |&(event, umask)| {
        vec![
            ("event", event),
            ("umask", umask),
            ("ch_mask", part.channels.into()),
            ("fc_mask", 7),
        ]
    };
    let meter = meters.add(
        &part.stack.pmu,
        part.stack.socket,
        &events.iter().map(fields).collect::<Vec<_>>(),
    )?;
    Ok((0..events.len())
        .map(|event| Term {
            meter,
            event,
            factor: 4.0,
        })
        .collect())
}

/// A term for each of [`Flow::ALL`].
pub fn count_flows(wiring: &Wiring, meters: &mut Meters<'_>, part: &Part<'_>) -> Result<Vec<Term>> {
    count(
        meters,
        part,
        &Flow::ALL.map(|flow| flow.event(wiring.generation)),
    )
}

/// A part's row, whose own meter is that of `first`.
pub fn row(wiring: &Wiring, part: Part<'_>, first: Term, figures: Vec<Figure>) -> Row {
    let status = part.status(wiring);
    Row {
        is_doubtful: wiring.is_doubtful(part.stack),
        ..Row::new(Subject::Port(part.port), status, Some(first.meter), figures)
    }
}

pub fn rows(wiring: &Wiring, meters: &mut Meters<'_>, wanted: &[Address]) -> Result<Vec<Row>> {
    let of_part = |part| {
        let terms = count_flows(wiring, meters, &part)?;
        let figures = terms.iter().map(|&term| Figure::Bytes(vec![term]));
        Ok(row(wiring, part, terms[0], figures.collect()))
    };
    parts::select(wiring, wanted, false)?
        .into_iter()
        .map(of_part)
        .collect()
}
