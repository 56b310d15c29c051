// SPDX-License-Identifier: GPL-2.0

//! `rpmu topology`

use crate::cli::{self, Format};
use crate::host::pmu::Socket;
use crate::host::wiring::{End, Link, State, Wiring};
use crate::host::Sysfs;
use crate::table::{self, Row};
use anyhow::{ensure, Result};
use serde::Serialize;
use std::collections::VecDeque;

#[derive(Serialize)]
struct Checked<'a> {
    #[serde(flatten)]
    link: &'a Link,
    /// How its far end contradicts it.
    problem: Option<String>,
}

impl Checked<'_> {
    /// The far end, unless that contradicts it.
    fn agreed(&self) -> Option<End> {
        self.link.peer.filter(|_| self.problem.is_none())
    }
}

#[derive(Serialize)]
struct Topology<'a> {
    sockets: Vec<Socket>,
    /// From each socket to each, unless there is no path.
    hops: Vec<Vec<Option<u32>>>,
    links: Vec<Checked<'a>>,
}

fn hops_from(start: Socket, count: usize, links: &[Checked<'_>]) -> Vec<Option<u32>> {
    let (mut hops, mut queue) = (vec![None; count], VecDeque::from([(start, 0)]));
    while let Some((socket, distance)) = queue.pop_front() {
        if let Some(unseen @ None) = hops.get_mut(usize::from(socket)) {
            *unseen = Some(distance);
            // Both ways, since only one end of a link may be visible.
            let ends = links
                .iter()
                .filter_map(|checked| Some([checked.link.end, checked.agreed()?]));
            let from_here = ends
                .flat_map(|[a, b]| [(a, b), (b, a)])
                .filter(|(near, _)| near.socket == socket);
            queue.extend(from_here.map(|(_, far)| (far.socket, distance + 1)));
        }
    }
    hops
}

impl<'a> Topology<'a> {
    fn new(wiring: &'a Wiring) -> Self {
        let check = |link: &'a Link| Checked {
            link,
            problem: link.problem(&wiring.links),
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

    fn text(&self) -> String {
        let loose = self
            .links
            .iter()
            .filter(|checked| checked.link.peer.is_none());
        let has_gap = self.hops.iter().flatten().any(Option::is_none);
        let notes =
            loose
                .map(|checked| checked.link.to_string())
                .chain(self.problems())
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
            let (near, far) = (checked.link.end, checked.link.peer?);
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

pub fn render(sysfs: &Sysfs, options: &cli::Topology) -> Result<String> {
    let wiring = Wiring::of_xeon(sysfs)?;
    if wiring.placement.sockets.count > 1 {
        wiring.need_links()?;
        ensure!(
            wiring.links.iter().any(|link| link.state != State::Unknown),
            "the driver does not say where the links lead: the UPI PMUs have no die files, as on Cooper Lake, Granite Rapids and above eight sockets"
        );
    }
    let topology = Topology::new(&wiring);
    match options.output.format() {
        _ if options.dot => Ok(topology.dot()),
        Format::Text => Ok(topology.text()),
        Format::Json => table::json(&topology),
        Format::Csv => {
            topology.problems().for_each(crate::output::warn);
            table::csv(&topology.matrix(""))
        }
    }
}
