// SPDX-License-Identifier: GPL-2.0

//! The records that PEBS writes. They are input: nothing in one is trusted until its size fits both
//! its groups and the buffer.

use crate::cpu::hw::{
    intel::regs::{DataConfig, FragmentHeader},
    precise::{Counts, Record},
};
use crate::sys::{local::Local, perf::MAX_BRANCHES};

pub(super) type Words = [Local<u64>];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Format {
    Adaptive,
    Architectural,
    Skylake,
    /// And Broadwell.
    Haswell,
}

impl Format {
    pub(super) fn is_before_groups(self) -> bool {
        matches!(self, Self::Haswell | Self::Skylake)
    }

    /// The size of a record for which no group has been asked.
    pub(super) fn least_bytes(self) -> u64 {
        8 * match self {
            Self::Adaptive => 4,
            Self::Architectural => 8,
            Self::Skylake => 25,
            Self::Haswell => 24,
        }
    }
}

/// Takes the next `N` words if the group `is_there`. Fails if they are not.
#[inline(always)]
fn group<'a, const N: usize>(
    rest: &mut &'a Words,
    is_there: bool,
) -> Option<Option<&'a [Local<u64>; N]>> {
    if !is_there {
        return Some(None);
    }
    let (group, after) = rest.split_first_chunk()?;
    *rest = after;
    Some(Some(group))
}

/// Takes the next `bytes`.
#[inline(always)]
fn take<'a>(rest: &mut &'a Words, bytes: u16) -> Option<&'a Words> {
    let (own, after) = rest.split_at_checked(usize::from(bytes) / 8)?;
    *rest = after;
    (bytes % 8 == 0).then_some(own)
}

/// Takes the counters' values. The driver never asks for the metrics among them.
#[inline(never)]
fn counts<'a>(rest: &mut &'a Words) -> Option<Counts<'a>> {
    let [counters, metrics] = rest.first_chunk()?;
    let own = take(rest, 8 * (2 + counters.get().count_ones() as u16))?;
    (metrics.get() as u32 == 0).then_some(Counts(own))
}

/// What both of the formats before Ice Lake have.
#[inline(always)]
fn fixed<'a>(buffer: &mut &'a Words) -> Option<Record<'a>> {
    let registers = group::<18>(buffer, true)?;
    let [counters, address, source, latency, ip, transaction] = group(buffer, true)??;
    Some(Record {
        ip: ip.get(),
        counters: counters.get(),
        memory: Some([address, source, latency, transaction]),
        registers,
        ..Record::default()
    })
}

#[inline(always)]
pub(super) fn skylake<'a>(buffer: &mut &'a Words) -> Option<Record<'a>> {
    let record = fixed(buffer)?;
    let [tsc] = group(buffer, true)??;
    Some(Record {
        tsc: tsc.get(),
        ..record
    })
}

/// This one has no time, and is given `tsc`. In the place of its counter it has the whole status register, where
/// others may have overflowed too, and where its own bit may have been acknowledged already. It is of no
/// counter unless just one of the `suspects` is left.
#[inline(always)]
pub(super) fn haswell<'a>(buffer: &mut &'a Words, suspects: u64, tsc: u64) -> Option<Record<'a>> {
    let record = fixed(buffer)?;
    let left = match record.counters & suspects {
        0 => suspects,
        named => named,
    };
    Some(Record {
        counters: if left & left.wrapping_sub(1) == 0 {
            left
        } else {
            0
        },
        tsc,
        ..record
    })
}

/// The size of an adaptive record, while its register has this `value`.
pub(super) fn adaptive_bytes(value: u64) -> u64 {
    let groups = DataConfig::from_raw(value);
    let words = [
        (true, 4),
        (groups.memory(), 4),
        (groups.registers(), 18),
        (groups.xmm(), 32),
        (groups.branches(), 3 * (u64::from(groups.last_branch()) + 1)),
        (groups.counts(), 2 + u64::from((value >> 32).count_ones())),
    ];
    words.into_iter().fold(0, |sum: u64, (has, words)| {
        sum.wrapping_add(u64::from(has) * 8 * words)
    })
}

#[inline(always)]
pub(super) fn adaptive<'a>(buffer: &mut &'a Words) -> Option<Record<'a>> {
    let header = DataConfig::from_raw(buffer.first()?.get());
    let rest = &mut take(buffer, header.size())?;
    let [_, ip, counters, tsc] = group(rest, true)??;
    let mut record = Record {
        ip: ip.get(),
        counters: counters.get(),
        tsc: tsc.get(),
        retire_latency: header.retire_latency(),
        memory: group::<4>(rest, header.memory())?.map(|words| words.each_ref()),
        registers: group(rest, header.registers())?,
        xmm: group(rest, header.xmm())?,
        branches: rest,
        counts: Counts::default(),
    };
    let branches = usize::from(header.branches()) * (usize::from(header.last_branch()) + 1);
    let others = header.into_raw() & (DataConfig::UNKNOWN_MASK | DataConfig::COUNTS_MASK);
    if others == 0 {
        return (rest.len() == 3 * branches).then_some(record);
    }
    let mut last = *rest;
    record.branches = take(&mut last, 24 * branches as u16)?;
    record.counts = counts(&mut last)?;
    (others == DataConfig::COUNTS_MASK && last.is_empty()).then_some(record)
}

#[inline(never)]
pub(super) fn architectural<'a>(buffer: &mut &'a Words) -> Option<Record<'a>> {
    fragments(buffer)
}

/// The same, for the counters that it names.
#[inline(never)]
pub(super) fn architectural_counters(buffer: &mut &Words) -> Option<u64> {
    Some(fragments(buffer)?.counters)
}

/// An architectural record is a chain of fragments, each with some of its groups.
#[inline(always)]
fn fragments<'a>(buffer: &mut &'a Words) -> Option<Record<'a>> {
    let mut record = Record::default();
    loop {
        let header = FragmentHeader::from_raw(buffer.first()?.get());
        let rest = &mut take(buffer, header.size())?;
        group::<2>(rest, true)?;
        // One with no group at all is padding, whatever its size.
        if header.into_raw() == header.size().into() {
            continue;
        }
        if let Some([ip, counters, tsc, retire, ..]) = group::<6>(rest, header.basic())? {
            (record.ip, record.counters, record.tsc) = (ip.get(), counters.get(), tsc.get());
            record.retire_latency = if retire.get() >> 16 & 1 != 0 {
                retire.get() as u16
            } else {
                0
            };
        }
        if let Some([address, .., source, latencies, transaction]) =
            group::<8>(rest, header.memory())?
        {
            record.memory = Some([address, source, latencies, transaction]);
        }
        if let Some(words) = group::<20>(rest, header.registers())? {
            record.registers = words.first_chunk();
        }
        if let Some(words) = group::<34>(rest, header.xmm())? {
            record.xmm = words.last_chunk();
        }
        if let Some([_, _, depth, ..]) = group::<6>(rest, header.branches().get() != 0)? {
            let count = match header.branches().get() {
                3 => depth.get().min(MAX_BRANCHES as u64 + 1),
                eights => 8 * eights,
            };
            record.branches = take(rest, 24 * count as u16)?;
        }
        if header.counts().get() != 0 {
            record.counts = counts(rest)?;
        }
        if !rest.is_empty() || header.into_raw() & FragmentHeader::UNKNOWN != 0 {
            return None;
        }
        if !header.continues() {
            return Some(record);
        }
    }
}

#[kernel::prelude::kunit_tests(rpmu_pebs_record)]
mod tests {
    use super::*;

    type Parse = for<'a> fn(&mut &'a Words) -> Option<Record<'a>>;

    /// The address and the data's address of the one record in `words`.
    fn parsed<const N: usize>(parse: Parse, words: [u64; N]) -> Option<(u64, Option<u64>)> {
        let words = words.map(Local::new);
        let mut rest = &words[..];
        let record = parse(&mut rest).filter(|_| rest.is_empty())?;
        Some((record.ip, record.memory.map(|[address, ..]| address.get())))
    }

    #[test]
    fn an_adaptive_record_must_be_as_long_as_its_groups() {
        let record = |header: u64| parsed(adaptive, [header, 7, 1, 0, 9, 0, 0, 0]);
        assert_eq!(record((64 << 48) | 1), Some((7, Some(9))));
        for header in [
            1,
            (64 << 48),
            (72 << 48) | 1,
            (65 << 48) | 1,
            (64 << 48) | 3,
            (64 << 48) | 0x11,
            (64 << 48) | 0x21,
        ] {
            assert_eq!(record(header), None);
        }
    }

    #[test]
    fn a_record_must_have_a_value_for_each_counter_that_it_lists() {
        let record = |counters, metrics| {
            parsed(
                adaptive,
                [(64 << 48) | 0x10, 7, 1, 0, counters, metrics, 5, 6],
            )
        };
        assert_eq!(record(1 | (1 << 33), 0), Some((7, None)));
        assert_eq!(
            [record(1, 0), record(7, 0), record(!0, 0), record(3, 3)],
            [None; 4]
        );
    }

    #[test]
    fn a_record_of_haswell_is_of_the_one_counter_that_can_have_written_it() {
        let counters = |status: u64, suspects| {
            let words = [status; 24].map(Local::new);
            haswell(&mut &words[..], suspects, 0).map(|record| record.counters)
        };
        assert_eq!(
            [counters(0b101, 0b011), counters(0, 0b010)],
            [Some(1), Some(2)]
        );
        assert_eq!([counters(0b011, 0b011), counters(0, 0b011)], [Some(0); 2]);
    }

    #[test]
    fn an_architectural_record_goes_on_past_padding_but_not_past_the_buffer() {
        const BASIC: u64 = (1 << 63) | 64;
        const CONTINUES: u64 = 1 << 31;
        const MEMORY: u64 = (1 << 62) | 80;
        let record = |first, padding, last| {
            let words = [
                first, 0, 7, 1, 0, 0, 0, 0, padding, 0, last, 0, 9, 0, 0, 0, 0, 0, 0, 0,
            ];
            parsed(architectural, words)
        };
        assert_eq!(record(BASIC | CONTINUES, 16, MEMORY), Some((7, Some(9))));
        assert_eq!(record(BASIC | CONTINUES, 0, MEMORY), None);
        assert_eq!(record(BASIC | CONTINUES, 16, MEMORY | CONTINUES), None);
        assert_eq!(record(BASIC | CONTINUES, 16, MEMORY | (1 << 50)), None);
    }
}
