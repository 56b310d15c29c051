// SPDX-License-Identifier: GPL-2.0

//! Prints samples.

use super::meter::{Sample, Status, Subject};
use super::plan::Kind;
use crate::cli::Format;
use crate::table::{self, cell, Row};
use anyhow::Result;
use serde_json::json;
use std::collections::HashSet;
use std::time::Duration;

/// A stack with the chipset behind it has dozens of devices.
const DEVICES_SHOWN: usize = 2;

pub struct Report {
    kind: &'static Kind,
    format: Format,
    /// One of a series, which shows rates.
    live: bool,
    is_first: bool,
    explained: HashSet<Status>,
}

fn devices(subject: &Subject, most: usize) -> Option<String> {
    let Subject::Port(port) = subject else {
        return None;
    };
    let shown = port.devices.iter().take(most).map(ToString::to_string);
    let more = (port.devices.len() > most).then(|| format!("{} more", port.devices.len() - most));
    Some(shown.chain(more).collect::<Vec<_>>().join(", "))
}

impl Report {
    pub fn new(kind: &'static Kind, format: Format, live: bool) -> Self {
        Self {
            kind,
            format,
            live,
            is_first: true,
            explained: HashSet::from([Status::Ok]),
        }
    }

    /// The samples cover the `length` of time that ended at `time`.
    pub fn print(
        &mut self,
        samples: &[Sample<'_>],
        time: Duration,
        length: Duration,
    ) -> Result<()> {
        let (time, seconds) = (time.as_secs_f64(), length.as_secs_f64());
        crate::print(match self.format {
            Format::Text => self.text(samples, time, seconds),
            Format::Csv => self.csv(samples, time, seconds)?,
            Format::Json => self.json(samples, time, seconds)?,
        })?;
        self.is_first = false;
        for sample in samples {
            if self.explained.insert(sample.status) {
                let (name, meaning) = sample.status.words();
                crate::warn(format_args!("{name}: {meaning}"));
            }
        }
        Ok(())
    }

    /// One for each column.
    fn bytes<'a>(&'a self, sample: &'a Sample<'_>) -> impl Iterator<Item = Option<u64>> + 'a {
        let (counts, bytes) = self.kind.counts_to_bytes;
        (0..self.kind.columns.len()).map(move |column| {
            let count = *sample.counts.as_ref()?.get(column)?;
            (u128::from(count) * u128::from(bytes) / u128::from(counts))
                .try_into()
                .ok()
        })
    }

    fn values<'a>(
        &'a self,
        sample: &'a Sample<'_>,
        seconds: f64,
    ) -> impl Iterator<Item = Option<f64>> + 'a {
        let divisor = self.kind.unit.1 * if self.live { seconds } else { 1.0 };
        self.bytes(sample)
            .map(move |bytes| Some(bytes? as f64 / divisor))
    }

    fn titles(&self) -> Row {
        let (unit, per) = (self.kind.unit.0, if self.live { "/s" } else { "" });
        let columns = self
            .kind
            .columns
            .iter()
            .map(|column| format!("{}({unit}{per})", column.title));
        [self.kind.subject.to_owned()]
            .into_iter()
            .chain(columns)
            .collect()
    }

    fn text(&self, samples: &[Sample<'_>], time: f64, seconds: f64) -> String {
        let has_status = samples.iter().any(|sample| sample.status != Status::Ok);
        let has_devices = samples
            .iter()
            .any(|sample| matches!(sample.subject, Subject::Port(_)));
        let mut header = Row::from_iter(self.live.then(|| "Time(s)".to_owned()));
        let first_value = header.len() + 1;
        header.extend(self.titles());
        let values = first_value..header.len();
        header.extend(has_status.then(|| "Status".to_owned()));
        header.extend(has_devices.then(|| "Devices".to_owned()));

        let mut rows = vec![header];
        for sample in samples {
            let mut row = Row::from_iter(self.live.then(|| format!("{time:.3}")));
            row.push(sample.subject.to_string());
            row.extend(
                self.values(sample, seconds)
                    .map(|value| value.map_or("-".to_owned(), |value| format!("{value:.3}"))),
            );
            row.extend(has_status.then(|| match sample.status {
                Status::Multiplexed => {
                    format!("multiplexed ({:.0}%)", (sample.share * 100.0).floor())
                }
                status => status.words().0.to_owned(),
            }));
            row.extend(devices(sample.subject, DEVICES_SHOWN));
            rows.push(row);
        }
        let table = table::text(&rows, |column| {
            values.contains(&column) || column + 1 < first_value
        });
        match self.live {
            true => table + "\n",
            false => format!("{table}\n{time:.9} seconds time elapsed\n"),
        }
    }

    fn csv(&self, samples: &[Sample<'_>], time: f64, seconds: f64) -> Result<String> {
        let mut rows = Vec::new();
        for sample in samples {
            let mut row = vec![format!("{time:.9}"), sample.subject.to_string()];
            row.extend(
                self.values(sample, seconds)
                    .map(|value| cell(value.map(|value| format!("{value:.9}")))),
            );
            row.push(sample.status.words().0.to_owned());
            let devices = devices(sample.subject, usize::MAX);
            if self.is_first && rows.is_empty() {
                let last = ["Status"]
                    .into_iter()
                    .chain(devices.is_some().then_some("Devices"));
                rows.push(
                    [
                        vec!["Time(s)".to_owned()],
                        self.titles(),
                        last.map(str::to_owned).collect(),
                    ]
                    .concat(),
                );
            }
            row.extend(devices);
            rows.push(row);
        }
        table::csv(&rows)
    }

    fn json(&self, samples: &[Sample<'_>], time: f64, seconds: f64) -> Result<String> {
        let row = |sample: &Sample<'_>| {
            let mut row = json!(sample.subject);
            row["name"] = sample.subject.to_string().into();
            row["status"] = sample.status.words().0.into();
            row["running_share"] = sample.share.into();
            for (column, bytes) in self.kind.columns.iter().zip(self.bytes(sample)) {
                row[column.key] = bytes.into();
            }
            row
        };
        let rows: Vec<_> = samples.iter().map(row).collect();
        table::json(&json!({ "time": time, "seconds": seconds, self.kind.key: rows }))
    }
}
