// SPDX-License-Identifier: GPL-2.0

//! What the tests of taking over have in common. They begin beside the built-in driver.

use super::pmu::{self, Pmu, DEVICES};
use super::{driver, os, workload::spin};
use crate::harness::require;

pub const WATCHDOG: &str = "/proc/sys/kernel/nmi_watchdog";

/// Leaves the built-in driver alone on the host, with the watchdog off, until the result is dropped.
pub fn from_stock() -> os::Undo {
    require(!pmu::is_drop_in(), "the built-in driver");
    Pmu::built_in();
    let (watchdog, restore) = (os::read(WATCHDOG), driver::unloaded());
    os::write(WATCHDOG, "0");
    os::Undo::new(move || {
        os::write(WATCHDOG, "0");
        drop(restore);
        os::write(WATCHDOG, &watchdog);
    })
}

pub fn take_over() -> Result<(), i32> {
    driver::load("take_over=1")
}

/// Each core PMU's name, type and settings, and whether rpmu has it.
pub fn core_pmus() -> Vec<(String, Vec<Option<String>>, bool)> {
    let files = [
        "type",
        "rdpmc",
        "freeze_on_smi",
        "allow_tsx_force_abort",
        "perf_event_mux_interval_ms",
        "cpus",
    ];
    let describe = |name: String| {
        let read = |file| std::fs::read_to_string(format!("{DEVICES}/{name}/{file}")).ok();
        let (values, is_ours) = (files.map(read).into(), read("last_refusal").is_some());
        (name, values, is_ours)
    };
    let names = os::list(DEVICES).into_iter();
    names
        .filter(|name| name.starts_with("cpu"))
        .map(describe)
        .collect()
}

/// Asserts that plain events count and sample on each kind of core, and which driver serves them.
#[track_caller]
pub fn assert_served(by_rpmu: bool) {
    const PERIOD: u64 = 2_000_000;
    super::stall::rerun_if_stalled();
    assert!(core_pmus().iter().all(|pmu| pmu.2 == by_rpmu));
    for cpus in super::chip::kinds() {
        os::pin(cpus[0]);
        let stats = by_rpmu.then(driver::Stats::now);
        let event = Pmu::main().instructions().every(PERIOD).open();
        let mut ring = event.map();
        assert_near!(event.measure(|| spin(5 * PERIOD / 2)), 5 * PERIOD / 2, 1000);
        assert_eq!(ring.take().len(), 2);
        assert!(stats.is_none_or(|stats| stats.growth(["samples"])[0] >= 2));
    }
    os::pin(0);
}

/// How the driver and the command name this process.
pub fn this_process() -> String {
    format!(
        "{:?} (pid {})",
        os::read("/proc/self/comm"),
        std::process::id()
    )
}
