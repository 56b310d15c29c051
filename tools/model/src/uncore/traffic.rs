// SPDX-License-Identifier: GPL-2.0

//! What flows through the links and stacks, and what each event makes of it.
//!
//! Apart from the lines that programs stream to and from memory, everything flows at a steady rate, so
//! a total depends only on how long it has flowed.

use crate::machine::{Device, Generation, Link, Machine, Stack};
use rpmu_control::Flow;
use std::time::{Duration, Instant};

pub(super) const MEGA: u64 = 1_000_000;
const UPI_MTS: u16 = 10_400;
const TRANSFERS_PER_TICK: u64 = 8;
const IIO_HERTZ: u64 = 500 * MEGA;

/// The events for the flits that a link sends and for those that it receives.
pub(super) const FLIT_EVENTS: [u8; 2] = [0x02, 0x03];

/// What a select counts of a cache line that goes the way of one of those.
pub(super) fn flits_of_line(select: u64, flit_event: u8) -> u64 {
    let [event, umask, ..] = select.to_le_bytes();
    u64::from(event == flit_event && umask & 0x08 != 0) * 3 * u64::from((umask & 7).count_ones())
}

/// A stack's event and unit mask for the CPUs' reads of configuration space.
const CONFIG_READS: [u8; 2] = [0xc1, 0x40];

/// The ports that a stack's select is for.
fn ports_of(select: u64, generation: Generation) -> u8 {
    let class_shift = if generation == Generation::Skx {
        44
    } else {
        48
    };
    match (select >> class_shift) & 7 {
        0 => 0,
        _ => (select >> 36) as u8,
    }
}

/// What a stack's select counts of such a read through a port.
pub(super) fn count_of_config_read(select: u64, generation: Generation, port: u8) -> u64 {
    u64::from(select.to_le_bytes()[..2] == CONFIG_READS)
        & u64::from(ports_of(select, generation) >> port)
}

/// How long traffic has flowed. It follows the host's clock until a test stops it.
pub(super) struct TrafficClock {
    banked: Duration,
    running_since: Option<Instant>,
}

impl TrafficClock {
    pub fn new() -> Self {
        Self {
            banked: Duration::ZERO,
            running_since: Some(Instant::now()),
        }
    }

    pub fn now(&self) -> Duration {
        let running = self.running_since.map(|since| since.elapsed());
        self.banked + running.unwrap_or_default()
    }

    pub fn set_running(&mut self, running: bool) {
        self.banked = self.now();
        self.running_since = running.then(Instant::now);
    }

    pub fn add(&mut self, time: Duration) {
        self.banked += time;
    }
}

/// How fast a counter goes up.
#[derive(Clone, Copy)]
pub(super) struct Rate {
    events: u64,
    seconds: u64,
}

impl Rate {
    pub const fn of(events: u64, seconds: u64) -> Self {
        Self { events, seconds }
    }

    /// What it adds up to in `time`, modulo 2^64.
    pub fn total(self, time: Duration) -> u64 {
        (time.as_nanos() * u128::from(self.events) / (u128::from(self.seconds) * 1_000_000_000))
            as u64
    }
}

/// What an event that the model has no rule for counts.
fn other(event: u8, hertz: u64) -> Rate {
    Rate::of(hertz, 2 + u64::from(event))
}

/// One direction of a link.
#[derive(Clone, Copy, Default)]
struct Direction {
    /// Bytes per second.
    data: u64,
    /// Ticks per second on fewer lanes.
    l0p: u64,
}

/// One end of a link.
#[derive(Clone, Copy)]
pub(super) struct LinkTraffic {
    hertz: u64,
    /// How many slots it sends in two ticks, unless it is shut down.
    double_slots: u64,
    sent: Direction,
    received: Direction,
    /// Ticks per second in which both directions are shut down.
    l1: u64,
}

impl LinkTraffic {
    pub fn new(machine: &Machine, socket: usize, link: &Link) -> Self {
        let hertz = MEGA * u64::from(machine.cpu.upi_mts.unwrap_or(UPI_MTS)) / TRANSFERS_PER_TICK;
        let percent = |percent: u64| hertz / 100 * percent;
        let far_end = link
            .peer
            .and_then(|peer| Some((peer.socket, machine.link(peer)?)));
        let Some(far_end) = far_end else {
            let (sent, received) = Default::default();
            return Self {
                hertz,
                double_slots: 0,
                sent,
                received,
                l1: 0,
            };
        };
        let ends = [(socket, link), far_end]
            .map(|(socket, link)| (socket as u64, u64::from(link.id), link.traffic));
        let [sent, received] = ends.map(|(socket, id, traffic)| Direction {
            data: MEGA * traffic.map_or(1000 + 1000 * socket + 200 * id, u64::from),
            l0p: percent(10 + 2 * socket + id),
        });
        let l1 = percent(2 + ends.iter().map(|(socket, id, _)| socket + id).sum::<u64>());
        // A link has 20 lanes, and from Sapphire Rapids on 24.
        let is_wide = machine.cpu.uncore.is_some_and(Generation::has_tables);
        Self {
            hertz,
            double_slots: if is_wide { 6 } else { 5 },
            sent,
            received,
            l1,
        }
    }

    /// Bytes per second of data, out and in.
    pub fn data(self) -> [u64; 2] {
        [self.sent.data, self.received.data]
    }

    pub fn per_second(self, flow: Flow) -> Option<u64> {
        match flow {
            Flow::Data => Some(self.sent.data),
            Flow::NonData => Some(self.sent.data / 4),
            Flow::Ticks => Some(self.hertz),
            Flow::Slots => Some(self.hertz * self.double_slots / 2),
            Flow::L0pTicks => Some(self.sent.l0p),
            Flow::L1Ticks => Some(self.l1),
            _ => None,
        }
    }

    pub fn rate(self, select: u64) -> Rate {
        let [event, umask, ..] = select.to_le_bytes();
        let Direction { data, l0p } = match event {
            0x02 | 0x04 | 0x26 | 0x27 => self.sent,
            _ => self.received,
        };
        // A flit has three slots, and nine slots carry 64 bytes.
        let flits = |bytes: u64, slots: u32| Rate::of(bytes * 3 * u64::from(slots), 64);
        match event {
            0x01 => Rate::of(self.hertz, 1),
            0x02 | 0x03 => {
                // Null and idle flits take the rest, here as the bytes that they could carry.
                let all = (self.hertz - self.l1) * self.double_slots * 32 / 9;
                let rest = all.saturating_sub(data + data / 4);
                let kinds = [
                    (0x08, data),
                    (0x90, data / 4),
                    (0x20, rest - rest / 8),
                    (0x40, rest / 8),
                ];
                let chosen = kinds.iter().filter(|(bits, _)| umask & bits != 0);
                flits(
                    chosen.map(|(_, bytes)| bytes).sum(),
                    (umask & 7).count_ones(),
                )
            }
            // Headers that match: fewer once the upper half of the select narrows the match.
            0x04 | 0x05 => flits(data / 4, if select >> 32 == 0 { 2 } else { 1 }),
            0x21 => Rate::of(self.l1, 1),
            0x24 | 0x26 => Rate::of(self.hertz - self.l1 - l0p, 1),
            0x25 | 0x27 => Rate::of(l0p, 1),
            _ => other(event, self.hertz),
        }
    }
}

/// The traffic of a stack's ports.
#[derive(Clone, Copy, Default)]
pub(super) struct StackTraffic {
    /// Bytes per second that port 0 writes outbound.
    base: u64,
    /// What each port's device reads besides.
    reads: [u64; 8],
    /// What it reads from other devices.
    peer_reads: [u64; 8],
}

impl StackTraffic {
    pub fn new(socket: usize, stack: &Stack) -> Self {
        let default = 10 + 12 * socket as u64 + u64::from(stack.id);
        let device = |port| {
            stack
                .devices
                .iter()
                .find(|device| usize::from(device.port) == port)
        };
        let each = |rate: fn(&Device) -> u16| {
            std::array::from_fn(|port| device(port).map_or(0, |own| MEGA * u64::from(rate(own))))
        };
        Self {
            base: MEGA * stack.traffic.map_or(default, u64::from),
            reads: each(|device| device.reads),
            peer_reads: each(|device| device.peer_reads),
        }
    }

    pub fn bytes(self, port: u8, flow: Flow) -> Option<u64> {
        let with_peers = self.peer_reads.get(usize::from(port)).unwrap_or(&0);
        let weight = match flow {
            Flow::PeerRead => return Some(*with_peers),
            Flow::WrittenByPeer => return Some(2 * with_peers),
            Flow::PeerWrite => return Some(3 * with_peers),
            Flow::ReadByPeer => return Some(4 * with_peers),
            Flow::InboundRead => 4,
            Flow::InboundWrite => 3,
            Flow::OutboundRead => 2,
            Flow::OutboundWrite => 1,
            _ => return None,
        };
        let more = self
            .reads
            .get(usize::from(port))
            .filter(|_| flow == Flow::InboundRead);
        Some(self.base * weight * (8 + u64::from(port)) / 8 + more.unwrap_or(&0))
    }

    fn sum(self, ports: u8, flows: &[Flow]) -> u64 {
        let ports = (0..8).filter(|port| (ports >> port) & 1 != 0);
        ports
            .flat_map(|port| flows.iter().filter_map(move |&flow| self.bytes(port, flow)))
            .sum()
    }

    /// Skylake has four ports, and the IOMMU's own traffic where later parts have the others.
    /// The unit masks are as Intel's lists of events describe them for each generation.
    pub fn rate(self, select: u64, generation: Generation) -> Rate {
        use Flow::*;
        let [event, umask, ..] = select.to_le_bytes();
        let flows: &[_] = match (event, generation) {
            (0x01, _) => return Rate::of(IIO_HERTZ, 1),
            (0x83, Generation::Skx) => &[(4, InboundRead), (1, InboundWrite)],
            (0x83, _) => &[(4, InboundRead), (1, InboundWrite), (0x80, OutboundRead)],
            (0xc0, Generation::Icx | Generation::Gnr) => &[(4, InboundRead), (1, OutboundWrite)],
            (0xc0, _) => &[(4, OutboundRead), (1, OutboundWrite)],
            _ if [event, umask] == CONFIG_READS => return Rate::of(0, 1),
            _ => return other(event, IIO_HERTZ),
        };
        let with_peers = match event {
            0x83 => [(8, PeerRead), (2, PeerWrite)],
            _ => [(8, ReadByPeer), (2, WrittenByPeer)],
        };
        let ports = ports_of(select, generation);
        let chosen = flows
            .iter()
            .chain(&with_peers)
            .filter(|(bit, _)| umask & bit != 0);
        Rate::of(chosen.map(|&(_, flow)| self.sum(ports, &[flow])).sum(), 4)
    }

    pub fn clock(self) -> Rate {
        Rate::of(IIO_HERTZ, 1)
    }

    /// The data that comes in through a port, in units of `bytes`.
    pub fn arriving(self, port: u8, bytes: u64) -> Rate {
        let flows = [
            Flow::InboundWrite,
            Flow::OutboundRead,
            Flow::PeerWrite,
            Flow::ReadByPeer,
        ];
        Rate::of(self.sum(1 << port, &flows), bytes)
    }

    /// The data that goes out through a port, in units of `bytes`.
    pub fn leaving(self, port: u8, bytes: u64) -> Rate {
        let flows = [
            Flow::InboundRead,
            Flow::OutboundWrite,
            Flow::PeerRead,
            Flow::WrittenByPeer,
        ];
        Rate::of(self.sum(1 << port, &flows), bytes)
    }

    /// The same from Sapphire Rapids on, where the unit follows the size of the device's requests.
    pub fn leaving_requests(self, port: u8) -> Rate {
        self.leaving(port, 64 << (port % 4))
    }
}
