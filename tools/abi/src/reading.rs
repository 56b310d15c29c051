// SPDX-License-Identifier: GPL-2.0

//! An event's count, in the layout that its `read_format` selects.

use perf_event_open_sys::bindings as perf;

/// The length of one event's reading with every field.
pub(crate) const MOST_WORDS: usize = 5;

/// What an event has counted since it was opened. A field that `read_format` leaves out is 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reading {
    /// The count, not scaled.
    pub count: u64,
    /// How long the event has been enabled.
    pub enabled_ns: u64,
    /// How long it has had a counter.
    pub running_ns: u64,
    /// How many samples it has lost. For rpmu's uncore, how often its counter was not counting.
    pub lost: u64,
}

/// The next word if `flags` has `flag`, and otherwise 0. `None` if the word is missing.
pub(crate) fn word_if(flags: u64, flag: u32, words: &mut impl Iterator<Item = u64>) -> Option<u64> {
    match flags & u64::from(flag) {
        0 => Some(0),
        _ => words.next(),
    }
}

fn times(format: u64, words: &mut impl Iterator<Item = u64>) -> Option<(u64, u64)> {
    let enabled = word_if(format, perf::PERF_FORMAT_TOTAL_TIME_ENABLED, words)?;
    Some((
        enabled,
        word_if(format, perf::PERF_FORMAT_TOTAL_TIME_RUNNING, words)?,
    ))
}

/// Completes a reading with the fields that come last in either layout.
fn finish(
    format: u64,
    count: u64,
    (enabled_ns, running_ns): (u64, u64),
    words: &mut impl Iterator<Item = u64>,
) -> Option<Reading> {
    word_if(format, perf::PERF_FORMAT_ID, words)?;
    let lost = word_if(format, perf::PERF_FORMAT_LOST, words)?;
    Some(Reading {
        count,
        enabled_ns,
        running_ns,
        lost,
    })
}

/// The layout without `PERF_FORMAT_GROUP`. `None` if it is cut short.
pub(crate) fn parse_one(format: u64, words: &mut impl Iterator<Item = u64>) -> Option<Reading> {
    finish(format, words.next()?, times(format, words)?, words)
}

/// Either layout. `None` if it is cut short.
pub(crate) fn parse(format: u64, words: &mut impl Iterator<Item = u64>) -> Option<Vec<Reading>> {
    if format & u64::from(perf::PERF_FORMAT_GROUP) == 0 {
        return Some(vec![parse_one(format, words)?]);
    }
    let (events, times) = (words.next()?, times(format, words)?);
    (0..events)
        .map(|_| finish(format, words.next()?, times, words))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const EVERY_FIELD: u32 = perf::PERF_FORMAT_TOTAL_TIME_ENABLED
        | perf::PERF_FORMAT_TOTAL_TIME_RUNNING
        | perf::PERF_FORMAT_ID
        | perf::PERF_FORMAT_LOST;

    fn fields(format: u32, words: &[u64]) -> Option<Vec<[u64; 4]>> {
        let readings = parse(format.into(), &mut words.iter().copied())?;
        let fields = |own: &Reading| [own.count, own.enabled_ns, own.running_ns, own.lost];
        Some(readings.iter().map(fields).collect())
    }

    #[test]
    fn a_single_reading_has_the_fields_of_its_format() {
        assert_eq!(fields(0, &[7]), Some(vec![[7, 0, 0, 0]]));
        assert_eq!(
            fields(EVERY_FIELD, &[7, 20, 10, 99, 1]),
            Some(vec![[7, 20, 10, 1]])
        );
        assert_eq!(fields(0, &[]), None);
    }

    #[test]
    fn a_groups_times_come_once_before_its_counts() {
        let (format, words) = (
            EVERY_FIELD | perf::PERF_FORMAT_GROUP,
            [2, 20, 10, 7, 98, 1, 8, 99, 0],
        );
        assert_eq!(
            fields(format, &words),
            Some(vec![[7, 20, 10, 1], [8, 20, 10, 0]])
        );
        assert_eq!(fields(format, &words[..8]), None);
    }
}
