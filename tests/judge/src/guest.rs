// SPDX-License-Identifier: GPL-2.0

//! What one guest has printed: its selftests, its KUnit tests and the kernel's log.

use crate::results::{plan, unfinished, Outcome};
use std::collections::BTreeMap;

/// What the kernel says when something has gone wrong.
const TROUBLE: [&str; 10] = [
    "CFI failure",
    "WARNING:",
    "BUG:",
    "Oops",
    CALL_TRACE,
    "Kernel panic",
    "rust_kernel: panicked",
    "unchecked MSR",
    "detected stall",
    "blocked for more than",
];
const CALL_TRACE: &str = "Call Trace:";

/// Each comes with a call trace that is no fault: `intel_uncore`'s complaint that rpmu has its
/// names, and an allocation that a test has made fail.
const EXPECTED: [&str; 2] = [
    "cannot create duplicate filename '/devices/uncore_",
    ": vmalloc error: ",
];

fn selftests(output: &str, suites: &[&str]) -> Vec<Outcome> {
    let (mut outcomes, mut suite) = (Vec::new(), "");
    // How many of each suite's tests have run, and how many were planned.
    let mut progress = BTreeMap::<_, (usize, usize)>::new();
    for line in output.lines().filter_map(|line| line.strip_prefix("# ")) {
        if let Some(name) = line.strip_prefix("selftests: rpmu: ") {
            suite = name;
        } else if let Some(planned) = plan(line) {
            progress.entry(suite).or_default().1 = planned;
        } else if let Some(outcome) = Outcome::of_ktap(suite, line) {
            progress.entry(suite).or_default().0 += 1;
            outcomes.push(outcome);
        }
    }
    outcomes.extend(suites.iter().filter_map(|suite| {
        let (ran, planned) = progress.get(suite).copied().unwrap_or_default();
        unfinished(suite, ran, planned)
    }));
    outcomes
}

fn kunit(log: &[&str], planned: usize) -> Vec<Outcome> {
    let (mut outcomes, mut suite) = (Vec::new(), "");
    for line in log.iter().filter_map(|line| line.strip_prefix("    ")) {
        suite = line.strip_prefix("# Subtest: ").unwrap_or(suite);
        // The kernel runs some suites of its own.
        outcomes.extend(Outcome::of_ktap(suite, line).filter(|_| suite.starts_with("rpmu_")));
    }
    if outcomes.len() != planned {
        outcomes.extend(unfinished("KUnit", outcomes.len(), planned));
    }
    outcomes
}

/// The unknown NMIs that no selftest has accounted for. A test can announce one beforehand, or say
/// afterwards how many NMIs the host has held up for longer than any driver waits.
fn unknown_nmis<'a>(log: &[&'a str]) -> Vec<&'a str> {
    let (mut unknown, mut test_began_at, mut intended) = (Vec::new(), 0, false);
    for &line in log {
        if let Some(remark) = line.strip_prefix("selftest: ") {
            let overdue = remark
                .strip_prefix("overdue NMIs: ")
                .and_then(|count| count.parse().ok());
            unknown.truncate(
                unknown
                    .len()
                    .saturating_sub(overdue.unwrap_or(0))
                    .max(test_began_at),
            );
            intended = remark == "the next unknown NMI is intended";
            if !intended {
                test_began_at = unknown.len();
            }
        } else if line.contains("NMI received for unknown reason") && !std::mem::take(&mut intended)
        {
            unknown.push(line);
        }
    }
    unknown
}

fn trouble<'a>(log: &[&'a str]) -> Vec<&'a str> {
    let (mut found, mut expected) = (Vec::new(), false);
    for &line in log {
        expected |= EXPECTED.iter().any(|text| line.contains(text));
        let is_excused = line.contains(CALL_TRACE) && std::mem::take(&mut expected);
        let is_trouble =
            line.starts_with("model: ") || TROUBLE.iter().any(|text| line.contains(text));
        if is_trouble && !is_excused {
            found.push(line);
        }
    }
    found
}

fn without_time(line: &str) -> &str {
    let text = line
        .strip_prefix('[')
        .and_then(|line| line.split_once("] "));
    text.map_or(line, |(_, text)| text)
}

/// `kunit_tests` must have run, and each of `suites` to its end.
pub fn judge(output: &str, console: &str, kunit_tests: usize, suites: &[&str]) -> Vec<Outcome> {
    let log: Vec<_> = console.lines().map(without_time).collect();
    let faults = unknown_nmis(&log).into_iter().chain(trouble(&log));
    let mut outcomes = selftests(output, suites);
    outcomes.extend(kunit(&log, kunit_tests));
    outcomes.extend(faults.map(|line| Outcome::failure(format!("log: {line}"))));
    outcomes
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::results::Verdict;

    const GOOD: &str = "# selftests: rpmu: a\n# 1..1\n# ok 1 b";
    const NMI: &str = "[ 1.0] Uhhuh. NMI received for unknown reason 21";
    const INTENDED: &str = "[ 0.9] selftest: the next unknown NMI is intended";
    const OVERDUE: &str = "[ 1.1] selftest: overdue NMIs: 1";
    const NEXT_TEST: &str = "[ 1.0] selftest: another_test";

    fn failures(suites: &[&str], kunit: usize, output: &str, console: &[&str]) -> usize {
        let outcomes = judge(output, &console.join("\n"), kunit, suites);
        outcomes
            .iter()
            .filter(|outcome| outcome.verdict == Verdict::Fail)
            .count()
    }

    #[test]
    fn a_suite_must_pass_and_run_to_its_end() {
        assert_eq!(failures(&["a"], 0, GOOD, &[]), 0);
        assert_eq!(failures(&["a"], 0, &GOOD.replace("ok", "not ok"), &[]), 1);
        assert_eq!(failures(&["a"], 0, &GOOD.replace("1..1", "1..2"), &[]), 1);
        assert_eq!(failures(&["a", "missing"], 0, GOOD, &[]), 1);
    }

    #[test]
    fn every_kunit_test_of_ours_must_run_and_pass() {
        let (ours, theirs) = (
            "[ 1.0]     # Subtest: rpmu_x",
            "[ 1.0]     # Subtest: other",
        );
        let (pass, fail) = ("[ 1.0]     ok 1 c", "[ 1.0]     not ok 1 c");
        assert_eq!(failures(&[], 1, "", &[ours, pass, theirs, fail]), 0);
        assert_eq!(failures(&[], 1, "", &[ours, fail]), 1);
        assert_eq!(failures(&[], 1, "", &[theirs, pass]), 1);
    }

    #[test]
    fn an_unknown_nmi_needs_an_excuse_from_its_own_test() {
        for (console, expected) in [
            (&[NMI][..], 1),
            (&[INTENDED, NMI], 0),
            (&[INTENDED, NMI, NMI], 1),
            (&[INTENDED, NEXT_TEST, NMI], 1),
            (&[NMI, OVERDUE], 0),
            (&[NMI, INTENDED, NMI, OVERDUE], 0),
            (&[NMI, NMI, OVERDUE], 1),
            (&[NMI, NEXT_TEST, OVERDUE], 1),
            (&[OVERDUE, NMI], 1),
        ] {
            assert_eq!(failures(&[], 0, "", console), expected, "{console:?}");
        }
    }

    #[test]
    fn trouble_in_the_log_fails() {
        let (trace, duplicate) = ("[ 1.0] Call Trace:", EXPECTED[0]);
        for (console, expected) in [
            (&["[ 1.0] WARNING: kernel/events/core.c:1"][..], 1),
            (&["model: violation: CPU 0"], 1),
            (&["[ 1.0] smpboot: CPU0: (family: 0x6, model: 0x55)"], 0),
            (&[duplicate, trace], 0),
            (&[duplicate, trace, trace], 1),
        ] {
            assert_eq!(failures(&[], 0, "", console), expected, "{console:?}");
        }
    }
}
