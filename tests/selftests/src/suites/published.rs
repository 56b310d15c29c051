// SPDX-License-Identifier: GPL-2.0

//! The event names and metrics that the perf tool publishes for this CPU, with no PMU named.

use super::perf_tool::{assert_counts_program, figure, workload, SHORT_WORK};
use crate::support::features::Core::{Broadwell, Haswell, Skylake};
use crate::support::{pmu::is_drop_in, prelude::*};
use serde_json::Value;

/// The kind of core for which perf has neither events nor metrics.
const LOW_POWER: usize = 2;

const LEVEL_1: [&str; 4] = [
    "tma_retiring",
    "tma_bad_speculation",
    "tma_frontend_bound",
    "tma_backend_bound",
];
const LEVEL_2: [&str; 8] = [
    "tma_heavy_operations",
    "tma_light_operations",
    "tma_branch_mispredicts",
    "tma_machine_clears",
    "tma_fetch_latency",
    "tma_fetch_bandwidth",
    "tma_memory_bound",
    "tma_core_bound",
];

/// The events in perf's tables for a PMU, as perf prints them.
fn core_events(pmu: &Pmu) -> Vec<String> {
    require(os::has_program("perf"), "perf");
    let list = os::run(&["perf", "list", "--json", "--deprecated", "pmu"]);
    let list: Vec<Value> = serde_json::from_str(&list).unwrap();
    // Those from sysfs have no topic.
    let is_in_tables = |event: &&Value| {
        let topic = event["Topic"].as_str();
        // The built-in driver lacks the name that perf has for the off-module registers.
        let is_unknown = !pmu.is_ours
            && Chip::this().has_off_module_registers()
            && event["Encoding"]
                .as_str()
                .is_some_and(|own| own.contains("offcore_rsp"));
        !is_unknown
            && event["Unit"] == pmu.name
            && topic.is_some_and(|topic| !topic.starts_with("legacy"))
    };
    let names = list
        .iter()
        .filter(is_in_tables)
        .filter_map(|event| event["EventName"].as_str());
    let full = |name: &str| match pmu.is_hybrid() {
        true => format!("{}/{name}/", pmu.name),
        false => name.to_owned(),
    };
    names.map(full).collect()
}

/// What `perf stat` prints for the workload, less the rows of other kinds of core.
fn stat(pmu: &Pmu, options: &str) -> String {
    // Long enough for events that take turns.
    let program = workload(2 * SHORT_WORK);
    let command = ["perf", "stat"]
        .into_iter()
        .chain(options.split_whitespace());
    let output = pmu.serve(
        &command
            .chain(program.iter().map(String::as_str))
            .collect::<Vec<_>>(),
    );
    assert!(!output.contains(" rpmu") || !pmu.is_ours, "{output}");
    super::perf_tool::own_rows(&output)
}

/// It has none for Tremont, Clearwater Forest and Panther Lake.
fn perf_has_top_down() -> bool {
    os::run(&["perf", "list", "--raw-dump", "metricgroup"]).contains("TopdownL1")
}

/// A metric's value, in percent.
fn percent(output: &str, metric: &str) -> f64 {
    let line = output
        .lines()
        .find(|line| line.split_whitespace().any(|word| word == metric));
    let value = line.and_then(|line| {
        line.split_once('#')?
            .1
            .split_whitespace()
            .next()?
            .parse()
            .ok()
    });
    value.unwrap_or_else(|| panic!("no value for {metric} in:\n{output}"))
}

fn assert_whole(output: &str, metrics: &[&str]) {
    let shares: Vec<_> = metrics
        .iter()
        .map(|metric| percent(output, metric))
        .collect();
    let is_whole = (shares.iter().sum::<f64>() - 100.0).abs() < 1.0;
    assert!(
        is_whole && shares.iter().all(|&share| share > 0.0),
        "{output}"
    );
}

tests!(
    fn the_core_events_open() {
        on_each_kind(|kind| {
            if kind == LOW_POWER {
                return;
            }
            let names = core_events(&Pmu::main());
            assert!(names.len() > 100, "{names:?}");
            both(|pmu| {
                let output = pmu.serve(&["perf", "stat", "-x;", "-e", &names.join(","), "true"]);
                let is_open = |name: &&String| {
                    let mut rows = output
                        .lines()
                        .map(|line| line.split(';').collect::<Vec<_>>());
                    rows.any(|row| {
                        row.get(2) == Some(&name.as_str()) && row[0] != "<not supported>"
                    })
                };
                let (open, refused): (Vec<_>, Vec<_>) = names.iter().partition(is_open);
                note(format!(
                    "figure: {} of {} open on {}, all but {refused:?}",
                    open.len(),
                    names.len(),
                    pmu.name
                ));
                assert!(open.len() * 100 >= names.len() * 99);
                refused
            });
        });
    }

    fn a_name_counts_its_event_and_nothing_is_added_to_the_program() {
        let name = if Chip::this().intel {
            "inst_retired.any"
        } else {
            "ex_ret_instr"
        };
        let counts = std::cell::RefCell::new(Vec::new());
        both(|pmu| {
            let count = figure(&stat(pmu, &format!("-x, -e {name}:u")), name);
            assert_counts_program(count, 2 * SHORT_WORK);
            counts.borrow_mut().push(count);
        });
        // Loading one more library takes ten times as many.
        let counts = counts.into_inner();
        assert_near!(counts[0], counts[counts.len() - 1], 3000);
    }

    fn plain_stat_has_every_row() {
        both(|pmu| {
            let output = stat(pmu, "-d");
            for row in ["cycles", "instructions", "branch-misses"] {
                assert!(figure(&output, row) > 0.0, "{output}");
            }
            // perf wants the misses too, for which an Atom has no event.
            if !Chip::this().is_atom {
                assert!(figure(&output, "L1-dcache-load") > 0.0, "{output}");
            }
            if Chip::this().intel {
                assert!(figure(&output, "LLC-load") > 0.0, "{output}");
            }
            if features::metrics() != 0 && perf_has_top_down() {
                assert_whole(&output, &LEVEL_1);
            }
        });
    }

    fn top_down_adds_up_at_each_level() {
        require(features::metrics() != 0, "top-down metrics");
        require(perf_has_top_down(), "perf's metrics for them");
        both(|pmu| {
            let output = stat(pmu, "-M TopdownL1");
            assert_whole(&output, &LEVEL_1);
            // One of four slots for each instruction.
            assert_near!(percent(&output, "tma_retiring").round(), 25, 1);
            if features::metrics() == 8 {
                assert_whole(&stat(pmu, "-M TopdownL2"), &LEVEL_2);
            }
        });
    }

    fn top_down_adds_up_from_the_events_before_ice_lake() {
        require(
            matches!(features::core(), Some(Haswell | Broadwell | Skylake)),
            "top-down events",
        );
        both(|pmu| {
            let output = stat(pmu, "-M TopdownL1");
            let sum: f64 = LEVEL_1.iter().map(|metric| percent(&output, metric)).sum();
            assert_near!(sum.round(), 100, 1);
        });
    }

    fn top_down_adds_up_on_an_e_core() {
        let is_atom = |&cpu: &usize| {
            os::pin(cpu);
            Chip::this().is_atom
        };
        let kinds = chip::kinds().into_iter().take(LOW_POWER);
        let cpus: Vec<_> = kinds
            .filter_map(|mut cpus| cpus.pop())
            .filter(is_atom)
            .collect();
        require(!cpus.is_empty(), "an E-core");
        require(perf_has_top_down(), "perf's metrics for it");
        for cpu in cpus {
            os::pin(cpu);
            both(|pmu| assert_whole(&stat(pmu, "-M TopdownL1"), &LEVEL_1));
        }
    }

    fn loading_rpmu_adds_no_row_to_the_built_in_drivers_metrics() {
        require(
            !is_drop_in() && features::metrics() != 0 && !chip::has(cpuid::HYBRID),
            "top-down metrics, twice",
        );
        Pmu::ours();
        let output = stat(&Pmu::built_in(), "-M TopdownL1");
        assert!(!output.contains(" rpmu/"), "{output}");
    }
);
