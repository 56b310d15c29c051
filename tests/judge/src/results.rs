// SPDX-License-Identifier: GPL-2.0

//! The outcome of each test, and their sum.

use std::collections::BTreeSet;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Pass,
    Fail,
    Skip,
}

impl Verdict {
    fn word(self) -> &'static str {
        match self {
            Self::Pass => "pass",
            Self::Fail => "fail",
            Self::Skip => "skip",
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct Outcome {
    pub verdict: Verdict,
    pub name: String,
}

impl Outcome {
    pub fn failure(name: String) -> Self {
        Self {
            verdict: Verdict::Fail,
            name,
        }
    }

    /// From a line such as `ok 3 name # SKIP why`.
    pub fn of_ktap(prefix: &str, line: &str) -> Option<Self> {
        let (failed, line) = line
            .strip_prefix("not ")
            .map_or((false, line), |rest| (true, rest));
        let (number, rest) = line.strip_prefix("ok ")?.split_once(' ')?;
        number.parse::<u32>().ok()?;
        let (name, directive) = rest.split_once(" # ").unwrap_or((rest, ""));
        Some(Self {
            verdict: match (failed, directive.starts_with("SKIP")) {
                (true, _) => Verdict::Fail,
                (false, true) => Verdict::Skip,
                (false, false) => Verdict::Pass,
            },
            name: format!("{prefix}/{name}"),
        })
    }

    pub fn line(&self) -> String {
        format!("{}\t{}\n", self.verdict.word(), self.name)
    }
}

/// The number of tests in a line such as `1..3`.
pub fn plan(line: &str) -> Option<usize> {
    line.strip_prefix("1..")?.parse().ok()
}

/// A failure, unless as many tests have run as were planned, and at least one.
pub fn unfinished(suite: &str, ran: usize, planned: usize) -> Option<Outcome> {
    (ran != planned || planned == 0)
        .then(|| Outcome::failure(format!("{suite}: ran {ran} of {planned} tests")))
}

pub fn of_ktap(prefix: &str, output: &str) -> Vec<Outcome> {
    let mut outcomes: Vec<_> = output
        .lines()
        .filter_map(|line| Outcome::of_ktap(prefix, line))
        .collect();
    let planned = output.lines().find_map(plan).unwrap_or(0);
    outcomes.extend(unfinished(prefix, outcomes.len(), planned));
    outcomes
}

pub fn of_cargo(prefix: &str, output: &str) -> Vec<Outcome> {
    let outcome = |line: &str| {
        let (name, result) = line.strip_prefix("test ")?.split_once(" ... ")?;
        Some(Outcome {
            verdict: match result {
                "ok" => Verdict::Pass,
                _ if result.starts_with("ignored") => Verdict::Skip,
                _ => Verdict::Fail,
            },
            name: format!("{prefix}/{name}"),
        })
    };
    output.lines().filter_map(outcome).collect()
}

/// Adds up the lines of some named jobs. A test that every job has skipped is a failure.
pub fn sum(jobs: &[(String, String)]) -> (String, bool) {
    let (mut passed, mut failures) = (0, Vec::new());
    let (mut ran, mut skipped) = (BTreeSet::new(), BTreeSet::new());
    for (job, lines) in jobs {
        for (word, name) in lines
            .lines()
            .map(|line| line.split_once('\t').unwrap_or(("", line)))
        {
            if word == Verdict::Skip.word() {
                skipped.insert(name);
                continue;
            }
            ran.insert(name);
            match word == Verdict::Pass.word() {
                true => passed += 1,
                false => failures.push(format!("FAILED in {job}: {name}\n")),
            }
        }
    }
    let never_run = skipped.difference(&ran);
    failures.extend(never_run.map(|name| format!("FAILED: {name} was skipped in every guest\n")));
    let total = format!("{passed} passed, {} failed\n", failures.len());
    (
        failures.concat() + &total,
        failures.is_empty() && passed > 0,
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines(outcomes: Vec<Outcome>) -> String {
        outcomes.iter().map(Outcome::line).collect()
    }

    #[test]
    fn ktap_has_three_verdicts_and_must_keep_to_its_plan() {
        let output = "1..3\nok 1 a\n# ok 9 nested\nnot ok 2 b # SKIP\nok 3 c d # SKIP why\n";
        assert_eq!(
            lines(of_ktap("s", output)),
            "pass\ts/a\nfail\ts/b\nskip\ts/c d\n"
        );
        assert_eq!(
            lines(of_ktap("s", "1..2\nok 1 a")),
            "pass\ts/a\nfail\ts: ran 1 of 2 tests\n"
        );
        assert_eq!(lines(of_ktap("s", "")), "fail\ts: ran 0 of 0 tests\n");
    }

    #[test]
    fn cargos_ignored_tests_are_skips() {
        let output = "test a ... ok\ntest b ... FAILED\ntest c ... ignored, why\ntest result: ok.";
        assert_eq!(
            lines(of_cargo("s", output)),
            "pass\ts/a\nfail\ts/b\nskip\ts/c\n"
        );
    }

    #[test]
    fn a_skip_must_be_made_good_by_another_job() {
        let sum = |jobs: &[&str]| {
            let jobs: Vec<_> = jobs
                .iter()
                .map(|&lines| ("j".into(), lines.into()))
                .collect();
            sum(&jobs)
        };
        assert_eq!(
            sum(&["skip\ta", "pass\ta"]),
            ("1 passed, 0 failed\n".into(), true)
        );
        for jobs in [
            &["skip\ta", "pass\tb"][..],
            &["pass\ta", "fail\ta"],
            &["pass\ta", "junk"],
        ] {
            let (report, success) = sum(jobs);
            assert!(
                report.ends_with("1 passed, 1 failed\n") && !success,
                "{report}"
            );
        }
        assert!(!sum(&[""]).1);
    }
}
