// SPDX-License-Identifier: GPL-2.0

//! What a socket knows of the requests for memory: who makes them, how long they wait, and whether the cache has
//! served them.

use super::channels::{Channel, LINE};
use crate::host::pmu::{Pmu, Socket};
use crate::host::support::Uncore;
use crate::host::wiring::Wiring;
use crate::traffic::meters::{Code, Meters};
use crate::traffic::row::{Figure, Term};
use crate::traffic::xgmi::STEP;
use anyhow::Result;

pub struct Requests {
    pub remote: Figure,
    /// Local, and remote.
    pub latencies: [Figure; 2],
    pub dma_misses: Figure,
}

impl Requests {
    pub const UNKNOWN: Self = Self {
        remote: Figure::Unknown,
        latencies: [Figure::Unknown, Figure::Unknown],
        dma_misses: Figure::Unknown,
    };
}

/// A home agent's reads and writes, by whether they come from its own socket.
const LOCAL_REQUESTS: Code = (0x50, 0x05);
const REMOTE_REQUESTS: Code = (0x50, 0x0a);

/// From Ice Lake on: the events for what enters its table of requests, and for what is in that.
const INSERTS: u64 = 0x35;
const OCCUPANCY: u64 = 0x36;
/// Their unit masks for a core's reads that have missed, by where the memory is.
const MISSES: [u64; 2] = [0xc816_fe01, 0xc817_7e01];
/// Those for a device's reads, whole writes and partial writes, and the bit that adds the hits.
const DMA_MISSES: [u64; 3] = [0xc8f3_fe04, 0xcc43_fe04, 0xcd43_fe04];
const HITS: u64 = 0x100;

/// The Xeons of E-cores. Intel lists no occupancy of their cores' local and remote reads.
const ATOMS: [(u32, u32); 2] = [(6, 0xaf), (6, 0xdd)];

/// On Zen 4's fabric, what other sockets' cores read and write on channel 0.
const ZEN4_REMOTE: [Code; 2] = [(0x1f, 0xbfe), (0x1f, 0xbff)];
const ZEN4_CHANNELS: u64 = 12;
/// The events of AMD's L3 for the time that some of its misses take, in units of 10 ns, and for their number.
const SAMPLED_MISSES: [u64; 2] = [0xac, 0xad];

/// Each event of some home agents, as the mean of those that count it.
struct Counted(Vec<(Code, Term)>);

impl Counted {
    fn mean(&self, code: Code) -> Option<Vec<Term>> {
        let own = Vec::from_iter(self.0.iter().filter(|own| own.0 == code).map(|own| own.1));
        let weighed = own.iter().map(|term| term.times(1.0 / own.len() as f64));
        (!own.is_empty()).then(|| weighed.collect())
    }

    fn sum(&self, codes: impl IntoIterator<Item = Code>) -> Option<Vec<Term>> {
        let means: Option<Vec<_>> = codes.into_iter().map(|code| self.mean(code)).collect();
        Some(means?.concat())
    }

    fn latency(&self, umask: u64, clock: Code) -> Option<Figure> {
        Some(Figure::Latency {
            occupancy: self.mean((OCCUPANCY, umask))?,
            requests: self.mean((INSERTS, umask))?,
            clock: self.0.iter().find(|own| own.0 == clock)?.1,
        })
    }
}

/// An agent has four counters, of which one counts occupancy. Addresses are spread evenly over the agents, so
/// they share the events out, and none has to take turns. With fewer than four, some figures are left out.
fn of_home_agents(wiring: &Wiring, meters: &mut Meters<'_>, socket: Socket) -> Result<Requests> {
    let has_others = wiring.placement.sockets.count > 1;
    let clock = (u64::from(wiring.generation != Some(Uncore::Icx)), 0);
    let origins: &[Code] = if has_others {
        &[REMOTE_REQUESTS, LOCAL_REQUESTS]
    } else {
        &[]
    };
    let has_latency = !wiring.model.is_some_and(|model| ATOMS.contains(&model));
    let [local, remote] = [(MISSES[0], true), (MISSES[1], has_others)].map(|(umask, is_there)| {
        let both = [(OCCUPANCY, umask), (INSERTS, umask)];
        Vec::from_iter(both.into_iter().filter(|_| is_there && has_latency))
    });
    let [reads, writes, partial] =
        DMA_MISSES.map(|umask| [(INSERTS, umask), (INSERTS, umask | HITS)]);
    let groups = match wiring.generation {
        Some(Uncore::Icx | Uncore::Spr | Uncore::Gnr) => vec![
            [&local, origins].concat(),
            [&remote[..], &[clock]].concat(),
            [reads, writes].concat(),
            [&partial, origins].concat(),
        ],
        _ => vec![origins.to_vec()],
    };

    let is_here = |pmu: &&Pmu| wiring.placement.counts(pmu, socket);
    let agents = wiring.memory.home_agents.iter().filter(is_here);
    let mut counted = Counted(Vec::new());
    for (pmu, events) in agents.zip(groups.iter().filter(|own| !own.is_empty()).cycle()) {
        let terms = meters.terms(pmu, socket, events, 1.0)?;
        counted.0.extend(events.iter().copied().zip(terms));
    }
    let share = |part: Option<_>, whole| {
        part.zip(whole)
            .map_or(Figure::Unknown, |(part, whole)| Figure::Ratio(part, whole))
    };
    let dma = |hits| counted.sum(DMA_MISSES.map(|umask| (INSERTS, umask | hits)));
    Ok(Requests {
        remote: share(
            counted.mean(REMOTE_REQUESTS),
            counted.sum([REMOTE_REQUESTS, LOCAL_REQUESTS]),
        ),
        latencies: MISSES.map(|umask| counted.latency(umask, clock).unwrap_or(Figure::Unknown)),
        dma_misses: share(dma(0), dma(HITS)),
    })
}

/// Local is the same NUMA node here, which may be less than the socket.
fn amd_latencies(wiring: &Wiring, meters: &mut Meters<'_>, socket: Socket) -> Result<[Figure; 2]> {
    let is_listed = matches!(wiring.zen, Some("ZEN4" | "ZEN5" | "ZEN6"));
    let Some(pmu) = wiring.memory.caches.as_ref().filter(|_| is_listed) else {
        return Ok(Requests::UNKNOWN.latencies);
    };
    let of_all_cores = [
        ("enallcores", 1),
        ("enallslices", 1),
        ("sliceid", 3),
        ("threadmask", 3),
    ];
    let fields = |event, umask| [&[("event", event), ("umask", umask)], &of_all_cores[..]].concat();
    let events = [1, 2]
        .map(|umask| SAMPLED_MISSES.map(|event| fields(event, umask)))
        .concat();
    let caches = 0..wiring.placement.readers_in(&pmu.name, socket).count();
    let groups = caches.map(|nth| meters.add(pmu, (socket, nth), events.clone(), 1.0));
    let groups = groups.collect::<Result<Vec<_>>>()?;
    let sum = |event: usize, factor| {
        groups
            .iter()
            .map(|terms| terms[event].times(factor))
            .collect()
    };
    Ok([0, 2].map(|first| Figure::Ratio(sum(first, 10.0), sum(first + 1, 1.0))))
}

/// `channels` are those of the socket that can be seen.
pub fn of_socket(
    wiring: &Wiring,
    meters: &mut Meters<'_>,
    socket: Socket,
    channels: &[&Channel],
) -> Result<Requests> {
    let Some(fabric) = &wiring.memory.fabric else {
        return of_home_agents(wiring, meters, socket);
    };
    let mut requests = Requests {
        latencies: amd_latencies(wiring, meters, socket)?,
        ..Requests::UNKNOWN
    };
    if wiring.zen == Some("ZEN4") && wiring.placement.sockets.count > 1 {
        let mut remote = Vec::new();
        for channel in 0..ZEN4_CHANNELS {
            let events = ZEN4_REMOTE.map(|(event, umask)| (event + STEP * channel, umask));
            remote.extend(meters.terms(fabric, socket, &events, LINE)?);
        }
        requests.remote = Figure::Ratio(
            remote,
            channels.iter().flat_map(|own| own.all.clone()).collect(),
        );
    }
    Ok(requests)
}
