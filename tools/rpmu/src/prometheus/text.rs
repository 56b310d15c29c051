// SPDX-License-Identifier: GPL-2.0

//! Prometheus's text format.

use crate::table::cell;
use crate::traffic::row::{Sample, Value};
use crate::traffic::subject::{MemoryKind, Owner, Subject};
use crate::traffic::topic::Topic;
use std::fmt::Write;

/// As they stand between the braces.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Labels(String);

impl Labels {
    /// To Prometheus, an empty label is the same as none.
    pub fn with(mut self, name: &str, value: impl ToString) -> Self {
        let value = value
            .to_string()
            .replace('\\', "\\\\")
            .replace('"', "\\\"")
            .replace('\n', "\\n");
        if !value.is_empty() {
            let comma = if self.0.is_empty() { "" } else { "," };
            _ = write!(self.0, "{comma}{name}=\"{value}\"");
        }
        self
    }

    /// What tells a row from the others.
    pub fn of(subject: &Subject) -> Self {
        let labels = Self::default().with("socket", cell(subject.socket()));
        match subject {
            Subject::Link(link) => labels
                .with("link", link.end.link)
                .with("peer_socket", cell(link.far_socket()))
                .with("peer_link", cell(link.peer.map(|peer| peer.link))),
            Subject::Channel {
                channel,
                kind: MemoryKind::Dram,
                ..
            } => labels.with("channel", channel),
            Subject::Channel { channel, kind, .. } => {
                labels.with("channel", channel).with("kind", kind.words().0)
            }
            Subject::FabricLink { link, .. } => labels.with("link", link),
            Subject::Port(port) => labels
                .with("pmu", &port.pmu)
                .with("bus", cell(port.bus))
                .with("root_port", cell(port.root_port.as_ref())),
            Subject::Owner(Owner::Process {
                command: Some(name),
                ..
            }) => labels.with("command", name),
            Subject::Owner(Owner::Cgroup { cgroup: Some(path) }) => labels.with("cgroup", path),
            Subject::Owner(_) => labels.with("owner", "none"),
            Subject::Total { .. } => labels,
        }
    }
}

/// A row's figure in a column. A socket's row has no bytes, so that a sum over all series has none twice.
pub fn figure(topic: &Topic, row: &Sample, column: usize) -> Option<Value> {
    row.values[column]
        .filter(|_| !(row.subject.is_total() && topic.columns[column].unit.is_bytes()))
}

/// The metrics of one table.
pub struct Exposition {
    pub table: &'static str,
    pub text: String,
}

impl Exposition {
    /// Adds nothing if there is no value. A name that ends in `_total` is a counter's.
    pub fn add<'a>(
        &mut self,
        name: &str,
        help: &str,
        values: impl IntoIterator<Item = (&'a Labels, f64)>,
    ) {
        let kind = if name.ends_with("_total") {
            "counter"
        } else {
            "gauge"
        };
        let name = format!("rpmu_{}_{name}", self.table);
        for (index, (Labels(labels), value)) in values.into_iter().enumerate() {
            if index == 0 {
                _ = writeln!(self.text, "# HELP {name} {help}.\n# TYPE {name} {kind}");
            }
            _ = match labels.is_empty() {
                true => writeln!(self.text, "{name} {value}"),
                false => writeln!(self.text, "{name}{{{labels}}} {value}"),
            };
        }
    }
}
