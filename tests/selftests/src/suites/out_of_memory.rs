// SPDX-License-Identifier: GPL-2.0

//! Loads in which one allocation fails.

use crate::support::pmu::DEVICES;
use crate::support::{prelude::*, stress, uncore};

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

/// Loads with the `n`th allocation failing. Returns the result, unless there are not that many.
fn load_failing(n: usize) -> Option<Result<(), i32>> {
    const NTH: &str = "/proc/self/fail-nth";
    let mut control = std::fs::File::options()
        .read(true)
        .write(true)
        .open(NTH)
        .unwrap();
    std::io::Write::write_all(&mut control, n.to_string().as_bytes()).unwrap();
    let result = driver::load("");
    let mut left = [0; 16];
    std::os::unix::fs::FileExt::read_at(&control, &mut left, 0).unwrap();
    std::io::Write::write_all(&mut control, b"0").unwrap();
    if left.starts_with(b"0\n") {
        return Some(result);
    }
    result.unwrap();
    None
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
        // Most of the uncore's thousands of allocations are for one file after another.
        let stride = if uncore::all("").is_empty() { 1 } else { 23 };
        let _restore = driver::unloaded();
        let (mut tried, mut failed) = (0, 0);
        for n in (stress::rng().usize(1..=stride)..).step_by(stride) {
            let Some(result) = load_failing(n) else { break };
            match result {
                // Some, such as debugfs's, can be done without.
                Ok(()) => driver::unload().unwrap(),
                Err(_) => failed += 1,
            }
            tried += 1;
            assert_eq!(registrations(), [""; 0], "after allocation {n}");
        }
        driver::unload().unwrap();
        note(format_args!(
            "figure: {tried} allocations failed, and with them {failed} loads"
        ));
        assert!(failed > 20);
        assert_no_leak();
    }
);
