// SPDX-License-Identifier: GPL-2.0

//! The checks of a Xeon's UPI links.

use super::loops::stream;
use super::outcome::{judge, Checked};
use crate::host::affinity::pin;
use crate::host::pmu::Socket;
use crate::host::wiring::{Link, State, Wiring};
use crate::traffic::group::{explain, Group};
use crate::traffic::upi::{BYTES_PER_SLOT, TX_DATA};
use anyhow::{Context, Result};
use memmap2::MmapMut;
use rpmu_abi::check;
use std::time::Instant;

const BUFFER: usize = 8 << 20;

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

fn cpu_of(wiring: &Wiring, socket: Socket) -> Option<u16> {
    let mut readers = wiring
        .upi
        .iter()
        .filter_map(|pmu| wiring.placement.reader(&pmu.name, socket));
    Some(readers.next()?.cpu)
}

/// Memory in a CPU's NUMA node, which balancing does not move.
fn memory_near(cpu: u16) -> Result<MmapMut> {
    pin(cpu)?;
    let (mut memory, mut node) = (MmapMut::map_anon(BUFFER)?, 0u32);
    // SAFETY: The call writes one number, to `node`.
    check(unsafe { libc::syscall(libc::SYS_getcpu, 0usize, &raw mut node, 0usize) })?;
    let mut nodes = vec![0u64; node as usize / 64 + 1];
    nodes[node as usize / 64] = 1 << (node % 64);
    // SAFETY: The mapping has that length, and the kernel reads one bit less than it is told.
    check(unsafe {
        libc::syscall(
            libc::SYS_mbind,
            memory.as_ptr(),
            BUFFER,
            libc::MPOL_BIND,
            nodes.as_ptr(),
            64 * nodes.len() + 1,
            0,
        )
    })
    .with_context(|| format!("cannot have memory in node {node}"))?;
    memory.fill(1);
    Ok(memory)
}

/// The bytes that each link has sent, and the nanoseconds for which that was counted.
fn sent(links: &[Group]) -> Result<Vec<[f64; 2]>> {
    let read = |group: &Group| {
        let totals = group.read()?.context("a socket has gone offline")?;
        Ok([
            totals.counts[0] as f64 * BYTES_PER_SLOT,
            totals.running_ns as f64,
        ])
    };
    links.iter().map(read).collect()
}

/// What the links send during `work`, beyond their rate in a pause after it. That is `brevity` times shorter.
fn excess(links: &[Group], brevity: u32, work: impl FnOnce()) -> Result<f64> {
    let (before, start) = (sent(links)?, Instant::now());
    work();
    let after = sent(links)?;
    std::thread::sleep(start.elapsed() / brevity);
    let of_link = |((before, after), last): ((&[f64; 2], &[f64; 2]), [f64; 2])| {
        let idle_rate = (last[0] - after[0]) / (last[1] - after[1]);
        after[0] - before[0] - idle_rate * (after[1] - before[1])
    };
    Ok(before
        .iter()
        .zip(&after)
        .zip(sent(links)?)
        .map(of_link)
        .sum())
}

/// Headers and snoops are not counted as data, but other programs' traffic is.
fn is_plausible(percent: f64) -> bool {
    (90.0..=130.0).contains(&percent)
}

/// The percentage of a copy from one CPU to the memory of another that some links carry.
fn share(wiring: &Wiring, links: &[&Link], [from, to]: [u16; 2]) -> Result<f64> {
    let (mut remote, local) = (memory_near(to)?, memory_near(from)?);
    let mut groups = Vec::new();
    for pmu in wiring
        .upi
        .iter()
        .filter(|pmu| links.iter().any(|link| link.end.link == pmu.number))
    {
        let config = pmu.encode(&[("event", TX_DATA.0), ("umask", TX_DATA.1)])?;
        groups.push(
            Group::open(pmu.pmu_type()?, from, &[config])
                .map_err(|error| explain(&error, &pmu.name, from))?,
        );
    }
    let mut percent = 0.0;
    // A longer copy stands out better from other traffic, and a longer pause tells that better.
    for (passes, brevity) in [(4, 4), (16, 1), (32, 1), (64, 1), (128, 1)] {
        let bytes = excess(&groups, brevity, || {
            (0..passes).for_each(|_| stream(&local, &mut remote))
        })?;
        percent = 100.0 * bytes / (passes * BUFFER) as f64;
        if is_plausible(percent) {
            break;
        }
    }
    Ok(percent)
}

/// A copy to each neighbour must leave on the links that are said to lead there. Where the far ends
/// are unknown, a copy to the next socket must leave on any.
pub fn traffic(wiring: &Wiring) -> Checked {
    let sockets: Vec<_> = wiring
        .placement
        .sockets
        .all()
        .filter_map(|socket| Some((socket, cpu_of(wiring, socket)?)))
        .collect();
    let mut shares = Vec::new();
    for (position, &(near, from)) in sockets.iter().enumerate() {
        let counts = |link: &&Link| {
            let pmu = wiring.upi.iter().find(|pmu| pmu.number == link.end.link);
            link.end.socket == near
                && link.state != State::Down
                && pmu.is_some_and(|pmu| wiring.placement.reader(&pmu.name, near).is_some())
        };
        let own: Vec<_> = wiring.links.iter().filter(counts).collect();
        let is_known = own.iter().all(|link| link.peer.is_some());
        let next = sockets[(position + 1) % sockets.len()].0;
        for &(far, to) in sockets.iter().filter(|(far, _)| *far != near) {
            let leads_there = |link: &&Link| match is_known {
                true => link.peer.is_some_and(|peer| peer.socket == far),
                false => far == next,
            };
            let links: Vec<_> = own.iter().copied().filter(leads_there).collect();
            if links.is_empty() {
                continue;
            }
            let percent = share(wiring, &links, [from, to])?;
            if !is_plausible(percent) {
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
