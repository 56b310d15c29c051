// SPDX-License-Identifier: GPL-2.0

//! The perf tool, as people use it.

use crate::support::{pmu::is_drop_in, prelude::*};
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

/// The instructions of `selftest --three-to-one`.
const WORK: u64 = 400_000_000;

/// Runs perf on the 3:1 workload, and checks that rpmu served it.
fn perf(arguments: &str) -> String {
    require(Command::new("perf").arg("version").output().is_ok(), "perf");
    let (arguments, program) = (
        arguments.replace("PMU", Pmu::ours().name),
        os::sibling("selftest"),
    );
    let command = ["perf"]
        .into_iter()
        .chain(arguments.split(' '))
        .chain([&program, "--three-to-one"]);
    let stats = Stats::now();
    let output = os::run(&command.collect::<Vec<_>>());
    assert!(stats.growth(["events"])[0] > 0);
    output
}

/// The first number on the first line that has `text`.
fn figure(output: &str, text: &str) -> f64 {
    let line = output.lines().find(|line| line.contains(text));
    let word = line.and_then(|line| line.split([' ', ',', '%']).find(|word| !word.is_empty()));
    word.and_then(|word| word.parse().ok())
        .unwrap_or_else(|| panic!("no figure for {text} in:\n{output}"))
}

/// Records the workload, and returns the report.
fn profile(record: &str, report: &str) -> String {
    let file = format!("/tmp/rpmu-selftest-{}.data", std::process::id());
    let path = file.clone();
    let _remove = os::Undo::new(move || drop(std::fs::remove_file(path)));
    perf(format!("record -B -N --no-bpf-event -o {file} {record}").trim_end());
    let command = ["perf", "report", "--stdio", "--sort=sym", "-i", &file];
    os::run(
        &command
            .into_iter()
            .chain(report.split_whitespace())
            .collect::<Vec<_>>(),
    )
}

/// The ratio of the workload's two functions, in hundredths.
fn ratio(report: &str) -> f64 {
    100.0 * figure(report, "] three_parts") / figure(report, "] one_part")
}

tests! {
    fn stat_counts_named_and_raw_events() {
        let output = perf("stat -x, -e PMU/instructions/u,PMU/event=0xc0/u,PMU/branch-instructions/u");
        assert_near!(figure(&output, "/instructions/"), WORK, WORK / 200);
        assert_near!(figure(&output, "/event=0xc0/"), figure(&output, "/instructions/"), 0);
        assert_near!(figure(&output, "/branch-instructions/"), WORK / 2, WORK / 200);
    }

    fn record_with_a_period_profiles_three_to_one() {
        let report = profile("-c 1000003 --period -e PMU/instructions/u", "");
        note(format!("{:.0} to 100", ratio(&report)));
        // A sample at either end of the smaller function is a hundredth of it.
        assert_near!(figure(&report, "] three_parts").round(), 75, 1);
        assert_near!(figure(&report, "] one_part").round(), 25, 1);
    }

    fn record_with_a_frequency_finds_call_chains() {
        let report = profile("-F 200 -g -e PMU/cpu-cycles/u", "--no-children");
        assert_near!(ratio(&report), 300, 75);
        assert!(report.contains("--selftest::"), "{report}");
    }

    fn record_with_the_shortest_period_ends() {
        let (_ours, stats) = (Pmu::ours(), Stats::now());
        let report = profile(&format!("-c {} --period -e PMU/instructions/", Chip::this().shortest_period()), "");
        assert!(figure(&report, "] three_parts") > figure(&report, "] one_part"));
        assert!(stats.growth(["throttles"])[0] > 0);
        assert!(report.contains("Total Lost Samples: ") && !report.contains("Total Lost Samples: 0"), "{report}");
    }

    fn plain_stat_works_in_drop_in_mode() {
        require(is_drop_in(), "drop-in mode");
        // Scaled, since there are more events than counters.
        let output = perf("stat -x, -d");
        assert!(figure(&output, ",instructions") > 0.7 * WORK as f64, "{output}");
        assert!(figure(&output, "cycles") > WORK as f64, "{output}");
        assert!(figure(&output, "L1-dcache-load") > 0.0, "{output}");
    }

    fn perfs_own_event_names_work_in_drop_in_mode() {
        require(is_drop_in(), "drop-in mode");
        let name = if Chip::this().intel { "inst_retired.any" } else { "ex_ret_instr" };
        assert_near!(figure(&perf(&format!("stat -x, -e {name}:u")), name), WORK, WORK / 200);
    }

    fn plain_record_works_in_drop_in_mode() {
        require(is_drop_in(), "drop-in mode");
        let report = profile("", "");
        assert!(report.contains("cycles"), "{report}");
        assert_near!(ratio(&report), 300, 75);
    }

    fn top_works_in_drop_in_mode() {
        require(is_drop_in(), "drop-in mode");
        let (_ours, stats) = (Pmu::ours(), Stats::now());
        let busy = os::spawn(|| loop {
            workload::three_to_one(WORK);
        });
        let _stop = os::Undo::new(|| busy.kill());
        let mut top = Command::new("perf")
            .args(["top", "--stdio", "--no-bpf-event", "-F", "200", "-d", "1", "-K"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut screen = BufReader::new(top.stdout.take().unwrap()).lines();
        let found = screen.any(|line| line.unwrap().contains("three_parts"));
        top.kill().unwrap();
        top.wait().unwrap();
        assert!(found && stats.growth(["samples"])[0] > 0);
    }
}
