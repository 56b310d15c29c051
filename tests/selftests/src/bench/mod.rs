// SPDX-License-Identifier: GPL-2.0

//! `make bench`: what each driver's paths cost on the model.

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

/// Prints one machine's results as JSON. Each driver is measured without the other's module.
fn measure(machine: &str) {
    os::pin(0);
    let has_uncore = !uncore::all("").is_empty();
    let all = |pmu: &Pmu| {
        figures(
            [
                paths::core(pmu),
                if has_uncore {
                    paths::uncore()
                } else {
                    Vec::new()
                },
            ]
            .concat(),
        )
    };
    let ours = all(&Pmu::ours());
    let idle = paths::idle();
    let module_bytes = os::read_number("/sys/module/rpmu/coresize");

    let _restore = driver::unloaded();
    let (_, load) = cost::of(|| driver::load("").unwrap());
    driver::unload().unwrap();
    let _remove = has_uncore.then(uncore::load_c_driver);
    let rows = ours.into_iter().zip(all(&Pmu::built_in())).map(|((name, ours), (_, theirs))| {
        let ratio = |key| ours[key].as_f64().zip(theirs[key].as_f64()).map(|(ours, theirs)| ours / theirs);
        json!({ "name": name, "instruction_ratio": ratio("instructions"), "access_ratio": ratio("accesses"), "c": theirs, "rpmu": ours })
    });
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

pub fn main(words: &[&str]) {
    match words {
        ["measure", machine] => measure(machine),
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
