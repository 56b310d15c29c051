// SPDX-License-Identifier: GPL-2.0

//! Who keeps a module loaded.

use crate::host::system::{any_text, System};
use crate::host::{kinds::SUFFIXES, names, numbered, read};
use std::fs;
use std::path::Path;

/// As rpmu's core PMUs tell it.
fn of_core_counters(system: &System) -> Vec<String> {
    let Some(stem) = system.our_pmu().and_then(|name| name.split('_').next()) else {
        return Vec::new();
    };
    let mut lists = Vec::new();
    for suffix in [""].into_iter().chain(SUFFIXES) {
        let path = format!("bus/event_source/devices/{stem}{suffix}/holders");
        let list = read(&system.sysfs.path(&path), "text", any_text).unwrap_or_default();
        if !list.is_empty() && !lists.contains(&list) {
            lists.push(list);
        }
    }
    lists
}

fn has_event(process: &Path) -> bool {
    let descriptors = process.join("fd");
    let is_event = |name: &String| {
        fs::read_link(descriptors.join(name))
            .is_ok_and(|file| file == Path::new("anon_inode:[perf_event]"))
    };
    names(&descriptors).is_ok_and(|names| names.iter().any(is_event))
}

/// Nothing tells which PMU a descriptor's event is on.
fn with_any_event(system: &System) -> Vec<String> {
    let processes = numbered::<u32>(&system.root.join("proc"), "").unwrap_or_default();
    let holders = processes.into_iter().filter(|(_, path)| has_event(path));
    let name = |path: &Path| read(&path.join("comm"), "text", any_text).unwrap_or_default();
    holders
        .map(|(pid, path)| format!("{:?} (pid {pid})", name(&path)))
        .collect()
}

/// In words, for a module that is in use.
pub fn of(system: &System, module: &str) -> Option<String> {
    let known = if module == "rpmu" {
        of_core_counters(system)
    } else {
        Vec::new()
    };
    if !known.is_empty() {
        return Some(format!("the counters are in use by {}", known.join("; ")));
    }
    match &with_any_event(system)[..] {
        [] => None,
        [one] => Some(format!("the uncore's counters are in use by {one}")),
        some => Some(format!(
            "the uncore's counters are in use by one of {}",
            some.join(", ")
        )),
    }
}
