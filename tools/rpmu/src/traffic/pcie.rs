// SPDX-License-Identifier: GPL-2.0

//! The rows of the PCIe root ports: what flows each way, and how full that makes the link.
//!
//! A stack's four programmable counters cannot serve all of its ports at once. So as far as can be,
//! these are read from the free-running counters, of which each port has its own.

use super::iio::{self, BY_CPU, COMPLETION, DWORD, OF_CPU, PEER_READ, PEER_WRITE, READ, WRITE};
use super::meters::{Code, Meters};
use super::parts::{self, Part};
use super::row::{Figure, Row, Table, Term};
use super::status::Status;
use super::topic::{About, Column, Topic, Unit::*};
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

/// What devices read, of memory or of each other, and what is written to them. That is one counter of each
/// pair, so that two ports can have them at once.
const TO_DEVICE: [Code; 2] = [(OF_CPU, READ | PEER_READ), (BY_CPU, WRITE | PEER_WRITE)];

/// The terms for the bytes to a part's devices, and for those from them.
type Directions = [Vec<Term>; 2];

fn programmable(is_skylake: bool, meters: &mut Meters<'_>, part: &Part<'_>) -> Result<Directions> {
    // Later, the CPU's reads may be its answers to a device's.
    let from = match is_skylake {
        true => [(OF_CPU, WRITE | PEER_WRITE), (BY_CPU, READ | PEER_READ)],
        false => [
            (OF_CPU, WRITE | PEER_WRITE | COMPLETION),
            (BY_CPU, PEER_READ),
        ],
    };
    let terms = iio::count(meters, part, &[TO_DEVICE, from].concat(), DWORD)?;
    Ok([terms[..2].into(), terms[2..].into()])
}

fn free_running(
    is_skylake: bool,
    pmu: &Pmu,
    meters: &mut Meters<'_>,
    part: &Part<'_>,
) -> Result<Directions> {
    let each_port = |first: u64| {
        let ports = (0..8).filter(|port| (part.channels >> port) & 1 != 0);
        Vec::from_iter(ports.map(|port| (0xff, first + port)))
    };
    let (arriving, socket) = (each_port(0x20), part.stack.socket);
    if is_skylake {
        let mut from = meters.terms(
            pmu,
            socket,
            &[&arriving[..], &each_port(0x24)].concat(),
            DWORD,
        )?;
        return Ok([from.split_off(arriving.len()), from]);
    }
    // Ice Lake has no outbound counters, and the step of later ones follows the request's size.
    let from = meters.terms(pmu, socket, &arriving, 32.0)?;
    Ok([iio::count(meters, part, &TO_DEVICE, DWORD)?, from])
}

/// `names` has what to call each device.
pub fn table(
    wiring: &Wiring,
    meters: &mut Meters<'_>,
    wanted: &[Address],
    names: &HashMap<String, String>,
) -> Result<Table> {
    let is_skylake = wiring.generation == Some(Uncore::Skx);
    let of_part = |mut part: Part<'_>| {
        let mut free = wiring.free_running.iter();
        let own = free
            .find(|pmu| pmu.number == part.stack.pmu.number)
            .filter(|_| wiring.generation.is_some() && (!is_skylake || part.root_port.is_some()));
        let [to, from] = match own {
            Some(pmu) => free_running(is_skylake, pmu, meters, &part)?,
            None => programmable(is_skylake, meters, &part)?,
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
        match (own, is_skylake) {
            (Some(pmu), true) if !pmu.is_ours() => row.longest = SKYLAKE_WRAP,
            // Not every generation's list has the completions.
            (None, false) => row.status = row.status.max(Status::Assumed),
            _ => {}
        }
        Ok(row)
    };
    let parts = parts::select(wiring, wanted, true)?;
    Ok(Table::new(
        &TOPIC,
        parts.into_iter().map(of_part).collect::<Result<_>>()?,
    ))
}
