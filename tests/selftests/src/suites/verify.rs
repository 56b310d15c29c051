// SPDX-License-Identifier: GPL-2.0

//! `rpmu verify`, on a driver that works. `make mutants` runs these on some that do not.

use crate::support::{cgroup::Cgroup, command, pmu, prelude::*, uncore};
use serde_json::Value;
use std::os::unix::process::CommandExt;
use std::process::Command;

const SETTINGS: [&str; 4] = [
    "nmi_watchdog",
    "perf_event_paranoid",
    "perf_event_max_sample_rate",
    "perf_cpu_time_max_percent",
];

/// The test is on one CPU, as with `isolcpus` a shell is on only some. Returns its status, output and messages.
fn verify(arguments: &[&str], user: u32) -> (i32, String, String) {
    command::need("rpmu");
    os::set_time_limit(1200);
    let output = Command::new("rpmu")
        .arg("verify")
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
    /// How long each takes is the host's business.
    fn the_cost_of_each_path_is_told_for_each_driver_and_kind_of_core() {
        let (has_pebs, has_ours) = (features::max_precise() != 0, pmu::must_be_ours());
        let (status, json, messages) = verify(
            &["--cost", "--json", "--built-in"][..if has_ours { 2 } else { 3 }],
            0,
        );
        let report: Value = serde_json::from_str(&json).expect(&messages);
        let costs = report["costs"].as_array().unwrap();
        let pmus = chip::kinds().len() * (usize::from(has_ours) + usize::from(!pmu::is_drop_in()));
        for (name, is_there) in [
            ("sample", true),
            ("precise sample", has_pebs),
            ("precise sample, fixed period", has_pebs),
            ("context switch", true),
            ("read", true),
        ] {
            let times = costs.iter().filter(|own| own["name"] == name);
            let times = Vec::from_iter(times.map(|own| own["nanoseconds"].as_u64().unwrap()));
            assert_eq!(times.len(), usize::from(is_there) * pmus, "{json}");
            assert!(name != "read" || !times.contains(&0), "{json}");
        }
        assert_eq!(status, 0);
    }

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
            assert_eq!(count("kernel log"), 1);
            let pmu = if *driver == "rpmu" {
                Pmu::ours()
            } else {
                Pmu::built_in()
            };
            let has_e_cores = Chip::this().is_atom || chip::kinds().len() > 1;
            let top_down = if has_e_cores {
                kinds
            } else {
                (features::metrics() != 0).into()
            };
            let optional = [
                (
                    "rdpmc",
                    kinds * usize::from(!pmu.is_ours || driver::had_taken_over()),
                ),
                ("top-down", top_down),
                (
                    "precise samples",
                    kinds * usize::from(features::max_precise() != 0 || pmu::has_ibs()),
                ),
                (
                    "branch stacks",
                    kinds * usize::from(features::lbr_depth() != 0),
                ),
            ];
            for (name, expected) in optional {
                assert_eq!(count(name), expected, "{name}");
                let left_out = report["left_out"].as_array().unwrap().iter();
                let left_out = left_out.filter(|own| own["name"] == name).count();
                assert!(
                    report["driver"] != *driver || left_out + expected == kinds,
                    "{name}"
                );
            }
        }
        assert_eq!(
            json.contains("UPI traffic"),
            uncore::must_have_links() || pmu::exists("uncore_upi_0")
        );
        let is_checked = |name| {
            report["checks"]
                .as_array()
                .unwrap()
                .iter()
                .any(|own| own["name"] == name)
        };
        let has_channels = pmu::exists("uncore_imc_0") && uncore::generation() != uncore::DMR;
        assert_eq!(
            is_checked("memory traffic"),
            has_channels || pmu::exists("amd_df")
        );
        assert!(
            is_checked("PCIe ports")
                || uncore::functions("0a54").len() != 2
                || !pmu::exists("uncore_iio_0")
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
                && table.ends_with("The built-in driver has passed all 15 checks on this host.\n"),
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
        // IBS cannot leave the kernel out.
        let need_root = match pmu::has_ibs() {
            true => "precise samples, kernel log",
            false => "kernel log",
        };
        assert!(
            status == 4 && table.ends_with(&format!("could not be made: {need_root}\n")),
            "{table}"
        );
    }

    fn a_second_run_at_once_is_unknown() {
        use std::os::linux::net::SocketAddrExt;
        use std::os::unix::net::{SocketAddr, UnixDatagram};
        let name = SocketAddr::from_abstract_name("rpmu verify").unwrap();
        let (_ours, _first) = (Pmu::ours(), UnixDatagram::bind_addr(&name).unwrap());
        let (status, table, _) = verify(&[], 0);
        assert!(
            status == 4 && table.contains("another rpmu verify"),
            "{table}"
        );
    }

    fn others_events_and_a_narrow_cpuset_make_it_unknown() {
        require(
            pmu::is_drop_in() && os::cpu_count() == 2,
            "drop-in mode on two CPUs",
        );
        os::write("/sys/fs/cgroup/cgroup.subtree_control", "+cpuset");
        let cgroup = Cgroup::new();
        os::write(cgroup.path("cpuset.cpus"), "0");
        let other = Pmu::ours().branches().all_on(0).open();
        other.enable();
        os::spawn(|| {
            cgroup.join();
            let (status, table, _) = verify(&[], 0);
            assert!(status == 4 && !table.contains("FAIL"), "{table}");
            assert!(
                table.contains("in use by") && table.contains("CPUs 1 are outside"),
                "{table}"
            );
        })
        .join();
    }
);
