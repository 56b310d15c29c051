// SPDX-License-Identifier: GPL-2.0

//! Intel's extra registers, which hold the rest of some events' configuration.

use crate::machine::Machine;

pub(super) const ADDRESSES: [u32; 4] = [0x1a6, 0x1a7, 0x3f6, 0x3f7];

/// One register of [`ADDRESSES`].
#[derive(Clone, Copy, Default)]
pub(super) struct Extra {
    /// The unit masks and event selects that use it.
    pub events: &'static [u16],
    /// The bits that it has; 0 if it is not there.
    pub bits: u64,
    pub value: u64,
}

/// The registers at power-on.
pub(super) fn of(machine: &Machine, version: u32) -> [Extra; 4] {
    let is_golden_cove = matches!(machine.cpu.model, 0x8f | 0xcf);
    let (off_core, responses): ([&[u16]; 2], _) = match version {
        _ if is_golden_cove => ([&[0x012a], &[0x012b]], 0x3f_ffff_ffff),
        5.. => ([&[0x01b7], &[0x01bb]], 0x3f_ffff_bfff),
        _ => ([&[0x01b7], &[0x01bb]], 0x3f_ffff_8fff),
    };
    let front_end: (&[u16], _) = match version {
        _ if is_golden_cove => (&[0x01c6, 0x40ad, 0x04c2], 0x7f_ff1f),
        4.. => (&[0x01c6], 0x7f_ff17),
        _ => (&[], 0),
    };
    [
        (off_core[0], responses),
        (off_core[1], responses),
        (&[0x01cd], 0xffff),
        front_end,
    ]
    .map(|(events, bits)| Extra {
        events,
        bits,
        value: 0,
    })
}
