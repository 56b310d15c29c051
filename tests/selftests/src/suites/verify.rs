// SPDX-License-Identifier: GPL-2.0

//! `rpmu verify`, on a driver that works. `make mutants` runs these on some that do not.

use crate::support::{command, pmu, prelude::*, uncore};
use serde_json::Value;
use std::os::unix::process::CommandExt;
use std::process::Command;

const SETTINGS: [&str; 4] = [
    "nmi_watchdog",
    "perf_event_paranoid",
    "perf_event_max_sample_rate",
    "perf_cpu_time_max_percent",
];

/// On every CPU, although the test is on one. Returns its status, output and messages.
fn verify(arguments: &[&str], user: u32) -> (i32, String, String) {
    command::need("rpmu");
    os::set_time_limit(1200);
    let cpus = os::read("/sys/devices/system/cpu/online");
    let mut command = Command::new("taskset");
    let output = command
        .args(["-c", &cpus, "rpmu", "verify"])
        .args(arguments)
        .uid(user)
        .output()
        .unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    (output.status.code().unwrap(), out, err)
}

/// The names of a driver's checks, which must all have passed.
fn passed(report: &Value, driver: &str) -> Vec<String> {
    let checks = report["checks"].as_array().unwrap().iter();
    let name = |check: &Value| {
        assert_eq!(check["status"], "pass", "{check}");
        check["name"].as_str().unwrap().to_owned()
    };
    checks
        .filter(|check| check["driver"] == driver)
        .map(name)
        .collect()
}

tests!(
    fn every_check_passes_on_each_driver_and_no_setting_changes() {
        let settings = || SETTINGS.map(|name| os::read(format!("/proc/sys/kernel/{name}")));
        let (before, _main) = (settings(), Pmu::main());
        let ours = pmu::must_be_ours().then_some("rpmu");
        let drivers: Vec<_> = ours
            .into_iter()
            .chain((!pmu::is_drop_in()).then_some("built-in"))
            .collect();
        rerun_if_stalled();
        let (status, json, messages) = verify(
            &["--json", "--built-in"][..if ours.is_some() { 1 } else { 2 }],
            0,
        );
        let report: Value = serde_json::from_str(&json).expect(&messages);
        let kinds = chip::kinds().len();
        for driver in &drivers {
            let names = passed(&report, driver);
            let count = |wanted| names.iter().filter(|name| *name == wanted).count();
            for name in [
                "instructions",
                "branches",
                "long count",
                "each counter",
                "multiplexing",
                "samples",
                "late NMIs",
            ] {
                assert_eq!(count(name), kinds, "{name}");
            }
            assert_eq!(count("other cores"), if kinds > 1 { kinds } else { 0 });
            assert_eq!(
                (count("top-down"), count("kernel log")),
                ((features::metrics() != 0).into(), 1)
            );
        }
        assert_eq!(
            json.contains("UPI traffic"),
            uncore::must_have_links() || pmu::exists("uncore_upi_0")
        );
        assert_eq!(
            (status, &report["verdict"], messages.as_str()),
            (0, &"pass".into(), "")
        );
        assert_eq!(settings(), before);
    }

    fn the_kernels_own_drivers_pass_without_rpmu() {
        uncore::need();
        require(
            uncore::generation() == uncore::SKX && !pmu::is_drop_in() && os::cpu_count() == 2,
            "two Skylake sockets",
        );
        let (_restore, _remove) = (driver::unloaded(), uncore::load_c_driver());
        rerun_if_stalled();
        let (status, table, _) = verify(&["--built-in"], 0);
        assert!(
            status == 0
                && table.ends_with("The built-in driver has passed all 10 checks on this host.\n"),
            "{table}"
        );
    }

    fn a_host_that_cannot_be_checked_is_not_passed() {
        Pmu::ours();
        if !pmu::is_drop_in() {
            let _held = Pmu::built_in().instructions().open();
            let (status, table, messages) = verify(&[], 0);
            assert!(
                status == 1
                    && table.is_empty()
                    && messages.contains("the other driver has the counters"),
                "{messages}"
            );
        }
        let _undo = driver::unloaded();
        let (status, _, messages) = verify(&[], 0);
        assert!(
            status == 1 && messages.contains("rpmu is not driving"),
            "{messages}"
        );
    }

    fn a_user_is_told_which_checks_need_root() {
        rerun_if_stalled();
        require(
            pmu::is_drop_in()
                && pmu::must_be_ours()
                && !chip::has(cpuid::HYBRID)
                && !uncore::must_have_links(),
            "drop-in mode on one socket",
        );
        let _settings = [("perf_event_paranoid", "2"), ("dmesg_restrict", "1")]
            .map(|(name, value)| os::set(format!("/proc/sys/kernel/{name}"), value));
        let (status, table, _) = verify(&[], 65534);
        assert!(
            status == 4 && table.ends_with("could not be made: kernel log\n"),
            "{table}"
        );
    }
);
