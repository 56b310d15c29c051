// SPDX-License-Identifier: GPL-2.0

//! What is programmed for an event on Intel.

use super::{
    extra::Extra,
    regs::FixedControl,
    selects::Tenant,
    sides::Side,
    topdown::{Saved, SLOTS},
};
use crate::cpu::hw::{
    counters::{Config, Reading},
    select::Select,
};

pub(in crate::cpu) struct IntelConfig {
    select: Select,
    /// The same for a fixed counter.
    fixed: FixedControl,
    pub(super) tenant: Tenant,
    pub(super) side: Side,
    pub(super) more: More,
    pub(super) extra: Option<Extra>,
    leaks: bool,
    pub(super) reloads_itself: bool,
}

/// How an event differs from one that has a plain counter.
#[repr(u8)]
pub(super) enum More {
    Nothing,
    Reloaded,
    /// It is `slots`, and only counts, so that metrics can go with it.
    Slots(Saved),
    Metric,
}

impl IntelConfig {
    pub(super) fn new(
        select: Select,
        tenant: Tenant,
        side: Side,
        (more, extra): (More, Option<Extra>),
        leaks: bool,
    ) -> Self {
        Self {
            select,
            fixed: fixed_control(select),
            tenant,
            side,
            more,
            extra,
            leaks,
            reloads_itself: false,
        }
    }

    pub(super) fn select(&self) -> Select {
        self.select
    }

    pub(super) fn fixed(&self) -> FixedControl {
        self.fixed
    }

    pub(super) fn set_select(&mut self, select: Select) {
        (self.select, self.fixed) = (select, fixed_control(select));
    }
}

fn fixed_control(select: Select) -> FixedControl {
    FixedControl::from_raw(0)
        .with_os(select.os())
        .with_usr(select.usr())
        .with_any(select.any())
        .with_pmi(select.int())
        .with_adaptive(select.adaptive())
        .with_user_disable(select.user_disable())
}

impl Config for IntelConfig {
    #[inline(always)]
    fn reading(&self) -> Reading {
        match self.more {
            More::Nothing => Reading::Direct,
            More::Slots(_) => Reading::Whole,
            More::Metric => Reading::ShareOf(SLOTS),
            More::Reloaded => Reading::Reloaded,
        }
    }

    fn leaks(&self) -> bool {
        self.leaks
    }
}

#[cfg(CONFIG_KUNIT = "y")]
impl From<Select> for IntelConfig {
    fn from(select: Select) -> Self {
        Self::new(
            select,
            Tenant::ANONYMOUS,
            Side::Both,
            (More::Nothing, None),
            false,
        )
    }
}
