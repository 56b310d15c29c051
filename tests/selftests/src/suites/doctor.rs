// SPDX-License-Identifier: GPL-2.0

//! What `rpmu doctor` says, against what the kernel and the module then do.

use crate::support::{pmu, prelude::*, uncore};
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::exists;
use std::os::unix::process::CommandExt;
use std::process::Command;

const BLOCKED: i32 = 3;
const INCOMPLETE: i32 = 4;

/// The exit status, the output and the messages.
fn run(command: &mut Command) -> (i32, String, String) {
    let output = command.output();
    require(output.is_ok(), "rpmu on PATH");
    let output = output.unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    (output.status.code().unwrap(), out, err)
}

fn doctor(option: &str) -> Command {
    let mut command = Command::new("rpmu");
    command.args(["doctor", option]);
    command
}

/// The exit status, and the checks.
fn report() -> (i32, Vec<Value>) {
    let (exit, out, _) = run(&mut doctor("--json"));
    let report: Value = serde_json::from_str(&out).expect(&out);
    (exit, report["checks"].as_array().unwrap().clone())
}

/// What each check says of a host on which rpmu can run.
pub fn details() -> BTreeMap<String, String> {
    let (exit, checks) = report();
    assert_eq!(exit, 0, "{checks:?}");
    let texts =
        |check: &Value| ["name", "detail"].map(|key| check[key].as_str().unwrap().to_owned());
    checks.iter().map(|check| texts(check).into()).collect()
}

/// The exit status, and one check's status and cure.
pub fn ask(name: &str) -> (i32, String, String) {
    let (exit, checks) = report();
    let check = checks.iter().find(|check| check["name"] == name).unwrap();
    let text = |key: &str| check[key].as_str().unwrap_or_default().to_owned();
    (exit, text("status"), text("cure"))
}

fn loads_with_a_core_pmu(parameters: &str) -> bool {
    driver::load(parameters).is_ok() && Pmu::find_ours().is_some()
}

fn need_no_msr_module() {
    require(
        !exists("/sys/class/msr").unwrap(),
        "the msr module unloaded",
    );
}

/// The offsets from which the `rpmu` command reads registers during `action`.
fn offsets_read(action: impl FnOnce()) -> BTreeSet<u64> {
    // The dynamic loader reads larger pieces.
    let filter = "comm == \"rpmu\" && count <= 8";
    let trace = os::trace("syscalls/sys_enter_pread64", filter, action);
    let offset = |line: &str| {
        let text = line.split_once("pos: ")?.1.trim_end_matches(')');
        Some(u64::from_str_radix(text.trim_start_matches("0x"), 16).unwrap())
    };
    trace.lines().filter_map(offset).collect()
}

tests!(
    fn doctor_is_blocked_just_where_the_module_finds_no_core_pmu() {
        let _restore = driver::unloaded();
        let (before, ..) = ask("counters");
        let works = loads_with_a_core_pmu("");
        assert_eq!(before != BLOCKED, works);
        let (after, counters, _) = ask("counters");
        let expected = if works {
            (0, "ok")
        } else {
            (BLOCKED, "blocked")
        };
        assert_eq!((after, counters.as_str()), expected);
    }

    fn the_cure_for_an_unlisted_cpu_works() {
        let _restore = (Pmu::ours(), driver::unloaded());
        require(Chip::this().intel, "an Intel CPU");
        super::refusals::pose_as_old_and_unlisted();
        let (exit, _, cure) = ask("cpu");
        assert_eq!((exit, driver::load("")), (BLOCKED, Err(ENODEV)));
        let parameter = cure.strip_prefix("modprobe rpmu ").expect(&cure);
        assert!(loads_with_a_core_pmu(parameter.split(' ').next().unwrap()));
        assert_eq!(ask("cpu"), (0, "warning".into(), String::new()));
    }

    fn the_watchdog_blocks_until_its_cure() {
        let (pmu, _built_in) = (Pmu::ours(), Pmu::built_in());
        let _watchdog = os::set("/proc/sys/kernel/nmi_watchdog", "1");
        let (exit, _, cure) = ask("watchdog");
        assert_eq!((exit, pmu.instructions().error()), (BLOCKED, Some(EBUSY)));
        let (take_over, setting) = cure.split_once("sysctl ").unwrap();
        assert!(take_over.contains("rpmu take-over"));
        let (name, value) = setting.split_once('=').unwrap();
        os::write(format!("/proc/sys/{}", name.replace('.', "/")), value);
        assert_eq!((ask("watchdog").0, pmu.instructions().error()), (0, None));
    }

    fn doctor_knows_who_has_the_uncore() {
        uncore::need();
        let (_restore, c_driver) = (driver::unloaded(), uncore::load_c_driver());
        assert!(loads_with_a_core_pmu(""));
        let (exit, status, cure) = ask("uncore");
        assert_eq!((exit, status.as_str()), (0, "warning"));
        assert!(cure.ends_with("rmmod intel_uncore, then load rpmu afresh"));
        drop(c_driver);
        assert!(uncore::all("").is_empty());
        assert_eq!(ask("uncore").1, "warning");
        driver::unload().unwrap();
        driver::load("").unwrap();
        assert!(!uncore::all("").is_empty());
        assert_eq!(ask("uncore").1, "ok");
    }

    fn doctor_knows_the_mode() {
        let _ours = Pmu::ours();
        let (_, status, cure) = ask("mode");
        match (pmu::is_alone(), driver::had_taken_over()) {
            (true, _) => {
                assert!(cure.contains("boot without initcall_blacklist=init_hw_perf_events"))
            }
            (_, true) => assert_eq!(status, "ok"),
            _ => assert!(cure.contains("rpmu take-over")),
        }
    }

    fn doctor_loads_no_module_and_writes_no_register() {
        uncore::need();
        need_no_msr_module();
        let state = || (os::list("/sys/module"), model::tally(Tally::UncoreAccesses));
        let before = state();
        let (status, _, messages) = model::without_writes(|| {
            ask("cpu");
            run(&mut doctor("--dump"))
        });
        assert_eq!(state(), before);
        assert!(
            status == INCOMPLETE && messages.contains("run modprobe msr"),
            "{messages}"
        );
    }

    fn the_dump_reads_only_its_list_and_tells_a_user_what_stopped_it() {
        uncore::need();
        model::need();
        require(Chip::this().model == uncore::SPR, "Sapphire Rapids");
        need_no_msr_module();
        os::run(&["modprobe", "msr"]);
        let _remove = os::Undo::new(|| _ = os::run(&["rmmod", "msr"]));

        let offsets = offsets_read(|| {
            let (status, file, messages) = run(&mut doctor("--dump"));
            assert_eq!((status, messages.as_str()), (0, ""));
            assert!(file.contains("\ndiscovery = [\n"), "{file}");
        });
        let capabilities = [0x100, 0x108, 0x110, 0x118, 0x11c];
        let buses = (0x190..0x1a4).chain(0x1c0..0x1d0).step_by(4);
        let others = [0x94, 0xc0, 0xd4, 0x120, 0x345, 0x3f4];
        assert_eq!(offsets, buses.chain(capabilities).chain(others).collect());

        let (status, file, messages) = run(doctor("--dump").uid(65534));
        assert_eq!(status, INCOMPLETE);
        for place in ["MSR 0x345", "0000:00:00.0"] {
            let why = format!("{place}: permission denied; run as root");
            assert!(messages.contains(&why) && file.contains(&why), "{messages}");
        }
    }
);
