// SPDX-License-Identifier: GPL-2.0

//! The checks of a Xeon's UPI links.

use super::outcome::{judge, Checked};
use crate::host::wiring::{Link, State, Wiring};
use crate::host::{affinity::pin, Sysfs};
use crate::probe::{is_all, Buffer, Probe, UNSTEADY};
use crate::traffic::Meters;
use anyhow::{Context, Result};

pub fn wiring(wiring: &Wiring) -> Checked {
    let known = wiring
        .links
        .iter()
        .filter(|link| link.peer.is_some())
        .count();
    match wiring
        .links
        .iter()
        .find_map(|link| link.problem(&wiring.links))
    {
        Some(problem) => judge(false, problem),
        None if known == 0 => Ok(None),
        None => judge(
            true,
            format!("none of {known} ends contradicts its far end"),
        ),
    }
}

/// The share of a copy from one CPU to the memory of another that some links carry.
fn share(sysfs: &Sysfs, wiring: &Wiring, links: &[&Link], [from, to]: [u16; 2]) -> Result<f64> {
    let (mut probe, mut sent) = (
        Probe::new(Meters::new(sysfs, &wiring.placement)),
        Vec::new(),
    );
    for link in links {
        sent.extend(probe.add_link(wiring, link.end)?.map(|[out, _]| out));
    }
    let mut remote = Buffer::near(to)?;
    pin(from)?;
    let shares = probe.shares(&[sent], &mut || Ok(remote.write()), &|own| is_all(own[0]))?;
    Ok(shares.context(UNSTEADY)?[0])
}

/// A copy to each neighbour must leave on the links that are said to lead there. Where the far ends
/// are unknown, a copy to the next socket must leave on any.
pub fn traffic(sysfs: &Sysfs, wiring: &Wiring) -> Checked {
    let sockets: Vec<_> = wiring
        .placement
        .sockets
        .all()
        .filter_map(|socket| Some((socket, wiring.placement.cpu_of(socket)?)))
        .collect();
    let mut shares = Vec::new();
    for (position, &(near, from)) in sockets.iter().enumerate() {
        let counts = |link: &&Link| {
            link.end.socket == near
                && link.state != State::Down
                && wiring.pmu_at(link.end).is_some()
        };
        let own: Vec<_> = wiring.links.iter().filter(counts).collect();
        let is_known = own.iter().all(|link| link.far_socket().is_some());
        let next = sockets[(position + 1) % sockets.len()].0;
        for &(far, to) in sockets.iter().filter(|(far, _)| *far != near) {
            let leads_there = |link: &&Link| match is_known {
                true => link.far_socket() == Some(far),
                false => far == next,
            };
            let links: Vec<_> = own.iter().copied().filter(leads_there).collect();
            if links.is_empty() {
                continue;
            }
            let share = share(sysfs, wiring, &links, [from, to])?;
            let percent = 100.0 * share;
            if !is_all(share) {
                return judge(
                    false,
                    format!("the links from socket {near} to {far} carry {percent:.0}% of a copy"),
                );
            }
            shares.push(percent);
        }
    }
    shares.sort_by(f64::total_cmp);
    match (shares.first(), shares.last()) {
        (Some(least), Some(most)) => judge(
            true,
            format!(
                "the right links carry {least:.0}% to {most:.0}% of {} remote copies",
                shares.len()
            ),
        ),
        _ => Ok(None),
    }
}
