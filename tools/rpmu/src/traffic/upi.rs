// SPDX-License-Identifier: GPL-2.0

//! The rows of the UPI links.
//!
//! An end of a link has four counters, and its figures would need eight. But what one end sends the
//! other receives, and both have one clock and are in L1 together. So the two ends share the work.
//! An end that has no partner counts both directions, and goes by the rate that its clock had at the start.

use super::meters::{Code, Meters};
use super::row::{Figure, Row, Table, Term};
use super::slots::{Slots, CLOCKTICKS, L1_CYCLES};
use super::status::Status;
use super::subject::Subject;
use super::topic::{About, Column, Topic, Unit::*};
use crate::host::support::Uncore;
use crate::host::wiring::{End, Link, State, Wiring};
use anyhow::Result;
use std::collections::BTreeMap;

pub const TOPIC: Topic = Topic {
    name: "upi",
    about: About::Links,
    columns: &[
        Column::new(
            "Outgoing Data",
            "outgoing_data",
            Bytes,
            "Data that a socket sends on a UPI link",
        ),
        Column::new(
            "Outgoing Non-Data",
            "outgoing_non_data",
            Bytes,
            "Headers and credits that a socket sends on a UPI link",
        ),
        Column::new(
            "Incoming Data",
            "incoming_data",
            Bytes,
            "Data that a socket receives on a UPI link",
        ),
        Column::new(
            "Incoming Non-Data",
            "incoming_non_data",
            Bytes,
            "Headers and credits that a socket receives on a UPI link",
        ),
        Column::new(
            "Out",
            "outgoing_utilisation",
            Utilisation,
            "The share of a UPI link's outgoing slots that are used",
        ),
        Column::new(
            "In",
            "incoming_utilisation",
            Utilisation,
            "The share of a UPI link's incoming slots that are used",
        ),
        Column::new(
            "Out L0p",
            "outgoing_l0p",
            Share,
            "The share of the time for which a UPI link sends on fewer lanes",
        ),
        Column::new(
            "In L0p",
            "incoming_l0p",
            Share,
            "The share of the time for which a UPI link receives on fewer lanes",
        ),
        Column::new(
            "L1",
            "l1",
            Share,
            "The share of the time for which a UPI link is shut down",
        ),
    ],
    first_columns: 2,
    unit: ("GB", 1e9),
};

const TX_DATA: Code = (0x02, 0x0f);
const TX_NON_DATA: Code = (0x02, 0x97);
const RX_DATA: Code = (0x03, 0x0f);
const RX_NON_DATA: Code = (0x03, 0x97);
const TX_L0P_CYCLES: Code = (0x27, 0);

/// The flit events count slots, nine of which carry a cache line.
const BYTES_PER_SLOT: f64 = 64.0 / 9.0;

/// An end's events.
type Counting = Vec<(Code, Term)>;

fn term(end: Option<&Counting>, wanted: Code) -> Option<Term> {
    end?.iter().find(|own| own.0 == wanted).map(|own| own.1)
}

fn figures(near: &Counting, far: Option<&Counting>, slots: Slots) -> Vec<Figure> {
    let near = Some(near);
    let either = |event| term(near, event).or(term(far, event));
    let sent = [TX_DATA, TX_NON_DATA].map(|event| term(near, event));
    let received = [(RX_DATA, TX_DATA), (RX_NON_DATA, TX_NON_DATA)]
        .map(|(here, there)| term(near, here).or(term(far, there)));
    let bytes = |flits: Option<Term>| Some(Figure::Bytes(vec![flits?.times(BYTES_PER_SLOT)]));
    let utilisation = |[data, non_data]: [Option<Term>; 2]| {
        let used = vec![data?, non_data?];
        Some(match either(CLOCKTICKS) {
            Some(clock) => Figure::Ratio(used, vec![clock.times(slots.per_tick)]),
            None => Figure::OfCapacity(used, slots.hertz? * slots.per_tick),
        })
    };
    let time = |cycles: Option<Term>| Some(Figure::Ratio(vec![cycles?], vec![either(CLOCKTICKS)?]));
    [
        bytes(sent[0]),
        bytes(sent[1]),
        bytes(received[0]),
        bytes(received[1]),
        utilisation(sent),
        utilisation(received),
        time(term(near, TX_L0P_CYCLES)),
        time(term(far, TX_L0P_CYCLES)),
        time(either(L1_CYCLES)),
    ]
    .map(|figure| figure.unwrap_or(Figure::Unknown))
    .into()
}

/// The bytes of data that an end sends and receives, and its clock.
pub fn data(wiring: &Wiring, meters: &mut Meters<'_>, end: End) -> Result<Option<[Term; 3]>> {
    let terms = wiring.pmu_at(end).map(|pmu| {
        meters.terms(
            pmu,
            end.socket,
            &[TX_DATA, RX_DATA, CLOCKTICKS],
            BYTES_PER_SLOT,
        )
    });
    Ok(terms
        .transpose()?
        .map(|terms| [terms[0], terms[1], terms[2]]))
}

/// There each of its PMUs counts link 0.
pub fn is_miscounted(wiring: &Wiring) -> bool {
    !wiring.upi.iter().all(|pmu| pmu.is_ours()) && wiring.generation == Some(Uncore::Spr)
}

pub fn table(wiring: &Wiring, meters: &mut Meters<'_>) -> Result<Table> {
    wiring.need_links()?;
    let (is_ours, is_suspect) = (
        wiring.upi.iter().all(|pmu| pmu.is_ours()),
        is_miscounted(wiring),
    );
    // Where its far ends are wrong, two may still agree by chance.
    let trusts_peers = is_ours
        || (!is_suspect
            && wiring
                .links
                .iter()
                .all(|link| link.problem(&wiring.links).is_none()));
    let counts = |end: End| wiring.pmu_at(end).is_some();
    let partner = |link: &Link| {
        let far = wiring.links.iter().find(|far| Some(far.end) == link.peer)?;
        (trusts_peers && far.peer == Some(link.end) && counts(far.end)).then_some(far.end)
    };
    let is_alone =
        |link: &Link| link.state != State::Down && counts(link.end) && partner(link).is_none();
    let slots = match Slots::published(wiring.generation) {
        slots if slots.are_settled && !wiring.links.iter().any(is_alone) => slots,
        _ => Slots::measure(wiring, meters)?,
    };

    let mut counting = BTreeMap::new();
    // A link that seems to be down may carry traffic all the same.
    let is_counted = |link: &&Link| link.state != State::Down || (is_ours && counts(link.end));
    for link in wiring.links.iter().filter(is_counted) {
        let events = match partner(link) {
            None => [TX_DATA, TX_NON_DATA, RX_DATA, RX_NON_DATA],
            Some(far) if link.end < far => [TX_DATA, TX_NON_DATA, TX_L0P_CYCLES, CLOCKTICKS],
            Some(_) => [TX_DATA, TX_NON_DATA, TX_L0P_CYCLES, L1_CYCLES],
        };
        if let Some(pmu) = wiring.upi.iter().find(|pmu| pmu.number == link.end.link) {
            let terms = meters.terms(pmu, link.end.socket, &events, 1.0)?;
            counting.insert(link.end, Counting::from_iter(events.into_iter().zip(terms)));
        }
    }

    let row = |link: &Link| {
        let subject = Subject::Link(link.clone());
        let Some(near) = counting.get(&link.end) else {
            let figures = TOPIC.columns.iter().map(|_| Figure::Unknown);
            return Row::new(subject, Status::Down, None, figures.collect());
        };
        let status = match link.state {
            _ if is_suspect => Status::Suspect,
            State::Up if slots.are_settled => Status::Ok,
            State::Up => Status::Assumed,
            _ => Status::Unmapped,
        };
        let far = partner(link).and_then(|far| counting.get(&far));
        Row::new(
            subject,
            status,
            Some(near[0].1.meter),
            figures(near, far, slots),
        )
    };
    Ok(Table::new(&TOPIC, wiring.links.iter().map(row).collect()))
}
