// SPDX-License-Identifier: GPL-2.0

//! Follows every call from the module's NMI handler, and from what perf may call inside it.
//!
//! None may lead to a trap, or to a function of the kernel that is not known to be safe there: one
//! that may panic, allocate, lock or print. Every name that is listed here must be in the module, or
//! a function that has been renamed would go unchecked.

use crate::call_graph::{self, Graph, INDIRECT};
use anyhow::Result;
use std::collections::BTreeSet;

const SAFE: &[&str] = &[
    "perf_tp_event",
    "perf_swevent_get_recursion_context",
    "perf_event_update_userpage",
    "irq_work_queue",
    "sched_clock",
    "local_clock",
    "rust_helper_atomic64_add",
    "rust_helper_atomic_read",
    "copy_from_user_nmi",
    "copy_from_kernel_nofault",
    "rust_helper_get_current",
    "rust_helper_raw_smp_processor_id",
    "get_cpu_entry_area",
    "lookup_address",
    "memmove",
    "memcpy",
    "memset",
    "pv_ops",
    "__fentry__",
    "__x86_return_thunk",
];

/// The functions whose indirect calls are known: to the APIC driver, to the handler that perf has
/// given an event, to the built-in driver's NMI handler, and to the first of [`ROOTS`].
const KNOWN_INDIRECT: [&str; 5] = [
    ">::handle_nmi",
    "rpmu_lvtpc_",
    "::complete_sample",
    "::run_overflow_handler",
    ENTRY,
];
const ENTRY: &str = "rpmu_nmi_handler";

const VENDORS: [&str; 2] = ["Amd", "Intel"];

/// The ends of the names of what runs in an NMI, for each vendor.
const ROOTS: [&str; 9] = [
    ">::handle",
    ">::handle_nmi",
    "::follow_up",
    "::complete_sample",
    "::stop_callback",
    "::read_callback",
    "::enable_callback",
    "::disable_callback",
    "::event_idx_callback",
];

/// How many functions can be reached from `roots`, and the path to each thing that is not allowed.
fn walk(graph: &Graph, roots: &[&str]) -> (usize, Vec<String>) {
    let mut pending: Vec<_> = roots.iter().map(|&root| (root, root.to_owned())).collect();
    let (mut seen, mut faults) = (BTreeSet::new(), Vec::new());
    while let Some((name, path)) = pending.pop() {
        match graph.get(name) {
            None if SAFE.contains(&name) => {}
            None => faults.push(path),
            Some(_) if !seen.insert(name) => {}
            Some(targets) => {
                let is_known = KNOWN_INDIRECT.iter().any(|known| name.contains(known));
                let targets = targets
                    .iter()
                    .filter(|&target| !(is_known && target == INDIRECT));
                pending
                    .extend(targets.map(|target| (target.as_str(), format!("{path} -> {target}"))));
            }
        }
    }
    (seen.len(), faults)
}

/// A function's name, less any type arguments of its own.
fn without_arguments(name: &str) -> &str {
    name.split_once("::<").map_or(name, |(path, _)| path)
}

/// Where to start for one vendor, and a line for each listed name that the module lacks.
fn roots<'a>(graph: &'a Graph, vendor: &str) -> (Vec<&'a str>, Vec<String>) {
    let functions = || graph.keys().map(String::as_str);
    let mut roots: Vec<_> = functions().filter(|&name| name == ENTRY).collect();
    let mut missing = Vec::new();
    for root in ROOTS {
        let before = roots.len();
        roots.extend(
            functions()
                .filter(|name| name.contains(vendor) && without_arguments(name).ends_with(root)),
        );
        if roots.len() == before {
            missing.push(format!("no function for {vendor} ends in {root}"));
        }
    }
    if !graph.contains_key(ENTRY) {
        missing.push(format!("no function is named {ENTRY}"));
    }
    for known in KNOWN_INDIRECT {
        if !functions().any(|name| name.contains(known)) {
            missing.push(format!("no function's name has {known}"));
        }
    }
    for &safe in SAFE {
        if !graph.values().any(|targets| targets.contains(safe)) {
            missing.push(format!("no function calls {safe}"));
        }
    }
    (roots, missing)
}

fn judge(graph: &Graph) -> (String, bool) {
    let mut report = vec!["KTAP version 1".to_owned(), format!("1..{}", VENDORS.len())];
    let mut success = true;
    for (number, vendor) in (1..).zip(VENDORS) {
        let (roots, missing) = roots(graph, vendor);
        let (reached, faults) = walk(graph, &roots);
        let is_good = faults.is_empty() && missing.is_empty();
        report.extend(
            missing
                .iter()
                .chain(&faults)
                .map(|fault| format!("# {fault}")),
        );
        report.push(format!(
            "# {reached} functions reached from {}",
            roots.len()
        ));
        report.push(format!(
            "{}ok {number} nothing_on_{}s_nmi_path_panics_allocates_locks_or_prints",
            if is_good { "" } else { "not " },
            vendor.to_lowercase()
        ));
        success &= is_good;
    }
    (report.join("\n") + "\n", success)
}

/// KTAP with a test for each vendor, and whether both have passed.
pub fn check(module: &[u8]) -> Result<(String, bool)> {
    Ok(judge(&call_graph::read(module)?.0))
}

#[cfg(test)]
mod tests {
    use super::*;
    use call_graph::TRAP;

    #[test]
    fn only_safe_functions_and_known_indirect_calls_may_be_reached() {
        let graph = |last: &str| {
            let calls = [
                (ENTRY, ["a", INDIRECT]),
                ("a", ["a", "b"]),
                ("b", ["memcpy", last]),
            ];
            let own = |names: [&str; 2]| names.map(str::to_owned).into();
            calls
                .map(|(name, targets)| (name.to_owned(), own(targets)))
                .into()
        };
        assert_eq!(walk(&graph("memset"), &[ENTRY]), (3, vec![]));
        for bad in ["_printk", TRAP, INDIRECT] {
            let path = format!("{ENTRY} -> a -> b -> {bad}");
            assert_eq!(walk(&graph(bad), &[ENTRY]).1, [path]);
        }
    }

    /// A module that has every listed name, and nothing wrong.
    fn sound_module() -> Graph {
        let roots = VENDORS
            .iter()
            .flat_map(|vendor| ROOTS.map(|root| format!("<Pmu<{vendor}>{root}")));
        let names = roots.chain(KNOWN_INDIRECT.map(str::to_owned));
        let calls: BTreeSet<_> = SAFE.iter().map(|&name| name.to_owned()).collect();
        names.map(|name| (name, calls.clone())).collect()
    }

    #[test]
    fn a_listed_name_that_the_module_lacks_fails() {
        assert!(judge(&sound_module()).1);
        for listed in [&ROOTS[..], &KNOWN_INDIRECT, SAFE].concat() {
            let rename = |name: String| name.replace(listed, "::renamed");
            let others = |calls: BTreeSet<String>| calls.into_iter().filter(|name| name != listed);
            let graph = sound_module()
                .into_iter()
                .map(|(name, calls)| (rename(name), others(calls).collect()))
                .collect();
            let (report, success) = judge(&graph);
            assert!(
                !success && report.contains(&format!(" {listed}\n")),
                "{report}"
            );
        }
    }

    #[test]
    fn a_root_that_only_one_vendor_has_fails_the_other() {
        let mut graph = sound_module();
        graph.remove("<Pmu<Intel>>::handle").unwrap();
        let (report, success) = judge(&graph);
        assert!(!success && report.contains("\nok 1 ") && report.contains("\nnot ok 2 "));
    }

    #[test]
    fn a_generic_root_is_followed() {
        let mut graph = sound_module();
        let name = "overflow::complete_sample::<Data<Amd>>";
        graph.insert(name.to_owned(), ["_printk".to_owned()].into());
        let (report, success) = judge(&graph);
        assert!(!success && report.contains(&format!("{name} -> _printk")));
    }
}
