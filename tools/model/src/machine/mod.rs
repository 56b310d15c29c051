// SPDX-License-Identifier: GPL-2.0

//! Machine files. Documentation/model.rst describes every key.

#[macro_use]
mod verdict;
mod acpi;
mod aml;
mod check;
mod features;
mod load;
mod pmu;
mod qemu;
mod text;
mod wiring;

pub(crate) use pmu::{PmuSpec, Restriction};

use crate::activity::Clock;
use crate::pci::Location;
use serde::Deserialize;
use std::ops::RangeInclusive;

/// The buses behind the ports that the guest's own devices are plugged into. Machine files may use any other.
pub const QEMU_BUSES: RangeInclusive<usize> = 1..=4;

/// A machine file that has passed its checks.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Machine {
    #[serde(rename = "format")]
    _format: i64,
    pub(crate) cpu: CpuSpec,
    pmu: Option<PmuSpec>,
    /// A hybrid's kinds of core, as they are in the file.
    #[serde(default, rename = "kind")]
    _kinds: Vec<toml::Table>,
    /// The same, each with the rest of `[pmu]` filled in.
    #[serde(skip)]
    kinds: Vec<pmu::Kind>,
    #[serde(rename = "socket")]
    pub(crate) sockets: Vec<Socket>,
    #[serde(default, rename = "override")]
    pub(crate) overrides: Overrides,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct CpuSpec {
    pub name: String,
    #[serde(deserialize_with = "text::any_case")]
    pub vendor: Vendor,
    pub family: u8,
    pub model: u8,
    #[serde(default)]
    pub stepping: u8,
    /// In each socket.
    pub cores: usize,
    #[serde(default)]
    pub smt: bool,
    pub tsc_mhz: u16,
    pub core_mhz: u16,
    #[serde(default)]
    pub x2apic: bool,
    #[serde(default, deserialize_with = "text::any_case")]
    pub uncore: Option<Generation>,
    /// The speed of every UPI link, in megatransfers per second.
    pub upi_mts: Option<u16>,
    /// The same of its memory.
    pub memory_mts: Option<u16>,
    /// NUMA nodes in each socket.
    #[serde(default = "one")]
    pub clusters: usize,
    /// How many `[[socket]]` tables in a row are the dies of one package.
    #[serde(default = "one")]
    pub dies: usize,
    /// The cache boxes of each socket.
    pub chas: Option<u16>,
    /// The smaller die of Sapphire Rapids.
    #[serde(default)]
    pub mcc: bool,
    /// It has the boxes of high-bandwidth memory.
    #[serde(default)]
    pub hbm: bool,
    /// It has the boxes of CXL ports.
    #[serde(default)]
    pub cxl: bool,
    /// Its memory channels have Optane too.
    #[serde(default)]
    pub optane: bool,
    /// The discovery tables between which each socket's boxes are split.
    #[serde(default = "one")]
    pub tables: usize,
}

impl CpuSpec {
    pub fn cha_count(&self) -> u16 {
        self.chas.unwrap_or(2)
    }

    pub fn memory_speed(&self) -> u16 {
        self.memory_mts
            .unwrap_or(match (self.uncore, self.family, self.model) {
                (Some(Generation::Skx), ..) => 2666,
                (Some(Generation::Icx), ..) | (_, 0x17, _) | (_, 0x19, ..0x10) => 3200,
                (Some(Generation::Spr), ..) | (_, 0x19, _) => 4800,
                _ => 6400,
            })
    }

    /// How many `[[socket]]` tables in a row share a NUMA node.
    pub fn dies_per_node(&self) -> usize {
        match self.uncore {
            Some(Generation::Dmr) => self.dies,
            _ => 1,
        }
    }

    pub fn is_cooper_lake(&self) -> bool {
        self.uncore == Some(Generation::Skx) && self.stepping == 11
    }
}

fn one() -> usize {
    1
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Vendor {
    Amd,
    Hygon,
    Intel,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Generation {
    Skx,
    Icx,
    Spr,
    Gnr,
    Dmr,
    /// AMD's data fabric and memory controllers.
    Zen,
}

impl Generation {
    pub fn has_tables(self) -> bool {
        matches!(self, Self::Spr | Self::Gnr | Self::Dmr)
    }

    /// How many buses it takes, from a socket's `ubox_bus` on.
    pub fn own_buses(self) -> u8 {
        match self {
            Self::Skx | Self::Dmr | Self::Zen => 0,
            Self::Icx => 1,
            Self::Spr | Self::Gnr => 2,
        }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Socket {
    node_id: Option<u8>,
    #[serde(default)]
    pub segment: u8,
    pub ubox_bus: Option<u8>,
    /// What channel 0 reads, in MB/s.
    pub memory_traffic: Option<u16>,
    #[serde(default)]
    pub stacks: Vec<Stack>,
    #[serde(default)]
    pub links: Vec<Link>,
}

impl Socket {
    pub fn stack(&self, id: u8) -> Option<&Stack> {
        self.stacks.iter().find(|stack| stack.id == id)
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Stack {
    pub id: u8,
    pub bus: u8,
    /// In MB/s.
    pub traffic: Option<u16>,
    #[serde(default)]
    pub devices: Vec<Device>,
}

impl Stack {
    /// The bus of each device. One beyond 255 is an error in the file.
    pub fn device_buses(&self) -> impl Iterator<Item = usize> {
        (usize::from(self.bus) + 1..).take(self.devices.len())
    }
}

/// A card behind a root port.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Device {
    pub port: u8,
    pub vendor_id: u16,
    pub device_id: u16,
    pub class: u32,
    /// The generation of PCIe that its link runs at.
    pub pcie: Option<u8>,
    pub lanes: Option<u8>,
    /// What it reads from memory beyond its port's share of the stack's traffic, in MB/s.
    #[serde(default)]
    pub reads: u16,
    /// What it reads from other devices, in MB/s.
    #[serde(default)]
    pub peer_reads: u16,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Link {
    pub id: u8,
    /// `None` if the link is untrained.
    pub peer: Option<Peer>,
    /// In MB/s.
    pub traffic: Option<u16>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Peer {
    pub socket: usize,
    pub link: u8,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Overrides {
    pub cpuid: Vec<RawCpuid>,
    pub msr: Vec<RawMsr>,
    /// Every function that the uncore has.
    pub functions: Option<Vec<RawFunction>>,
    pub pci: Vec<RawPci>,
    pub discovery: Vec<RawDiscovery>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct RawDiscovery {
    pub socket: usize,
    pub offset: u32,
    #[serde(deserialize_with = "wide")]
    pub value: u64,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct RawCpuid {
    pub leaf: u32,
    #[serde(default)]
    pub subleaf: u32,
    /// The position of the one `[[kind]]` that it is for.
    pub kind: Option<usize>,
    pub eax: Option<u32>,
    pub ebx: Option<u32>,
    pub ecx: Option<u32>,
    pub edx: Option<u32>,
    /// The bits of each register that take effect.
    pub mask: Option<[u32; 4]>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct RawMsr {
    pub socket: Option<usize>,
    pub address: u32,
    #[serde(deserialize_with = "wide")]
    pub value: u64,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct RawFunction {
    bus: u8,
    device: u8,
    function: u8,
    pub device_id: u16,
}

impl RawFunction {
    pub fn location(&self) -> Location {
        Location::new(self.bus.into(), self.device, self.function)
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct RawPci {
    bus: u8,
    device: u8,
    function: u8,
    pub offset: u16,
    pub value: u32,
}

impl RawPci {
    pub fn location(&self) -> Location {
        Location::new(self.bus.into(), self.device, self.function)
    }
}

/// A 64-bit value. TOML's integers are signed, so one with bit 63 set must be a string.
fn wide<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    match toml::Value::deserialize(deserializer)? {
        toml::Value::Integer(number) => number.try_into().ok(),
        toml::Value::String(text) => text
            .strip_prefix("0x")
            .and_then(|digits| u64::from_str_radix(&digits.replace('_', ""), 16).ok()),
        _ => None,
    }
    .ok_or_else(|| serde::de::Error::custom("expected an unsigned integer, or \"0x...\" in quotes"))
}

impl Machine {
    pub(crate) fn clock(&self) -> Clock {
        Clock {
            tsc_mhz: self.cpu.tsc_mhz.into(),
            core_mhz: self.cpu.core_mhz.into(),
        }
    }

    pub(crate) fn threads(&self) -> usize {
        1 + usize::from(self.cpu.smt)
    }

    pub(crate) fn cpus_per_socket(&self) -> usize {
        self.cpu.cores * self.threads()
    }

    pub(crate) fn cpu_count(&self) -> usize {
        self.sockets.len() * self.cpus_per_socket()
    }

    pub(crate) fn socket_of(&self, cpu: usize) -> usize {
        cpu / self.cpus_per_socket()
    }

    /// Whether two sockets, or dies of one, are in the same NUMA node.
    pub(crate) fn shares_memory(&self, socket: usize, other: usize) -> bool {
        socket / self.cpu.dies_per_node() == other / self.cpu.dies_per_node()
    }

    pub(crate) fn is_intel(&self) -> bool {
        self.cpu.vendor == Vendor::Intel
    }

    /// The position of a CPU's `[[kind]]`. `None` unless the machine is a hybrid.
    pub(crate) fn kind_of(&self, cpu: usize) -> Option<usize> {
        let (core, mut end) = (cpu % self.cpus_per_socket() / self.threads(), 0);
        self.kinds.iter().position(|kind| {
            end += kind.cores;
            core < end
        })
    }

    pub(crate) fn pmu_of(&self, cpu: usize) -> Option<&PmuSpec> {
        match self.kind_of(cpu) {
            Some(kind) => Some(&self.kinds[kind].pmu),
            None => self.pmu.as_ref(),
        }
    }

    /// The same machine with another PMU on every CPU.
    pub(crate) fn with_pmu(&self, pmu: PmuSpec) -> Self {
        Self {
            pmu: Some(pmu),
            kinds: Vec::new(),
            ..self.clone()
        }
    }

    pub(crate) fn apic_id(&self, cpu: usize) -> u32 {
        let per_socket = self.cpus_per_socket();
        (self.socket_of(cpu) * per_socket.next_power_of_two() + cpu % per_socket) as u32
    }

    /// Whether CPUID tells the chiplets of a socket apart, as from Zen 4 on.
    pub(crate) fn has_chiplets(&self) -> bool {
        self.cpu.uncore == Some(Generation::Zen)
            && self.pmu_of(0).is_some_and(|pmu| pmu.version >= 2)
    }

    /// A bus of a socket, with its segment.
    pub(crate) fn bus(&self, socket: usize, bus: u8) -> u16 {
        u16::from_le_bytes([bus, self.sockets[socket].segment])
    }

    pub(crate) fn link(&self, end: Peer) -> Option<&Link> {
        let links = &self.sockets.get(end.socket)?.links;
        links.iter().find(|link| link.id == end.link)
    }

    pub(crate) fn node_id(&self, socket: usize) -> u32 {
        self.sockets[socket]
            .node_id
            .map_or(socket as u32, u32::from)
    }
}

#[cfg(test)]
pub(crate) fn shipped_text(name: &str) -> String {
    let directory = concat!(env!("CARGO_MANIFEST_DIR"), "/machines");
    std::fs::read_to_string(format!("{directory}/{name}.toml")).unwrap()
}

#[cfg(test)]
pub(crate) fn shipped(name: &str) -> Machine {
    Machine::parse(&shipped_text(name)).unwrap()
}
