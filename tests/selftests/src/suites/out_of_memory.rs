// SPDX-License-Identifier: GPL-2.0

//! Loads in which one allocation fails.

use super::loading::opening_during;
use crate::support::pmu::{self, DEVICES};
use crate::support::{prelude::*, stress, uncore};
use std::{collections::BTreeSet, fs::File, io::Write, os::unix::fs::FileExt};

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

/// How a load went.
struct Load {
    result: Result<(), i32>,
    /// How many allocations it was short of the one that was to fail.
    allocations_short: usize,
    /// The PMUs that there were after it.
    pmus: BTreeSet<String>,
}

/// Loads with the `n`th allocation failing. Some allocations, such as debugfs's and a uevent's,
/// can be done without, and then the module stays loaded.
fn try_load(n: usize, parameters: &str) -> Load {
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
    let left = String::from_utf8_lossy(&left[..length]).trim().parse();
    Load {
        result,
        allocations_short: left.unwrap(),
        pmus: os::list(DEVICES).into_iter().collect(),
    }
}

/// Unloads the module if `load` succeeded. Either way, nothing may be left.
fn assert_nothing_left(load: &Load, n: usize) {
    if load.result.is_ok() {
        driver::unload().unwrap();
    }
    assert_eq!(registrations(), [""; 0], "after allocation {n}");
    assert!(pmu::exists("cpu/rdpmc"), "after allocation {n}");
}

/// As `try_load`, but the module is unloaded again.
fn load_failing(n: usize, parameters: &str) -> Load {
    let load = try_load(n, parameters);
    assert_nothing_left(&load, n);
    load
}

/// The numbers of the allocations that are made once the module's own code runs. The kernel's
/// loader warns if some of those before them fail.
fn own_allocations() -> Vec<usize> {
    const NEVER: usize = 1_000_000;
    const REFUSED_AT_ONCE: &str = "max_cpu_percent=0";
    let count = |parameters| NEVER - load_failing(NEVER, parameters).allocations_short;
    let all = count("");
    let loaders_last = (1..=count(REFUSED_AT_ONCE))
        .rfind(|&n| load_failing(n, REFUSED_AT_ONCE).result != Err(EINVAL))
        .unwrap();
    (loaders_last + 1..=all).collect()
}

/// Of the uncore's thousands, most are for one file after another. These are all of the first and
/// last, and some between.
fn some_of_the_uncores(all: &[usize]) -> Vec<usize> {
    const FIRST: usize = 100;
    const STRIDE: usize = 181;
    const LAST: usize = 10;
    let cores = all.partition_point(|&n| {
        let mut log = Log::start();
        // One that can be done without says nothing of where it is, so go on to the next.
        for &n in all.iter().filter(|&&later| later >= n) {
            log.lines();
            if load_failing(n, "").result.is_err() {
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

/// Linux 7.3's `perf_pmu_register` follows a null pointer if it gets no memory for a CPU's context,
/// whichever driver has called it. So the allocations that it makes itself never fail here.
fn spare_perf_pmu_register() -> [os::Undo; 3] {
    let symbols = os::read("/proc/kallsyms");
    let mut from_it = symbols
        .lines()
        .skip_while(|line| !line.ends_with(" perf_pmu_register"));
    let mut address = || format!("0x{}", &from_it.next().unwrap()[..16]);
    let settings = [
        ("reject-start", address()),
        ("reject-end", address()),
        // The allocator's own frames, and its caller.
        ("stacktrace-depth", "6".to_owned()),
    ];
    settings.map(|(name, value)| os::set(format!("/sys/kernel/debug/failslab/{name}"), &value))
}

pub fn assert_no_leak() {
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
        let _spared = spare_perf_pmu_register();
        os::write("/sys/kernel/debug/kmemleak", "scan=off");
        let has_uncore = uncore::must_be_ours();
        let every_pmu: BTreeSet<_> = os::list(DEVICES).into_iter().collect();
        let _restore = driver::unloaded();
        let all = own_allocations();
        let tried = if has_uncore {
            some_of_the_uncores(&all)
        } else {
            all.clone()
        };
        let mut failed = 0;
        for &n in &tried {
            let load = load_failing(n, "");
            match load.result {
                Ok(()) => assert_eq!(load.pmus, every_pmu, "without allocation {n}"),
                Err(_) => failed += 1,
            }
        }
        note(format_args!(
            "figure: {} of {} allocations failed, and with them {failed} loads",
            tried.len(),
            all.len()
        ));
        assert!(failed > 20);
        if has_uncore {
            // Half way through the uncore's files, with the core PMU there for the taking.
            // Most allocations there can be done without, so go on until a load fails.
            let first_error = all[all.len() / 2..].iter().find_map(|&n| {
                let (load, opened) = opening_during(|| try_load(n, ""));
                assert_eq!(
                    opened.unwrap_or(0),
                    0,
                    "during the load without allocation {n}"
                );
                assert_nothing_left(&load, n);
                opened.and(load.result.err())
            });
            assert_eq!(first_error, Some(libc::ENOMEM));
        }
        assert_no_leak();
    }
);
