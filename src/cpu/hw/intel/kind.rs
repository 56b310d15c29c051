// SPDX-License-Identifier: GPL-2.0

//! What differs between Intel's kinds of core. An event's code is its unit mask and its event
//! select, as in the low 16 bits of `config`.

use crate::sys::perf::Cache;

/// Some events.
#[derive(Clone, Copy)]
pub(super) enum Events {
    Code(u16),
    /// Every unit mask of these event selects, inclusive.
    Selects(u8, u8),
    /// This event select with at least these bits of unit mask.
    Including(u16),
    All,
}

use Events::{All, Code, Including, Selects};

impl Events {
    pub(super) fn contains(self, code: u16) -> bool {
        let select = code as u8;
        match self {
            Code(own) => code == own,
            Selects(first, last) => (first..=last).contains(&select),
            Including(own) => select == own as u8 && code & own == own,
            All => true,
        }
    }
}

/// A kind of core. In each list, the first entry that matches applies.
pub(super) struct Kind {
    /// As in `caps/pmu_name`.
    pub(super) name: &'static str,
    /// The code of `ref-cycles`.
    pub(super) ref_cycles: u64,
    /// Codes that a fixed counter can count, and its number. One with event select 0 is only
    /// perf's name for that counter, and means nothing to the others.
    pub(super) fixed: &'static [(u16, u32)],
    /// Events that work only on the general counters in a mask.
    pub(super) constraints: &'static [(Events, u32)],
    /// Events that take part of their configuration from another register.
    pub(super) extra_register: &'static [u16],
    /// Events that add to the other thread's counters.
    pub(super) leak_to_sibling: Option<Events>,
    /// The shortest period of some events, and its low bits that must be 0.
    pub(super) period_floors: &'static [(Events, u64, u64)],
    pub(super) cache: &'static [(Cache, u64)],
}

/// What a model that is not listed is trusted with.
pub(super) const ARCHITECTURAL: Kind = Kind {
    name: "unlisted",
    ref_cycles: 0x0300,
    fixed: &[(0x00c0, 0), (0x003c, 1), (0x0300, 2)],
    constraints: &[],
    extra_register: &[],
    leak_to_sibling: None,
    period_floors: &[],
    cache: &[],
};

/// Masks of general counters.
pub(super) const LOW_FOUR: u32 = 0x0f;
pub(super) const ANY: u32 = u32::MAX;
