// SPDX-License-Identifier: GPL-2.0

//! The table in which a die lists its PMON boxes.
//!
//! Each entry is three quadwords. The first describes the table, and each of the others a box.

use crate::supported::pci::discovery::{DVSEC, IIO, PMON_ENTRY};
use crate::sys::pci::Location;
use crate::uncore::hw::{
    free_running::Stack,
    platform::Platform,
    pmon::{MsrBox, COUNTERS, WIDTH},
};
use core::ops::Range;
use kernel::bitfield;

const ENTRY_WORDS: usize = 3;
/// The most that the header can describe: 1024 entries of 255 quadwords.
const MAX_SIZE: usize = 1024 * 255 * 8;

const BY_MSR: u64 = 0;
/// Where the IIO boxes are, 16 registers apiece. An entry that points elsewhere is wrong.
const IIO_MSRS: Range<u64> = 0x3000..0x3100;
const MAX_STACKS: u16 = 16;

bitfield! {
    struct Shape(u64) {
        25:16 max_units;
        15:8 stride;
    }
}

bitfield! {
    struct Registers(u64) {
        63:62 access_type;
        31:24 counter_offset => u8;
        23:16 width => u8;
        15:8 control_offset => u8;
        7:0 count => u8;
    }
}

bitfield! {
    struct Name(u64) {
        31:16 id => u16;
        15:0 kind => u16;
    }
}

fn entry(word: impl Fn(usize) -> Option<u64>, start: usize) -> Option<[u64; ENTRY_WORDS]> {
    let words = [word(start)?, word(start + 1)?, word(start + 2)?];
    (words[0] != 0 && words[1] != 0 && !words.contains(&u64::MAX)).then_some(words)
}

fn stack([registers, address, name]: [u64; ENTRY_WORDS]) -> Option<(Stack, MsrBox)> {
    let (registers, name) = (Registers::from_raw(registers), Name::from_raw(name));
    let (select, counter) = (registers.control_offset(), registers.counter_offset());
    let usable = name.kind() == IIO
        && name.id() < MAX_STACKS
        && registers.access_type().get() == BY_MSR
        && usize::from(registers.count()) >= COUNTERS
        && u32::from(registers.width()) >= WIDTH
        && IIO_MSRS.contains(&address)
        && select.min(counter) != 0
        && usize::from(select.abs_diff(counter)) >= COUNTERS;
    let msrs = usable.then(|| MsrBox::new(address as u32, select, counter))??;
    Some((Stack(name.id() as u8), msrs))
}

/// The IIO boxes in a function's table. An entry that makes no sense is passed over.
pub(super) fn stacks(
    platform: &impl Platform,
    at: Location,
) -> Option<impl Iterator<Item = (Stack, MsrBox)> + '_> {
    let leads_to_table = |&offset: &u16| {
        platform
            .config(at, offset + 8)
            .is_some_and(|id| id as u16 == PMON_ENTRY)
    };
    let capability = platform.capabilities(at, DVSEC).find(leads_to_table)?;
    let word = platform.memory(at, platform.config(at, capability + 12)?, MAX_SIZE)?;

    let shape = Shape::from_raw(entry(&word, 0)?[0]);
    let stride = Some(shape.stride().get() as usize).filter(|&stride| stride >= ENTRY_WORDS)?;
    let boxes = 1..=shape.max_units().get() as usize;
    Some(boxes.filter_map(move |index| stack(entry(&word, index * stride)?)))
}
