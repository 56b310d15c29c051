// SPDX-License-Identifier: GPL-2.0

//! The event select register, and the part of encoding an event that both vendors share.

use crate::format::Field;
use crate::sys::{
    compat,
    perf::{Attr, Cache, Generic, Selection},
};
use kernel::prelude::*;

kernel::bitfield! {
    /// AMD's PERF_CTL and Intel's IA32_PERFEVTSEL, which is also the layout of `config`.
    pub(in crate::cpu) struct Select(u64) {
        /// AMD only.
        35:32 event_high;
        31:24 cmask;
        23:23 inv => bool;
        22:22 en => bool;
        /// Intel only: count for both threads of the core.
        21:21 any => bool;
        20:20 int => bool;
        18:18 edge => bool;
        17:17 os => bool;
        16:16 usr => bool;
        15:8 umask => u8;
        7:0 event => u8;
    }
}

/// The fields of `config` that both vendors have, but for the event select, which is wider on AMD.
pub(super) const COMMON_FIELDS: [Field; 4] = [
    Field::new("umask", Select::UMASK_MASK),
    Field::new("edge", Select::EDGE_MASK),
    Field::new("inv", Select::INV_MASK),
    Field::new("cmask", Select::CMASK_MASK),
];

fn look_up<K: PartialEq>(mut table: impl Iterator<Item = (K, u64)>, key: K) -> Result<u64> {
    table
        .find(|(own, _)| *own == key)
        .map(|(_, config)| config)
        .ok_or(ENOENT)
}

impl Select {
    /// The fields that the driver sets from the rest of an event's attributes.
    const CONTROL: u64 = Self::USR_MASK | Self::OS_MASK | Self::INT_MASK | Self::EN_MASK;

    /// What `attr` asks to have counted, by a PMU with this format and these named events.
    pub(super) fn requested(
        attr: &Attr,
        format: impl Iterator<Item = Field>,
        generic: impl Iterator<Item = (Generic, u64)>,
        cache: &[(Cache, u64)],
    ) -> Result<Self> {
        let config = match attr.selection()? {
            // Libraries such as libpfm set these for the main PMU, and expect them to be ignored.
            Selection::Raw(config) if attr.names_main_pmu() => config & !Self::CONTROL,
            Selection::Raw(config) => config,
            Selection::Generic(event) => look_up(generic, event)?,
            Selection::Cache(event) => look_up(cache.iter().copied(), event)?,
        };
        if !Field::covers(format, config) {
            return Err(EINVAL);
        }
        Ok(Self::from_raw(config))
    }

    /// The register's whole value. Fails if `attr` asks for more than this register can do.
    pub(super) fn with_controls(self, attr: &Attr) -> Result<Self> {
        if attr.is_precise() || attr.wants_branch_stack() {
            return Err(compat::eopnotsupp());
        }
        if attr.has_extra_config() {
            return Err(EINVAL);
        }
        let select = self
            .with_usr(attr.counts_user())
            .with_os(attr.counts_kernel());
        // An event that only counts needs the interrupt too, before its counter can wrap twice.
        Ok(select.with_int(true).with_en(true))
    }
}
