// SPDX-License-Identifier: GPL-2.0

//! The rows of the memory channels, and one for each socket.

// Each of these uses only those above it.
pub mod channels;

mod requests;

use super::meters::Meters;
use super::row::{Figure, Row, Sample, Table, Term, Value};
use super::status::Status;
use super::subject::Subject;
use super::topic::{About, Column, Topic, Unit::*};
use crate::host::support::Uncore;
use crate::host::wiring::Wiring;
use anyhow::{bail, Result};
use channels::Channel;
use requests::Requests;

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
        Column::new(
            "Local",
            "local_latency",
            Nanoseconds,
            "How long a core's read waits for local memory once it has missed the last cache",
        ),
        Column::new(
            "Remote",
            "remote_latency",
            Nanoseconds,
            "How long a core's read waits for remote memory once it has missed the last cache",
        ),
        Column::new(
            "DMA Miss",
            "dma_miss",
            Share,
            "The share of the reads and writes of a socket's devices that miss the last cache",
        ),
        Column::new(
            "Used",
            "utilisation",
            Utilisation,
            "The share of a memory channel's capacity that is used, or the mean of a socket's",
        ),
    ],
    first_columns: 4,
    unit: ("GB", 1e9),
};

const USED: usize = TOPIC.columns.len() - 1;

/// Why there is nothing to measure, if there is not.
pub fn obstacle(wiring: &Wiring) -> Option<&'static str> {
    match wiring.zen {
        _ if wiring.generation == Some(Uncore::Dmr) => Some("nothing public tells the events for memory traffic on Diamond Rapids"),
        _ if !wiring.memory.channels.is_empty() => None,
        Some(_) if wiring.memory.fabric.is_none() => Some("there is no PMU amd_df"),
        Some("ZEN2" | "ZEN3") => None,
        Some(_) => Some("there is no PMU amd_umc_0, and amd_df's events for memory are known only for Zen 2 and Zen 3"),
        None => Some("there is no PMU uncore_imc_0: the driver has found no memory controller, which firmware can hide"),
    }
}

/// The figures of some channels together.
fn figures(channels: &[&Channel], requests: Requests, used: Figure) -> Vec<Figure> {
    let sum = |pick: fn(&Channel) -> &[Term]| match Vec::from_iter(
        channels.iter().flat_map(|channel| pick(channel)).copied(),
    ) {
        none if none.is_empty() => Figure::Unknown,
        terms => Figure::Bytes(terms),
    };
    let [local, remote] = requests.latencies;
    vec![
        sum(|channel| &channel.reads),
        sum(|channel| &channel.writes),
        sum(|channel| &channel.all),
        requests.remote,
        local,
        remote,
        requests.dma_misses,
        used,
    ]
}

/// Gives each socket's row what is in doubt about its channels, and their mean utilisation. One that carries
/// nothing at all has no DIMM.
fn finish(samples: &mut [Sample]) {
    for of_socket in samples.split_inclusive_mut(|sample| sample.subject.is_total()) {
        let Some((total, channels)) = of_socket.split_last_mut() else {
            continue;
        };
        let measured = channels.iter().filter(|channel| channel.seconds.is_some());
        total.status = measured.fold(total.status, |worst, own| worst.max(own.status));
        let shares = Vec::from_iter(
            channels
                .iter()
                .filter_map(|own| Some(own.values[USED]?.rate)),
        );
        let in_use = shares.iter().filter(|&&share| share > 0.0).count();
        let mean = shares.iter().sum::<f64>() / in_use.max(1) as f64;
        total.values[USED] = (!shares.is_empty()).then_some(Value::both(mean));
    }
}

pub fn table(wiring: &Wiring, meters: &mut Meters<'_>) -> Result<Table> {
    if let Some(obstacle) = obstacle(wiring) {
        bail!("{obstacle}");
    }
    let mut rows = Vec::new();
    for socket in wiring.placement.sockets.all() {
        let channels = channels::of_socket(wiring, meters, socket)?;
        rows.extend(channels.iter().map(|channel| {
            let figures = figures(&[channel], Requests::UNKNOWN, channel.used.clone());
            Row {
                clock: channel.clock,
                is_doubtful: channel.is_doubtful,
                ..Row::new(
                    channel.subject.clone(),
                    channel.status,
                    Some(channel.all[0].meter),
                    figures,
                )
            }
        }));

        let seen = Vec::from_iter(channels.iter().filter(|channel| channel.is_seen));
        let status = match seen.len() {
            0 => Status::of_absent(wiring.placement.is_online(socket)),
            _ if channels.iter().any(Channel::is_missed) => Status::Partial,
            _ => Status::Ok,
        };
        let requests = requests::of_socket(wiring, meters, socket, &seen)?;
        let own = seen.first().map(|channel| channel.all[0].meter);
        rows.push(Row::new(
            Subject::Total { socket },
            status,
            own,
            figures(&seen, requests, Figure::Unknown),
        ));
    }
    Ok(Table::with(&TOPIC, rows, |samples| {
        finish(samples);
        Ok(())
    }))
}
