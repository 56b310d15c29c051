// SPDX-License-Identifier: GPL-2.0

//! What a report of `rpmu iostat upi` costs, beside `perf stat` on the same events.

use crate::support::{command::Live, prelude::*, uncore};
use serde_json::{json, Value};
use std::collections::BTreeSet;
use std::process::{Command, Stdio};

const INTERVAL_MS: &str = "250";
const MEASURED: usize = 40;
const LONG_RUN: [usize; 2] = [100, 3600];

const PERF_EVENTS: &str = "{uncore_upi/event=0x2,umask=0xf/,uncore_upi/event=0x2,umask=0x97/,\
                           uncore_upi/event=0x27/,uncore_upi/event=0x1/}";

/// On all CPUs so far: instructions in user mode and in the kernel, and accesses to the uncore.
pub fn spent() -> [u64; 3] {
    let mut sums = [0, 0, model::tally(Tally::UncoreAccesses)];
    for cpu in (0..os::cpu_count()).rev() {
        os::pin(cpu);
        sums.iter_mut()
            .zip(model::instructions())
            .for_each(|(sum, own)| *sum += own);
    }
    sums
}

/// What one interval costs, of a command that prints CSV with the time first.
fn cost(command: &[&str]) -> Value {
    const FILE: &str = "/tmp/rpmu-bench.csv";
    let file = std::fs::File::create(FILE).unwrap();
    let cpus = format!("0-{}", os::cpu_count() - 1);
    let mut taskset = Command::new("taskset");
    taskset
        .args(["-c", &cpus])
        .args(command)
        .stdin(Stdio::null());
    let mut child = taskset
        .stdout(file.try_clone().unwrap())
        .stderr(file)
        .spawn()
        .unwrap();
    let intervals = || {
        let text = os::read(FILE);
        let times = text
            .lines()
            .filter_map(|line| line.split_once(','))
            .map(|(time, _)| time);
        times.collect::<BTreeSet<_>>().len()
    };
    while intervals() < 4 {
        os::sleep_ms(20);
    }
    // From the middle of one interval to the middle of another, with nothing else running.
    let interval: u64 = INTERVAL_MS.parse().unwrap();
    os::sleep_ms(interval / 2);
    let (first, before) = (intervals(), spent());
    os::sleep_ms(MEASURED as u64 * interval);
    let (after, count) = (spent(), (intervals() - first) as u64);
    child.kill().unwrap();
    child.wait().unwrap();
    let [user, kernel, accesses] = [0, 1, 2].map(|n| (after[n] - before[n]) / count);
    json!({ "user": user, "kernel": kernel, "accesses": accesses })
}

pub fn resident_kib(pid: u32) -> u64 {
    let status = os::read(format!("/proc/{pid}/smaps_rollup"));
    let line = status
        .lines()
        .find_map(|line| line.strip_prefix("Rss:"))
        .unwrap();
    line.trim_end_matches("kB").trim().parse().unwrap()
}

/// Its resident KiB after some reports, and after many.
fn memory() -> [u64; 2] {
    let (mut live, mut reports) = (Live::start("upi -I 1"), 0);
    let resident = LONG_RUN.map(|until| {
        (reports..until).for_each(|_| drop(live.next_line()));
        reports = until;
        resident_kib(live.child.id())
    });
    live.finish();
    resident
}

pub fn measure(machine: &str) -> Value {
    let perf = [
        "perf",
        "stat",
        "-a",
        "--per-socket",
        "--no-merge",
        "-x,",
        "-I",
        INTERVAL_MS,
        "-e",
        PERF_EVENTS,
    ];
    json!({
        "machine": machine,
        "link_ends": uncore::all("upi_").iter().map(|pmu| pmu.cpus().len()).sum::<usize>(),
        "iostat": cost(&["rpmu", "iostat", "upi", "--csv", "-I", INTERVAL_MS]),
        "perf": cost(&perf),
        "intervals": LONG_RUN,
        "resident_kib": memory(),
    })
}

pub fn render(results: &Value) -> String {
    let line = |name: &str, [user, kernel, accesses]: [String; 3]| {
        format!("{name:38}{user:>10}{kernel:>11}{accesses:>10}\n")
    };
    let row = |name, key: &str| {
        line(
            name,
            ["user", "kernel", "accesses"].map(|figure| results[key][figure].to_string()),
        )
    };
    let (intervals, resident) = (&results["intervals"], &results["resident_kib"]);
    let title = format!(
        "{}, an interval of {} link ends",
        results["machine"].as_str().unwrap(),
        results["link_ends"]
    );
    line(&title, ["user", "kernel", "accesses"].map(str::to_owned))
        + &row("rpmu iostat upi", "iostat")
        + &row("perf stat", "perf")
        + &format!(
            "rpmu iostat has {} KiB resident after {} intervals, and {} KiB after {}.\n",
            resident[0], intervals[0], resident[1], intervals[1]
        )
}
