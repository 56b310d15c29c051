// SPDX-License-Identifier: GPL-2.0

//! The table in which a die of Sapphire Rapids lists its PMON boxes.

use super::access::Location;
use crate::host::support::pci::discovery::{DVSEC, IIO, PMON_ENTRY, UPI};
use crate::host::system::System;
use anyhow::{Context, Result};

const FIRST_CAPABILITY: u16 = 0x100;
/// More than there is room for means that the list is a ring.
const MAX_CAPABILITIES: usize = (0x1000 - 0x100) / 8;

/// The others say nothing of the wiring, and point to registers that the model has elsewhere or not at all.
const KINDS: [u16; 2] = [IIO, UPI];
/// The quadwords from one entry to the next in a machine file.
pub const STRIDE: usize = 4;
/// What fits into the model's 4 KiB, after the header.
const MAX_UNITS: usize = 127;

const STRIDE_SHIFT: u32 = 8;
const STRIDE_MASK: u64 = 0xff;
const UNITS_SHIFT: u32 = 16;
const UNITS_MASK: u64 = 0x3ff;

pub type Entry = [u64; 3];

/// Of any capability but a vendor's, such as the one with a serial number, this reads only the
/// header.
fn find_bar(system: &System, at: Location) -> Result<Option<u32>> {
    let mut offset = FIRST_CAPABILITY;
    for _ in 0..MAX_CAPABILITIES {
        let header = at.config(system, offset)?;
        if header as u16 == DVSEC && at.config(system, offset + 8)? as u16 == PMON_ENTRY {
            return at.config(system, offset + 12).map(Some);
        }
        offset = (header >> 20) as u16 & !3;
        if offset < FIRST_CAPABILITY {
            break;
        }
    }
    Ok(None)
}

/// The header and the entries of [`KINDS`], with the header saying that they are [`STRIDE`] apart.
/// `None` if the function has no table.
pub fn read(system: &System, at: Location) -> Result<Option<Vec<Entry>>> {
    let Some(bar) = find_bar(system, at)? else {
        return Ok(None);
    };
    let memory = at.map(system, bar)?;
    let entry = |start| {
        Some([
            memory.word(start)?,
            memory.word(start + 1)?,
            memory.word(start + 2)?,
        ])
    };
    let mut header = entry(0).with_context(|| format!("BAR {bar} of {at} is too small"))?;
    let stride = ((header[0] >> STRIDE_SHIFT) & STRIDE_MASK) as usize;
    let count = ((header[0] >> UNITS_SHIFT) & UNITS_MASK) as usize;
    // A header that describes no table is kept as it is.
    if stride < header.len() || header.contains(&u64::MAX) {
        return Ok(Some(vec![header]));
    }
    let units = (1..=count).map_while(|unit| entry(unit * stride));
    let units: Vec<_> = units
        .filter(|unit| KINDS.contains(&(unit[2] as u16)))
        .take(MAX_UNITS)
        .collect();
    header[0] &= !((STRIDE_MASK << STRIDE_SHIFT) | (UNITS_MASK << UNITS_SHIFT));
    header[0] |= ((STRIDE as u64) << STRIDE_SHIFT) | ((units.len() as u64) << UNITS_SHIFT);
    Ok(Some([header].into_iter().chain(units).collect()))
}
