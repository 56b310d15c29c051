// SPDX-License-Identifier: GPL-2.0

//! What is programmed for an event on Intel.

use super::{
    extra::Extra,
    selects::Tenant,
    sides::Side,
    topdown::{Saved, SLOTS},
};
use crate::cpu::hw::{
    counters::{Config, Reading},
    select::Select,
};

pub(in crate::cpu) struct IntelConfig {
    pub(super) select: Select,
    pub(super) tenant: Tenant,
    pub(super) side: Side,
    pub(super) more: More,
    pub(super) leaks: bool,
}

/// What an event has beside its select.
#[repr(u8)]
pub(super) enum More {
    Nothing,
    Extra(Extra),
    /// It is `slots`, and only counts, so that metrics can go with it.
    Slots(Saved),
    Metric,
}

impl Config for IntelConfig {
    #[inline(always)]
    fn reading(&self) -> Reading {
        match self.more {
            More::Nothing | More::Extra(_) => Reading::Direct,
            More::Slots(_) => Reading::Whole,
            More::Metric => Reading::ShareOf(SLOTS),
        }
    }

    fn leaks(&self) -> bool {
        self.leaks
    }
}

#[cfg(CONFIG_KUNIT = "y")]
impl From<Select> for IntelConfig {
    fn from(select: Select) -> Self {
        Self {
            select,
            tenant: Tenant::ANONYMOUS,
            side: Side::Both,
            more: More::Nothing,
            leaks: false,
        }
    }
}
