// SPDX-License-Identifier: GPL-2.0

//! The UPI links and root ports, from the PMUs' die files.

use super::cpus::Placement;
use super::devices::Branch;
use super::kept::{self, Lead};
use super::memory::Memory;
use super::pci::{hex, Bus};
use super::pmu::{Pmu, Socket};
use super::support::{self, Uncore};
use super::{decimal, read, Sysfs};
use crate::output::warn;
use anyhow::{bail, ensure, Result};
use serde::Serialize;
use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Once;

const UPI: &str = "uncore_upi_";
const IIO: &str = "uncore_iio_";
const FREE_RUNNING: &str = "uncore_iio_free_running_";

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
    /// The driver says nothing about any link, or cannot see this one.
    Unknown,
}

#[derive(Clone, Serialize)]
pub struct Link {
    #[serde(flatten)]
    pub end: End,
    pub state: State,
    pub peer: Option<End>,
    /// Where traffic has shown it to lead.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub measured_socket: Option<Socket>,
    #[serde(skip)]
    pub file: Option<PathBuf>,
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.peer, self.measured_socket, self.state) {
            (Some(peer), ..) => write!(f, "{} -> {peer}", self.end),
            (_, Some(socket), _) => write!(f, "{} -> Socket {socket}", self.end),
            (.., State::Down) => write!(f, "{} -> down or absent", self.end),
            _ => write!(f, "{} -> unknown", self.end),
        }
    }
}

impl Link {
    pub fn far_socket(&self) -> Option<Socket> {
        self.peer.map(|peer| peer.socket).or(self.measured_socket)
    }

    pub fn lead_in<'a>(&self, leads: &'a [Lead]) -> Option<&'a Lead> {
        leads
            .iter()
            .find(|lead| (lead.socket, lead.link) == (self.end.socket, self.end.link))
    }

    /// Takes on what has been measured of it. What the driver says stays.
    pub fn learn(&mut self, leads: &[Lead]) {
        let Some(lead) = self.lead_in(leads) else {
            return;
        };
        let socket = lead.peer_socket;
        self.measured_socket = Some(socket);
        if self.peer.is_none() && self.state != State::Down {
            (self.state, self.peer) = (State::Up, lead.peer_link.map(|link| End { link, socket }));
        }
    }

    /// How its far end, among `all`, contradicts it. One that cannot be seen does not.
    pub fn problem(&self, all: &[Self]) -> Option<String> {
        let peer = self.peer?;
        let far = all.iter().find(|far| far.end == peer);
        let contradiction = match far.map(|far| (far.peer, far.state)) {
            _ if peer.socket == self.end.socket => "that is its own socket".to_owned(),
            Some((Some(back), _)) if back == self.end => return None,
            Some((Some(other), _)) => format!("that leads to {other}"),
            Some((None, State::Down)) => "that is down or absent".to_owned(),
            Some((None, _)) => return None,
            None => "there is no such link".to_owned(),
        };
        Some(format!("{self}, but {contradiction}"))
    }
}

/// An IIO stack.
#[derive(Clone)]
pub struct Stack {
    pub socket: Socket,
    pub pmu: Pmu,
    /// `None` if the driver does not say. The stack may then be absent.
    pub bus: Option<Bus>,
    pub branches: Vec<Branch>,
}

pub struct Wiring {
    pub upi: Vec<Pmu>,
    pub iio: Vec<Pmu>,
    pub free_running: Vec<Pmu>,
    /// `None` for a CPU whose uncore rpmu does not know.
    pub generation: Option<Uncore>,
    /// On AMD, the kind of core, as in `ZEN4`.
    pub zen: Option<&'static str>,
    /// The CPU's family and model.
    pub model: Option<(u32, u32)>,
    pub memory: Memory,
    pub placement: Placement,
    /// Each UPI PMU's on each socket.
    pub links: Vec<Link>,
    /// Each IIO PMU's on each socket, by socket and then by PMU.
    pub stacks: Vec<Stack>,
}

/// The CPU's family and model, if its vendor has this number in the kernel.
fn model(sysfs: &Sysfs, vendor: u8) -> Option<(u32, u32)> {
    let of_alias = |alias: &str| {
        let (family, rest) = alias
            .split_once(&format!("ven{vendor:04}fam"))?
            .1
            .split_once("mod")?;
        Some((hex(family)?, hex(rest.split(':').next()?)?))
    };
    read(&sysfs.path("devices/system/cpu/modalias"), "", of_alias).ok()
}

const INTEL: u8 = 0;
const AMD: u8 = 2;

/// What each die file of the UPI PMUs says, and where it is.
type Peers = BTreeMap<End, (Option<End>, PathBuf)>;

fn link(
    pmu: &Pmu,
    socket: Socket,
    is_untrained: bool,
    peers: &Peers,
    placement: &Placement,
) -> Link {
    let end = End {
        link: pmu.number,
        socket,
    };
    let (peer, file) = peers.get(&end).cloned().unzip();
    let is_claimed = || peers.values().any(|(peer, _)| *peer == Some(end));
    let state = match peer {
        Some(Some(_)) => State::Up,
        Some(None) => State::Down,
        None if is_untrained => State::Down,
        None if peers.is_empty() => State::Unknown,
        // It counts on any link, and leaves out the file of one that is not trained.
        None if !pmu.is_ours() => State::Down,
        None if placement.counts(pmu, socket) => State::Up,
        None if is_claimed() || !placement.is_online(socket) => State::Unknown,
        None => State::Down,
    };
    Link {
        end,
        state,
        peer: peer.flatten(),
        measured_socket: None,
        file,
    }
}

impl Wiring {
    /// Fails unless there are links or stacks.
    pub fn of_xeon(sysfs: &Sysfs) -> Result<Self> {
        Self::need_xeon(sysfs)?;
        Self::read(sysfs)
    }

    pub fn need_xeon(sysfs: &Sysfs) -> Result<()> {
        if Pmu::all(sysfs, UPI)?.is_empty() && Pmu::all(sysfs, IIO)?.is_empty() {
            let is_loaded = |name: &&str| sysfs.has_module(name);
            let cure = match ["rpmu", "intel_uncore"].into_iter().find(is_loaded) {
                _ if model(sysfs, AMD).is_some() => {
                    "on AMD there are rpmu iostat memory and rpmu iostat xgmi".to_owned()
                }
                Some(name) => format!("{name} is loaded, but has found none"),
                None => "load rpmu or intel_uncore".to_owned(),
            };
            bail!("there are no UPI or IIO PMUs: {cure}. They need a Xeon from Skylake-SP on, outside a virtual machine");
        }
        Ok(())
    }

    /// Fails unless it is a Xeon's, or there are counters in AMD's data fabric.
    pub fn of_server(sysfs: &Sysfs) -> Result<Self> {
        let is_amd = model(sysfs, AMD).is_some();
        // Before Skylake-SP, intel_uncore has the channels but other names for the rest.
        if !is_amd && Pmu::named(sysfs, "uncore_imc_0/events/cas_count_read").is_none() {
            return Self::of_xeon(sysfs);
        }
        let wiring = Self::read(sysfs)?;
        ensure!(
            !is_amd || wiring.memory.fabric.is_some(),
            "there is no PMU amd_df: modprobe amd-uncore. It needs a Zen CPU, outside a virtual machine"
        );
        Ok(wiring)
    }

    /// With what has been kept of a measurement, for the links that the driver cannot trace.
    pub fn read(sysfs: &Sysfs) -> Result<Self> {
        static WARNED: Once = Once::new();
        let mut wiring = Self::of_driver(sysfs)?;
        let is_untraced = |link: &Link| link.peer.is_none() && link.state != State::Down;
        if wiring.links.iter().any(is_untraced) {
            let untraced = wiring.links.iter_mut().filter(|link| is_untraced(link));
            match kept::load(sysfs) {
                Ok(leads) => untraced.for_each(|link| link.learn(&leads)),
                Err(why) => WARNED.call_once(|| {
                    warn(format_args!(
                        "{:?} is not used: {why:#}; rpmu topology --measure --keep replaces it",
                        kept::path()
                    ))
                }),
            }
        }
        Ok(wiring)
    }

    pub fn of_driver(sysfs: &Sysfs) -> Result<Self> {
        let (upi, iio, memory) = (
            Pmu::all(sysfs, UPI)?,
            Pmu::all(sysfs, IIO)?,
            Memory::read(sysfs)?,
        );
        let free_running = Pmu::all(sysfs, FREE_RUNNING)?;

        let (mut peers, mut buses) = (Peers::new(), BTreeMap::new());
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
        let named = named.max().map_or(0, |last| usize::from(last) + 1);
        let placement = Placement::read(
            sysfs,
            &[&upi[..], &iio, &free_running, &memory.pmus()].concat(),
            named,
        )?;

        let mut links = Vec::new();
        for pmu in &upi {
            let untrained = pmu.untrained()?;
            let link = |socket: Socket| {
                link(
                    pmu,
                    socket,
                    untrained.contains(&socket.into()),
                    &peers,
                    &placement,
                )
            };
            links.extend(placement.sockets.all().map(link));
        }
        let mut stacks = Vec::new();
        for socket in placement.sockets.all() {
            for pmu in &iio {
                let bus = buses.get(&(socket, pmu.number)).copied();
                let branches = bus.map_or(Ok(Vec::new()), |bus| Branch::all(sysfs, bus))?;
                stacks.push(Stack {
                    socket,
                    pmu: pmu.clone(),
                    bus,
                    branches,
                });
            }
        }
        Ok(Self {
            upi,
            iio,
            free_running,
            generation: model(sysfs, INTEL)
                .and_then(|(family, model)| support::intel_uncore(family, model)),
            zen: model(sysfs, AMD).and_then(|(family, model)| support::amd_core(family, model)),
            model: model(sysfs, INTEL).or(model(sysfs, AMD)),
            memory,
            placement,
            links,
            stacks,
        })
    }

    /// The PMU of a link, if it counts at this end.
    pub fn pmu_at(&self, end: End) -> Option<&Pmu> {
        let pmu = self.upi.iter().find(|pmu| pmu.number == end.link);
        pmu.filter(|pmu| self.placement.counts(pmu, end.socket))
    }

    pub fn need_links(&self) -> Result<()> {
        match self.placement.sockets.count {
            _ if !self.upi.is_empty() => Ok(()),
            ..=1 => bail!("there are no UPI PMUs: only one socket is online"),
            count => bail!("no UPI link is visible, though there are {count} sockets: the driver has found no link's PCI function, which firmware can hide"),
        }
    }

    /// Whether a stack is one of those that have no bus while others do. Most of them are absent.
    pub fn is_doubtful(&self, stack: &Stack) -> bool {
        let on_its_socket = |other: &&Stack| other.socket == stack.socket;
        stack.bus.is_none()
            && self
                .stacks
                .iter()
                .filter(on_its_socket)
                .any(|other| other.bus.is_some())
    }
}
