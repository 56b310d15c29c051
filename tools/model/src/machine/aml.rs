// SPDX-License-Identifier: GPL-2.0

//! As much of ACPI's machine language as describes a host bridge. The crate `acpi_tables` needs a
//! newer compiler than Debian's.

use std::ops::RangeInclusive;

pub(super) type Code = Vec<u8>;

pub(super) const MEMORY: u8 = 0;
pub(super) const BUSES: u8 = 2;

/// An operation and its operands, with their length in two bytes between them.
fn package(operation: &[u8], body: &[u8]) -> Code {
    let length = body.len() + 2;
    [
        operation,
        &[0x40 | (length & 0xf) as u8, (length >> 4) as u8],
        body,
    ]
    .concat()
}

pub(super) fn integer(value: impl Into<u64>) -> Code {
    [&[0x0e], &value.into().to_le_bytes()[..]].concat()
}

pub(super) fn buffer(bytes: &[u8]) -> Code {
    package(&[0x11], &[&integer(bytes.len() as u64), bytes].concat())
}

pub(super) fn string(text: &str) -> Code {
    [&[0x0d], text.as_bytes(), &[0]].concat()
}

/// A buffer with a descriptor for each range of [`MEMORY`] or [`BUSES`].
pub(super) fn resources(ranges: impl Iterator<Item = (u8, RangeInclusive<u64>)>) -> Code {
    const FIXED_ENDS: u8 = 0b1100;
    let descriptor = |(space, range): (u8, RangeInclusive<u64>)| {
        let (first, last) = range.into_inner();
        let fields = [0, first, last, 0, last - first + 1].map(u64::to_le_bytes);
        let is_writable = u8::from(space == MEMORY);
        [
            &[0x8a, 43, 0, space, FIXED_ENDS, is_writable],
            fields.as_flattened(),
        ]
        .concat()
    };
    let bytes: Code = ranges.flat_map(descriptor).chain([0x79, 0]).collect();
    buffer(&bytes)
}

/// A device on the system bus. Every name has four characters.
pub(super) fn device(name: &str, values: &[(&str, Code)]) -> Code {
    let named = |(name, value): &(&str, Code)| [&[0x08], name.as_bytes(), value].concat();
    let path = format!("\\._SB_{name}").into_bytes();
    package(
        &[0x5b, 0x82],
        &[path, values.iter().flat_map(named).collect()].concat(),
    )
}

/// A secondary table. QEMU puts its checksum right.
pub(super) fn table(code: &[u8]) -> Vec<u8> {
    let length = (36 + code.len() as u32).to_le_bytes();
    let origin = b"RPMU  SEGMENTS\x01\0\0\0RPMU\x01\0\0\0";
    [b"SSDT", &length[..], &[2, 0], origin, code].concat()
}
