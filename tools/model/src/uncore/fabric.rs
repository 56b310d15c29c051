// SPDX-License-Identifier: GPL-2.0

//! What the events of AMD's data fabric count, as perf's lists of events describe them.

use super::memory::MemoryTraffic;
use super::traffic::Rate;

#[derive(Clone, Copy)]
pub(super) struct FabricTraffic {
    pub memory: MemoryTraffic,
    /// Each link's bytes per second, out and in.
    pub links: [[u64; 2]; 8],
    /// The first generation that has these events.
    pub zen: u8,
}

impl FabricTraffic {
    pub fn rate(self, select: u64) -> Option<Rate> {
        // The event's upper bits name a block of the fabric, and the low six what is counted there.
        let event = (select & 0xff) | ((select >> 24) & 0x3f00);
        let (block, counted) = ((event >> 6) as u16, event & 0x3f);
        let umask = ((select >> 8) & 0xff) | ((select >> 16) & 0xf00);
        let channel = |parts, whole| self.memory.lines([block].into_iter(), parts, whole);
        let link = |first: u16, way: u64, bytes| {
            Rate::of(self.links[usize::from(block - first)][way as usize], bytes)
        };
        Some(match (self.zen, counted, block, umask) {
            (2, 0x07, 0..=7, 0x38) => channel([1, 1], 1),
            (2, 0x07, 31..=34, 0x02) => link(31, 0, 32),
            (4 | 5, 0x1f, 0..=11, _) if umask & 0x3fe == 0x3fe => {
                let percent = self.memory.percent(umask & 0x400 != 0, umask & 0x800 != 0);
                channel([percent * (!umask & 1), percent * (umask & 1)], 100)
            }
            (4, 0x1f, 45..=52, 0xf3e) => link(45, 0, 64),
            (5, 0x1f, 53..=58, 0xf3e | 0xf3f) => link(53, umask & 1, 64),
            _ => return None,
        })
    }
}
