// SPDX-License-Identifier: GPL-2.0

//! What a socket's memory channels carry, and what the events that see it make of it.

use super::traffic::{Rate, MEGA};
use crate::machine::{Generation, Machine};
use rpmu_control::Flow;

const LINE: u64 = 64;
pub(super) const CLOCK: Rate = Rate::of(1200 * MEGA, 1);

#[derive(Clone, Copy)]
pub(super) struct MemoryTraffic {
    /// Bytes per second that channel 0 reads.
    base: u64,
    pub channels: u16,
    /// The part that other sockets ask for.
    remote_percent: u64,
}

impl MemoryTraffic {
    pub fn new(machine: &Machine, socket: usize) -> Self {
        let (n, given) = (socket as u64, machine.sockets[socket].memory_traffic);
        Self {
            base: MEGA * given.map_or(2000 + 1000 * n, u64::from),
            channels: match machine.cpu.uncore {
                Some(Generation::Skx) => 6,
                Some(Generation::Gnr) => 12,
                Some(Generation::Zen) if machine.pmu_of(0).is_some_and(|pmu| pmu.version > 1) => 12,
                _ => 8,
            },
            remote_percent: if machine.sockets.len() > 1 {
                10 + 5 * n
            } else {
                0
            },
        }
    }

    pub fn per_second(self, channel: u16, flow: Flow) -> Option<u64> {
        let reads =
            (channel < self.channels).then(|| self.base * (16 + u64::from(channel)) / 16)?;
        match flow {
            Flow::MemoryRead => Some(reads),
            Flow::MemoryWrite => Some(reads / 2),
            Flow::RemotePercent => Some(self.remote_percent),
            _ => None,
        }
    }

    /// The lines of some channels: so many parts of their reads and of their writes, in `whole`.
    pub fn lines(self, channels: impl Iterator<Item = u16>, parts: [u64; 2], whole: u64) -> Rate {
        let of = |channel| {
            let bytes = |flow| self.per_second(channel, flow).unwrap_or(0);
            bytes(Flow::MemoryRead) * parts[0] + bytes(Flow::MemoryWrite) * parts[1]
        };
        Rate::of(channels.map(of).sum(), LINE * whole)
    }

    /// The percentage that comes from this socket, from others, or from both.
    pub fn percent(self, local: bool, remote: bool) -> u64 {
        u64::from(local) * (100 - self.remote_percent) + u64::from(remote) * self.remote_percent
    }

    /// A channel's CAS commands. Each bit of the unit mask has an equal share of its kind.
    pub fn commands(self, generation: Generation, channel: u16, select: u64) -> Option<Rate> {
        let [event, umask, ..] = select.to_le_bytes();
        let bits = |mask: u8| u64::from((umask & mask).count_ones());
        // In quarters. From Sapphire Rapids on, the top two bits choose halves of the channel.
        let (parts, share) = match (generation, event) {
            (Generation::Skx, 0x04) => ([2 * bits(0x03), 2 * bits(0x0c)], 8),
            (Generation::Icx, 0x04) => ([bits(0x0f), 2 * bits(0x30)], 8),
            (Generation::Spr, 0x05) => ([bits(0x0f), 2 * bits(0x30)], 4 * bits(0xc0)),
            // Its two subchannels carry three parts and one.
            (Generation::Gnr, 0x05) => ([bits(0x0f), 2 * bits(0x30)], 3 * bits(0xc0)),
            (Generation::Gnr, 0x06) => ([bits(0x0f), 2 * bits(0x30)], bits(0xc0)),
            _ => return None,
        };
        Some(self.lines([channel].into_iter(), parts.map(|part| part * share), 32))
    }

    /// The requests that reach one of so many home agents.
    pub fn requests(self, agents: u16, select: u64) -> Option<Rate> {
        let [event, umask, ..] = select.to_le_bytes();
        let parts = [umask, umask >> 2].map(|bits| self.percent(bits & 1 != 0, bits & 2 != 0));
        (event == 0x50).then(|| self.lines(0..self.channels, parts, 100 * u64::from(agents)))
    }
}
