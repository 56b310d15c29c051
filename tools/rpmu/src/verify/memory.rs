// SPDX-License-Identifier: GPL-2.0

//! The check of the memory channels' figures.

use super::outcome::{judge, leave_out, Checked};
use crate::host::{pmu::Socket, wiring::Wiring, Sysfs};
use crate::probe::{is_all, Buffer, Probe, UNSTEADY};
use crate::traffic::memory::{
    self,
    channels::{self, Channel},
};
use crate::traffic::{row::Term, Meters};
use anyhow::{ensure, Context, Result};

/// The shares of a socket's own reads and writes that its channels count.
fn shares(sysfs: &Sysfs, wiring: &Wiring, socket: Socket, cpu: u16) -> Result<[f64; 2]> {
    let mut probe = Probe::new(Meters::new(sysfs, &wiring.placement));
    let mut channels = channels::of_socket(wiring, &mut probe.meters, socket)?;
    ensure!(
        !channels.iter().any(Channel::is_missed),
        "the driver has no counters for a channel of socket {socket}"
    );
    channels.retain(|channel| channel.is_seen);
    probe
        .clocks
        .extend(channels.iter().filter_map(|channel| channel.clock));
    // Some counters cannot tell reads from writes.
    let sum = |pick: fn(&Channel) -> &[Term]| {
        let is_apart = channels.iter().any(|channel| !channel.reads.is_empty());
        Vec::from_iter(
            channels
                .iter()
                .flat_map(|own| if is_apart { pick(own) } else { &own.all })
                .copied(),
        )
    };
    let sums = [
        sum(|channel| &channel.reads),
        sum(|channel| &channel.writes),
    ];

    // A write can make the controller read the line's directory, so that is measured first and taken off.
    let mut buffer = Buffer::near(cpu)?;
    let alone = probe
        .shares(&sums, &mut || Ok(buffer.write()), &|own| is_all(own[1]))?
        .context(UNSTEADY)?;
    let both = probe.shares(&sums[..1], &mut || Ok(buffer.read_and_write()), &|own| {
        is_all(own[0] - alone[0])
    })?;
    Ok([both.context(UNSTEADY)?[0] - alone[0], alone[1]])
}

/// What a socket copies in its own memory must show on its channels.
pub fn traffic(sysfs: &Sysfs, wiring: &Wiring) -> Checked {
    if let Some(obstacle) = memory::obstacle(wiring) {
        return leave_out(obstacle);
    }
    let mut percents = Vec::new();
    for socket in wiring.placement.sockets.all() {
        let Some(cpu) = wiring.placement.cpu_of(socket) else {
            continue;
        };
        for (what, share) in ["reads", "writes"]
            .into_iter()
            .zip(shares(sysfs, wiring, socket, cpu)?)
        {
            let percent = 100.0 * share;
            if !is_all(share) {
                return judge(
                    false,
                    format!(
                        "the channels of socket {socket} count {percent:.0}% of a copy's {what}"
                    ),
                );
            }
            percents.push(percent.round() as u64);
        }
    }
    match (percents.iter().min(), percents.iter().max()) {
        (Some(least), Some(most)) => judge(
            true,
            format!("the channels count {least}% to {most}% of a copy's reads and writes"),
        ),
        _ => leave_out("no socket has a CPU online"),
    }
}
