// SPDX-License-Identifier: GPL-2.0

//! The records that PEBS writes. They are input: nothing in one is trusted until its size fits both
//! its groups and the buffer.

use super::regs::{DataConfig, FragmentHeader};
use crate::cpu::hw::precise::Record;
use crate::sys::{local::Local, pebs::Interface, perf::MAX_BRANCHES};

type Words = [Local<u64>];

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

/// The size of an adaptive record with these groups.
pub(super) fn adaptive_bytes(groups: DataConfig) -> u64 {
    let words = [
        (true, 4),
        (groups.memory(), 4),
        (groups.registers(), 18),
        (groups.xmm(), 32),
        (groups.branches(), 3 * (u64::from(groups.last_branch()) + 1)),
    ];
    words.into_iter().fold(0, |sum: u64, (has, words)| {
        sum.wrapping_add(u64::from(has) * 8 * words)
    })
}

#[inline(always)]
fn adaptive<'a>(buffer: &mut &'a Words) -> Option<Record<'a>> {
    let header = DataConfig::from_raw(buffer.first()?.get());
    let rest = &mut take(buffer, header.size())?;
    let [_, ip, counters, tsc] = group(rest, true)??;
    let record = Record {
        ip: ip.get(),
        counters: counters.get(),
        tsc: tsc.get(),
        retire_latency: header.retire_latency(),
        memory: group::<4>(rest, header.memory())?.map(|words| words.each_ref()),
        registers: group(rest, header.registers())?,
        xmm: group(rest, header.xmm())?,
        branches: rest,
    };
    let branches = usize::from(header.branches()) * (usize::from(header.last_branch()) + 1);
    (header.unknown().get() == 0 && rest.len() == 3 * branches).then_some(record)
}

/// An architectural record is a chain of fragments, each with some of its groups.
#[inline(never)]
fn architectural<'a>(buffer: &mut &'a Words) -> Option<Record<'a>> {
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
        if !rest.is_empty() || header.into_raw() & FragmentHeader::UNKNOWN != 0 {
            return None;
        }
        if !header.continues() {
            return Some(record);
        }
    }
}

/// Takes the first record off `buffer`. After one that is not sound, the next cannot be found.
#[inline(always)]
pub(super) fn parse<'a>(buffer: &mut &'a Words, interface: Interface) -> Option<Record<'a>> {
    match interface {
        Interface::DebugStore => adaptive(buffer),
        Interface::Architectural => architectural(buffer),
    }
}

#[kernel::prelude::kunit_tests(rpmu_pebs_record)]
mod tests {
    use super::*;

    /// The address and the data's address of the one record in `words`.
    fn parsed<const N: usize>(interface: Interface, words: [u64; N]) -> Option<(u64, Option<u64>)> {
        let words = words.map(Local::new);
        let mut rest = &words[..];
        let record = parse(&mut rest, interface).filter(|_| rest.is_empty())?;
        Some((record.ip, record.memory.map(|[address, ..]| address.get())))
    }

    #[test]
    fn an_adaptive_record_must_be_as_long_as_its_groups() {
        let record = |header: u64| parsed(Interface::DebugStore, [header, 7, 1, 0, 9, 0, 0, 0]);
        assert_eq!(record((64 << 48) | 1), Some((7, Some(9))));
        for header in [
            1,
            (64 << 48),
            (72 << 48) | 1,
            (65 << 48) | 1,
            (64 << 48) | 3,
            (64 << 48) | 0x11,
        ] {
            assert_eq!(record(header), None);
        }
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
            parsed(Interface::Architectural, words)
        };
        assert_eq!(record(BASIC | CONTINUES, 16, MEMORY), Some((7, Some(9))));
        assert_eq!(record(BASIC | CONTINUES, 0, MEMORY), None);
        assert_eq!(record(BASIC | CONTINUES, 16, MEMORY | CONTINUES), None);
        assert_eq!(record(BASIC | CONTINUES, 16, MEMORY | (1 << 50)), None);
    }
}
