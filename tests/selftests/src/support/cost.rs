// SPDX-License-Identifier: GPL-2.0

//! What something costs, in figures that need no clock.

use super::{model, os};
use crate::harness::require;
use rpmu_control::Tally;

const TRACING: &str = "/sys/kernel/tracing";

#[derive(Clone, Copy, Debug)]
pub struct Cost {
    /// Those run in modules, on any CPU.
    pub instructions: u64,
    /// All that this process has had the kernel allocate, freed since or not.
    pub bytes: u64,
    /// The same from the per-CPU allocator, for one CPU.
    pub bytes_per_cpu: u64,
}

/// The model tells modules by their addresses, which the kernels with lockdep lay out otherwise.
pub fn need() {
    require(!os::has_lockdep(), "the stock kernel");
    model::need();
}

pub fn of<T>(action: impl FnOnce() -> T) -> (T, Cost) {
    need();
    let set = |file: &str, text: &str| os::write(format!("{TRACING}/{file}"), text);
    let events = |state| {
        [
            "kmem/kmalloc",
            "kmem/kmem_cache_alloc",
            "percpu/percpu_alloc_percpu",
        ]
        .map(|event| set(&format!("events/{event}/enable"), state))
    };
    set("buffer_size_kb", "2048");
    set("set_event_pid", &std::process::id().to_string());
    events("1");
    set("trace", "");
    let before = model::tally(Tally::ModuleInstructions);
    let result = action();
    let instructions = model::tally(Tally::ModuleInstructions) - before;
    events("0");
    let trace = os::read(format!("{TRACING}/trace"));
    set("set_event_pid", "");

    let sum = |event: &str, field: &str| {
        let words = trace
            .lines()
            .filter(|line| line.contains(event))
            .flat_map(|line| line.split(' '));
        words
            .filter_map(|word| word.strip_prefix(field)?.parse::<u64>().ok())
            .sum::<u64>()
    };
    let bytes = sum(" kmalloc: ", "bytes_alloc=") + sum(" kmem_cache_alloc: ", "bytes_alloc=");
    (
        result,
        Cost {
            instructions,
            bytes,
            bytes_per_cpu: sum(" percpu_alloc_percpu: ", "size="),
        },
    )
}
