// SPDX-License-Identifier: GPL-2.0

//! Finds where the links lead, by writing from each socket to the memory of each other.
//!
//! Two sockets are neighbours if the data leaves the one and reaches the other, and no third passes it on.

use crate::host::affinity::{allow_all, pin};
use crate::host::kept::Lead;
use crate::host::pmu::Socket;
use crate::host::wiring::{End, State, Wiring};
use crate::host::Sysfs;
use crate::probe::{is_all, Buffer, Probe, UNSTEADY};
use crate::traffic::{row::Term, upi, Meters};
use anyhow::{bail, ensure, Context, Result};
use serde::Serialize;

/// A link that has this share of a copy carries it. One of six parallel links has more.
const CARRIES: f64 = 0.1;

#[derive(Serialize)]
pub struct Untold {
    pub sockets: [Socket; 2],
    pub reason: String,
}

#[derive(Default, Serialize)]
pub struct Measurement {
    #[serde(skip)]
    pub leads: Vec<Lead>,
    /// Pairs whose traffic goes through a third socket.
    pub indirect: Vec<[Socket; 2]>,
    pub untold: Vec<Untold>,
}

/// The links at both sockets that join them, which are none if they are not neighbours. `shares` has what each of the
/// `ends` sends and receives.
fn joining(ends: &[End], shares: &[f64], [from, to]: [Socket; 2]) -> Result<[Vec<u8>; 2]> {
    let all = || ends.iter().zip(shares.chunks(2));
    let carriers = |socket, way: usize| {
        let own = all().filter(move |(end, both)| end.socket == socket && both[way] >= CARRIES);
        own.map(move |(end, both)| (end.link, both[way]))
    };
    let [sent, received] = [(from, 0), (to, 1)]
        .map(|(socket, way)| carriers(socket, way).map(|own| own.1).sum::<f64>());
    let [sent_percent, received_percent] = [sent, received].map(|share| 100.0 * share.abs());
    ensure!(
        is_all(sent) && is_all(received),
        "{sent_percent:.0}% of the traffic is seen to leave, and {received_percent:.0}% to arrive"
    );
    let of_others = all().filter(|(end, _)| ![from, to].contains(&end.socket));
    match of_others
        .map(|(_, both)| both[0])
        .filter(|&share| share >= CARRIES)
        .sum::<f64>()
    {
        ..CARRIES => Ok([(from, 0), (to, 1)]
            .map(|(socket, way)| carriers(socket, way).map(|own| own.0).collect())),
        0.9.. => Ok(Default::default()),
        part => bail!(
            "{:.0}% of the traffic goes through other sockets, and the rest does not",
            100.0 * part
        ),
    }
}

struct Survey<'a> {
    wiring: &'a Wiring,
    probe: Probe<'a>,
    ends: Vec<End>,
    /// Two for each end.
    sums: Vec<Vec<Term>>,
}

impl Survey<'_> {
    fn links_between(&mut self, pair: [Socket; 2]) -> Result<[Vec<u8>; 2]> {
        let placement = &self.wiring.placement;
        let [from, to] = pair.map(|socket| {
            placement
                .cpu_of(socket)
                .with_context(|| format!("socket {socket} has no CPU online"))
        });
        let (from, mut buffer) = (from?, Buffer::near(to?)?);
        pin(from)?;
        let make_sense = |shares: &[f64]| joining(&self.ends, shares, pair).is_ok();
        let shares = self
            .probe
            .shares(&self.sums, &mut || Ok(buffer.write()), &make_sense)?;
        let links = joining(&self.ends, &shares.context(UNSTEADY)?, pair)?;
        let is_unseen = |end: End| !pair.contains(&end.socket) && !self.ends.contains(&end);
        let up = self
            .wiring
            .links
            .iter()
            .filter(|link| link.state != State::Down);
        match up.map(|link| link.end).find(|&end| is_unseen(end)) {
            Some(end) if !links[0].is_empty() => {
                bail!("{end} cannot be counted, and may pass the traffic on")
            }
            _ => Ok(links),
        }
    }
}

impl Measurement {
    fn add(&mut self, pair: [Socket; 2], links: &[Vec<u8>; 2]) {
        if links[0].is_empty() {
            self.indirect
                .push([pair[0].min(pair[1]), pair[0].max(pair[1])]);
        }
        for (near, far) in [(0, 1), (1, 0)] {
            self.leads.extend(links[near].iter().map(|&link| Lead {
                socket: pair[near],
                link,
                peer_socket: pair[far],
                peer_link: (links[near].len() == 1 && links[far].len() == 1).then(|| links[far][0]),
            }));
        }
    }

    pub fn take(sysfs: &Sysfs, wiring: &Wiring) -> Result<Self> {
        ensure!(
            !upi::is_miscounted(wiring),
            "intel_uncore counts link 0 for every link here; rpmu doctor tells how to replace it"
        );
        allow_all()?;
        crate::workload::allow_many_files()?;
        let probe = Probe::new(Meters::new(sysfs, &wiring.placement));
        let mut survey = Survey {
            wiring,
            probe,
            ends: Vec::new(),
            sums: Vec::new(),
        };
        for link in &wiring.links {
            if let Some([sent, received]) = survey.probe.add_link(wiring, link.end)? {
                survey.ends.push(link.end);
                survey.sums.extend([vec![sent], vec![received]]);
            }
        }

        let (mut this, sockets) = (Self::default(), &wiring.placement.sockets);
        for (first, second) in sockets.all().flat_map(|first| {
            sockets
                .all()
                .filter(move |&own| own > first)
                .map(move |own| (first, own))
        }) {
            // One of the two may have no memory.
            let has_memory = wiring
                .placement
                .cpu_of(second)
                .is_some_and(|cpu| Buffer::near(cpu).is_ok());
            let pair = if has_memory {
                [first, second]
            } else {
                [second, first]
            };
            match survey.links_between(pair) {
                Ok(links) => this.add(pair, &links),
                Err(why) => this.untold.push(Untold {
                    sockets: [first, second],
                    reason: format!("{why:#}"),
                }),
            }
        }
        Ok(this)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// From socket 0 to socket 1, of three with two links each.
    fn verdict(shares: [f64; 12]) -> Result<[Vec<u8>; 2], String> {
        let ends = Vec::from_iter((0..6).map(|n| End {
            socket: n / 2,
            link: n % 2,
        }));
        joining(&ends, &shares, [0, 1]).map_err(|error| error.to_string())
    }

    #[test]
    fn only_traffic_that_takes_one_way_or_the_other_tells_anything() {
        let direct = [0.02, 0.0, 1.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0];
        assert_eq!(verdict(direct), Ok([vec![1], vec![0]]));
        let indirect = [1.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 1.0, 0.0, 1.0, 1.0, 0.0];
        assert_eq!(verdict(indirect), Ok([vec![], vec![]]));
        let split = [0.5, 0.0, 0.5, 0.0, 0.0, 0.5, 0.0, 0.5, 0.0, 0.5, 0.5, 0.0];
        assert!(verdict(split)
            .unwrap_err()
            .starts_with("50% of the traffic goes through"));
        assert_eq!(
            verdict([0.0; 12]).unwrap_err(),
            "0% of the traffic is seen to leave, and 0% to arrive"
        );
    }
}
