// SPDX-License-Identifier: GPL-2.0

//! Intel's extra registers, which hold the rest of some events' configuration.

use super::design::Design::{self, *};

pub(super) const ADDRESSES: [u32; 6] = [0x1a6, 0x1a7, 0x3f6, 0x3f7, 0x1328, 0x1329];

/// One register of [`ADDRESSES`].
#[derive(Clone, Copy, Default)]
pub(super) struct Extra {
    /// The unit masks and event selects that use it.
    pub events: &'static [u16],
    /// The bits that it has; 0 if it is not there.
    pub bits: u64,
    pub value: u64,
}

type Row = (&'static [u16], u64);

const ABSENT: Row = (&[], 0);

fn off_core(design: Design) -> [Row; 2] {
    // On an Atom, only the first register can measure latency.
    let atom = |bits: u64| -> [Row; 2] { [(&[0x01b7], bits | (1 << 63)), (&[0x02b7], bits)] };
    let older = |bits| -> [Row; 2] { [(&[0x01b7], bits), (&[0x01bb], bits)] };
    let newer = |bits| -> [Row; 2] { [(&[0x012a], bits), (&[0x012b], bits)] };
    match design {
        Haswell | Skylake => older(0x3f_ffff_8fff),
        SunnyCove => older(0x3f_ffff_bfff),
        GoldenCove | RedwoodCove => newer(0x3f_ffff_ffff),
        LionCove => newer(0xfff_ffff_ffff),
        Tremont => atom(0xf_f0ff_ffff_9fff),
        Gracemont => atom(0x3_f03f_ffff_ffff),
        Crestmont | Skymont => atom(0xf_f3ff_ffff_ffff),
    }
}

/// The registers at power-on.
pub(super) fn of(design: Design) -> [Extra; ADDRESSES.len()] {
    let [first, second] = off_core(design);
    let load_latency: Row = match design {
        Tremont => ABSENT,
        Gracemont | Crestmont | Skymont => (&[0x05d0], 0xffff),
        _ => (&[0x01cd], 0xffff),
    };
    let front_end: Row = match design {
        Skylake | SunnyCove => (&[0x01c6], 0x7f_ff17),
        GoldenCove => (&[0x01c6, 0x40ad, 0x04c2], 0x7f_ff1f),
        RedwoodCove | LionCove => (&[0x02c6, 0x03c6, 0x40ad, 0x04c2], 0x7f_ff1f),
        _ => ABSENT,
    };
    let snoop: [Row; 2] = match design {
        Crestmont | Skymont => [(&[0x0127], u64::MAX), (&[0x0227], u64::MAX)],
        _ => [ABSENT; 2],
    };
    [first, second, load_latency, front_end, snoop[0], snoop[1]].map(|(events, bits)| Extra {
        events,
        bits,
        value: 0,
    })
}
