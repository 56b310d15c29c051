// SPDX-License-Identifier: GPL-2.0

//! What each row of a table has added up to, over all reports.

use super::text::{figure, Labels};
use crate::traffic::row::Sample;
use crate::traffic::status::Status;
use crate::traffic::topic::Topic;
use std::collections::BTreeMap;
use std::time::Duration;

/// Commands and cgroups come and go. One that has had no row for so long is forgotten.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(15 * 60);

/// With so many of them, any more share one series.
pub const MOST_OWNERS: usize = 2000;

#[derive(Clone, Default)]
pub struct Total {
    /// For each column of bytes that has ever had a figure.
    pub bytes: Vec<Option<f64>>,
    /// The time for which the row has had figures, and the part of it with any status but `ok`.
    pub seconds: [f64; 2],
    last_seen: Duration,
    pub was_shown: bool,
}

#[derive(Default)]
pub struct Totals(pub BTreeMap<Labels, Total>);

impl Totals {
    /// Takes the rows of a report that has ended at `time`.
    pub fn add(&mut self, topic: &Topic, rows: &[Sample], time: Duration) {
        if topic.is_of_tasks() {
            self.0
                .retain(|_, total| time < total.last_seen + FORGOTTEN_AFTER);
        }
        for row in rows {
            let mut labels = Labels::of(&row.subject);
            if topic.is_of_tasks() && self.0.len() >= MOST_OWNERS && !self.0.contains_key(&labels) {
                labels = Labels::default().with("owner", "other");
            }
            let total = self.0.entry(labels).or_default();
            total.last_seen = time;
            total.bytes.resize(topic.columns.len(), None);
            for (index, column) in topic.columns.iter().enumerate() {
                if let Some(value) = figure(topic, row, index).filter(|_| column.unit.is_bytes()) {
                    *total.bytes[index].get_or_insert(0.0) += value.amount;
                }
            }
            let seconds = row.seconds.unwrap_or(0.0);
            total.seconds[0] += seconds;
            if row.status != Status::Ok {
                total.seconds[1] += seconds;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::traffic::row::Value;
    use crate::traffic::subject::{Owner, Subject};
    use crate::traffic::tasks::CGROUPS;

    fn rows(numbers: std::ops::Range<usize>) -> Vec<Sample> {
        let row = |number: usize| Sample {
            subject: Subject::Owner(Owner::Cgroup {
                cgroup: Some(number.to_string()),
            }),
            status: Status::Ok,
            values: vec![Some(Value::both(64.0)); 4],
            share: 1.0,
            seconds: Some(1.0),
            speed: None,
        };
        numbers.map(row).collect()
    }

    #[test]
    fn too_many_owners_share_a_series_and_lose_no_byte_and_those_that_have_gone_are_forgotten() {
        let mut totals = Totals::default();
        totals.add(&CGROUPS, &rows(0..3000), Duration::ZERO);
        totals.add(&CGROUPS, &rows(0..1), FORGOTTEN_AFTER / 2);
        let sum = |totals: &Totals| {
            totals
                .0
                .values()
                .filter_map(|own| own.bytes[0])
                .sum::<f64>()
        };
        assert_eq!(
            (totals.0.len(), sum(&totals)),
            (MOST_OWNERS + 1, 3001.0 * 64.0)
        );
        totals.add(&CGROUPS, &[], FORGOTTEN_AFTER);
        assert_eq!((totals.0.len(), sum(&totals)), (1, 2.0 * 64.0));
    }
}
