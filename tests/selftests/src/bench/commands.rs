// SPDX-License-Identifier: GPL-2.0

//! What a sample costs under whole commands, as people type them.

use super::probe::Figures;
use crate::support::{course, prelude::*, take_over};
use serde_json::{json, Value};
use std::process::Command;
use std::time::{Duration, Instant};

const COMMANDS: [&str; 8] = [
    "record",
    "record -a",
    "record -c 20011 -e instructions:upp",
    "record -b",
    "record -b -c 20011 -e instructions:upp",
    "record --call-graph lbr -e cycles:Pu",
    "mem record",
    "record -g",
];

const FILE: &str = "/tmp/bench.data";
const DURATION: Duration = Duration::from_secs(3);

/// The program that is profiled. It prints what the kernel has run on its CPU meanwhile.
pub fn workload() -> Value {
    os::pin(0);
    let start = Instant::now();
    let figures = Figures::of(|| {
        while start.elapsed() < DURATION {
            course::run_tour(100_000);
            course::access_table(1, 3000);
        }
        // Either driver drains its buffer at a task switch.
        os::sleep_ms(1);
    });
    json!({ "pid": std::process::id(), "instructions": figures.instructions, "in_module": figures.in_module, "nmis": figures.nmis })
}

fn run_workload(prefix: &[&str]) -> Value {
    let program = os::sibling("selftest");
    let output = os::run(&[prefix, &[&program, "--bench", "workload"]].concat());
    serde_json::from_str(output.lines().next().unwrap()).expect(&output)
}

fn measure_one(command: &str, unprofiled: u64) -> Value {
    let record = format!("perf {command} -q -B -N --no-bpf-event -o {FILE}");
    let results = run_workload(&Vec::from_iter(record.split(' ')));
    let script = ["script", "-G", "-F", "pid", "-i", FILE];
    let output = Command::new("perf").args(script).output().unwrap();
    let (text, pid) = (
        String::from_utf8(output.stdout).unwrap(),
        results["pid"].to_string(),
    );
    let samples = text.split_whitespace().filter(|&own| own == pid);
    let samples = samples.count() as u64;
    assert_ne!(samples, 0, "perf {command}");
    let [instructions, in_module, nmis] =
        ["instructions", "in_module", "nmis"].map(|key| results[key].as_u64().unwrap());
    json!({
        "samples": samples,
        "instructions": (instructions - unprofiled) / samples,
        "in_module": in_module / samples,
        "nmis": nmis as f64 / samples as f64,
        "is_in_order": !String::from_utf8(output.stderr).unwrap().contains("out of order"),
    })
}

/// With `words`, only the commands that have them all.
pub fn measure(machine: &str, words: &[&str]) -> Value {
    os::pin(1);
    let is_wanted = |command: &&str| words.iter().all(|word| command.contains(word));
    let commands = Vec::from_iter(COMMANDS.into_iter().filter(is_wanted));
    let _restore = take_over::from_stock();
    let unprofiled = run_workload(&[])["instructions"].as_u64().unwrap();
    let all = || Vec::from_iter(commands.iter().map(|own| measure_one(own, unprofiled)));
    let theirs = all();
    // The guests have the built-in driver's throttle off.
    driver::load("take_over=1 max_cpu_percent=50").unwrap();
    let rows = commands.iter().zip(theirs).zip(all());
    let rows = rows
        .map(|((name, c), rpmu)| json!({ "name": format!("perf {name}"), "c": c, "rpmu": rpmu }));
    json!({ "machine": machine, "rows": Vec::from_iter(rows) })
}

fn line(name: &str, [a, b, c, d, e]: [String; 5]) -> String {
    format!("{name:45}{a:>6}{b:>7}{c:>7}  {d:>6}{e:>7}\n")
}

fn machine(results: &Value) -> String {
    let name = format!("{}, for each sample", results["machine"].as_str().unwrap());
    let mut text = format!("{name:53}instructions{:11}NMIs\n", "");
    text += &line("", ["C", "rpmu", "ratio", "C", "rpmu"].map(String::from));
    for row in results["rows"].as_array().unwrap() {
        let of = |key| ["c", "rpmu"].map(|driver| row[driver][key].as_f64().unwrap());
        let ([theirs, ours], [their_nmis, our_nmis]) = (of("instructions"), of("nmis"));
        let cells = [
            theirs.to_string(),
            ours.to_string(),
            format!("{:.2}", ours / theirs),
            format!("{their_nmis:.4}"),
            format!("{our_nmis:.4}"),
        ];
        text += &line(row["name"].as_str().unwrap(), cells);
    }
    text
}

pub fn render(all: &Value) -> String {
    Vec::from_iter(all.as_array().unwrap().iter().map(machine)).join("\n")
}
