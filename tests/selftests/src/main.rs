// SPDX-License-Identifier: GPL-2.0

//! kselftests for rpmu. They need root, and the module loaded.
//!
//! One program holds every suite, and runs the one whose name it is called by, or all of them as
//! `rpmu-selftests`. Arguments select tests by part of their name.

#[macro_use]
mod harness;
mod bench;
mod suites;
mod support;

use std::path::Path;
use std::process::ExitCode;

fn run_all(words: &[&str]) -> ExitCode {
    let tests = suites::ALL.iter().flat_map(|&(suite, tests)| {
        let rename =
            move |&(name, test): &harness::Test| (&*format!("{suite}/{name}").leak(), test);
        tests.iter().map(rename)
    });
    let tests: Vec<_> = tests.collect();
    match words {
        ["--list", words @ ..] => {
            let selected = harness::select(&tests, words);
            selected.iter().for_each(|(name, _)| println!("{name}"));
        }
        ["-h" | "--help"] => println!(
            "usage: rpmu-selftests [--list] [WORD...]\n\n\
             Runs or lists the tests whose names contain a WORD. They need root and the module."
        ),
        _ => return harness::run(&tests, words),
    }
    ExitCode::SUCCESS
}

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().collect();
    let called = Path::new(&arguments[0]).file_name().unwrap_or_default();
    let words: Vec<&str> = arguments[1..].iter().map(String::as_str).collect();

    if called == "rpmu-selftests" {
        return run_all(&words);
    }
    if let Some((_, tests)) = suites::ALL.iter().find(|(name, _)| called == *name) {
        return harness::run(tests, &words);
    }
    match words[..] {
        ["--suites"] => suites::ALL.iter().for_each(|(name, _)| println!("{name}")),
        ["--three-to-one"] => support::workload::three_to_one(100_000_000),
        ["--three-to-one", unit] => support::workload::three_to_one(unit.parse().unwrap()),
        ["--course", name] => support::course::run(name),
        ["--bench", ref rest @ ..] => {
            let _events = support::model::with_synthetic_events();
            bench::main(rest);
        }
        ["--traffic", seconds] => support::uncore::flow(seconds.parse().unwrap()),
        _ => {
            eprintln!(
                "usage: SUITE [TEST...] | selftest --suites | --three-to-one [UNIT] | --course NAME | --traffic SECONDS | --bench"
            );
            return ExitCode::FAILURE;
        }
    }
    ExitCode::SUCCESS
}
