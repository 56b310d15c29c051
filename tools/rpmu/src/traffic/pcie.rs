// SPDX-License-Identifier: GPL-2.0

//! The rows of the PCIe root ports: what flows each way, and how full that makes the link.
//!
//! A stack's four programmable counters cannot serve all of its ports at once. So as far as can be,
//! these are read from the free-running counters, of which each port has its own.

use super::iio::{self, Flow};
use super::meters::Meters;
use super::parts::{self, Part};
use super::row::{About, Column, Figure, Row, Term, Topic, Unit::*};
use crate::host::devices::Speed;
use crate::host::pci::Address;
use crate::host::pmu::Pmu;
use crate::host::support::Uncore;
use crate::host::wiring::Wiring;
use anyhow::Result;
use std::collections::HashMap;

pub const TOPIC: Topic = Topic {
    name: "pcie",
    about: About::Ports,
    columns: &[
        Column::new(
            "To Device",
            "to_device",
            Bytes,
            "Data that a PCIe port sends to its devices",
        ),
        Column::new(
            "From Device",
            "from_device",
            Bytes,
            "Data that a PCIe port receives from its devices",
        ),
        Column::new(
            "To",
            "to_device_utilisation",
            Utilisation,
            "The share of a PCIe link's speed that data to its devices takes",
        ),
        Column::new(
            "From",
            "from_device_utilisation",
            Utilisation,
            "The share of a PCIe link's speed that data from its devices takes",
        ),
    ],
    first_columns: 4,
    unit: ("GB", 1e9),
};

/// The seconds in which a port at full speed can wrap one of Skylake's 36-bit counters.
/// `intel_uncore` looks only once a minute.
const SKYLAKE_WRAP: f64 = 17.0;

/// The terms for the bytes to a part's devices, and for those from them.
type Directions = [Vec<Term>; 2];

fn programmable(wiring: &Wiring, meters: &mut Meters<'_>, part: &Part<'_>) -> Result<Directions> {
    let terms = iio::count_flows(wiring, meters, part)?;
    let directions = [
        [Flow::InboundRead, Flow::OutboundWrite],
        [Flow::InboundWrite, Flow::OutboundRead],
    ];
    Ok(directions.map(|flows| flows.map(|flow| terms[flow as usize]).into()))
}

fn free_running(
    generation: Uncore,
    pmu: &Pmu,
    meters: &mut Meters<'_>,
    part: &Part<'_>,
) -> Result<Directions> {
    const FIRST_IN: u64 = 0x20;
    let (first_out, factor) = match generation {
        Uncore::Skx => (Some(0x24), 4.0),
        // Ice Lake has no outbound counters, and the step of later ones follows the request's size.
        Uncore::Icx | Uncore::Spr | Uncore::Gnr => (None, 32.0),
        Uncore::Dmr => (Some(0x30), 4.0),
    };
    let channels: Vec<u64> = (0..8)
        .filter(|channel| (part.channels >> channel) & 1 != 0)
        .collect();
    let umasks = [FIRST_IN]
        .into_iter()
        .chain(first_out)
        .flat_map(|first| channels.iter().map(move |channel| first + channel));
    let events: Vec<_> = umasks
        .map(|umask| vec![("event", 0xff), ("umask", umask)])
        .collect();
    let meter = meters.add(pmu, part.stack.socket, &events)?;
    let mut from: Vec<_> = (0..events.len())
        .map(|event| Term {
            meter,
            event,
            factor,
        })
        .collect();
    let to = match first_out {
        Some(_) => from.split_off(channels.len()),
        // One counter of each pair, so that two ports can have them at once.
        None => iio::count(
            meters,
            part,
            &[(iio::OF_CPU, iio::READ), (iio::BY_CPU, iio::WRITE)],
        )?,
    };
    Ok([to, from])
}

/// `names` has what to call each device.
pub fn rows(
    wiring: &Wiring,
    meters: &mut Meters<'_>,
    wanted: &[Address],
    names: &HashMap<String, String>,
) -> Result<Vec<Row>> {
    let of_part = |mut part: Part<'_>| {
        let pmu = wiring
            .free_running
            .iter()
            .find(|pmu| pmu.number == part.stack.pmu.number);
        let own = wiring
            .generation
            .zip(pmu)
            .filter(|_| part.port.root_port.is_some());
        let [to, from] = match own {
            Some((generation, pmu)) => free_running(generation, pmu, meters, &part)?,
            None => programmable(wiring, meters, &part)?,
        };
        for device in &mut part.port.devices {
            device.name = names.get(&device.address).cloned();
        }
        let link = part
            .root_port
            .map(|port| (port.directory.clone(), Speed::read(&port.directory)));
        let first = from[0];
        let figures = vec![
            Figure::Bytes(to.clone()),
            Figure::Bytes(from.clone()),
            Figure::OfLink(to),
            Figure::OfLink(from),
        ];
        let mut row = Row {
            link,
            ..iio::row(wiring, part, first, figures)
        };
        if own.is_some_and(|(generation, pmu)| generation == Uncore::Skx && !pmu.is_ours()) {
            row.longest = SKYLAKE_WRAP;
        }
        Ok(row)
    };
    parts::select(wiring, wanted, true)?
        .into_iter()
        .map(of_part)
        .collect()
}
