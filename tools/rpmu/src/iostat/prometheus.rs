// SPDX-License-Identifier: GPL-2.0

//! A report in Prometheus's text format, for node_exporter's text-file collector.

use super::report::Page;
use crate::table::cell;
use crate::traffic::{row::Sample, subject::Subject};
use anyhow::{ensure, Context, Result};
use std::fs::Permissions;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use tempfile::NamedTempFile;

type Labels = Vec<(&'static str, String)>;

/// What tells a row from the others.
fn labels(sample: &Sample) -> Labels {
    let mut labels = vec![("socket", sample.subject.socket().to_string())];
    if let Some(link) = sample.subject.link() {
        labels.extend([
            ("link", link.end.link.to_string()),
            ("peer_socket", cell(link.peer.map(|peer| peer.socket))),
            ("peer_link", cell(link.peer.map(|peer| peer.link))),
        ]);
    }
    match &sample.subject {
        Subject::Channel { channel, .. } => labels.push(("channel", channel.to_string())),
        Subject::FabricLink { link, .. } => labels.push(("link", link.to_string())),
        _ => {}
    }
    if let Some(port) = sample.subject.port() {
        labels.extend([
            ("pmu", port.pmu.clone()),
            ("bus", cell(port.bus)),
            ("root_port", cell(port.root_port.as_ref())),
        ]);
    }
    labels
}

/// Nothing if there is no value.
fn gauge(name: &str, help: &str, values: impl Iterator<Item = (Labels, f64)>) -> String {
    let quote = |text: &str| {
        text.replace('\\', "\\\\")
            .replace('"', "\\\"")
            .replace('\n', "\\n")
    };
    let line = |(labels, value): (Labels, f64)| {
        let given = labels.iter().filter(|(_, text)| !text.is_empty());
        let labels: Vec<_> = given
            .map(|(label, text)| format!("{label}=\"{}\"", quote(text)))
            .collect();
        match labels.is_empty() {
            true => format!("{name} {value}\n"),
            false => format!("{name}{{{}}} {value}\n", labels.join(",")),
        }
    };
    match values.map(line).collect::<String>() {
        lines if lines.is_empty() => lines,
        lines => format!("# HELP {name} {help}.\n# TYPE {name} gauge\n{lines}"),
    }
}

pub fn render(page: &Page<'_>) -> String {
    let name = |rest: &str| format!("rpmu_{}_{rest}", page.topic.name);
    let each = |value: &dyn Fn(&Sample) -> Option<f64>| {
        let values = page
            .all()
            .filter_map(|row| Some((labels(row), value(row)?)));
        values.collect::<Vec<_>>().into_iter()
    };
    let mut text = gauge(
        &name("interval_seconds"),
        "The time over which the other figures are averages",
        [(Vec::new(), page.seconds)].into_iter(),
    );
    for (index, column) in page.topic.columns.iter().enumerate() {
        let unit = if column.unit.is_bytes() {
            "bytes_per_second"
        } else {
            "ratio"
        };
        text += &gauge(
            &name(&format!("{}_{unit}", column.key)),
            column.help,
            // A sum over all series must not have a socket's bytes twice.
            each(&|row| {
                Some(
                    row.values[index]
                        .filter(|_| !(row.subject.is_total() && column.unit.is_bytes()))?
                        .rate,
                )
            }),
        );
    }
    text += &gauge(
        &name("capacity_bytes_per_second"),
        "What a link can carry each way at its negotiated speed",
        each(&|row| Some(row.speed?.bytes_per_second())),
    );

    let with = |row: &Sample, more: Labels| ([labels(row), more].concat(), 1.0);
    let statuses = page
        .all()
        .map(|row| with(row, vec![("status", row.status.name().to_owned())]));
    text += &gauge(
        &name("status"),
        "How far the other figures can be trusted, which is fully only if the status is ok",
        statuses,
    );
    let devices = page.rows.iter().flat_map(|row| {
        let devices = row
            .subject
            .port()
            .into_iter()
            .flat_map(|port| &port.devices);
        devices.map(move |device| {
            let (driver, name) = (cell(device.driver.as_ref()), cell(device.name.as_ref()));
            with(
                row,
                vec![
                    ("address", device.address.clone()),
                    ("id", device.id.clone()),
                    ("driver", driver),
                    ("name", name),
                ],
            )
        })
    });
    text + &gauge(&name("device_info"), "A device behind a port", devices)
}

/// A file that can take the place of `file`, and that the collector does not read meanwhile.
fn beside(file: &Path) -> Result<NamedTempFile> {
    let directory = file.parent().unwrap_or(file);
    let mut builder = tempfile::Builder::new();
    builder
        .prefix(".rpmu")
        .permissions(Permissions::from_mode(0o666));
    builder
        .tempfile_in(directory)
        .with_context(|| format!("cannot write beside {file:?}"))
}

/// Fails now if [`replace`] would.
pub fn check(file: &Path) -> Result<()> {
    let is_other = file.symlink_metadata().is_ok_and(|found| !found.is_file());
    ensure!(
        !is_other && file.file_name().is_some(),
        "{file:?} would be replaced, and is not a plain file"
    );
    beside(file).map(drop)
}

/// A reader sees the old text or the new, and never a part.
pub fn replace(file: &Path, text: &str) -> Result<()> {
    let mut new = beside(file)?;
    let result = new
        .write_all(text.as_bytes())
        .and_then(|()| Ok(new.persist(file)?));
    result
        .map(drop)
        .with_context(|| format!("cannot write {file:?}"))
}
