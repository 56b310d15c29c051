// SPDX-License-Identifier: GPL-2.0

//! What differs between Intel's kinds of core. An event's code is its unit mask and its event
//! select, as in the low 16 bits of `config`.

use super::sources::{self, Accesses, Sources};
use crate::counter::CounterMask;
use crate::cpu::hw::events::Named;
use crate::sys::perf::Cache;

/// Some events.
#[derive(Clone, Copy)]
pub(in crate::cpu) enum Events {
    Code(u16),
    /// Every unit mask of these event selects, inclusive.
    Selects(u8, u8),
    /// This event select with at least these bits of unit mask.
    Including(u16),
    All,
}

use Events::{All, Code, Including, Selects};

impl Events {
    pub(in crate::cpu) fn contains(self, code: u16) -> bool {
        let select = code as u8;
        match self {
            Code(own) => code == own,
            Selects(first, last) => (first..=last).contains(&select),
            Including(own) => select == own as u8 && code & own == own,
            All => true,
        }
    }
}

/// The off-core response events.
pub(in crate::cpu) struct OffCore {
    /// The code that goes with each of the two registers.
    pub(in crate::cpu) codes: [u16; 2],
    /// The bits that each has.
    pub(in crate::cpu) bits: [u64; 2],
    /// Their value for some generic events.
    pub(in crate::cpu) cache: &'static [(Cache, u64)],
}

/// The off-module response events, which take their place. Each bit of the unit mask stands for one of four
/// registers.
pub(in crate::cpu) struct OffModule {
    /// The event selects that go with them.
    pub(in crate::cpu) events: &'static [u8],
    pub(in crate::cpu) bits: u64,
    /// Whether each register works only with the counter of its number.
    pub(in crate::cpu) follows_counter: bool,
    /// As in [`OffCore`].
    pub(in crate::cpu) cache: &'static [(Cache, u64)],
}

impl OffModule {
    pub(in crate::cpu) fn first_code(&self) -> u16 {
        u16::from_le_bytes([self.events.first().copied().unwrap_or(0), 1])
    }
}

/// [`OffModule::cache`], from the responses that stand for a miss, and more that is to be part of each request.
pub(super) const fn beyond_module(miss: u64, more: u64) -> [(Cache, u64); 4] {
    const ANY_RESPONSE: u64 = 1 << 62;
    let [reads, read_misses, writes, write_misses, ..] =
        demand_requests([ANY_RESPONSE | more, miss | more, 0, 0]);
    [reads, read_misses, writes, write_misses]
}

/// [`OffCore::cache`], from the responses that stand for any access to the last-level cache, a miss
/// in it, this node's memory and another's.
pub(super) const fn demand_requests([any, miss, local, remote]: [u64; 4]) -> [(Cache, u64); 8] {
    const READ: u64 = 1 << 0;
    const READ_FOR_OWNERSHIP: u64 = 1 << 1;
    [
        (Cache::LLC, any | READ),
        (Cache::LLC.misses(), miss | READ),
        (Cache::LLC.writes(), any | READ_FOR_OWNERSHIP),
        (Cache::LLC.writes().misses(), miss | READ_FOR_OWNERSHIP),
        (Cache::NODE, local | READ),
        (Cache::NODE.misses(), remote | READ),
        (Cache::NODE.writes(), local | READ_FOR_OWNERSHIP),
        (Cache::NODE.writes().misses(), remote | READ_FOR_OWNERSHIP),
    ]
}

/// The same for a part that has no events for NUMA nodes, from the responses that stand for a miss.
pub(super) const fn last_level(miss: u64) -> [(Cache, u64); 4] {
    const ANY_RESPONSE: u64 = 1 << 16;
    let [reads, read_misses, writes, write_misses, ..] =
        demand_requests([ANY_RESPONSE, miss, 0, 0]);
    [reads, read_misses, writes, write_misses]
}

/// How a kind of core measures top-down analysis.
pub(in crate::cpu) enum Topdown {
    None,
    /// With ordinary events, of which the one for cycles of recovery has this code.
    Events(u64),
    /// With an ordinary event for each of retiring, bad speculation, front end and back end.
    Categories([u64; 4]),
    /// With so many metrics in PERF_METRICS.
    Metrics(usize),
}

/// What the first of `rules` that has an event's `code` says.
pub(in crate::cpu) fn rule_for<T: Copy>(rules: &[(Events, T)], code: u16) -> Option<T> {
    let rule = rules.iter().find(|(events, _)| events.contains(code));
    rule.map(|&(_, value)| value)
}

/// Before Ice Lake, only instructions that retire can be sampled.
#[derive(Clone, Copy)]
pub(in crate::cpu) struct Retirement {
    /// The events that they cause. Any other would never write a record.
    pub(in crate::cpu) events: &'static [Events],
    /// One of those that counts every cycle, and the same without bias.
    pub(in crate::cpu) cycles: [u32; 2],
}

/// How a kind of core takes precise samples. In each list, the first entry that matches applies.
#[derive(Clone, Copy)]
pub(in crate::cpu) struct Sampling {
    pub(in crate::cpu) retirement: Option<Retirement>,
    /// Events that only some of their general counters can sample.
    pub(in crate::cpu) constraints: &'static [(Events, u32)],
    /// The general counters that sample without bias, as `precise_ip` 3 asks, and the fixed ones.
    pub(in crate::cpu) unbiased: u32,
    pub(in crate::cpu) unbiased_fixed: u32,
    pub(in crate::cpu) shortest_unbiased_period: u64,
    /// Whether only their fixed counter samples instructions without bias, and tells no latency.
    pub(in crate::cpu) has_untimed_fixed: bool,
    /// Events whose records tell of an access to memory.
    pub(in crate::cpu) accesses: &'static [(Events, Accesses)],
    pub(in crate::cpu) sources: &'static Sources,
    /// Whether a record has the instruction's latency beside that of the access.
    pub(in crate::cpu) times_instructions: bool,
    /// The codes of `mem-loads` and `mem-stores`.
    pub(in crate::cpu) named: Option<[u16; 2]>,
    /// The event that must count beside `mem-loads` for its data source to be right.
    pub(in crate::cpu) loads_companion: Option<u16>,
}

/// What any core with adaptive records can do.
pub(super) const BASIC_SAMPLING: Sampling = Sampling {
    retirement: None,
    constraints: &[],
    unbiased: 0,
    unbiased_fixed: 0,
    shortest_unbiased_period: 0,
    has_untimed_fixed: false,
    accesses: &[],
    sources: &sources::SKYLAKE,
    times_instructions: false,
    named: None,
    loads_companion: None,
};

/// A kind of core. In each list, the first entry that matches applies.
pub(in crate::cpu) struct Kind {
    /// As in `caps/pmu_name`.
    pub(in crate::cpu) name: &'static str,
    /// In a hybrid, its counters, for when CPUID does not tell or no such core is online.
    pub(in crate::cpu) counters: CounterMask,
    /// Whether the architectural event for reference cycles counts at the rate of the TSC.
    pub(in crate::cpu) has_general_ref_cycles: bool,
    /// Codes that a fixed counter can count, and its number. One with event select 0 is only
    /// perf's name for that counter, and means nothing to the others. It is in as many parts as
    /// it shares with other kinds.
    pub(in crate::cpu) fixed: &'static [&'static [(u16, u32)]],
    /// Events that work only on the general counters in a mask.
    pub(in crate::cpu) constraints: &'static [(Events, u32)],
    /// The general counters that can leave the kernel out.
    pub(in crate::cpu) user_only: u32,
    pub(in crate::cpu) off_core: Option<OffCore>,
    pub(in crate::cpu) off_module: Option<OffModule>,
    /// The code that goes with the load latency register.
    pub(in crate::cpu) load_latency: Option<u16>,
    /// The codes that go with the front-end register, and the bits that each may set in it.
    pub(in crate::cpu) front_end: &'static [(u16, u64)],
    /// The code that goes with each of the two snoop response registers.
    pub(in crate::cpu) snoop: Option<[u16; 2]>,
    pub(in crate::cpu) topdown: Topdown,
    /// How many branches its ring holds, if it has one.
    pub(in crate::cpu) lbr_depth: u32,
    /// Whether an aborted transaction leaves a second record there, without the flag.
    pub(in crate::cpu) doubles_aborts: bool,
    pub(in crate::cpu) sampling: Option<Sampling>,
    /// Erratum RPL018: its capabilities do not tell of PERF_METRICS.
    pub(in crate::cpu) hides_metrics: bool,
    /// Events that add to the other thread's counters.
    pub(in crate::cpu) leak_to_sibling: Option<Events>,
    /// The shortest period of some events, and its low bits that must be 0.
    pub(in crate::cpu) period_floors: &'static [(Events, u64, u64)],
    pub(in crate::cpu) cache: &'static [(Cache, u64)],
    pub(in crate::cpu) meaningless_cache: &'static [Cache],
    /// Names that it always has.
    pub(in crate::cpu) named: &'static [Named],
    /// Names that it has with TSX, in as many parts as it shares with others.
    pub(in crate::cpu) transactional: &'static [&'static [Named]],
}

/// For [`Kind::fixed`]: instructions, cycles and reference cycles.
pub(super) const FIRST_FIXED: &[(u16, u32)] = &[(0x00c0, 0), (0x003c, 1), (0x0300, 2)];
/// The other codes that later cores have for those three.
pub(super) const FIXED_ALIASES: &[(u16, u32)] = &[(0x0100, 0), (0x0200, 1), (0x013c, 2)];
pub(super) const SLOTS: &[(u16, u32)] = &[(0x0400, 3)];

/// What every kind has.
pub(in crate::cpu) const ARCHITECTURAL: Kind = Kind {
    name: "",
    counters: CounterMask::EMPTY,
    has_general_ref_cycles: false,
    fixed: &[FIRST_FIXED],
    constraints: &[],
    user_only: ANY,
    off_core: None,
    off_module: None,
    load_latency: None,
    front_end: &[],
    snoop: None,
    topdown: Topdown::None,
    lbr_depth: 0,
    doubles_aborts: false,
    sampling: None,
    hides_metrics: false,
    leak_to_sibling: None,
    period_floors: &[],
    cache: &[],
    meaningless_cache: &[],
    named: &[],
    transactional: &[],
};

/// What a model that is not listed is trusted with: perf's name for each fixed counter too.
pub(in crate::cpu) const UNLISTED: Kind = Kind {
    name: "unlisted",
    sampling: Some(BASIC_SAMPLING),
    fixed: &[FIRST_FIXED, SLOTS, &[(0x0500, 4), (0x0600, 5), (0x0700, 6)]],
    ..ARCHITECTURAL
};

/// Masks of general counters.
pub(in crate::cpu) const LOW_FOUR: u32 = 0x0f;
pub(in crate::cpu) const ANY: u32 = u32::MAX;
