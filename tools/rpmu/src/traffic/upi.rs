// SPDX-License-Identifier: GPL-2.0

//! The rows of the UPI links.
//!
//! An end of a link has four counters, and its figures would need eight. But what one end sends the
//! other receives, and both have one clock and are in L1 together. So the two ends share the work.

use super::meters::Meters;
use super::row::{About, Column, Figure, Row, Term, Topic, Unit::*};
use super::status::Status;
use super::subject::Subject;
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

/// An event select and its unit mask.
type Code = (u64, u64);

const CLOCKTICKS: Code = (0x01, 0);
pub const TX_DATA: Code = (0x02, 0x0f);
const TX_NON_DATA: Code = (0x02, 0x97);
const RX_DATA: Code = (0x03, 0x0f);
const L1_CYCLES: Code = (0x21, 0);
const TX_L0P_CYCLES: Code = (0x27, 0);

/// The flit events count slots, nine of which carry a cache line.
pub const BYTES_PER_SLOT: f64 = 64.0 / 9.0;
/// A flit has three slots, and a link sends five flits in six ticks.
const SLOTS_PER_TICK: f64 = 2.5;

/// An end's meter and its events.
type Counting = (usize, [Code; 4]);

fn term(&(meter, events): &Counting, wanted: Code, factor: f64) -> Option<Term> {
    let event = events.iter().position(|&own| own == wanted)?;
    Some(Term {
        meter,
        event,
        factor,
    })
}

fn figures(near: &Counting, far: Option<&Counting>) -> Vec<Figure> {
    let either = |event, factor| term(near, event, factor).or_else(|| term(far?, event, factor));
    let bytes = |end: Option<&Counting>, event| {
        Some(Figure::Bytes(vec![term(end?, event, BYTES_PER_SLOT)?]))
    };
    let utilisation = |end: Option<&Counting>| {
        let used = vec![term(end?, TX_DATA, 1.0)?, term(end?, TX_NON_DATA, 1.0)?];
        Some(Figure::Ratio(
            used,
            vec![either(CLOCKTICKS, SLOTS_PER_TICK)?],
        ))
    };
    let time =
        |cycles: Option<Term>| Some(Figure::Ratio(vec![cycles?], vec![either(CLOCKTICKS, 1.0)?]));
    let l0p = |end: Option<&Counting>| time(term(end?, TX_L0P_CYCLES, 1.0));
    let near = Some(near);
    [
        bytes(near, TX_DATA),
        bytes(near, TX_NON_DATA),
        bytes(near, RX_DATA).or(bytes(far, TX_DATA)),
        bytes(far, TX_NON_DATA),
        utilisation(near),
        utilisation(far),
        l0p(near),
        l0p(far),
        time(either(L1_CYCLES, 1.0)),
    ]
    .map(|figure| figure.unwrap_or(Figure::Unknown))
    .into()
}

pub fn rows(wiring: &Wiring, meters: &mut Meters<'_>) -> Result<Vec<Row>> {
    wiring.need_links()?;
    let pmu = |end: End| wiring.upi.iter().find(|pmu| pmu.number == end.link);
    let is_ours = wiring.upi.iter().all(|pmu| pmu.is_ours());
    // There every one of its PMUs counts link 0.
    let is_suspect = !is_ours && wiring.generation == Some(Uncore::Spr);
    // Where its far ends are wrong, two may still agree by chance.
    let trusts_peers = is_ours
        || (!is_suspect
            && wiring
                .links
                .iter()
                .all(|link| link.problem(&wiring.links).is_none()));
    let counts = |end: End| {
        pmu(end).is_some_and(|pmu| wiring.placement.reader(&pmu.name, end.socket).is_some())
    };
    let partner = |link: &Link| {
        let far = wiring.links.iter().find(|far| Some(far.end) == link.peer)?;
        (trusts_peers && far.peer == Some(link.end) && counts(far.end)).then_some(far.end)
    };

    let mut counting = BTreeMap::new();
    // A link that seems to be down may carry traffic all the same.
    let is_counted = |link: &&Link| link.state != State::Down || (is_ours && counts(link.end));
    for link in wiring.links.iter().filter(is_counted) {
        let events = match partner(link) {
            None => [TX_DATA, TX_NON_DATA, RX_DATA, CLOCKTICKS],
            Some(far) if link.end < far => [TX_DATA, TX_NON_DATA, TX_L0P_CYCLES, CLOCKTICKS],
            Some(_) => [TX_DATA, TX_NON_DATA, TX_L0P_CYCLES, L1_CYCLES],
        };
        let fields = events.map(|(event, umask)| vec![("event", event), ("umask", umask)]);
        if let Some(pmu) = pmu(link.end) {
            counting.insert(
                link.end,
                (meters.add(pmu, link.end.socket, &fields)?, events),
            );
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
            State::Up => Status::Ok,
            _ => Status::Unmapped,
        };
        let far = partner(link).and_then(|far| counting.get(&far));
        Row::new(subject, status, Some(near.0), figures(near, far))
    };
    Ok(wiring.links.iter().map(row).collect())
}
