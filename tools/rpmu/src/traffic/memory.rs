// SPDX-License-Identifier: GPL-2.0

//! The rows of the memory channels, and one for each socket with the share that is remote.

use super::meters::Meters;
use super::row::{About, Column, Figure, Row, Term, Topic, Unit::*};
use super::status::Status;
use super::subject::Subject;
use super::xgmi::STEP;
use crate::host::pmu::{Pmu, Socket};
use crate::host::support::Uncore;
use crate::host::wiring::Wiring;
use anyhow::{bail, ensure, Result};

pub const TOPIC: Topic = Topic {
    name: "memory",
    about: About::Channels,
    columns: &[
        Column::new(
            "Read",
            "read",
            Bytes,
            "Data that is read from a memory channel",
        ),
        Column::new(
            "Write",
            "write",
            Bytes,
            "Data that is written to a memory channel",
        ),
        Column::new(
            "Total",
            "total",
            AllBytes,
            "Data that is read from or written to a memory channel",
        ),
        Column::new(
            "Remote",
            "remote",
            Share,
            "The share of the traffic of a socket's memory that other sockets ask for",
        ),
    ],
    first_columns: 4,
    unit: ("GB", 1e9),
};

/// Every event here counts cache lines.
const LINE: f64 = 64.0;

/// An event select and its unit mask.
type Code = (u64, u64);

/// A home agent's reads and writes, by whether they come from its own socket.
const LOCAL_REQUESTS: Code = (0x50, 0x05);
const REMOTE_REQUESTS: Code = (0x50, 0x0a);

/// The CAS commands of AMD's memory controllers.
const UMC_READS: Code = (0x0a, 1);
const UMC_WRITES: Code = (0x0a, 2);

/// On Zen 4's fabric, what other sockets' cores read and write on channel 0.
const ZEN4_REMOTE: [Code; 2] = [(0x1f, 0xbfe), (0x1f, 0xbff)];
const ZEN4_CHANNELS: u64 = 12;
/// On the fabric of Zen 2 and Zen 3, the reads and writes of channel 0 together.
const ZEN2_TRAFFIC: Code = (0x07, 0x38);
const ZEN2_CHANNELS: u8 = 8;

struct Channel<'a> {
    number: u8,
    pmu: &'a Pmu,
    /// The reads, and then the writes.
    terms: Vec<Term>,
    /// How many of those are reads, if the two can be told apart.
    reads: Option<usize>,
}

/// Why there is nothing to measure, if there is not.
pub fn obstacle(wiring: &Wiring) -> Option<&'static str> {
    match wiring.zen {
        _ if wiring.generation == Some(Uncore::Dmr) => Some("nothing public tells the events for memory traffic on Diamond Rapids"),
        _ if !wiring.memory.channels.is_empty() => None,
        Some("ZEN2" | "ZEN3") => None,
        Some(_) => Some("there is no PMU amd_umc_0, and amd_df's events for memory are known only for Zen 2 and Zen 3"),
        None => Some("there is no PMU uncore_imc_0: the driver has found no memory controller, which firmware can hide"),
    }
}

fn channels<'a>(
    wiring: &'a Wiring,
    meters: &mut Meters<'_>,
    socket: Socket,
) -> Result<Vec<Channel<'a>>> {
    let mut channels = Vec::new();
    let mut add = |number, pmu, events: &[Code], reads| -> Result<()> {
        let terms = meters.terms(pmu, socket, events, LINE)?;
        channels.push(Channel {
            number,
            pmu,
            terms,
            reads,
        });
        Ok(())
    };
    match (&wiring.memory.fabric, &wiring.memory.channels[..]) {
        (Some(fabric), []) => {
            for number in 0..ZEN2_CHANNELS {
                add(
                    number,
                    fabric,
                    &[(ZEN2_TRAFFIC.0 + STEP * u64::from(number), ZEN2_TRAFFIC.1)],
                    None,
                )?;
            }
        }
        (Some(_), pmus) => {
            let is_here = |pmu: &&Pmu| wiring.placement.reader(&pmu.name, socket).is_some();
            for (number, pmu) in (0..=u8::MAX).zip(pmus.iter().filter(is_here)) {
                add(number, pmu, &[UMC_READS, UMC_WRITES], Some(1))?;
            }
        }
        (None, pmus) => {
            for pmu in pmus {
                let (reads, writes) = (
                    pmu.events("cas_count_read")?,
                    pmu.events("cas_count_write")?,
                );
                ensure!(
                    !reads.is_empty() && !writes.is_empty(),
                    "{} has no cas_count events",
                    pmu.name
                );
                add(
                    pmu.number,
                    pmu,
                    &[&reads[..], &writes].concat(),
                    Some(reads.len()),
                )?;
            }
        }
    }
    Ok(channels)
}

/// The reads, the writes and both, of some channels together.
fn bytes(channels: &[&Channel<'_>]) -> Vec<Figure> {
    let sum = |pick: &dyn for<'a> Fn(&'a Channel<'_>) -> Option<&'a [Term]>| {
        let terms: Option<Vec<_>> = channels.iter().map(|channel| pick(channel)).collect();
        terms.map_or(Figure::Unknown, |terms| Figure::Bytes(terms.concat()))
    };
    vec![
        sum(&|channel| Some(&channel.terms[..channel.reads?])),
        sum(&|channel| Some(&channel.terms[channel.reads?..])),
        sum(&|channel| Some(&channel.terms)),
    ]
}

fn remote(
    wiring: &Wiring,
    meters: &mut Meters<'_>,
    socket: Socket,
    channels: &[&Channel<'_>],
) -> Result<Figure> {
    let (mut remote, mut all) = (Vec::new(), Vec::new());
    match (&wiring.memory.fabric, wiring.zen) {
        _ if wiring.placement.sockets.count < 2 => {}
        (Some(fabric), Some("ZEN4")) => {
            for channel in 0..ZEN4_CHANNELS {
                let events = ZEN4_REMOTE.map(|(event, umask)| (event + STEP * channel, umask));
                remote.extend(meters.terms(fabric, socket, &events, LINE)?);
            }
            all.extend(channels.iter().flat_map(|channel| &channel.terms));
        }
        (Some(_), _) => {}
        // Addresses are spread evenly over the agents, so those that can be seen will do.
        (None, _) => {
            let is_here = |pmu: &&Pmu| wiring.placement.reader(&pmu.name, socket).is_some();
            for pmu in wiring.memory.home_agents.iter().filter(is_here) {
                let terms = meters.terms(pmu, socket, &[REMOTE_REQUESTS, LOCAL_REQUESTS], LINE)?;
                remote.push(terms[0]);
                all.extend(terms);
            }
        }
    }
    Ok(if all.is_empty() {
        Figure::Unknown
    } else {
        Figure::Ratio(remote, all)
    })
}

pub fn rows(wiring: &Wiring, meters: &mut Meters<'_>) -> Result<Vec<Row>> {
    if let Some(obstacle) = obstacle(wiring) {
        bail!("{obstacle}");
    }
    let mut rows = Vec::new();
    for socket in wiring.placement.sockets.all() {
        let channels = channels(wiring, meters, socket)?;
        rows.extend(channels.iter().map(|channel| {
            let subject = Subject::Channel {
                socket,
                channel: channel.number,
                pmu: channel.pmu.name.clone(),
            };
            let figures = bytes(&[channel])
                .into_iter()
                .chain([Figure::Unknown])
                .collect();
            Row {
                // The driver has three PMUs for each controller, and most have two channels.
                is_doubtful: wiring.generation == Some(Uncore::Icx) && channel.number % 3 == 2,
                ..Row::new(subject, Status::Ok, Some(channel.terms[0].meter), figures)
            }
        }));

        let is_seen =
            |channel: &&Channel<'_>| wiring.placement.reader(&channel.pmu.name, socket).is_some();
        let seen: Vec<_> = channels.iter().filter(is_seen).collect();
        let status = match seen.len() {
            0 if wiring.placement.sockets.is_online(socket) => Status::Hidden,
            0 => Status::Offline,
            some if some < channels.len() => Status::Partial,
            _ => Status::Ok,
        };
        let mut figures = bytes(&seen);
        figures.push(remote(wiring, meters, socket, &seen)?);
        let own = seen.first().map(|channel| channel.terms[0].meter);
        rows.push(Row::new(Subject::Total { socket }, status, own, figures));
    }
    Ok(rows)
}
