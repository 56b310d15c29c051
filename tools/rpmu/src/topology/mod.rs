// SPDX-License-Identifier: GPL-2.0

//! `rpmu topology`

mod measure;

use crate::cli::{self, Format};
use crate::host::wiring::{Link, State, Wiring};
use crate::host::{kept, Sysfs};
use crate::host::{kept::Lead, pmu::Socket};
use crate::output::{print_and_exit_with, warn};
use crate::table::{self, Row};
use anyhow::{ensure, Result};
use measure::Measurement;
use serde::Serialize;
use std::collections::VecDeque;
use std::process::ExitCode;

#[derive(Serialize)]
struct Checked<'a> {
    #[serde(flatten)]
    link: &'a Link,
    /// How its far end contradicts it.
    problem: Option<String>,
    /// How the traffic that has just been sent contradicts the driver.
    #[serde(skip_serializing_if = "Option::is_none")]
    contradiction: Option<String>,
}

fn contradiction(link: &Link, measurement: &Measurement) -> Option<String> {
    let lead = link.lead_in(&measurement.leads);
    let is_told = |far: Socket| {
        let pair = [link.end.socket.min(far), link.end.socket.max(far)];
        measurement
            .untold
            .iter()
            .all(|untold| untold.sockets != pair)
    };
    let found = match (link.peer, lead) {
        (Some(peer), Some(lead)) if lead.peer_socket != peer.socket => {
            format!("it carries the traffic to Socket {}", lead.peer_socket)
        }
        (
            Some(peer),
            Some(&Lead {
                peer_link: Some(far),
                ..
            }),
        ) if far != peer.link => format!("its traffic arrives on link {far}"),
        (Some(peer), None) if is_told(peer.socket) => {
            "it carries none of the traffic to there".to_owned()
        }
        (None, Some(_)) if link.state == State::Down => "the driver has it for down".to_owned(),
        _ => return None,
    };
    Some(format!("{link}, but {found}"))
}

impl Checked<'_> {
    /// The far socket, unless something contradicts it.
    fn agreed(&self) -> Option<Socket> {
        self.link
            .far_socket()
            .filter(|_| self.problem.is_none() && self.contradiction.is_none())
    }
}

#[derive(Serialize)]
struct Topology<'a> {
    sockets: Vec<Socket>,
    /// From each socket to each, unless there is no path.
    hops: Vec<Vec<Option<u32>>>,
    links: Vec<Checked<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    measurement: Option<Measurement>,
}

fn hops_from(start: Socket, count: usize, links: &[Checked<'_>]) -> Vec<Option<u32>> {
    let (mut hops, mut queue) = (vec![None; count], VecDeque::from([(start, 0)]));
    while let Some((socket, distance)) = queue.pop_front() {
        if let Some(unseen @ None) = hops.get_mut(usize::from(socket)) {
            *unseen = Some(distance);
            // Both ways, since only one end of a link may be visible.
            let ends = links
                .iter()
                .filter_map(|checked| Some([checked.link.end.socket, checked.agreed()?]));
            let from_here = ends
                .flat_map(|[a, b]| [(a, b), (b, a)])
                .filter(|(near, _)| *near == socket);
            queue.extend(from_here.map(|(_, far)| (far, distance + 1)));
        }
    }
    hops
}

impl<'a> Topology<'a> {
    fn new(wiring: &'a Wiring, measurement: Option<Measurement>) -> Self {
        let check = |link: &'a Link| Checked {
            link,
            problem: link.problem(&wiring.links),
            contradiction: measurement
                .as_ref()
                .and_then(|own| contradiction(link, own)),
        };
        let links: Vec<_> = wiring.links.iter().map(check).collect();
        let sockets: Vec<_> = wiring.placement.sockets.all().collect();
        let hops = sockets
            .iter()
            .map(|&from| hops_from(from, sockets.len(), &links));
        Self {
            hops: hops.collect(),
            sockets,
            links,
            measurement,
        }
    }

    fn matrix(&self, no_path: &str) -> Vec<Row> {
        let name = |socket: &Socket| format!("Socket {socket}");
        let header = ["Hops".to_owned()]
            .into_iter()
            .chain(self.sockets.iter().map(name));
        let rows = self.sockets.iter().zip(&self.hops).map(|(socket, hops)| {
            let cells = hops
                .iter()
                .map(|hops| hops.map_or(no_path.to_owned(), |hops| hops.to_string()));
            [name(socket)].into_iter().chain(cells).collect()
        });
        [header.collect()].into_iter().chain(rows).collect()
    }

    fn problems(&self) -> impl Iterator<Item = String> + '_ {
        let problems = self
            .links
            .iter()
            .filter_map(|checked| checked.problem.as_ref());
        problems.map(|problem| format!("The two ends disagree: {problem}"))
    }

    fn status(&self) -> u8 {
        match &self.measurement {
            _ if self
                .links
                .iter()
                .any(|checked| checked.contradiction.is_some()) =>
            {
                3
            }
            Some(measurement) if !measurement.untold.is_empty() => 4,
            _ => 0,
        }
    }

    /// What has been measured, and what could not be.
    fn findings(&self) -> Vec<String> {
        let Some(measurement) = &self.measurement else {
            return Vec::new();
        };
        let pairs = self.sockets.len() * self.sockets.len().saturating_sub(1) / 2;
        let (told, indirect) = (pairs - measurement.untold.len(), measurement.indirect.len());
        let mut notes = vec![format!("Measured {told} of {pairs} pairs of sockets: {} joined by links, {indirect} through other sockets.", told - indirect)];
        notes.extend(measurement.untold.iter().map(|untold| {
            let [first, second] = untold.sockets;
            format!(
                "Cannot tell Socket {first} and Socket {second}: {}.",
                untold.reason
            )
        }));
        let links = || self.links.iter().map(|checked| checked.link);
        if links().any(|link| link.peer.is_none() && link.measured_socket.is_some()) {
            notes.push(
                "Traffic cannot tell which of several links between two sockets meets which."
                    .to_owned(),
            );
        }
        if links().any(|link| link.far_socket().is_none() && link.state != State::Down) {
            notes.push("A link that is unknown has carried none of what was measured, and may be down or absent.".to_owned());
        }
        let contradictions = self
            .links
            .iter()
            .filter_map(|checked| checked.contradiction.as_ref());
        notes
            .extend(contradictions.map(|own| format!("The traffic contradicts the driver: {own}")));
        notes
    }

    fn text(&self) -> String {
        let loose = self.links.iter().filter(|checked| {
            checked.link.peer.is_none() || checked.link.measured_socket.is_some()
        });
        let has_gap = self.hops.iter().flatten().any(Option::is_none);
        let notes =
            loose
                .map(|checked| checked.link.to_string())
                .chain(self.problems())
                .chain(self.findings())
                .chain(has_gap.then(|| {
                    "A - means that no path is visible, not that there is none.".to_owned()
                }));
        let notes: String = notes.map(|note| note + "\n").collect();
        let gap = if notes.is_empty() { "" } else { "\n" };
        table::text(&self.matrix("-"), |column| column != 0) + gap + &notes
    }

    /// Only numbers go into it, so nothing needs quoting.
    fn dot(&self) -> String {
        let nodes = self
            .sockets
            .iter()
            .map(|n| format!("    s{n} [label=\"Socket {n}\"];\n"));
        let edges = self.links.iter().filter_map(|checked| {
            let near = checked.link.end;
            let Some(far) = checked.link.peer else {
                // One of several links, which the lower socket draws.
                let far = checked.agreed().filter(|&far| far > near.socket)?;
                return Some(format!(
                    "    s{} -- s{far} [taillabel=\"{}\"];\n",
                    near.socket, near.link
                ));
            };
            let style = match checked.agreed() {
                Some(_)
                    if far.socket < near.socket
                        && self.links.iter().any(|back| back.link.peer == Some(near)) =>
                {
                    return None
                }
                Some(_) => "",
                None => ", color=red, style=dashed, dir=forward, label=\"ends disagree\"",
            };
            Some(format!(
                "    s{} -- s{} [taillabel=\"{}\", headlabel=\"{}\"{style}];\n",
                near.socket, far.socket, near.link, far.link
            ))
        });
        let body: String = nodes.chain(edges).collect();
        format!("graph upi {{\n    layout=circo;\n    node [shape=box];\n    edge [labeldistance=1.8];\n{body}}}\n")
    }
}

pub fn run(sysfs: &Sysfs, options: &cli::Topology) -> Result<ExitCode> {
    Wiring::need_xeon(sysfs)?;
    let mut wiring = if options.measure {
        Wiring::of_driver(sysfs)?
    } else {
        Wiring::read(sysfs)?
    };
    if wiring.placement.sockets.count > 1 {
        wiring.need_links()?;
        ensure!(
            options.measure || wiring.links.iter().any(|link| link.state != State::Unknown),
            "the driver does not say where the links lead: the UPI PMUs have no die files, as on Cooper Lake, Granite Rapids and above eight sockets; rpmu topology --measure finds out"
        );
    }
    options.keep.then(kept::prepare).transpose()?;
    let measurement = options
        .measure
        .then(|| Measurement::take(sysfs, &wiring))
        .transpose()?;
    if let Some(measurement) = &measurement {
        wiring
            .links
            .iter_mut()
            .for_each(|link| link.learn(&measurement.leads));
    }
    let topology = Topology::new(&wiring, measurement);
    let status = topology.status();
    match topology.measurement.as_ref().filter(|_| options.keep) {
        Some(measurement) if status == 0 => kept::store(sysfs, measurement.leads.clone())?,
        Some(_) => {
            warn("nothing is kept, since the measurement is incomplete or contradicts the driver")
        }
        None => {}
    }
    let format = options.output.format();
    if options.dot || format == Format::Csv {
        topology
            .problems()
            .filter(|_| !options.dot)
            .chain(topology.findings())
            .for_each(warn);
    }
    let text = match format {
        _ if options.dot => topology.dot(),
        Format::Text => topology.text(),
        Format::Json => table::json(&topology)?,
        Format::Csv => table::csv(&topology.matrix(""))?,
    };
    print_and_exit_with(text, status)
}
