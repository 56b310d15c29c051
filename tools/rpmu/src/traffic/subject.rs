// SPDX-License-Identifier: GPL-2.0

//! What a row is about.

use crate::host::devices::Device;
use crate::host::pci::Bus;
use crate::host::pmu::Socket;
use crate::host::wiring::{Link, Stack};
use crate::table::printable;
use serde::Serialize;
use std::fmt;

/// The name of all of a stack but its root ports.
pub const REST: &str = "other";

/// An IIO stack, or a part of one.
#[derive(Clone, Serialize)]
pub struct Port {
    pub socket: Socket,
    pub pmu: String,
    pub bus: Option<Bus>,
    /// The address of one of the stack's root ports, or [`REST`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub root_port: Option<String>,
    pub devices: Vec<Device>,
}

impl From<&Stack> for Port {
    fn from(stack: &Stack) -> Self {
        Self {
            socket: stack.socket,
            pmu: stack.pmu.name.clone(),
            bus: stack.bus,
            root_port: None,
            devices: stack
                .branches
                .iter()
                .flat_map(|branch| branch.devices.clone())
                .collect(),
        }
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let place = match (self.bus, self.root_port.as_deref()) {
            (None, _) => "unknown".to_owned(),
            (Some(bus), None) => bus.to_string(),
            (Some(bus), Some(REST)) => format!("{bus} {REST}"),
            (_, Some(address)) => address.to_owned(),
        };
        write!(f, "S{}-{}<{place}>", self.socket, self.pmu)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum MemoryKind {
    Dram,
    Optane,
    Hbm,
    Cxl,
}

impl MemoryKind {
    /// As in JSON, and what a row of it is called.
    pub fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Dram => ("dram", "Channel"),
            Self::Optane => ("optane", "Optane Channel"),
            Self::Hbm => ("hbm", "HBM Channel"),
            Self::Cxl => ("cxl", "CXL Port"),
        }
    }
}

/// Who has read from memory. With neither of its parts, it is no task at all.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(untagged)]
pub enum Owner {
    /// Without an ID, all that have the command's name.
    Process {
        pid: Option<u32>,
        command: Option<String>,
    },
    Cgroup {
        cgroup: Option<String>,
    },
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Process {
                pid: Some(pid),
                command,
            } => {
                write!(f, "{pid} {}", printable(command.as_deref().unwrap_or("?")))
            }
            Self::Process {
                command: Some(name),
                ..
            }
            | Self::Cgroup { cgroup: Some(name) } => f.write_str(&printable(name)),
            _ => f.write_str("no task"),
        }
    }
}

#[derive(Clone, Serialize)]
#[serde(untagged)]
pub enum Subject {
    Link(Link),
    Port(Port),
    /// A memory channel.
    Channel {
        socket: Socket,
        channel: u8,
        pmu: String,
        kind: MemoryKind,
    },
    Owner(Owner),
    /// A link of AMD's data fabric. Nothing tells where it leads.
    FabricLink {
        socket: Socket,
        link: u8,
    },
    /// The sum of a socket's rows.
    Total {
        socket: Socket,
    },
}

impl Subject {
    pub fn socket(&self) -> Option<Socket> {
        match self {
            Self::Owner(_) => None,
            Self::Link(link) => Some(link.end.socket),
            Self::Port(port) => Some(port.socket),
            Self::Channel { socket, .. }
            | Self::FabricLink { socket, .. }
            | Self::Total { socket } => Some(*socket),
        }
    }

    /// Its number on its socket, unless it is a port.
    pub fn number(&self) -> Option<u8> {
        match *self {
            Self::Link(Link { end, .. }) => Some(end.link),
            Self::Channel {
                channel: number, ..
            }
            | Self::FabricLink { link: number, .. } => Some(number),
            Self::Port(_) | Self::Owner(_) | Self::Total { .. } => None,
        }
    }

    pub fn pmu(&self) -> Option<&String> {
        match self {
            Self::Port(Port { pmu, .. }) | Self::Channel { pmu, .. } => Some(pmu),
            _ => None,
        }
    }

    pub fn memory_kind(&self) -> Option<MemoryKind> {
        match self {
            Self::Channel { kind, .. } => Some(*kind),
            _ => None,
        }
    }

    pub fn pid(&self) -> Option<u32> {
        match self {
            Self::Owner(Owner::Process { pid, .. }) => *pid,
            _ => None,
        }
    }

    pub fn is_total(&self) -> bool {
        matches!(self, Self::Total { .. })
    }

    pub fn link(&self) -> Option<&Link> {
        match self {
            Self::Link(link) => Some(link),
            _ => None,
        }
    }

    pub fn port(&self) -> Option<&Port> {
        match self {
            Self::Port(port) => Some(port),
            _ => None,
        }
    }

    /// The first few of its devices, and how many more there are.
    pub fn devices(&self, most: usize) -> String {
        let all = self.port().map_or(&[][..], |port| &port.devices);
        let shown = all.iter().take(most).map(ToString::to_string);
        let more = (all.len() > most).then(|| format!("{} more", all.len() - most));
        shown.chain(more).collect::<Vec<_>>().join(", ")
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Link(link) => link.fmt(f),
            Self::Port(port) => port.fmt(f),
            Self::Channel {
                socket,
                channel,
                kind,
                ..
            } => write!(f, "{} {channel} on Socket {socket}", kind.words().1),
            Self::Owner(owner) => owner.fmt(f),
            Self::FabricLink { socket, link } => write!(f, "xGMI Link {link} on Socket {socket}"),
            Self::Total { socket } => write!(f, "Socket {socket} total"),
        }
    }
}
