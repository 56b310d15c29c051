// SPDX-License-Identifier: GPL-2.0

//! The perf tool, as people use it.

use crate::support::{pmu, prelude::*};

/// The instructions of `selftest --three-to-one`.
pub const WORK: u64 = 400_000_000;

/// Enough for a test that only counts. One that goes by samples or by scaled counts needs [`WORK`].
pub const SHORT_WORK: u64 = WORK / 8;

/// The 3:1 workload as a command that runs so many instructions.
pub fn workload(instructions: u64) -> [String; 3] {
    [
        os::sibling("selftest"),
        "--three-to-one".into(),
        (instructions / 4).to_string(),
    ]
}

/// Asserts that a count is of [`SHORT_WORK`] or a share of it, and of the program's start.
#[track_caller]
pub fn assert_counts_program(count: f64, expected: u64) {
    const START: u64 = 2_000_000;
    assert!(
        (expected..expected + START).contains(&(count as u64)),
        "{count}, not {expected}"
    );
}

/// Runs perf on so many instructions of the 3:1 workload, and checks that rpmu served it.
pub fn perf(arguments: &str, instructions: u64) -> String {
    require(os::has_program("perf"), "perf");
    let (arguments, program) = (
        arguments.replace("PMU", Pmu::ours().name),
        workload(instructions),
    );
    let command = ["perf"]
        .into_iter()
        .chain(arguments.split(' '))
        .chain(program.iter().map(String::as_str));
    let stats = Stats::now();
    let output = os::run(&command.collect::<Vec<_>>());
    // Plain `perf record` asks for precise samples.
    let is_for_ibs =
        arguments.starts_with("record") && !arguments.contains(" -e ") && pmu::has_ibs();
    assert!(stats.growth(["events"])[0] > 0 || is_for_ibs);
    output
}

/// What `perf stat` has printed, less the rows of the kinds of core that the test is not on.
pub fn own_rows(output: &str) -> String {
    let own = Pmu::main();
    let others: Vec<_> = own
        .kinds()
        .into_iter()
        .filter(|pmu| pmu.name != own.name)
        .collect();
    let mut was_own = true;
    let is_own = |line: &&str| {
        // A row's second metric has a line without an event.
        if !line.trim_start().starts_with(['#', ',']) {
            was_own = others.iter().all(|pmu| !line.contains(pmu.name));
        }
        was_own
    };
    output.lines().filter(is_own).collect::<Vec<_>>().join("\n")
}

/// The first number on the first line that has `text`.
pub fn figure(output: &str, text: &str) -> f64 {
    let line = output.lines().find(|line| line.contains(text));
    let word = line.and_then(|line| line.split([' ', ',', '%']).find(|word| !word.is_empty()));
    word.and_then(|word| word.parse().ok())
        .unwrap_or_else(|| panic!("no figure for {text} in:\n{output}"))
}

/// Records the workload, and returns the report.
pub fn profile(record: &str, report: &str) -> String {
    let file = format!("/tmp/rpmu-selftest-{}.data", std::process::id());
    let path = file.clone();
    let _remove = os::Undo::new(move || drop(std::fs::remove_file(path)));
    perf(
        format!("record -B -N --no-bpf-event -o {file} {record}").trim_end(),
        WORK,
    );
    let command = ["perf", "report", "--stdio", "--sort=sym", "-i", &file];
    os::run(
        &command
            .into_iter()
            .chain(report.split_whitespace())
            .collect::<Vec<_>>(),
    )
}

/// The ratio of the workload's two functions, in hundredths.
pub fn ratio(report: &str) -> f64 {
    100.0 * figure(report, "] three_parts") / figure(report, "] one_part")
}

tests!(
    fn stat_counts_named_and_raw_events() {
        let output = perf(
            "stat -x, -e PMU/instructions/u,PMU/event=0xc0/u,PMU/branch-instructions/u",
            SHORT_WORK,
        );
        assert_counts_program(figure(&output, "/instructions/"), SHORT_WORK);
        assert_near!(
            figure(&output, "/event=0xc0/"),
            figure(&output, "/instructions/"),
            0
        );
        assert_counts_program(figure(&output, "/branch-instructions/"), SHORT_WORK / 2);
    }

    fn record_with_a_period_profiles_three_to_one() {
        rerun_if_stalled();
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
        let report = profile(
            &format!(
                "-c {} --period -e PMU/instructions/u",
                Chip::this().shortest_period()
            ),
            "",
        );
        assert!(figure(&report, "] three_parts") > figure(&report, "] one_part"));
        assert!(stats.growth(["throttles"])[0] > 0);
        assert!(
            report.contains("Total Lost Samples: ") && !report.contains("Total Lost Samples: 0"),
            "{report}"
        );
    }
);
