// SPDX-License-Identifier: GPL-2.0

//! The PMU's directory in sysfs, from which the perf tool learns its events.

use super::hal::{Hal, Select};
use crate::sys::{
    perf::{Generic, Role},
    sysfs::{Group, Groups},
};
use kernel::prelude::{fmt, Result, GFP_KERNEL};

/// The names that perf knows an event by. The first is the built-in driver's.
fn names(event: Generic) -> &'static [&'static str] {
    match event {
        Generic::Cycles => &["cpu-cycles", "cycles"],
        Generic::Instructions => &["instructions"],
        Generic::CacheReferences => &["cache-references"],
        Generic::CacheMisses => &["cache-misses"],
        Generic::Branches => &["branch-instructions", "branches"],
        Generic::BranchMisses => &["branch-misses"],
        Generic::BusCycles => &["bus-cycles"],
        Generic::StalledFrontend => &["stalled-cycles-frontend"],
        Generic::StalledBackend => &["stalled-cycles-backend"],
        Generic::RefCycles => &["ref-cycles"],
    }
}

/// There is no `cpus` file, or perf would take the machine for a hybrid.
pub(super) fn describe(hal: &impl Hal, role: Role) -> Result<Groups> {
    let has = |mask: u64| hal.config_mask() & mask != 0;

    let mut format = Group::new(Some(c"format"))?;
    let event_bits = if has(Select::EVENT_HIGH_MASK) {
        "0-7,32-35"
    } else {
        "0-7"
    };
    let fields = [
        ("event", event_bits),
        ("umask", "8-15"),
        ("edge", "18"),
        ("inv", "23"),
        ("cmask", "24-31"),
    ];
    for (name, bits) in fields
        .into_iter()
        .chain(has(Select::ANY_MASK).then_some(("any", "21")))
    {
        format.add(fmt!("{name}"), fmt!("config:{bits}"))?;
    }

    let mut events = Group::new(Some(c"events"))?;
    // perf supplies the other names by itself, but only for the main PMU.
    let name_count = if role == Role::MainCore {
        1
    } else {
        usize::MAX
    };
    for (event, config) in hal.generic_events() {
        let select = Select::from_raw(config);
        let code = (select.event_high().get() << u8::BITS) | u64::from(select.event());
        for name in names(event).iter().take(name_count) {
            match select.umask() {
                0 => events.add(fmt!("{name}"), fmt!("event={code:#04x}")),
                umask => events.add(fmt!("{name}"), fmt!("event={code:#04x},umask={umask:#04x}")),
            }?;
        }
    }

    let mut caps = Group::new(Some(c"caps"))?;
    caps.add(fmt!("max_precise"), fmt!("0"))?;
    caps.add(fmt!("pmu_name"), fmt!("{}", hal.name()))?;

    Groups::new(kernel::kvec![format, events, caps]?)
}
