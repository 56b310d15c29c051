// SPDX-License-Identifier: GPL-2.0

//! What `rpmu top` shows: sockets, links, memory, devices and processes, the busiest first.

use crate::table::cell;
use crate::traffic::row::Sample;
use crate::traffic::subject::Subject;
use crate::traffic::topic::Topic;
use crate::traffic::{memory, pcie, status::Status, tasks, upi, view, xgmi, Report};
use std::collections::BTreeSet;

/// A line of a section.
pub struct Entry {
    pub name: String,
    /// Bytes per second.
    pub rates: [Option<f64>; 2],
    pub utilisation: Option<f64>,
    pub status: Status,
}

pub struct Section {
    pub title: &'static str,
    pub columns: [&'static str; 2],
    pub entries: Vec<Entry>,
}

/// None if the report lacks that table.
fn rows<'a>(report: &'a Report, topic: &Topic) -> &'a [Sample] {
    let table = report.tables.iter().find(|own| own.0.name == topic.name);
    table.map_or(&[], |own| &own.1)
}

fn link_name(sample: &Sample) -> String {
    let Some(link) = sample.subject.link() else {
        return sample.subject.to_string();
    };
    let far = match (link.peer, link.far_socket()) {
        (Some(peer), _) => format!("S{} link {}", peer.socket, peer.link),
        (None, Some(socket)) => format!("S{socket}"),
        (None, None) => "?".to_owned(),
    };
    format!("S{} link {} -> {far}", link.end.socket, link.end.link)
}

fn port_name(sample: &Sample) -> String {
    match sample.subject.devices(1) {
        none if none.is_empty() => sample.subject.to_string(),
        devices => format!(
            "S{} {}",
            cell(sample.subject.socket()),
            devices.strip_prefix("0000:").unwrap_or(&devices)
        ),
    }
}

fn memory_name(sample: &Sample) -> String {
    let socket = cell(sample.subject.socket());
    match (&sample.subject, sample.rate_of(&memory::TOPIC, "remote")) {
        (Subject::Channel { channel, kind, .. }, _) => {
            let kind = kind
                .words()
                .1
                .replace("Channel", "channel")
                .replace("Port", "port");
            format!("S{socket} {kind} {channel}")
        }
        (_, Some(remote)) => format!("Socket {socket}, {:.0}% remote", 100.0 * remote),
        (_, None) => format!("Socket {socket}"),
    }
}

/// Each socket's data on all links and on all ports, and its fullest link, port or memory channel.
fn sockets(report: &Report) -> Vec<Entry> {
    let topics = [&upi::TOPIC, &pcie::TOPIC, &memory::TOPIC];
    let [upi, pcie] = [topics[0], topics[1]].map(|topic| view::totals(rows(report, topic), topic));
    let numbers = BTreeSet::from_iter(
        upi.iter()
            .chain(&pcie)
            .filter_map(|total| total.subject.socket()),
    );
    let entry = |socket| {
        let is_here = |sample: &&Sample| sample.subject.socket() == Some(socket);
        let (upi, pcie) = (upi.iter().find(is_here), pcie.iter().find(is_here));
        let data = |total: &Sample| {
            Some(
                total.rate_of(&upi::TOPIC, "outgoing_data")?
                    + total.rate_of(&upi::TOPIC, "incoming_data")?,
            )
        };
        let shares = topics.into_iter().flat_map(|topic| {
            let own = rows(report, topic).iter().filter(is_here);
            own.filter_map(|row| Some((row.utilisation(topic)?, row.status)))
        });
        let (utilisation, of_fullest) = shares.max_by(|a, b| a.0.total_cmp(&b.0)).unzip();
        let statuses = upi.iter().chain(&pcie).map(|total| total.status);
        Entry {
            name: format!("Socket {socket}"),
            rates: [
                upi.and_then(data),
                pcie.and_then(|total| total.traffic(&pcie::TOPIC)),
            ],
            utilisation,
            status: statuses.chain(of_fullest).fold(Status::Ok, Status::max),
        }
    };
    numbers.into_iter().map(entry).collect()
}

/// The fullest first, in whole percent so that rows keep still, and then by traffic.
fn rank(section: &mut Section) {
    section.entries.sort_by_key(|entry| {
        let percent = 100.0 * entry.utilisation.unwrap_or(0.0);
        let traffic = entry
            .rates
            .into_iter()
            .flatten()
            .reduce(|sum, rate| sum + rate);
        std::cmp::Reverse((
            percent.round() as u64,
            traffic.map(|rate| (rate / 1e7).round() as u64),
        ))
    });
}

pub fn of(report: &Report) -> Vec<Section> {
    let section =
        |title, topic: &Topic, columns: [(&'static str, &str); 2], name: fn(&Sample) -> String| {
            let entry = |sample: &Sample| Entry {
                name: name(sample),
                rates: columns.map(|(_, key)| sample.rate_of(topic, key)),
                utilisation: sample.utilisation(topic),
                status: sample.status,
            };
            Section {
                title,
                columns: columns.map(|own| own.0),
                entries: rows(report, topic).iter().map(entry).collect(),
            }
        };
    let has = |key| {
        rows(report, &memory::TOPIC)
            .iter()
            .any(|row| row.rate_of(&memory::TOPIC, key).is_some())
    };
    // Some counters cannot tell reads from writes.
    let reads = if has("total") && !has("read") {
        ("Total", "total")
    } else {
        ("Read", "read")
    };
    let both_ways = [("Out", "outgoing_data"), ("In", "incoming_data")];
    let mut sections = vec![
        Section {
            title: "Sockets",
            columns: ["UPI", "PCIe"],
            entries: sockets(report),
        },
        section("UPI links", &upi::TOPIC, both_ways, link_name),
        section("xGMI links", &xgmi::TOPIC, both_ways, link_name),
        section(
            "Memory",
            &memory::TOPIC,
            [reads, ("Write", "write")],
            memory_name,
        ),
        section(
            "PCIe devices",
            &pcie::TOPIC,
            [("To", "to_device"), ("From", "from_device")],
            port_name,
        ),
    ];
    sections.iter_mut().for_each(rank);
    // These are in order already.
    let columns = [("Read", "total"), ("Remote", "remote")];
    sections.push(section("Processes", &tasks::PROCESSES, columns, |sample| {
        sample.subject.to_string()
    }));
    sections.retain(|section| !section.entries.is_empty());
    sections
}
