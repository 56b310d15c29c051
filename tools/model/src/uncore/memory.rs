// SPDX-License-Identifier: GPL-2.0

//! What a socket's memory carries, and what the events that see it make of it.

use super::kind::Kind;
use super::traffic::{Rate, MEGA};
use crate::machine::{Generation, Machine};
use rpmu_control::Flow;

pub(super) const LINE: u64 = 64;
const HERTZ: u64 = 1200 * MEGA;
/// Any clock whose rate no source gives.
pub(super) const CLOCK: Rate = Rate::of(HERTZ, 1);
const HOME_AGENT_GIGAHERTZ: u64 = 2;

/// How many boxes a socket has for HBM, and how many CXL ports.
pub(super) const HBM_CHANNELS: u16 = 2;
pub(super) const CXL_PORTS: u16 = 2;

/// AMD's memory controller counts two for each clock of data, in which a channel carries 16 bytes.
const BYTES_PER_DATA_SLOT: u64 = 8;

#[derive(Clone, Copy)]
pub(super) struct MemoryTraffic {
    socket: u64,
    generation: Option<Generation>,
    /// Bytes per second that channel 0 reads.
    base: u64,
    pub channels: u16,
    /// Transfers per second.
    speed: u64,
    is_alone: bool,
    has_hbm: bool,
    has_cxl: bool,
    has_optane: bool,
}

impl MemoryTraffic {
    pub fn new(machine: &Machine, socket: usize) -> Self {
        let (cpu, given) = (&machine.cpu, machine.sockets[socket].memory_traffic);
        Self {
            socket: socket as u64,
            generation: cpu.uncore,
            base: MEGA * given.map_or(2000 + 1000 * socket as u64, u64::from),
            channels: match cpu.uncore {
                Some(Generation::Skx) => 6,
                Some(Generation::Gnr) => 12,
                Some(Generation::Zen) if machine.pmu_of(0).is_some_and(|pmu| pmu.version > 1) => 12,
                _ => 8,
            },
            speed: MEGA * u64::from(cpu.memory_speed()),
            is_alone: machine.sockets.len() == 1,
            has_hbm: cpu.hbm,
            has_cxl: cpu.cxl,
            has_optane: cpu.optane,
        }
    }

    /// `None` if there is no such channel or port.
    pub fn per_second(self, channel: u16, flow: Flow) -> Option<u64> {
        use Flow::*;
        let (n, socket) = (u64::from(channel), self.socket);
        let reads = self.base * (16 + n) / 16;
        let count = match flow {
            HbmRead | HbmWrite => HBM_CHANNELS * u16::from(self.has_hbm),
            CxlRead | CxlWrite => CXL_PORTS * u16::from(self.has_cxl),
            OptaneRead | OptaneWrite => self.channels * u16::from(self.has_optane),
            _ => self.channels,
        };
        let rate = match flow {
            MemoryRead => reads,
            MemoryWrite => reads / 2,
            HbmRead => 2 * reads,
            HbmWrite => reads,
            // Only the first port has a device.
            CxlRead | CxlWrite if channel != 0 => 0,
            CxlRead | OptaneRead => reads / 5,
            CxlWrite | OptaneWrite => reads / 10,
            Capacity => 8 * self.speed,
            Ticks => match self.generation {
                Some(Generation::Skx | Generation::Zen) => self.speed / 2,
                Some(Generation::Icx) => self.speed / 4,
                _ => HERTZ,
            },
            RemotePercent => u64::from(!self.is_alone) * (10 + 5 * socket),
            LocalLatency => 90 + 10 * socket,
            RemoteLatency => 160 + 20 * socket,
            DmaMissPercent => 20 + 2 * socket,
            _ => return None,
        };
        (channel < count).then_some(rate)
    }

    fn of(self, channel: u16, flow: Flow) -> u64 {
        self.per_second(channel, flow).unwrap_or(0)
    }

    pub fn clock(self) -> Rate {
        Rate::of(self.of(0, Flow::Ticks), 1)
    }

    /// The lines of some channels: so many parts of their reads and of their writes, in `whole`.
    pub fn lines(self, channels: impl Iterator<Item = u16>, parts: [u64; 2], whole: u64) -> Rate {
        let of = |channel| {
            self.of(channel, Flow::MemoryRead) * parts[0]
                + self.of(channel, Flow::MemoryWrite) * parts[1]
        };
        Rate::of(channels.map(of).sum(), LINE * whole)
    }

    /// The percentage that comes from this socket, from others, or from both.
    pub fn percent(self, local: bool, remote: bool) -> u64 {
        let others = self.of(0, Flow::RemotePercent);
        u64::from(local) * (100 - others) + u64::from(remote) * others
    }

    /// In 32nds, what a channel's event makes of a line that is read and of one that is written.
    /// Each bit of a Xeon's unit mask has an equal share of its kind.
    fn weights(self, select: u64) -> Option<[u64; 2]> {
        let [event, umask, ..] = select.to_le_bytes();
        let bits = |mask: u8| u64::from((umask & mask).count_ones());
        // AMD's mask leaves out the writes, or the reads.
        let allowed = [2, 1].map(|bit| u64::from(umask & bit == 0));
        // From Sapphire Rapids on, the top two bits choose halves of the channel.
        let (parts, share) = match (self.generation?, event) {
            (Generation::Skx, 0x04) => ([2 * bits(0x03), 2 * bits(0x0c)], 8),
            (Generation::Icx, 0x04) => ([bits(0x0f), 2 * bits(0x30)], 8),
            (Generation::Spr, 0x05) => ([bits(0x0f), 2 * bits(0x30)], 4 * bits(0xc0)),
            // Its two subchannels carry three parts and one.
            (Generation::Gnr, 0x05) => ([bits(0x0f), 2 * bits(0x30)], 3 * bits(0xc0)),
            (Generation::Gnr, 0x06) => ([bits(0x0f), 2 * bits(0x30)], bits(0xc0)),
            (Generation::Zen, 0x0a) => (allowed, 32),
            (Generation::Zen, 0x14) => (allowed, 32 * LINE / BYTES_PER_DATA_SLOT),
            _ => return None,
        };
        Some(parts.map(|part| part * share))
    }

    /// What that event counts of a program's line, which is the `nth` of its channel.
    pub fn count_of_line(self, select: u64, nth: u64, is_store: bool) -> u64 {
        let weight = self
            .weights(select)
            .map_or(0, |both| both[usize::from(is_store)]);
        // Granite Rapids' second subchannel has the lines that the first has not.
        let shift = if select.to_le_bytes()[0] == 0x06 {
            31
        } else {
            0
        };
        ((nth + 1) * weight + shift) / 32 - (nth * weight + shift) / 32
    }

    /// An event of a box that has to do with one channel or port.
    pub fn rate(self, kind: Kind, channel: u16, select: u64) -> Option<Rate> {
        use {Flow::*, Generation::*};
        let [event, umask, ..] = select.to_le_bytes();
        let (flow, bytes) = match (kind, self.generation?, event, umask) {
            (Kind::Imc, Skx | Icx | Spr, 0xe3, 0) => (OptaneRead, LINE),
            (Kind::Imc, Skx | Icx | Spr, 0xe7, 0) => (OptaneWrite, LINE),
            (Kind::Umc, _, 0x00, _) => return Some(self.clock()),
            (Kind::Imc | Kind::Umc, ..) => {
                return Some(self.lines([channel].into_iter(), self.weights(select)?, 32))
            }
            // These sizes are PCM's.
            (Kind::Hbm, _, 0x05, 0xcf) => (HbmRead, 32),
            (Kind::Hbm, _, 0x05, 0xf0) => (HbmWrite, 32),
            (Kind::CxlCm, Spr, 0x02, 0x10) => (CxlWrite, 32),
            (Kind::CxlCm, Gnr, 0x41, 0x10) => (CxlRead, LINE),
            (Kind::CxlDp, Gnr, 0x02, 0x20) => (CxlWrite, LINE),
            _ => return None,
        };
        Some(Rate::of(self.of(channel, flow), bytes))
    }

    /// How many reads of the cores miss a part of the last cache each second, and their nanoseconds together.
    fn misses(self, is_remote: bool) -> [u64; 2] {
        let (count, flow) = match is_remote {
            false => (3 * MEGA, Flow::LocalLatency),
            true => (u64::from(!self.is_alone) * MEGA, Flow::RemoteLatency),
        };
        [count, count * self.of(0, flow)]
    }

    /// An event of one of so many home agents.
    pub fn of_home_agent(self, agents: u16, select: u64) -> Option<Rate> {
        let [event, low, ..] = select.to_le_bytes();
        let umask = u64::from(low) | (select >> 32 << 8);
        // Reads, whole writes and partial ones. The rarer ones miss more often.
        let dma = |millions: u64, halves: u64| match umask & 0x100 {
            0 => millions * MEGA * halves * self.of(0, Flow::DmaMissPercent) / 200,
            _ => millions * MEGA,
        };
        let events = match (self.generation?, event, umask) {
            (_, 0x50, _) => {
                let parts = [low, low >> 2].map(|bits| self.percent(bits & 1 != 0, bits & 2 != 0));
                return Some(self.lines(0..self.channels, parts, 100 * u64::from(agents)));
            }
            (Generation::Skx, ..) => return None,
            (Generation::Icx, 0x00, 0) | (Generation::Spr | Generation::Gnr, 0x01, 0) => {
                HOME_AGENT_GIGAHERTZ * 1000 * MEGA
            }
            (_, 0x35, 0xc816_fe01 | 0xc817_7e01) => self.misses(umask == 0xc817_7e01)[0],
            (_, 0x36, 0xc816_fe01 | 0xc817_7e01) => {
                HOME_AGENT_GIGAHERTZ * self.misses(umask == 0xc817_7e01)[1]
            }
            (_, 0x35, 0xc8f3_fe04 | 0xc8f3_ff04) => dma(3, 1),
            (_, 0x35, 0xcc43_fe04 | 0xcc43_ff04) => dma(2, 2),
            (_, 0x35, 0xcd43_fe04 | 0xcd43_ff04) => dma(1, 5),
            _ => return None,
        };
        Some(Rate::of(events, 1))
    }

    /// An event of AMD's L3.
    pub fn of_cache(self, select: u64) -> Option<Rate> {
        let [event, umask @ (1 | 2), ..] = select.to_le_bytes() else {
            return None;
        };
        let [count, nanoseconds] = self.misses(umask == 2);
        match event {
            0xac => Some(Rate::of(nanoseconds, 10)),
            0xad => Some(Rate::of(count, 1)),
            _ => None,
        }
    }
}
