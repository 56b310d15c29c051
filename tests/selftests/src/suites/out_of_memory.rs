// SPDX-License-Identifier: GPL-2.0

//! Loads in which one allocation fails.

use super::loading::opening_during;
use crate::support::pmu::DEVICES;
use crate::support::{prelude::*, stress, uncore};
use std::{fs::File, io::Write, os::unix::fs::FileExt};

/// What a load leaves for all to see.
fn registrations() -> Vec<String> {
    let states = os::read("/sys/devices/system/cpu/hotplug/states");
    let ours = |name: &String| name.contains("rpmu") || name.contains("uncore");
    let places = [DEVICES, "/sys/devices", "/sys/module", "/sys/kernel/debug"]
        .into_iter()
        .flat_map(os::list);
    places
        .chain(states.lines().map(str::to_owned))
        .filter(ours)
        .collect()
}

/// Loads with the `n`th allocation failing. Returns the result, and how many allocations it was
/// short of that one. The module is unloaded again.
fn load_failing(n: usize, parameters: &str) -> (Result<(), i32>, usize) {
    let mut control = File::options()
        .read(true)
        .write(true)
        .open("/proc/self/fail-nth")
        .unwrap();
    control.write_all(n.to_string().as_bytes()).unwrap();
    let result = driver::load(parameters);
    let mut left = [0; 16];
    let length = control.read_at(&mut left, 0).unwrap();
    control.write_all(b"0").unwrap();
    // Some allocations, such as debugfs's, can be done without.
    if result.is_ok() {
        driver::unload().unwrap();
    }
    assert_eq!(registrations(), [""; 0], "after allocation {n}");
    let left = String::from_utf8_lossy(&left[..length]).trim().parse();
    (result, left.unwrap())
}

/// The numbers of the allocations that are made once the module's own code runs. The kernel's
/// loader warns if some of those before them fail.
fn own_allocations() -> Vec<usize> {
    const NEVER: usize = 1_000_000;
    const REFUSED_AT_ONCE: &str = "max_cpu_percent=0";
    let count = |parameters| NEVER - load_failing(NEVER, parameters).1;
    let all = count("");
    let loaders_last = (1..=count(REFUSED_AT_ONCE))
        .rfind(|&n| load_failing(n, REFUSED_AT_ONCE).0 != Err(EINVAL))
        .unwrap();
    (loaders_last + 1..=all).collect()
}

/// Of the uncore's thousands, most are for one file after another. These are all of the first and
/// last, and some between.
fn some_of_the_uncores(all: &[usize]) -> Vec<usize> {
    const FIRST: usize = 100;
    const STRIDE: usize = 61;
    const LAST: usize = 10;
    let cores = all.partition_point(|&n| {
        let mut log = Log::start();
        // One that can be done without says nothing of where it is, so go on to the next.
        for &n in all.iter().filter(|&&later| later >= n) {
            log.lines();
            if load_failing(n, "").0.is_err() {
                break;
            }
        }
        !log.driver_lines()
            .iter()
            .any(|line| line.contains("general"))
    });
    let (first, rest) = all[cores..].split_at(FIRST);
    let (middle, last) = rest.split_at(rest.len() - LAST);
    let middle = middle
        .iter()
        .skip(stress::rng().usize(..STRIDE))
        .step_by(STRIDE);
    first.iter().chain(middle).chain(last).copied().collect()
}

fn assert_no_leak() {
    const KMEMLEAK: &str = "/sys/kernel/debug/kmemleak";
    // It passes over what is younger than five seconds, or has changed since its last scan.
    os::write(KMEMLEAK, "scan");
    os::sleep_ms(6000);
    os::write(KMEMLEAK, "scan");
    assert_eq!(os::read(KMEMLEAK), "");
}

tests!(
    fn a_load_that_runs_out_of_memory_leaves_nothing() {
        require(
            stress::is_kasan() && os::booted_with("kmemleak=on"),
            "fault injection and kmemleak",
        );
        let _settings = [("ignore-gfp-wait", "N"), ("verbose", "0")]
            .map(|(name, value)| os::set(format!("/sys/kernel/debug/failslab/{name}"), value));
        os::write("/sys/kernel/debug/kmemleak", "scan=off");
        let has_uncore = !uncore::all("").is_empty();
        let _restore = driver::unloaded();
        let all = own_allocations();
        let tried = if has_uncore {
            some_of_the_uncores(&all)
        } else {
            all.clone()
        };
        let failed = tried
            .iter()
            .filter(|&&n| load_failing(n, "").0.is_err())
            .count();
        note(format_args!(
            "figure: {} of {} allocations failed, and with them {failed} loads",
            tried.len(),
            all.len()
        ));
        assert!(failed > 20);
        if has_uncore {
            // Half way through the uncore's files, with the core PMU there for the taking.
            let fail = || load_failing(all[all.len() / 2], "").0;
            assert_eq!(opening_during(fail), (Err(libc::ENOMEM), 0));
        }
        assert_no_leak();
    }
);
