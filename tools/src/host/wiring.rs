// SPDX-License-Identifier: GPL-2.0

//! The UPI links and root ports, from the PMUs' die files.

use super::cpus::Sockets;
use super::pci::{Bus, Device, Tree};
use super::pmu::{Pmu, Socket};
use super::{decimal, read, Sysfs};
use anyhow::{bail, Result};
use serde::Serialize;
use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

const UPI: &str = "uncore_upi_";
const IIO: &str = "uncore_iio_";

/// One end of a link. They sort by link and then by socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct End {
    pub link: u8,
    pub socket: Socket,
}

impl End {
    fn parse(text: &str) -> Option<Self> {
        let (link, socket) = text.strip_prefix("upi_")?.split_once(",die_")?;
        Some(Self {
            link: decimal(link)?,
            socket: decimal(socket)?,
        })
    }

    /// `None` if the link has gone down since the file appeared.
    pub fn read(path: &Path) -> Result<Option<Self>> {
        match read(path, "like upi_1,die_0", Self::parse) {
            Err(error)
                if error.downcast_ref().and_then(std::io::Error::raw_os_error)
                    == Some(libc::ENOLINK) =>
            {
                Ok(None)
            }
            other => other.map(Some),
        }
    }
}

impl fmt::Display for End {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "UPI Link {} on Socket {}", self.link, self.socket)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Up,
    /// Or absent.
    Down,
    /// The driver says nothing about any link.
    Unknown,
}

#[derive(Clone, Serialize)]
pub struct Link {
    #[serde(flatten)]
    pub end: End,
    pub state: State,
    pub peer: Option<End>,
    #[serde(skip)]
    pub file: Option<PathBuf>,
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.peer, self.state) {
            (Some(peer), _) => write!(f, "{} -> {peer}", self.end),
            (_, State::Unknown) => write!(f, "{} -> unknown", self.end),
            _ => write!(f, "{} -> down or absent", self.end),
        }
    }
}

#[derive(Clone, Serialize)]
pub struct Port {
    pub socket: Socket,
    pub pmu: String,
    /// `None` if the driver says nothing about any stack.
    pub bus: Option<Bus>,
    pub devices: Vec<Device>,
    /// The root bus and those below it.
    #[serde(skip)]
    pub buses: Vec<Bus>,
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bus = self.bus.map_or("unknown".to_owned(), |bus| bus.to_string());
        write!(f, "S{}-{}<{bus}>", self.socket, self.pmu)
    }
}

pub struct Wiring {
    pub upi: Vec<Pmu>,
    pub iio: Vec<Pmu>,
    pub sockets: Sockets,
    /// Each UPI PMU's on each socket.
    pub links: Vec<Link>,
    /// By socket and then by PMU.
    pub ports: Vec<Port>,
}

impl Wiring {
    pub fn read(sysfs: &Sysfs) -> Result<Self> {
        let (upi, iio) = (Pmu::all(sysfs, UPI)?, Pmu::all(sysfs, IIO)?);
        if upi.is_empty() && iio.is_empty() {
            let cure = match ["rpmu", "intel_uncore"]
                .into_iter()
                .find(|name| sysfs.has_module(name))
            {
                Some(name) => format!("{name} is loaded, but has found none"),
                None => "load rpmu or intel_uncore".to_owned(),
            };
            bail!("there are no UPI or IIO PMUs: {cure}. They need a Xeon from Skylake-SP on, outside a virtual machine");
        }

        let (mut peers, mut buses) = (BTreeMap::new(), BTreeMap::new());
        for pmu in &upi {
            for (socket, file) in pmu.die_files()? {
                peers.insert(
                    End {
                        link: pmu.number,
                        socket,
                    },
                    (End::read(&file)?, file),
                );
            }
        }
        for pmu in &iio {
            for (socket, file) in pmu.die_files()? {
                buses.insert(
                    (socket, pmu.number),
                    read(&file, "like 0000:17", Bus::parse)?,
                );
            }
        }
        // A far end's number is left out, because intel_uncore can get it wrong.
        let named = peers
            .keys()
            .map(|end| end.socket)
            .chain(buses.keys().map(|key| key.0));
        let sockets = Sockets::read(sysfs, named.max().map_or(0, |last| usize::from(last) + 1))?;

        let ends = upi.iter().flat_map(|pmu| {
            sockets.all().map(|socket| End {
                link: pmu.number,
                socket,
            })
        });
        let links = ends.map(|end| {
            let (peer, file) = peers.get(&end).cloned().unzip();
            let state = match peer.flatten() {
                Some(_) => State::Up,
                None if peers.is_empty() => State::Unknown,
                None => State::Down,
            };
            Link {
                end,
                state,
                peer: peer.flatten(),
                file,
            }
        });

        let mut ports = Vec::new();
        for (socket, pmu) in sockets
            .all()
            .flat_map(|socket| iio.iter().map(move |pmu| (socket, pmu)))
        {
            let bus = buses.get(&(socket, pmu.number)).copied();
            if bus.is_some() || buses.is_empty() {
                let Tree { buses, devices } = bus
                    .map(|bus| Tree::read(sysfs, bus))
                    .transpose()?
                    .unwrap_or_default();
                ports.push(Port {
                    socket,
                    pmu: pmu.name.clone(),
                    bus,
                    devices,
                    buses,
                });
            }
        }
        Ok(Self {
            links: links.collect(),
            upi,
            iio,
            sockets,
            ports,
        })
    }

    pub fn need_links(&self) -> Result<()> {
        if self.upi.is_empty() {
            bail!("there are no UPI PMUs: the machine has one socket, or no link is up");
        }
        Ok(())
    }
}
