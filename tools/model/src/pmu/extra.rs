// SPDX-License-Identifier: GPL-2.0

//! Intel's extra registers, which hold the rest of some events' configuration.

use super::design::Design::{self, *};

pub(super) const ADDRESSES: [u32; 10] = [
    0x1a6, 0x1a7, 0x3f6, 0x3f7, 0x1328, 0x1329, 0x3e0, 0x3e1, 0x3e2, 0x3e3,
];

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
        PantherCove | ArcticWolf => [ABSENT; 2],
    }
}

/// What takes their place. Each bit of an event's unit mask stands for one register.
fn off_module(design: Design) -> [Row; 4] {
    const CORE: [[u16; 3]; 4] = [
        [0x012a, 0x014f, 0x01d6],
        [0x022a, 0x024f, 0x02d6],
        [0x042a, 0x044f, 0x04d6],
        [0x082a, 0x084f, 0x08d6],
    ];
    const ATOM: [[u16; 1]; 4] = [[0x01b7], [0x02b7], [0x04b7], [0x08b7]];
    match design {
        PantherCove => CORE.each_ref().map(|own| (&own[..], 0x40ff_ffff_0000_ffff)),
        ArcticWolf => ATOM.each_ref().map(|own| (&own[..], 0xc0ff_ffff_ffff_ffff)),
        _ => [ABSENT; 4],
    }
}

/// The registers at power-on.
pub(super) fn of(design: Design) -> [Extra; ADDRESSES.len()] {
    let load_latency: Row = match design {
        Tremont => ABSENT,
        Gracemont | Crestmont | Skymont | ArcticWolf => (&[0x05d0], 0xffff),
        _ => (&[0x01cd], 0xffff),
    };
    let front_end: Row = match design {
        Skylake | SunnyCove => (&[0x01c6], 0x7f_ff17),
        GoldenCove => (&[0x01c6, 0x40ad, 0x04c2], 0x7f_ff1f),
        RedwoodCove | LionCove | PantherCove => (&[0x02c6, 0x03c6, 0x40ad, 0x04c2], 0x7f_ff1f),
        _ => ABSENT,
    };
    let snoop: [Row; 2] = match design {
        Crestmont | Skymont | ArcticWolf => [(&[0x0127], u64::MAX), (&[0x0227], u64::MAX)],
        _ => [ABSENT; 2],
    };
    let (off_core, off_module) = (off_core(design), off_module(design));
    let rows = [
        &off_core[..],
        &[load_latency, front_end],
        &snoop,
        &off_module,
    ]
    .concat();
    std::array::from_fn(|n| Extra {
        events: rows[n].0,
        bits: rows[n].1,
        value: 0,
    })
}
