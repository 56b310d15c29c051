// SPDX-License-Identifier: GPL-2.0

//! The PMU's directory in sysfs, from which the perf tool learns its events.

use crate::cpu::hw::{
    lbr::{Lbr, COUNT_BITS},
    Code, Events, Precise, Vendor,
};
use crate::format::Field;
use crate::sys::{
    perf::Generic,
    sysfs::{Group, Text},
    x86,
};
use kernel::{
    prelude::*,
    str::{CString, Formatter},
};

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

/// An event as perf writes it, such as "event=0x2e,umask=0x41".
fn terms(format: &[Field], code: Code) -> Result<CString> {
    let mut text = CString::try_from(c"")?;
    // The first field is the event select, which is given even if it is 0.
    for (index, field) in format.iter().enumerate() {
        let word = match field.name {
            _ if field.word == 0 => code.config,
            // The fields of `config1` overlap, and no event with a name has another.
            "ldlat" => code.config1,
            _ => 0,
        };
        let (name, value) = (field.name, field.get(word));
        if index == 0 || value != 0 {
            let (before, comma) = (text.to_str()?, if index == 0 { "" } else { "," });
            text = CString::try_from_fmt(fmt!("{before}{comma}{name}={value:#04x}"))?;
        }
    }
    Ok(text)
}

/// What a file holds while each core has one thread online, and while some have two.
struct BySmt([CString; 2]);

impl Text for BySmt {
    fn show(&self, out: &mut Formatter<'_>) -> Result {
        self.0[usize::from(x86::smt_active())].show(out)
    }
}

/// Its iterator takes a kilobyte of the stack.
#[inline(never)]
fn format(hw: &impl Events) -> Result<KVec<Field>> {
    let mut all = KVec::new();
    for field in hw.format() {
        all.push(field, GFP_KERNEL)?;
    }
    Ok(all)
}

/// Adds the events that are particular to the core, such as those of top-down.
fn add_named_events(events: &mut Group, format: &[Field], hw: &impl Events) -> Result {
    let [alone, with_smt] = [hw.named_events(false)?, hw.named_events(true)?];
    for (event, shared) in alone.iter().zip(&with_smt) {
        let texts = BySmt([terms(format, event.code)?, terms(format, shared.code)?]);
        events.add_live(fmt!("{}", event.name), texts)?;
        if let Some(scales) = event.scale.zip(shared.scale) {
            let text = |scale: u8| CString::try_from_fmt(fmt!("{scale}"));
            events.add_live(
                fmt!("{}.scale", event.name),
                BySmt([text(scales.0)?, text(scales.1)?]),
            )?;
        }
    }
    Ok(())
}

/// The directories `format`, `events` and `caps`.
#[inline(never)]
pub(in crate::cpu) fn describe(hw: &impl Vendor, is_drop_in: bool) -> Result<KVec<Group>> {
    let (format, mut events) = (format(hw)?, Group::new(Some(c"events"))?);
    // perf supplies the other names by itself, but only for the built-in driver's PMUs.
    let name_count = if is_drop_in { 1 } else { usize::MAX };
    for (event, config) in hw.generic_events() {
        for name in names(event).iter().take(name_count) {
            events.add_live(fmt!("{name}"), terms(&format, config.into())?)?;
        }
    }
    // perf opens a bare name on every PMU that has it. With these twice, the built-in driver's
    // metrics would be wrong.
    if is_drop_in {
        add_named_events(&mut events, &format, hw)?;
    }

    let mut caps = Group::new(Some(c"caps"))?;
    let max_precision = hw.precise().map_or(0, Precise::max_precision);
    caps.add(fmt!("max_precise"), fmt!("{max_precision}"))?;
    if let Some(lbr) = hw.lbr() {
        caps.add(fmt!("branches"), fmt!("{}", lbr.depth()))?;
        if let Some(last) = lbr.counters().bits().checked_ilog2() {
            caps.add(fmt!("branch_counter_nr"), fmt!("{}", last + 1))?;
            caps.add(fmt!("branch_counter_width"), fmt!("{COUNT_BITS}"))?;
        }
    }
    caps.add(fmt!("pmu_name"), fmt!("{}", hw.name()))?;

    Ok(kernel::kvec![
        Field::group(format.into_iter())?,
        events,
        caps
    ]?)
}
