// SPDX-License-Identifier: GPL-2.0

//! The check of the four top-down categories.

use super::counting::PmuUnderTest;
use super::loops::spin;
use super::outcome::{judge, leave_out, Checked};
use crate::host::read;
use anyhow::{ensure, Result};
use perf_event_open_sys::bindings::PERF_COUNT_HW_CPU_CYCLES as CYCLES;
use rpmu_abi::event;
use std::path::PathBuf;
use std::time::Duration;

const NAMES: [&str; 4] = ["retiring", "bad-spec", "fe-bound", "be-bound"];

/// Beside the built-in driver, only that names these events.
fn file_of(tested: &PmuUnderTest<'_>, event: &str) -> Option<PathBuf> {
    let own = tested.pmu.suffix;
    let suffixes = [own, if own.is_empty() { "_core" } else { own }];
    let path = |suffix| format!("bus/event_source/devices/cpu{suffix}/events/{event}");
    let mut paths = suffixes
        .into_iter()
        .map(|suffix| tested.system.sysfs.path(&path(suffix)));
    paths.find(|path| path.exists())
}

/// They make up all slots, through reads, context switches and a pause of one.
fn metrics(tested: &PmuUnderTest<'_>) -> Checked {
    const SLOTS: u64 = 0x0400;
    const CATEGORIES: [u64; 4] = [0x8000, 0x8100, 0x8200, 0x8300];
    let open = |config, leader| tested.open(event::user_attr(tested.pmu.pmu_type, config), leader);
    let slots = open(SLOTS, None)?;
    let categories = CATEGORIES.map(|config| open(config, Some(&slots)));
    let categories = categories.into_iter().collect::<Result<Vec<_>>>()?;
    slots.enable()?;
    for round in 0..12 {
        spin(1_000_000);
        match round % 3 {
            0 => std::thread::sleep(Duration::from_millis(1)),
            1 => _ = categories[0].read()?,
            _ => categories[0]
                .disable()
                .and_then(|()| categories[0].enable())?,
        }
    }
    slots.disable()?;
    let sum = categories
        .iter()
        .map(|event| Ok(event.read()?.count as f64))
        .sum::<Result<f64>>()?;
    // The hardware gives each share in 255ths.
    let percent = 100.0 * sum / slots.read()?.count as f64;
    judge(
        (97.0..=103.0).contains(&percent),
        format!("the four categories have {percent:.1}% of the slots"),
    )
}

/// The code in a text such as "event=0xc2,umask=0x02".
fn code(terms: &str) -> Option<u64> {
    let bits = |term: &str| {
        let (name, value) = term.split_once("=0x")?;
        let place = ["event", "umask"].iter().position(|&own| own == name)?;
        Some(u64::from(u8::from_str_radix(value, 16).ok()?) << (8 * place))
    };
    terms.split(',').map(bits).sum()
}

/// An E-core has an ordinary event for each. They make up its width, which is from four to eight.
fn events(tested: &PmuUnderTest<'_>, files: &[PathBuf]) -> Checked {
    let mut width = 0.0;
    for file in files {
        let config = read(file, "an event", code)?;
        let cycles = tested.open(tested.pmu.generic(CYCLES), None)?;
        let slots = tested.open(event::user_attr(tested.pmu.pmu_type, config), Some(&cycles))?;
        cycles.during(|| spin(10_000_000))?;
        let cycles = cycles.read()?;
        ensure!(cycles.running_ns != 0, "other events hold the counters");
        width += slots.read()?.count as f64 / cycles.count as f64;
    }
    judge(
        (3.6..=8.8).contains(&width),
        format!("the four categories have {width:.1} slots of each cycle"),
    )
}

pub fn check(tested: &PmuUnderTest<'_>) -> Checked {
    let files = NAMES.map(|name| file_of(tested, &format!("topdown-{name}")));
    let has_slots = (tested.pmu.counters.1 >> 3) & 1 != 0;
    match files.into_iter().collect::<Option<Vec<_>>>() {
        _ if file_of(tested, "slots").is_some() && has_slots => metrics(tested),
        // The metrics have event 0, and a guest may have their names alone.
        Some(files) if read(&files[0], "an event", code)? as u8 != 0 => events(tested, &files),
        _ => leave_out("the core has no event for each category"),
    }
}
