// SPDX-License-Identifier: GPL-2.0

//! The rows of the links between AMD's sockets. The events are those of perf's lists for `amd_df`.

use super::meters::Meters;
use super::row::{Figure, Row, Table, Term};
use super::status::Status;
use super::subject::Subject;
use super::topic::{About, Column, Topic, Unit::Bytes};
use crate::host::wiring::Wiring;
use anyhow::{bail, Result};

pub const TOPIC: Topic = Topic {
    name: "xgmi",
    about: About::FabricLinks,
    columns: &[
        Column::new(
            "Outgoing Data",
            "outgoing_data",
            Bytes,
            "Data that a socket sends on an xGMI link",
        ),
        Column::new(
            "Incoming Data",
            "incoming_data",
            Bytes,
            "Data that a socket receives on an xGMI link",
        ),
    ],
    first_columns: 2,
    unit: ("GB", 1e9),
};

/// From one link's or channel's event select to the next one's.
pub const STEP: u64 = 0x40;

struct Events {
    links: u8,
    /// The select of link 0.
    first: u64,
    /// For outgoing data and, if there is one, for incoming.
    umasks: &'static [u64],
    bytes: f64,
}

fn events(wiring: &Wiring) -> Option<Events> {
    let (links, first, umasks, bytes): (_, _, &[_], _) = match wiring.zen? {
        "ZEN2" | "ZEN3" => (4, 0x7c7, &[0x02], 32.0),
        "ZEN4" => (8, 0xb5f, &[0xf3e], 64.0),
        "ZEN5" => (6, 0xd5f, &[0xf3e, 0xf3f], 64.0),
        _ => return None,
    };
    Some(Events {
        links,
        first,
        umasks,
        bytes,
    })
}

/// Why there is nothing to measure, if there is not.
pub fn obstacle(wiring: &Wiring) -> Option<&'static str> {
    match (wiring.zen, events(wiring)) {
        (None, _) => Some("xGMI links are AMD's; a Xeon's are in rpmu iostat upi"),
        (_, None) => {
            Some("the events for this CPU's links are not known, only those of Zen 2 to Zen 5")
        }
        _ if wiring.placement.sockets.count < 2 => {
            Some("there are no links: only one socket is online")
        }
        _ => None,
    }
}

pub fn table(wiring: &Wiring, meters: &mut Meters<'_>) -> Result<Table> {
    let (None, Some(events), Some(fabric)) =
        (obstacle(wiring), events(wiring), &wiring.memory.fabric)
    else {
        bail!("{}", obstacle(wiring).unwrap_or("there is no PMU amd_df"));
    };
    let mut rows = Vec::new();
    for socket in wiring.placement.sockets.all() {
        for link in 0..events.links {
            let select = events.first + STEP * u64::from(link);
            let both: Vec<_> = events.umasks.iter().map(|&umask| (select, umask)).collect();
            let terms = meters.terms(fabric, socket, &both, events.bytes)?;
            let bytes = |term: Option<&Term>| {
                term.map_or(Figure::Unknown, |&term| Figure::Bytes(vec![term]))
            };
            let figures = vec![bytes(terms.first()), bytes(terms.get(1))];
            rows.push(Row::new(
                Subject::FabricLink { socket, link },
                Status::Ok,
                Some(terms[0].meter),
                figures,
            ));
        }
    }
    Ok(Table::new(&TOPIC, rows))
}
