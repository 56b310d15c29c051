// SPDX-License-Identifier: GPL-2.0

//! A report as a table, as CSV and as JSON.

use crate::table::{self, cell, Row};
use crate::traffic::row::{Sample, Value};
use crate::traffic::status::Status;
use crate::traffic::topic::{About, Column, Topic, Unit};
use anyhow::Result;
use serde_json::json;

/// A stack with the chipset behind it has dozens of devices.
const DEVICES_SHOWN: usize = 2;

/// Columns that would make the table too wide, and that another row has too.
const NOT_IN_TABLE: [&str; 2] = ["incoming_non_data", "incoming_l0p"];

/// The rows cover the `seconds` that ended at `time`.
pub struct Page<'a> {
    pub topic: &'a Topic,
    pub rows: &'a [Sample],
    pub totals: Option<&'a [Sample]>,
    pub time: f64,
    pub seconds: f64,
    /// One of a series, which shows rates.
    pub is_live: bool,
}

impl Page<'_> {
    pub fn all(&self) -> impl Iterator<Item = &Sample> {
        self.rows.iter().chain(self.totals.unwrap_or_default())
    }

    /// The title of the rows' names, and the key of the rows in JSON.
    fn words(&self) -> (&'static str, &'static str) {
        match self.topic.about {
            About::Links | About::FabricLinks => ("Link", "links"),
            About::Ports => ("Port", "ports"),
            About::Channels => ("Channel", "channels"),
            About::Processes => ("Process", "processes"),
            About::Cgroups => ("Cgroup", "cgroups"),
        }
    }

    fn subject(&self) -> String {
        self.words().0.to_owned()
    }

    fn has_speeds(&self) -> bool {
        self.topic.about == About::Ports && self.topic.has(Unit::Utilisation)
    }

    fn title(&self, column: &Column) -> String {
        match (column.unit, self.topic.unit.0) {
            (Unit::Bytes | Unit::AllBytes, unit) if self.is_live => {
                format!("{}({unit}/s)", column.title)
            }
            (Unit::Bytes | Unit::AllBytes, unit) => format!("{}({unit})", column.title),
            (Unit::Nanoseconds, _) => format!("{}(ns)", column.title),
            _ => format!("{}(%)", column.title),
        }
    }

    /// In the unit of the column's title.
    fn number(&self, column: &Column, value: Value) -> f64 {
        match column.unit {
            Unit::Bytes | Unit::AllBytes if self.is_live => value.rate / self.topic.unit.1,
            Unit::Bytes | Unit::AllBytes => value.amount / self.topic.unit.1,
            Unit::Nanoseconds => value.rate,
            _ => 100.0 * value.rate,
        }
    }

    pub fn text(&self) -> String {
        let has_status = self.all().any(|sample| sample.status != Status::Ok);
        let columns = || {
            self.topic
                .columns
                .iter()
                .enumerate()
                .filter(|(_, column)| !NOT_IN_TABLE.contains(&column.key))
        };
        let mut header = Row::from_iter(self.is_live.then(|| "Time(s)".to_owned()));
        header.push(self.subject());
        let first_value = header.len();
        header.extend(columns().map(|(_, column)| self.title(column)));
        let values = first_value..header.len();
        header.extend(self.has_speeds().then(|| "Speed".to_owned()));
        header.extend(has_status.then(|| "Status".to_owned()));
        header.extend((self.topic.about == About::Ports).then(|| "Devices".to_owned()));

        let mut rows = vec![header];
        for sample in self.all() {
            let mut row = Row::from_iter(self.is_live.then(|| format!("{:.3}", self.time)));
            row.push(sample.subject.to_string());
            row.extend(columns().map(|(index, column)| {
                let decimals = if column.unit.is_bytes() { 3 } else { 1 };
                let number = |value| format!("{:.decimals$}", self.number(column, value));
                sample.values[index].map_or("-".to_owned(), number)
            }));
            row.extend(self.has_speeds().then(|| {
                sample
                    .speed
                    .map_or("-".to_owned(), |speed| speed.to_string())
            }));
            row.extend(has_status.then(|| match sample.status {
                Status::Multiplexed => {
                    format!("multiplexed ({:.0}%)", (sample.share * 100.0).floor())
                }
                status => status.name().to_owned(),
            }));
            row.push(sample.subject.devices(DEVICES_SHOWN));
            rows.push(row);
        }
        let table = table::text(&rows, |column| {
            values.contains(&column) || column + 1 < first_value
        });
        match self.is_live {
            true => table + "\n",
            false => format!("{table}\n{:.9} seconds time elapsed\n", self.time),
        }
    }

    /// Each column's title, and the cell of `sample` if there is one.
    fn record(&self, sample: Option<&Sample>) -> Vec<(String, String)> {
        let subject = sample.map(|sample| &sample.subject);
        let (link, port) = (
            subject.and_then(|row| row.link()),
            subject.and_then(|row| row.port()),
        );
        let (peer, speed) = (
            link.and_then(|link| link.peer),
            sample.and_then(|sample| sample.speed),
        );
        let named = |(title, cell): (&str, String)| (title.to_owned(), cell);
        let mut figures = self
            .topic
            .columns
            .iter()
            .enumerate()
            .map(|(index, column)| {
                let value = sample.and_then(|sample| sample.values[index]);
                (
                    self.title(column),
                    cell(value.map(|value| format!("{:.9}", self.number(column, value)))),
                )
            });

        let mut record = vec![
            named(("Time(s)", format!("{:.9}", self.time))),
            (self.subject(), cell(subject)),
        ];
        record.extend(figures.by_ref().take(self.topic.first_columns));
        record.push(named((
            "Status",
            cell(sample.map(|sample| sample.status.name())),
        )));
        let socket = ("Socket", cell(subject.and_then(|row| row.socket())));
        let number = cell(subject.and_then(|row| row.number()));
        let pmu = ("PMU", cell(subject.and_then(|row| row.pmu())));
        match self.topic.about {
            About::Channels => {
                let kind = cell(subject.and_then(|row| Some(row.memory_kind()?.words().0)));
                record.extend([socket, ("Channel Number", number), pmu, ("Kind", kind)].map(named));
            }
            About::Processes => {
                record.push(named(("PID", cell(subject.and_then(|row| row.pid())))))
            }
            About::Cgroups => {}
            About::FabricLinks => record.extend([socket, ("Link Number", number)].map(named)),
            About::Links => record.extend(
                [
                    socket,
                    ("Link Number", number),
                    ("Peer Socket", cell(link.and_then(|link| link.far_socket()))),
                    ("Peer Link", cell(peer.map(|peer| peer.link))),
                ]
                .map(named),
            ),
            About::Ports => record.extend(
                [
                    ("Devices", cell(subject.map(|row| row.devices(usize::MAX)))),
                    socket,
                    pmu,
                    ("Bus", cell(port.and_then(|port| port.bus))),
                    (
                        "Root Port",
                        cell(port.and_then(|port| port.root_port.as_ref())),
                    ),
                ]
                .map(named),
            ),
        }
        record.extend(figures);
        if self.has_speeds() {
            record.extend(
                [
                    (
                        "Speed(GT/s)",
                        cell(speed.map(|speed| speed.gigatransfers_per_second)),
                    ),
                    ("Lanes", cell(speed.map(|speed| speed.lanes))),
                ]
                .map(named),
            );
        }
        record
    }

    pub fn csv(&self, has_header: bool) -> Result<String> {
        let titles = has_header.then(|| {
            self.record(None)
                .into_iter()
                .map(|(title, _)| title)
                .collect()
        });
        let cells = self.all().map(|sample| {
            self.record(Some(sample))
                .into_iter()
                .map(|(_, cell)| cell)
                .collect()
        });
        table::csv(&titles.into_iter().chain(cells).collect::<Vec<Row>>())
    }

    fn object(&self, sample: &Sample) -> serde_json::Value {
        let mut row = json!(sample.subject);
        row["name"] = sample.subject.to_string().into();
        row["status"] = sample.status.name().into();
        row["running_share"] = sample.share.into();
        row["counted_seconds"] = sample.seconds.into();
        if self.has_speeds() {
            row["speed"] = json!(sample.speed);
        }
        // A row is read a little before or after the report's time, and by a different bit each time.
        let bytes = |value: Value| {
            if self.is_live {
                value.rate * self.seconds
            } else {
                value.amount
            }
        };
        for (column, value) in self.topic.columns.iter().zip(&sample.values) {
            match column.unit {
                Unit::Bytes | Unit::AllBytes => {
                    row[format!("{}_bytes", column.key)] =
                        value.map(|value| bytes(value).round() as u64).into()
                }
                Unit::Nanoseconds => {
                    row[format!("{}_ns", column.key)] = value.map(|value| value.rate).into()
                }
                _ => {
                    row[format!("{}_percent", column.key)] =
                        value.map(|value| self.number(column, value)).into()
                }
            }
        }
        row
    }

    pub fn json(&self) -> Result<String> {
        let objects = |rows: &[Sample]| rows.iter().map(|row| self.object(row)).collect::<Vec<_>>();
        let key = self.words().1;
        let mut report =
            json!({ "time": self.time, "seconds": self.seconds, key: objects(self.rows) });
        if let Some(totals) = self.totals {
            report["sockets"] = objects(totals).into();
        }
        table::json(&report)
    }
}
