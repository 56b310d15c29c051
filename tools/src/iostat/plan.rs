// SPDX-License-Identifier: GPL-2.0

//! Which events to count, on which PMUs, and what they come to.

use super::counters::Group;
use super::meter::{Meter, Status, Subject};
use crate::host::pci::Address;
use crate::host::pmu::{Pmu, Socket};
use crate::host::wiring::{Port, State, Wiring};
use crate::host::Sysfs;
use anyhow::{bail, ensure, Result};

pub struct Column {
    pub title: &'static str,
    /// Its name in JSON.
    pub key: &'static str,
    event: u64,
    umask: u64,
}

pub struct Kind {
    /// What a row is.
    pub subject: &'static str,
    /// The name of the rows in JSON.
    pub key: &'static str,
    pub columns: &'static [Column],
    /// So many counts are so many bytes.
    pub counts_to_bytes: (u64, u64),
    /// The table's unit, and its size in bytes.
    pub unit: (&'static str, f64),
}

const fn column(title: &'static str, key: &'static str, event: u64, umask: u64) -> Column {
    Column {
        title,
        key,
        event,
        umask,
    }
}

/// UNC_UPI_TxL_FLITS counts slots, nine of which carry a cache line.
pub const UPI: Kind = Kind {
    subject: "Link",
    key: "links",
    columns: &[
        column("Outgoing Data", "outgoing_data_bytes", 0x02, 0x0f),
        column("Outgoing Non-Data", "outgoing_non_data_bytes", 0x02, 0x97),
    ],
    counts_to_bytes: (9, 64),
    unit: ("GB", 1e9),
};

/// UNC_IIO_DATA_REQ_OF_CPU and UNC_IIO_DATA_REQ_BY_CPU count dwords.
pub const IIO: Kind = Kind {
    subject: "Port",
    key: "ports",
    columns: &[
        column("Inbound Read", "inbound_read_bytes", 0x83, 4),
        column("Inbound Write", "inbound_write_bytes", 0x83, 1),
        column("Outbound Read", "outbound_read_bytes", 0xc0, 4),
        column("Outbound Write", "outbound_write_bytes", 0xc0, 1),
    ],
    counts_to_bytes: (1, 4),
    unit: ("MiB", (1 << 20) as f64),
};

/// `None` if the PMU counts on no CPU of the socket.
fn open(
    wiring: &Wiring,
    pmu: &Pmu,
    socket: Socket,
    kind: &Kind,
    filters: &[(&str, u64)],
) -> Result<Option<Group>> {
    let encode = |column: &Column| {
        pmu.encode(&[&[("event", column.event), ("umask", column.umask)], filters].concat())
    };
    let configs = kind
        .columns
        .iter()
        .map(encode)
        .collect::<Result<Vec<_>>>()?;
    let cpu = wiring.sockets.pick(&pmu.cpus()?, socket);
    cpu.map(|cpu| Group::open(pmu, cpu, &configs)).transpose()
}

fn check_sockets(wiring: &Wiring) {
    if wiring.sockets.in_doubt {
        crate::warn(
            "while a socket has no CPU online, it cannot be told which CPUs are in the later ones",
        );
    }
}

pub fn links(sysfs: &Sysfs, wiring: &Wiring) -> Result<Vec<Meter>> {
    wiring.need_links()?;
    check_sockets(wiring);
    if sysfs.has_module("intel_uncore") && wiring.upi.iter().any(Pmu::has_alias) {
        crate::warn("on Sapphire and Emerald Rapids, Linux 7.3's intel_uncore shows link 0's traffic for every link; rmmod it and load rpmu");
    }
    let mut meters = Vec::new();
    for pmu in &wiring.upi {
        for link in wiring
            .links
            .iter()
            .filter(|link| link.end.link == pmu.number)
        {
            let (group, status) = match link.state {
                State::Down => (None, Status::Down),
                State::Up => (open(wiring, pmu, link.end.socket, &UPI, &[])?, Status::Ok),
                State::Unknown => (
                    open(wiring, pmu, link.end.socket, &UPI, &[])?,
                    Status::Unmapped,
                ),
            };
            meters.push(Meter::new(Subject::Link(link.clone()), group, status));
        }
    }
    Ok(meters)
}

/// The ports that have one of `wanted` on or behind them; all if that is empty.
fn select<'a>(all: &'a [Port], wanted: &[Address]) -> Result<Vec<&'a Port>> {
    let has = |port: &Port, address: &Address| port.buses.iter().any(|&bus| address.names(bus));
    for address in wanted {
        ensure!(
            all.iter().any(|port| port.bus.is_some()),
            "cannot find port {address}: the driver does not say which bus each IIO PMU watches"
        );
        let mut roots = all
            .iter()
            .filter(|port| has(port, address))
            .filter_map(|port| port.bus);
        let Some(first) = roots.next() else {
            bail!(
                "there is no root port on or above bus {address}; rpmu iostat list shows the ports"
            );
        };
        if let Some(other) = roots.find(|&root| root != first) {
            bail!("bus {address} is under both {first} and {other}; give its segment too");
        }
    }
    let is_wanted =
        |port: &&Port| wanted.is_empty() || wanted.iter().any(|address| has(port, address));
    Ok(all.iter().filter(is_wanted).collect())
}

pub fn ports(wiring: &Wiring, wanted: &[Address]) -> Result<Vec<Meter>> {
    ensure!(
        !wiring.iio.is_empty(),
        "there are no IIO PMUs: the driver has found no stack"
    );
    check_sockets(wiring);
    let mut meters = Vec::new();
    for port in select(&wiring.ports, wanted)? {
        for pmu in wiring.iio.iter().filter(|pmu| pmu.name == port.pmu) {
            // Skylake has four ports, and counts the IOMMU under the next two bits of its 8.
            let all_ports = if pmu.field("ch_mask")?.len() > 8 {
                0xff
            } else {
                0x0f
            };
            let group = open(
                wiring,
                pmu,
                port.socket,
                &IIO,
                &[("ch_mask", all_ports), ("fc_mask", 7)],
            )?;
            let claims = wiring
                .ports
                .iter()
                .filter(|other| other.bus == port.bus)
                .count();
            let status = match port.bus {
                None => Status::Unmapped,
                Some(_) if claims > 1 => Status::Ambiguous,
                Some(_) => Status::Ok,
            };
            meters.push(Meter::new(Subject::Port(port.clone()), group, status));
        }
    }
    Ok(meters)
}
