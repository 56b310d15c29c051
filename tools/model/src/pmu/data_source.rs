// SPDX-License-Identifier: GPL-2.0

//! How a precise sample tells where its data was.

use super::design::Design::{self, *};
use crate::outcomes::Source;

/// Without caches, the cycles that an access takes and the bits of its source follow from its cache
/// line: each line of a mebibyte has other bits.
pub(super) fn synthetic(address: u64) -> (u64, u64) {
    let line = (address >> 6) & 0x3fff;
    (40 + line % 200, line)
}

/// For a PEBS record of the event `code`. Only some events of stores tell more than a first-level hit.
pub(super) fn of_pebs(design: Design, code: u16, is_store: bool, source: Source) -> u64 {
    let has_sources =
        matches!(code, 0x02cd | 0x06d0) && !matches!(design, Haswell | Skylake | SunnyCove);
    if is_store && !has_sources {
        return (source == Source::L1).into();
    }
    // In the order of the sources.
    let bits = match design {
        Haswell => [1, 3, 4, 7, 0xc, 9, 0xd],
        Skylake | SunnyCove | GoldenCove | RedwoodCove => [1, 3, 4, 7, 0xa, 0xd, 0xb],
        Tremont | Gracemont => [1, 3, 4, 6, 0xa, 9, 0xb],
        Crestmont | Skymont => [1, 3, 4, 8, 0xa, 0xd, 0xb],
        LionCove => [1, 5, 8, 0xd, 0x11, 0xf, 0x11],
        PantherCove => [2, 4, 0x1c2, 0x122, 0x108, 0x135, 0x118],
        ArcticWolf => [1, 3, 0x1c2, 0x122, 0x108, 0x135, 0x118],
    };
    bits[source as usize]
}

/// IBS's second and third data registers, without the bits for the kind of access and its addresses.
pub(super) fn of_ibs(source: Source) -> (u64, u64) {
    const CACHE: u64 = 2;
    const MEMORY: u64 = 3;
    const REMOTE_CACHE: u64 = 4;
    const REMOTE_NODE: u64 = 1 << 4;
    const NOT_MODIFIED: u64 = 1 << 5;
    const L1_MISS: u64 = 1 << 7;
    const L2_MISS: u64 = 1 << 20;

    let first_miss = L1_MISS | (source.latency() << 32);
    let beyond = match source {
        Source::L1 => return (0, 0),
        Source::L2 => return (0, first_miss),
        Source::L3 => CACHE | NOT_MODIFIED,
        Source::Peer => CACHE,
        Source::Memory => MEMORY,
        Source::RemotePeer => REMOTE_CACHE | REMOTE_NODE,
        Source::RemoteMemory => MEMORY | REMOTE_NODE,
    };
    (beyond, first_miss | L2_MISS)
}
