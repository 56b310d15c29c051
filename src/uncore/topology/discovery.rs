// SPDX-License-Identifier: GPL-2.0

//! The table in which a die lists its PMON boxes.
//!
//! Each entry is three quadwords. The first describes the table, and each of the others a box. A table
//! is input: an entry that makes no sense costs only its own box.

use super::{
    sockets::Sockets,
    wiring::{self, BoxId, Found, TypeId, Wiring},
};
use crate::supported::pci::discovery::{DVSEC, PMON_ENTRY};
use crate::sys::compat::bitfield;
use crate::sys::{msr::Msr, pci::Location, sort, topology::Die};
use crate::uncore::hw::{
    box_type::Discovered,
    platform::Platform,
    pmon::{Shape, MAX_COUNTERS, WIDTH},
    space::Address,
};
use core::ops::Range;
use kernel::prelude::*;

type Entry = [u64; 3];

/// The most that the header can describe: 1024 entries of 255 quadwords.
const MAX_SIZE: usize = 1024 * 255 * 8;

/// Where the generations with a table have their uncore's MSRs.
const MSRS: Range<u64> = 0x2000..0x4000;
const MSRS_PER_BOX: u32 = 16;
/// A narrower counter would have to be polled too often.
const NARROWEST: u8 = 40;

const BY_MSR: u64 = 0;
const BY_MEMORY: u64 = 1;
const BY_CONFIG: u64 = 2;

bitfield! {
    struct Header(u64) {
        63:62 access_type;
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
    struct ConfigAddress(u64) {
        30:28 segment;
        27:20 bus => u8;
        19:15 device;
        14:12 function;
        11:0 offset;
    }
}

bitfield! {
    struct Name(u64) {
        31:16 id => u16;
        15:0 type_id => u16;
    }
}

/// An entry has only three bits of its segment. If those are the table's own, so is the rest.
fn config_address(own_segment: u32, address: u64) -> Address {
    let address = ConfigAddress::from_raw(address);
    let segment = address.segment().get() as u32;
    let at = Location {
        segment: if segment == own_segment % 8 {
            own_segment
        } else {
            segment
        },
        bus: address.bus(),
        device: address.device().get() as u8,
        function: address.function().get() as u8,
    };
    Address::Config(at, address.offset().get() as u16)
}

/// Where an entry puts its box's registers. `None` if its type cannot have them there.
fn locate(
    segment: u32,
    [registers, address, name]: Entry,
    known: &Discovered,
) -> Option<(Address, Shape)> {
    let registers = Registers::from_raw(registers);
    let (select, counter) = (
        registers.control_offset().into(),
        registers.counter_offset().into(),
    );
    let (address, shape) = match registers.access_type().get() {
        BY_MSR if MSRS.contains(&address) => (
            Address::Msr(address as u32),
            Shape {
                filter: known.filter,
                fixed: known.first_msr.and(known.fixed),
                ..Shape::in_msrs(select, counter)
            },
        ),
        BY_MEMORY => (
            Address::Memory(address),
            Shape {
                fixed: known.fixed,
                ..Shape::in_bytes(0, select, known.select_step, counter)
            },
        ),
        BY_CONFIG => (
            config_address(segment, address),
            Shape::in_bytes(0, select, 8, counter),
        ),
        _ => return None,
    };
    let number = u32::from(Name::from_raw(name).id());
    let is_in_place = known
        .first_msr
        .is_none_or(|first| address == Address::Msr(first + MSRS_PER_BOX * number));
    let shape = Shape {
        counters: registers.count(),
        width: registers.width().min(WIDTH),
        ..shape
    };
    (is_in_place && shape.fixed == known.fixed).then_some((address, shape))
}

/// The offset of a box's last register. `None` unless its registers are aligned and apart.
fn extent(shape: &Shape) -> Option<u16> {
    let row = |first: u16, step: u16| first..first + step * u16::from(shape.counters);
    let (selects, counters) = (
        row(shape.select, shape.select_step),
        row(shape.counter, shape.counter_step),
    );
    let unit = shape.select_step.min(4);
    let makes_sense = (1..=MAX_COUNTERS).contains(&shape.counters)
        && shape.width >= NARROWEST
        && shape.select % unit == 0
        && shape.counter % shape.counter_step == 0
        && shape.select.min(shape.counter) != 0
        && (selects.end <= counters.start || counters.end <= selects.start);
    makes_sense.then(|| selects.end.max(counters.end) - unit)
}

/// The global control register in a table, and its other entries. `None` if its header
/// makes no sense.
fn read(
    word: impl Fn(usize) -> Option<u64>,
) -> Option<(Option<Address>, impl Iterator<Item = Entry>)> {
    let entry = move |start| {
        let words = [word(start)?, word(start + 1)?, word(start + 2)?];
        // A box that is fused off has an entry of zeros, or of ones.
        (words[0] != 0 && words[1] != 0 && !words.contains(&u64::MAX)).then_some(words)
    };
    let [header, global, _] = entry(0)?;
    let header = Header::from_raw(header);
    let stride = Some(header.stride().get() as usize).filter(|&stride| stride >= 3)?;
    let global = match header.access_type().get() {
        BY_MSR if MSRS.contains(&global) => Some(Address::Msr(global as u32)),
        BY_MEMORY => Some(Address::Memory(global)),
        _ => None,
    };
    let units =
        (1..=header.max_units().get() as usize).filter_map(move |index| entry(index * stride));
    Some((global, units))
}

/// The BAR that has a function's table. Functions with the same ID serve other ends too.
fn find_bar(platform: &impl Platform, at: Location) -> Option<u32> {
    let leads_to_table = |&offset: &u16| {
        platform
            .config(at, offset + 8)
            .is_some_and(|id| id as u16 == PMON_ENTRY)
    };
    let capability = platform.capabilities(at, DVSEC).find(leads_to_table)?;
    platform.config(at, capability + 12)
}

/// Takes out the boxes that have another's registers, but for one that is `vouched` for.
fn settle_addresses(
    boxes: &mut KVec<Found>,
    wiring: &mut Wiring,
    vouched: impl Fn(&Found) -> bool,
) -> Result {
    let registers = |found: &Found| {
        (
            found.die,
            found.address,
            found.shape.map(|shape| shape.select),
        )
    };
    sort::by_key(boxes, registers);
    for same in boxes.chunk_by(|a, b| registers(a) == registers(b)) {
        let is_disputed = same.iter().any(|found| found.id != same[0].id);
        for found in same {
            match is_disputed && found.die.is_some() && !vouched(found) {
                true => wiring.rejects.add(Some(found.id)),
                false => wiring.boxes.push(*found, GFP_KERNEL)?,
            }
        }
    }
    Ok(())
}

/// The boxes of the tables that have been read.
struct Listed<'a, P, K> {
    platform: &'a P,
    known: &'a K,
    wiring: &'a mut Wiring,
    boxes: KVec<Found>,
}

impl<P: Platform, K: Fn(BoxId) -> Option<Discovered>> Listed<'_, P, K> {
    /// `function` has the table, unless an MSR has led to it.
    fn add_table(
        &mut self,
        function: Option<Location>,
        die: Option<Die>,
        words: Option<impl Fn(usize) -> Option<u64>>,
    ) -> Result {
        let Some((global, entries)) = words.and_then(read) else {
            self.wiring.rejects.add(None);
            return Ok(());
        };
        // Of those in memory, only what a die's own table names is known to be one.
        let global =
            global.filter(|global| function.is_none() || matches!(global, Address::Msr(_)));
        for entry in entries {
            let name = Name::from_raw(entry[2]);
            let id = BoxId {
                type_id: TypeId::Programmable(name.type_id()),
                number: name.id(),
            };
            let Some(known) = (self.known)(id) else {
                continue;
            };
            let is_usable = |(address, shape): &(Address, Shape)| {
                extent(shape).is_some_and(|length| self.platform.may_have_box(*address, length))
            };
            let segment = function.map_or(0, |at| at.segment);
            match locate(segment, entry, &known).filter(is_usable) {
                Some((address, shape)) => self.boxes.push(
                    Found {
                        id,
                        die,
                        address,
                        shape: Some(shape),
                        global,
                    },
                    GFP_KERNEL,
                )?,
                None => self.wiring.rejects.add(Some(id)),
            }
        }
        Ok(())
    }
}

/// The table at a physical address. Only its header tells how much may be mapped.
fn map_table(platform: &impl Platform, address: u64) -> Option<impl Fn(usize) -> Option<u64> + '_> {
    let header = Header::from_raw(platform.physical(address, 8)?(0)?);
    let words = (header.max_units().get() + 1) * header.stride().get();
    platform.physical(address, words as u32 * 8)
}

/// Adds the boxes of every table. `known` tells of a box's type, or that its entry is to be ignored.
pub(super) fn add_boxes(
    platform: &impl Platform,
    sockets: &Sockets,
    die_table: Option<Msr>,
    known: impl Fn(BoxId) -> Option<Discovered>,
    wiring: &mut Wiring,
) -> Result {
    let mut listed = Listed {
        platform,
        known: &known,
        wiring,
        boxes: KVec::new(),
    };
    for (at, bar) in platform
        .find(sockets.anchor.table_function())
        .filter_map(|at| Some((at, find_bar(platform, at)?)))
    {
        listed.add_table(
            Some(at),
            sockets.die_at(at),
            platform.memory(at, bar, MAX_SIZE),
        )?;
    }
    for (msr, die) in die_table
        .into_iter()
        .flat_map(|msr| (0..platform.die_count()).map(move |die| (msr, Die(die))))
    {
        match platform.msr(die, msr) {
            Some(0) => {}
            Some(address) => listed.add_table(None, Some(die), map_table(platform, address))?,
            None => listed.wiring.incomplete = true,
        }
    }
    let mut boxes = listed.boxes;
    for &(id, _) in &wiring::settle(&mut boxes, wiring::BOX)? {
        wiring.rejects.add(Some(id));
    }
    let vouched = |found: &Found| known(found.id).is_some_and(|known| known.first_msr.is_some());
    settle_addresses(&mut boxes, wiring, vouched)
}
