// SPDX-License-Identifier: GPL-2.0

//! What flows through the links and stacks, and what each event makes of it.
//!
//! Everything flows at a steady rate, so a total depends only on how long it has flowed.

use crate::machine::{Link, Machine, Stack};
use rpmu_control::Flow;
use std::time::{Duration, Instant};

const MEGA: u64 = 1_000_000;
const UPI_HERTZ: u64 = 1300 * MEGA;
const IIO_HERTZ: u64 = 500 * MEGA;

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
    const fn of(events: u64, seconds: u64) -> Self {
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

/// Bytes per second out of one end of a link, and into it.
#[derive(Clone, Copy, Default)]
pub(super) struct LinkTraffic {
    sent: u64,
    received: u64,
}

impl LinkTraffic {
    pub fn new(machine: &Machine, socket: usize, link: &Link) -> Self {
        let rate = |socket: usize, link: &Link| {
            let default = 1000 + 1000 * socket as u64 + 200 * u64::from(link.id);
            MEGA * link.traffic.map_or(default, u64::from)
        };
        let far_end = link
            .peer
            .and_then(|peer| Some((peer.socket, machine.link(peer)?)));
        far_end.map_or_else(Self::default, |(far_socket, far_link)| Self {
            sent: rate(socket, link),
            received: rate(far_socket, far_link),
        })
    }

    pub fn bytes(self, flow: Flow) -> Option<u64> {
        match flow {
            Flow::Data => Some(self.sent),
            Flow::NonData => Some(self.sent / 4),
            _ => None,
        }
    }

    pub fn rate(self, select: u64) -> Rate {
        let [event, umask, ..] = select.to_le_bytes();
        let data = match event {
            0x02 | 0x04 => self.sent,
            _ => self.received,
        };
        // A flit has three slots, and nine slots carry 64 bytes.
        let flits = |bytes: u64, slots: u32| Rate::of(bytes * 3 * u64::from(slots), 64);
        match event {
            0x01 => Rate::of(UPI_HERTZ, 1),
            0x02 | 0x03 => {
                let kinds = [(0x08, data), (0x90, data / 4)];
                let chosen = kinds.iter().filter(|(bits, _)| umask & bits != 0);
                flits(
                    chosen.map(|(_, bytes)| bytes).sum(),
                    (umask & 7).count_ones(),
                )
            }
            // Headers that match: fewer once the upper half of the select narrows the match.
            0x04 | 0x05 => flits(data / 4, if select >> 32 == 0 { 2 } else { 1 }),
            _ => other(event, UPI_HERTZ),
        }
    }
}

/// The traffic of a stack's ports.
#[derive(Clone, Copy, Default)]
pub(super) struct StackTraffic {
    /// Bytes per second that port 0 writes outbound.
    base: u64,
}

impl StackTraffic {
    pub fn new(socket: usize, stack: &Stack) -> Self {
        let default = 10 + 12 * socket as u64 + u64::from(stack.id);
        Self {
            base: MEGA * stack.traffic.map_or(default, u64::from),
        }
    }

    pub fn bytes(self, port: u8, flow: Flow) -> Option<u64> {
        let weight = match flow {
            Flow::InboundRead => 4,
            Flow::InboundWrite => 3,
            Flow::OutboundRead => 2,
            Flow::OutboundWrite => 1,
            _ => return None,
        };
        Some(self.base * weight * (8 + u64::from(port)) / 8)
    }

    fn sum(self, ports: u8, flows: &[Flow]) -> u64 {
        let ports = (0..8).filter(|port| (ports >> port) & 1 != 0);
        ports
            .flat_map(|port| flows.iter().filter_map(move |&flow| self.bytes(port, flow)))
            .sum()
    }

    /// Skylake has four ports, and the IOMMU's own traffic where later parts have the others.
    pub fn rate(self, select: u64, class_shift: u32) -> Rate {
        let [event, umask, ..] = select.to_le_bytes();
        let flows = match event {
            0x01 => return Rate::of(IIO_HERTZ, 1),
            0x83 => [Flow::InboundRead, Flow::InboundWrite],
            0xc0 => [Flow::OutboundRead, Flow::OutboundWrite],
            _ => return other(event, IIO_HERTZ),
        };
        let ports = match (select >> class_shift) & 7 {
            0 => 0,
            _ => (select >> 36) as u8,
        };
        let chosen = flows.iter().zip([4, 1]).filter(|(_, bit)| umask & bit != 0);
        Rate::of(chosen.map(|(&flow, _)| self.sum(ports, &[flow])).sum(), 4)
    }

    pub fn clock(self) -> Rate {
        Rate::of(IIO_HERTZ, 1)
    }

    /// The data that comes in through a port, in units of `bytes`.
    pub fn arriving(self, port: u8, bytes: u64) -> Rate {
        let flows = [Flow::InboundWrite, Flow::OutboundRead];
        Rate::of(self.sum(1 << port, &flows), bytes)
    }

    /// The data that goes out through a port, in units of `bytes`.
    pub fn leaving(self, port: u8, bytes: u64) -> Rate {
        let flows = [Flow::InboundRead, Flow::OutboundWrite];
        Rate::of(self.sum(1 << port, &flows), bytes)
    }
}
