// SPDX-License-Identifier: GPL-2.0

//! `make bench`: what each driver's paths cost on the model.

mod commands;
mod export;
mod iostat;
mod load;
mod paths;
mod probe;
mod table;

use crate::support::{cost, prelude::*, uncore};
use serde_json::{json, Value};

fn figures(rows: Vec<(String, probe::Figures)>) -> Vec<(String, Value)> {
    rows.into_iter()
        .map(|(name, figures)| (name, figures.json()))
        .collect()
}

/// The size of the built-in driver's state on each CPU, by where the next symbol is.
fn c_bytes_per_cpu() -> Option<u64> {
    let symbols = os::read("/proc/kallsyms");
    let mut lines = symbols
        .lines()
        .skip_while(|line| !line.ends_with(" cpu_hw_events"));
    let mut address = || u64::from_str_radix(lines.next()?.split(' ').next()?, 16).ok();
    let start = address()?;
    address()?.checked_sub(start)
}

fn row(name: &str, ours: &Value, theirs: &Value) -> Value {
    let ratio = |key| match (ours[key].as_f64().unwrap(), theirs[key].as_f64().unwrap()) {
        (ours, theirs) if ours == theirs => Some(1.0),
        (ours, theirs) => Some(ours / theirs).filter(|ratio| ratio.is_finite()),
    };
    json!({ "name": name, "instruction_ratio": ratio("instructions"), "access_ratio": ratio("accesses"), "c": theirs, "rpmu": ours })
}

/// Prints one machine's results as JSON. Each driver is measured without the other's module.
fn measure(machine: &str, paths: impl Fn(&Pmu) -> Vec<(String, probe::Figures)>) {
    os::pin(0);
    let has_uncore = !uncore::all("").is_empty();
    let ours = figures(paths(&Pmu::ours()));
    let idle = paths::idle();
    let module_bytes = os::read_number("/sys/module/rpmu/coresize");

    let _restore = driver::unloaded();
    let (_, load) = cost::of(|| driver::load("").unwrap());
    driver::unload().unwrap();
    let _remove = has_uncore.then(uncore::load_c_driver);
    let rows = ours.iter().zip(figures(paths(&Pmu::built_in())));
    let rows = rows.map(|((name, ours), (_, theirs))| row(name, ours, &theirs));
    let results = json!({
        "machine": machine,
        "kernel": os::read("/proc/sys/kernel/osrelease"),
        "rows": rows.collect::<Vec<_>>(),
        "idle": idle,
        "module_bytes": module_bytes,
        "bytes_per_cpu": { "c": c_bytes_per_cpu(), "rpmu": load.bytes_per_cpu },
    });
    println!("{results}");
}

fn all_paths(pmu: &Pmu) -> Vec<(String, probe::Figures)> {
    let has_uncore = !uncore::all("").is_empty();
    let uncore = has_uncore.then(paths::uncore).unwrap_or_default();
    [paths::core(pmu), paths::recording(pmu), uncore].concat()
}

/// The same in drop-in mode, against the built-in driver's figures in the results `beside`.
fn measure_drop_in(beside: &Value, paths: fn(&Pmu) -> Vec<(String, probe::Figures)>) {
    os::pin(0);
    let rows = figures(paths(&Pmu::ours()));
    let rows = rows.iter().zip(beside["rows"].as_array().unwrap());
    let rows: Vec<_> = rows
        .map(|((name, ours), other)| row(name, ours, &other["c"]))
        .collect();
    let machine = format!("{}, drop-in", beside["machine"].as_str().unwrap());
    println!(
        "{}",
        json!({ "machine": machine, "kernel": beside["kernel"], "rows": rows })
    );
}

/// With perfmon 6 the drivers cannot share a boot. These results are for [`measure_drop_in`].
fn measure_built_in(machine: &str) {
    os::pin(0);
    let rows = figures(paths::recording(&Pmu::built_in()));
    let rows = Vec::from_iter(rows.iter().map(|(_, own)| json!({ "c": own })));
    let kernel = os::read("/proc/sys/kernel/osrelease");
    println!(
        "{}",
        json!({ "machine": machine, "kernel": kernel, "rows": rows })
    );
}

pub fn main(words: &[&str]) {
    match words {
        ["measure", machine] => measure(machine, all_paths),
        ["opening", machine] => measure(machine, paths::opening),
        ["built-in", machine] => measure_built_in(machine),
        ["drop-in", file] => {
            measure_drop_in(&serde_json::from_str(&os::read(file)).unwrap(), paths::core)
        }
        ["recording", file] => measure_drop_in(
            &serde_json::from_str(&os::read(file)).unwrap(),
            paths::recording,
        ),
        ["commands", machine, words @ ..] => println!("{}", commands::measure(machine, words)),
        ["commands-table", file] => print!(
            "{}",
            commands::render(&serde_json::from_str(&os::read(file)).unwrap())
        ),
        ["workload"] => println!("{}", commands::workload()),
        ["export", machine] => println!("{}", export::measure(machine)),
        ["export-table", file] => print!(
            "{}",
            export::render(&serde_json::from_str(&os::read(file)).unwrap())
        ),
        ["iostat", machine] => println!("{}", iostat::measure(machine)),
        ["iostat-table", file] => print!(
            "{}",
            iostat::render(&serde_json::from_str(&os::read(file)).unwrap())
        ),
        ["load", machine] => println!("{}", load::measure(machine)),
        ["load-table", file] => print!(
            "{}",
            load::render(&serde_json::from_str(&os::read(file)).unwrap())
        ),
        ["recorded"] => println!("{}", paths::recorded().json()),
        ["table", file] => print!(
            "{}",
            table::render(&serde_json::from_str(&os::read(file)).unwrap())
        ),
        _ => panic!("make bench runs this"),
    }
}
