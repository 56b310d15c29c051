// SPDX-License-Identifier: GPL-2.0

//! The three layouts of a PEBS record.

use rpmu_control::Spoil;

/// The groups that software has asked for, by the bits of its own register.
#[derive(Clone, Copy)]
pub(super) enum Groups {
    /// There is no choice in this format.
    Fixed(u8),
    Adaptive(u64),
    Architectural {
        config: u64,
        /// The counters that allow snapshots of themselves.
        snapped: u64,
    },
}

/// All that a record can tell.
pub(super) struct Contents {
    pub address: u64,
    pub counters: u64,
    /// The global status register.
    pub status: u64,
    pub tsc: u64,
    pub retire_latency: u64,
    /// The data's address, its source and the latency.
    pub memory: [u64; 3],
    /// The flags, the next instruction's address, and the general registers.
    pub registers: Vec<u64>,
    pub xmm: [u64; 32],
    pub branches: Vec<[u64; 3]>,
    /// The value of each counter by its status bit, and of PERF_METRICS.
    pub values: ([u64; 64], u64),
}

pub(super) struct Record {
    words: Vec<u64>,
    groups: Groups,
}

/// Before format 3, a record does not tell which of the counters that have overflowed it is for.
fn fixed(format: u8, all: &Contents) -> Vec<u64> {
    const IN_ORDER_OF_NAMES: [usize; 10] = [0, 1, 2, 5, 3, 4, 8, 9, 7, 6];
    let order = IN_ORDER_OF_NAMES.into_iter().chain(10..18);
    let mut words: Vec<_> = order.map(|n| all.registers[n]).collect();
    words.push(if format < 3 { all.status } else { all.counters });
    words.extend(all.memory.into_iter().chain([all.address, 0]));
    words.extend((format == 3).then_some(all.tsc));
    words
}

/// The values of some `counters`, and of the slots with their metrics.
fn snapshot(counters: u64, with_metrics: bool, all: &Contents) -> Vec<u64> {
    let (values, metrics) = all.values;
    let mut words = vec![counters, if with_metrics { 3 } else { 0 }];
    words.extend(super::bits(counters).map(|bit| values[bit]));
    if with_metrics {
        words.extend([values[super::SLOTS_COUNTER], metrics]);
    }
    words
}

fn adaptive(config: u64, all: &Contents) -> Vec<u64> {
    let has = |bit: u32| (config >> bit) & 1 != 0;
    let mut words = vec![0, all.address, all.counters, all.tsc];
    if has(0) {
        words.extend(all.memory.into_iter().chain([0]));
    }
    if has(1) {
        words.extend(&all.registers);
    }
    if has(2) {
        words.extend(all.xmm);
    }
    if has(3) {
        let padded = all.branches.iter().chain(std::iter::repeat(&[0; 3]));
        words.extend(padded.take(1 + ((config >> 24) & 0xff) as usize).flatten());
    }
    if has(4) || has(5) {
        let counters = ((config >> 32) & 0xffff) | (((config >> 48) & 0xff) << 32);
        words.extend(snapshot(counters, has(5), all));
    }
    words[0] =
        (config & 0xffff_ffff) | (all.retire_latency << 32) | ((8 * words.len() as u64) << 48);
    words
}

/// The branches go in a fragment of their own, as any group may.
fn architectural(config: u64, snapped: u64, all: &Contents) -> Vec<u64> {
    const BASIC: u64 = 1 << 63;
    const BRANCHES: u64 = 3 << 40;
    const COUNTERS: u64 = 7 << 36;
    const CONTINUES: u64 = 1 << 31;

    let has = |bit: u32| (config >> bit) & 1 != 0;
    let retire = all.retire_latency | (1 << 16);
    let mut words = vec![0, 0, all.address, all.counters, all.tsc, retire, 0, 0];
    if has(62) {
        let [address, source, latency] = all.memory;
        words.extend([address, 0, 0, 0, 0, source, latency, 0]);
    }
    if has(61) {
        words.extend(all.registers.iter().chain(&[0, 0]));
    }
    if has(49) {
        words.extend([0b10, 0].into_iter().chain(all.xmm));
    }
    if config & COUNTERS != 0 {
        let kinds = (u64::from(has(36)) | (u64::from(has(37)) << 32)) * 0xffff_ffff;
        words.extend(snapshot(snapped & kinds, has(38), all));
    }
    words[0] = BASIC | (config & ((3 << 61) | (1 << 49) | COUNTERS)) | (8 * words.len() as u64);
    if config & BRANCHES != 0 {
        let depth = all.branches.len() as u64;
        words[0] |= CONTINUES;
        words.extend([BRANCHES | (64 + 24 * depth), 0, 0, 0, depth, 0, 0, 0]);
        words.extend(all.branches.iter().flatten());
    }
    words
}

impl Record {
    pub fn new(groups: Groups, contents: &Contents) -> Self {
        let words = match groups {
            Groups::Fixed(format) => fixed(format, contents),
            Groups::Adaptive(config) => adaptive(config, contents),
            Groups::Architectural { config, snapped } => architectural(config, snapped, contents),
        };
        Self { words, groups }
    }

    /// The words to write, and how far the buffer's index is to move.
    pub fn spoiled(mut self, spoil: Option<Spoil>) -> (Vec<u64>, u64) {
        let (size_shift, unknown_group, counters) = match self.groups {
            // It has no header to spoil.
            Groups::Fixed(_) => (0, 0, 18),
            Groups::Adaptive(_) => (48, 1 << 23, 2),
            Groups::Architectural { .. } => (0, 1 << 58, 3),
        };
        let mut length = 8 * self.words.len() as u64;
        match spoil {
            None => {}
            Some(Spoil::Short) => length -= 16,
            Some(Spoil::Sizeless) => self.words[0] &= !(0xffff << size_shift),
            Some(Spoil::Torn) => self.words[0] -= 16 << size_shift,
            Some(Spoil::Unknown) => self.words[0] |= unknown_group,
            Some(Spoil::WildIndex) => length += 1 << 26,
            Some(Spoil::Nameless) => self.words[counters] = 0,
            Some(Spoil::Ambiguous) => self.words[counters] |= 0xf,
        }
        (self.words, length)
    }
}
