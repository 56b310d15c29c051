// SPDX-License-Identifier: GPL-2.0

//! What a scrape of `rpmu export` costs, and what the tables of tasks add to a context switch.

use super::iostat::{resident_kib, spent};
use crate::support::exporter::{self, scrape};
use crate::support::prelude::*;
use serde_json::{json, Value};
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

const MEASURED: u64 = 20;
const LONG_RUN: [usize; 2] = [100, 10_000];
const IDLE_TASKS: usize = 1000;

/// On all CPUs, with the client. Each scrape is late enough to have the counters read.
fn cost() -> [u64; 3] {
    let spend = |work: &dyn Fn()| {
        let before = spent();
        for _ in 0..MEASURED {
            os::sleep_ms(300);
            work();
        }
        let after = spent();
        [0, 1, 2].map(|own| (after[own] - before[own]) / MEASURED)
    };
    scrape();
    let (busy, idle) = (spend(&|| drop(scrape())), spend(&|| ()));
    [0, 1, 2].map(|own| busy[own].saturating_sub(idle[own]))
}

/// The instructions of a switch between two processes that hand a byte to and fro.
fn switch() -> u64 {
    const ROUNDS: u64 = 2000;
    let (mut near, mut far) = UnixStream::pair().unwrap();
    let before = spent();
    let child = os::spawn(|| {
        (0..ROUNDS).for_each(|_| {
            far.read_exact(&mut [0])
                .and_then(|()| far.write_all(&[0]))
                .unwrap()
        })
    });
    (0..ROUNDS).for_each(|_| {
        near.write_all(&[0])
            .and_then(|()| near.read_exact(&mut [0]))
            .unwrap()
    });
    child.join();
    let after = spent();
    (after[0] + after[1] - before[0] - before[1]) / (2 * ROUNDS)
}

pub fn measure(machine: &str) -> Value {
    let alone = switch();
    let of_uncore = {
        let _server = exporter::start(&["--tables", "upi,memory,pcie"]);
        cost()
    };
    let server = exporter::start(&[]);
    let (of_all, watched, text) = (cost(), switch(), scrape());
    let idle = Vec::from_iter((0..IDLE_TASKS).map(|_| os::spawn(|| os::sleep_ms(300_000))));
    let beside_idle_tasks = cost();
    idle.into_iter().for_each(os::Child::kill);
    let mut scrapes = 0;
    let resident = LONG_RUN.map(|until| {
        (std::mem::replace(&mut scrapes, until)..until).for_each(|_| drop(scrape()));
        resident_kib(server.0.id())
    });
    json!({
        "machine": machine,
        "series": text.lines().filter(|line| !line.starts_with('#')).count(),
        "uncore": of_uncore,
        "all": of_all,
        "beside_idle_tasks": beside_idle_tasks,
        "switch": [alone, watched],
        "scrapes": LONG_RUN,
        "resident_kib": resident,
    })
}

pub fn render(results: &Value) -> String {
    let line = |name: &str, [user, kernel, accesses]: [String; 3]| {
        format!("{name:38}{user:>10}{kernel:>11}{accesses:>10}\n")
    };
    let row =
        |name: &str, key: &str| line(name, [0, 1, 2].map(|own| results[key][own].to_string()));
    let title = format!(
        "{}, a scrape of {} series",
        results["machine"].as_str().unwrap(),
        results["series"]
    );
    let [scrapes, resident, switch] =
        ["scrapes", "resident_kib", "switch"].map(|key| &results[key]);
    line(&title, ["user", "kernel", "accesses"].map(str::to_owned))
        + &row("rpmu export", "all")
        + &row(
            &format!("beside {IDLE_TASKS} idle tasks"),
            "beside_idle_tasks",
        )
        + &row("without processes and cgroups", "uncore")
        + &format!(
            "rpmu export has {} KiB resident after {} scrapes, and {} KiB after {}.\n",
            resident[0], scrapes[0], resident[1], scrapes[1]
        )
        + &format!(
            "A context switch takes {} instructions while it watches tasks, and {} without it.\n",
            switch[1], switch[0]
        )
}
