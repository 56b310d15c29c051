// SPDX-License-Identifier: GPL-2.0

//! Reports as Prometheus's metrics: gauges of the last one, and counters over all.

// Each of these uses only those above it.
mod text;

mod totals;

use crate::table::cell;
use crate::traffic::row::Sample;
use crate::traffic::topic::{Topic, Unit};
use crate::traffic::Report;
use std::collections::HashMap;
use std::time::{Duration, SystemTime};
use text::{figure, Exposition, Labels};
use totals::{Total, Totals, MOST_OWNERS};

#[derive(Default)]
pub struct Metrics {
    totals: HashMap<&'static str, Totals>,
    /// Of the last report, and when that ended since 1970.
    length: Duration,
    end: Duration,
    /// Whether a task's new counter is first shown as 0. Prometheus takes a series' first value for its start,
    /// so a short-lived command would otherwise never be seen to read anything.
    starts_at_zero: bool,
}

type Rows<'a> = [(Labels, &'a Sample)];

fn add_figures(out: &mut Exposition, topic: &Topic, rows: &Rows<'_>) {
    for (index, column) in topic.columns.iter().enumerate() {
        let (unit, divisor) = match column.unit {
            Unit::Bytes | Unit::AllBytes => ("bytes_per_second", 1.0),
            Unit::Nanoseconds => ("seconds", 1e9),
            Unit::Share | Unit::Utilisation => ("ratio", 1.0),
        };
        let values = rows
            .iter()
            .filter_map(|(labels, row)| Some((labels, figure(topic, row, index)?.rate / divisor)));
        out.add(&format!("{}_{unit}", column.key), column.help, values);
    }
    out.add(
        "capacity_bytes_per_second",
        "What a link can carry each way at its negotiated speed",
        rows.iter()
            .filter_map(|(labels, row)| Some((labels, row.speed?.bytes_per_second()))),
    );
}

/// The metrics that say something with a label, and are always 1.
fn add_words(out: &mut Exposition, rows: &Rows<'_>) {
    let (mut statuses, mut devices) = (Vec::new(), Vec::new());
    for (labels, row) in rows {
        statuses.push(labels.clone().with("status", row.status.name()));
        for device in row
            .subject
            .port()
            .into_iter()
            .flat_map(|port| &port.devices)
        {
            let labels = labels
                .clone()
                .with("address", &device.address)
                .with("id", &device.id);
            devices.push(
                labels
                    .with("driver", cell(device.driver.as_ref()))
                    .with("name", cell(device.name.as_ref())),
            );
        }
    }
    let help = "How far the other figures can be trusted, which is fully only if the status is ok";
    out.add("status", help, statuses.iter().map(|labels| (labels, 1.0)));
    out.add(
        "device_info",
        "A device behind a port",
        devices.iter().map(|labels| (labels, 1.0)),
    );
}

fn add_counters(
    out: &mut Exposition,
    topic: &Topic,
    totals: &[(&Labels, &Total)],
    starts_at_zero: bool,
) {
    let mut add = |name: &str, help, pick: &dyn Fn(&Total) -> Option<f64>| {
        let shown = |total: &Total| {
            pick(total).map(|own| {
                if total.was_shown || !starts_at_zero {
                    own
                } else {
                    0.0
                }
            })
        };
        out.add(
            name,
            help,
            totals
                .iter()
                .filter_map(|&(labels, total)| Some((labels, shown(total)?))),
        );
    };
    for (index, column) in topic.columns.iter().enumerate() {
        add(
            &format!("{}_bytes_total", column.key),
            column.help,
            &|total| Some(total.bytes[index]?.round()),
        );
    }
    add(
        "counted_seconds_total",
        "The time that the counters of bytes cover",
        &|total| Some(total.seconds[0]),
    );
    add(
        "doubtful_seconds_total",
        "The part of that time in which the status was not ok",
        &|total| Some(total.seconds[1]),
    );
}

impl Metrics {
    /// For a process that Prometheus asks itself.
    pub fn for_scrapes() -> Self {
        Self {
            starts_at_zero: true,
            ..Self::default()
        }
    }

    pub fn add(&mut self, report: &Report) {
        self.length = report.length;
        self.end = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        for (topic, rows) in &report.tables {
            self.totals
                .entry(topic.name)
                .or_default()
                .add(topic, rows, report.time);
        }
    }

    /// `rows` are some of the last report's. Tasks keep their counters while they have no row.
    pub fn render<'a>(&mut self, topic: &Topic, rows: impl Iterator<Item = &'a Sample>) -> String {
        let most = if topic.is_of_tasks() {
            MOST_OWNERS
        } else {
            usize::MAX
        };
        let rows = Vec::from_iter(rows.take(most).map(|row| (Labels::of(&row.subject), row)));
        let mut out = Exposition {
            table: topic.name,
            text: String::new(),
        };
        for (name, help, time) in [
            (
                "interval_seconds",
                "The time over which the other figures are averages",
                self.length,
            ),
            (
                "timestamp_seconds",
                "When that time ended, since 1970",
                self.end,
            ),
        ] {
            out.add(name, help, [(&Labels::default(), time.as_secs_f64())]);
        }
        add_figures(&mut out, topic, &rows);
        add_words(&mut out, &rows);

        let Totals(all) = self.totals.entry(topic.name).or_default();
        let shown = match topic.is_of_tasks() {
            true => Vec::from_iter(all.iter()),
            false => Vec::from_iter(
                rows.iter()
                    .filter_map(|(labels, _)| all.get_key_value(labels)),
            ),
        };
        add_counters(
            &mut out,
            topic,
            &shown,
            self.starts_at_zero && topic.is_of_tasks(),
        );
        all.values_mut().for_each(|total| total.was_shown = true);
        out.text
    }
}
