// SPDX-License-Identifier: GPL-2.0

//! Who reads from memory, as `rpmu iostat processes` and `rpmu iostat cgroups` tell it.

use crate::support::command::{self, rows_during};
use crate::support::{cgroup::Cgroup, pmu, prelude::*, uncore};
use serde_json::Value;
use std::process::Command;

const LINES: [u64; 2] = [300_000, 200_000];

/// The model has every 256th ordinary load miss too, and a process has some of those as it starts and ends.
const OTHER_LINES: u64 = 15_000;

fn need() {
    model::need();
    command::need("rpmu");
    let is_server = uncore::is_present() || pmu::exists("amd_df");
    require(
        is_server && uncore::die_of(os::cpu_count() - 1) != 0,
        "a server with several sockets",
    );
}

fn reader(name: &str, lines: [u64; 2]) -> os::Child {
    os::spawn(|| {
        os::set_name(name);
        workload::read_lines(lines);
    })
}

fn find<'a>(rows: &'a [Value], key: &str, value: impl Into<Value>) -> &'a Value {
    let value = value.into();
    rows.iter()
        .find(|row| row[key] == value)
        .unwrap_or_else(|| panic!("no {value} in {rows:?}"))
}

#[track_caller]
fn assert_reads(row: &Value, [local, remote]: [u64; 2], processes: u64) {
    let lines = |key: &str| row[key].as_u64().unwrap() / 64;
    assert!(
        (local..local + processes * OTHER_LINES).contains(&lines("local_bytes")),
        "{row}"
    );
    assert_eq!(
        (lines("remote_bytes"), lines("total_bytes")),
        (remote, lines("local_bytes") + remote),
        "{row}"
    );
    // Before Zen 5, no event has the prefetches.
    let is_whole = Chip::this().intel || Chip::this().family > 0x19;
    assert_eq!(row["status"], if is_whole { "ok" } else { "partial" });
}

tests!(
    fn each_process_has_its_own_reads_on_a_busy_host() {
        need();
        let (_busy, mut pids) = (workload::keep_every_cpu_busy(), Vec::new());
        let all = [
            ("local", [LINES[0], 0]),
            ("both \"at\" once", LINES),
            ("remote", [0, 4 * LINES[1]]),
        ];
        let (rows, _) = rows_during("processes", "processes", || {
            let children = all.map(|(name, lines)| reader(name, lines));
            pids.extend(children.iter().map(|child| child.0));
            children.into_iter().for_each(os::Child::join);
        });
        for (pid, (name, lines)) in pids.into_iter().zip(all) {
            let row = find(&rows, "pid", pid);
            assert_reads(row, lines, 1);
            assert_eq!(row["command"], name);
        }
        assert_eq!(rows[0]["command"], "remote");
    }

    fn a_process_has_the_reads_of_all_its_threads() {
        need();
        let (rows, _) = rows_during("processes", "processes", || {
            let threads = || {
                std::thread::scope(|scope| {
                    (0..3).for_each(|_| _ = scope.spawn(|| workload::read_lines(LINES)))
                })
            };
            os::spawn(|| {
                os::set_name("threads");
                threads();
            })
            .join();
        });
        assert_reads(
            find(&rows, "command", "threads"),
            LINES.map(|own| 3 * own),
            3,
        );
    }

    fn no_short_lived_process_is_lost() {
        need();
        let mut pids = Vec::new();
        let (rows, _) = rows_during("processes", "processes", || {
            for lines in 1..=100 {
                let child = reader(&format!("brief{lines}"), [0, lines]);
                pids.push(child.0);
                child.join();
            }
        });
        for (lines, pid) in (1..).zip(pids) {
            let row = find(&rows, "pid", pid);
            assert_reads(row, [0, lines], 1);
            assert_eq!(row["command"], format!("brief{lines}"));
        }
    }

    fn a_cgroup_has_its_tasks_reads_even_once_it_has_gone() {
        need();
        let (rows, _) = rows_during("cgroups", "cgroups", || {
            let cgroup = Cgroup::new();
            for _ in 0..2 {
                os::spawn(|| {
                    cgroup.join();
                    workload::read_lines(LINES);
                })
                .join();
            }
            reader("outside", [0, 777]).join();
        });
        assert_reads(
            find(&rows, "cgroup", "/rpmu-selftest"),
            LINES.map(|own| 2 * own),
            2,
        );
        assert_eq!(find(&rows, "cgroup", "/")["remote_bytes"], 777 * 64);
    }

    fn what_no_task_has_read_is_the_rest_of_the_channels_reads() {
        need();
        require(
            uncore::is_present() || pmu::exists("amd_umc_0"),
            "channels that count reads",
        );
        let _still = uncore::stop_traffic();
        let (rows, _) = rows_during("processes", "processes", || {
            uncore::flow(10.0);
            reader("reader", LINES).join();
        });
        let mut flows = vec![Flow::MemoryRead, Flow::HbmRead, Flow::OptaneRead];
        flows.extend((uncore::generation() == uncore::GNR).then_some(Flow::CxlRead));
        let sockets = 0..=uncore::die_of(os::cpu_count() - 1);
        let steady: u64 = sockets
            .flat_map(|socket| {
                flows
                    .iter()
                    .flat_map(move |&flow| uncore::memory_rates(socket, flow))
            })
            .sum();
        let all: u64 = rows
            .iter()
            .map(|row| row["total_bytes"].as_u64().unwrap())
            .sum();
        assert_near!(all, 10 * steady + 64 * (LINES[0] + LINES[1]), 4096);
        let last = rows.last().unwrap();
        assert!(
            last["name"] == "no task" && last["pid"].is_null() && last["local_bytes"].is_null(),
            "{last}"
        );
    }

    fn a_cpu_that_comes_back_is_counted_again() {
        need();
        let mut live = command::Live::start("processes -I 100");
        live.next();
        drop(os::offline(os::cpu_count() - 1));
        let child = os::spawn(|| loop {
            workload::read_lines([0, 1000]);
        });
        os::wait_until("its reads are seen", || {
            let report = live.next();
            let mut rows = report["processes"].as_array().unwrap().iter();
            rows.any(|row| row["pid"] == child.0 && row["remote_bytes"].as_u64() > Some(0))
        });
        child.kill();
        live.finish();
    }

    fn options_for_sockets_are_refused_and_so_is_a_user_without_permission() {
        need();
        let refusal = |words: &[&str]| {
            let output = Command::new("rpmu")
                .arg("iostat")
                .args(words)
                .args(["--", "true"])
                .output()
                .unwrap();
            assert_eq!((output.status.code(), output.stdout.len()), (Some(1), 0));
            String::from_utf8(output.stderr).unwrap()
        };
        assert!(refusal(&["cgroups", "--socket", "0"]).contains("do not apply"));
        os::as_nobody(|| assert!(refusal(&["processes"]).contains("perf_event_paranoid")));
    }
);
