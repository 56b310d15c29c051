// SPDX-License-Identifier: GPL-2.0

//! What it costs to load and unload each uncore driver.

use crate::support::{prelude::*, uncore};
use serde_json::{json, Value};
use std::process::Command;
use std::time::Instant;

const RUNS: usize = 7;

/// KiB that the kernel has allocated and cannot reclaim. Page tables and sysfs are among that.
fn kernel_memory() -> u64 {
    os::write("/proc/sys/vm/stat_refresh", "1");
    let info = os::read("/proc/meminfo");
    let is_wanted = |line: &&str| {
        ["SUnreclaim:", "Percpu:", "VmallocUsed:"]
            .iter()
            .any(|name| line.starts_with(name))
    };
    let size = |line: &str| {
        line.split_whitespace()
            .nth(1)
            .unwrap()
            .parse::<u64>()
            .unwrap()
    };
    info.lines().filter(is_wanted).map(size).sum()
}

fn median(mut values: Vec<u64>) -> u64 {
    values.sort();
    values[values.len() / 2]
}

fn milliseconds(action: impl FnOnce()) -> u64 {
    let start = Instant::now();
    action();
    start.elapsed().as_millis() as u64
}

fn of_module(name: &str) -> Value {
    let run = |words: &[&str]| {
        assert!(Command::new(words[0])
            .args(&words[1..])
            .status()
            .unwrap()
            .success())
    };
    let (mut loads, mut unloads, mut pmus, mut kib) = (Vec::new(), Vec::new(), 0, Vec::new());
    for _ in 0..RUNS {
        // What the last unload has left to RCU.
        os::sleep_ms(500);
        let before = kernel_memory();
        loads.push(milliseconds(|| run(&["modprobe", name])));
        os::sleep_ms(200);
        kib.push(kernel_memory().saturating_sub(before));
        pmus = uncore::boxes().len();
        unloads.push(milliseconds(|| run(&["rmmod", name])));
    }
    json!({ "pmus": pmus, "load_ms": median(loads), "unload_ms": median(unloads), "kib": median(kib) })
}

pub fn measure(machine: &str) -> Value {
    let _restore = driver::unloaded();
    json!({ "machine": machine, "c": of_module("intel-uncore"), "rpmu": of_module("rpmu") })
}

pub fn render(all: &Value) -> String {
    let mut text = format!(
        "{:26}{:>6}{:>10}{:>12}{:>8}\n",
        "loading the uncore", "PMUs", "load, ms", "unload, ms", "KiB"
    );
    for results in all.as_array().unwrap() {
        for (key, name) in [("c", "intel_uncore"), ("rpmu", "rpmu")] {
            let [pmus, load, unload, kib] = ["pmus", "load_ms", "unload_ms", "kib"]
                .map(|figure| results[key][figure].to_string());
            let name = format!("{} {name}", results["machine"].as_str().unwrap());
            text += &format!("{name:26}{pmus:>6}{load:>10}{unload:>12}{kib:>8}\n");
        }
    }
    text
}
