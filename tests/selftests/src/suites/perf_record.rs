// SPDX-License-Identifier: GPL-2.0

//! The perf tool's commands that need precise samples or branches.

use crate::support::{course, pmu, prelude::*};
use std::process::Command;

/// The end of some output, for a message.
fn tail(text: &str) -> String {
    let lines: Vec<_> = text.lines().collect();
    lines[lines.len().saturating_sub(40)..].join("\n")
}

/// Runs `perf RECORD` on a workload of [`course::run`], and returns what `perf REPORT` prints.
fn with_perf(pmu: &Pmu, record: &str, workload: &str, report: &str) -> String {
    let file = format!("/tmp/rpmu-selftest-{}.data", std::process::id());
    let (path, program) = (file.clone(), os::sibling("selftest"));
    let _remove = os::Undo::new(move || drop(std::fs::remove_file(path)));
    // At perf's own frequency, an emulator would do little else.
    let record = format!("perf {record} -F 500 -q -B -N --no-bpf-event -o {file}");
    let command: Vec<_> = record
        .split(' ')
        .chain([&*program, "--course", workload])
        .collect();
    match Chip::this().intel {
        true => pmu.serve(&command),
        // IBS may be all that is used.
        false => {
            let is_beside = pmu.is_ours && !pmu::is_drop_in();
            os::run(&[if is_beside { &["rpmu", "run"][..] } else { &[] }, &command].concat())
        }
    };
    let output = Command::new("perf")
        .args(report.split(' '))
        .args(["-i", &file])
        .output();
    String::from_utf8(output.unwrap().stdout).unwrap()
}

tests!(
    fn perf_record_gives_the_branches_in_order() {
        features::need_lbr();
        both(|pmu| {
            let text = with_perf(pmu, "record -b -e cycles:u", "tour", "script -F brstack");
            // The program is at another address, but not in its page.
            let round = course::tour_branches().map(|(from, ..)| from % 4096);
            let has_round = |line: &&str| {
                let source =
                    |entry: &str| u64::from_str_radix(&entry.split('/').next().unwrap()[2..], 16);
                let sources: Vec<_> = line
                    .split_whitespace()
                    .rev()
                    .map(|entry| source(entry).unwrap() % 4096)
                    .collect();
                sources.windows(round.len()).any(|window| window == round)
            };
            assert!(
                text.lines().filter(has_round).count() >= 3,
                "{}",
                tail(&text)
            );
        });
    }

    fn perf_record_gives_a_call_graph_without_frame_pointers() {
        features::need_lbr();
        require(Chip::this().intel, "an Intel CPU");
        both(|pmu| {
            let text = with_perf(
                pmu,
                "record --call-graph lbr -e cycles:Pu",
                "chain",
                "script -F ip,sym",
            );
            let names: Vec<_> = text
                .lines()
                .filter_map(|line| line.split_whitespace().nth(1))
                .collect();
            let chain = ["chain_loop", "chain_inner", "chain_middle", "chain_outer"];
            let count = |part: &[&str]| {
                names
                    .windows(part.len())
                    .filter(|window| *window == part)
                    .count()
            };
            assert!(
                count(&chain) >= 3 && count(&chain[..1]) == count(&chain),
                "{}",
                tail(&text)
            );
        });
    }

    /// An ordinary sample is taken only at the end of the emulator's block, and so on no inner step.
    fn perf_record_names_the_exact_instruction() {
        require(
            features::max_precise() != 0 || pmu::has_ibs(),
            "PEBS or IBS",
        );
        both(|pmu| {
            let text = with_perf(pmu, "record -e cycles:pp", "stairs", "script -F ip,sym");
            let steps: std::collections::BTreeSet<_> = text
                .lines()
                .filter(|line| line.contains("stairs"))
                .collect();
            assert!(steps.len() >= 10, "{}", tail(&text));
        });
    }

    fn perf_mem_names_the_array_that_is_read() {
        require(
            features::has_timed_loads() || pmu::has_ibs(),
            "timed loads or IBS",
        );
        both(|pmu| {
            let text = with_perf(
                pmu,
                "mem record",
                "table",
                "mem report --stdio --sort=symbol_daddr",
            );
            assert!(text.contains("THE_ARRAY"), "{}", tail(&text));
        });
    }

    fn perf_record_takes_its_samples_in_batches() {
        require(
            features::pebs().is_some_and(|own| own != features::Pebs::Haswell),
            "records with a time",
        );
        let (file, program) = ("/tmp/rpmu-selftest-batches.data", os::sibling("selftest"));
        let _remove = os::Undo::new(move || drop(std::fs::remove_file(file)));
        let work = format!("for _ in 1 2 3; do {program} --course stairs & done; wait");
        for target in ["-a", "-T"] {
            let record = format!(
                "perf record {target} -q -B -N --no-bpf-event -o {file} taskset -c 0-{} sh -c",
                os::cpu_count() - 1
            );
            let (ours, stats) = (Pmu::ours(), Stats::now());
            ours.serve(&Vec::from_iter(record.split(' ').chain([&*work])));
            assert_ne!(stats.growth(["batched"]), [0]);
            let text = os::run(&["perf", "script", "-F", "ip,sym", "-i", file]);
            assert!(text.contains("stairs"), "{}", tail(&text));
        }
    }
);
