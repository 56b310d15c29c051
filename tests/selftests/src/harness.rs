// SPDX-License-Identifier: GPL-2.0

//! Runs each test in a process of its own, and prints KTAP.

use crate::support::{driver, log, model, os, stall};
use std::panic::{catch_unwind, resume_unwind, set_hook};
use std::process::ExitCode;

pub type Test = (&'static str, fn());

/// kselftest's exit status for a skip.
const SKIP: i32 = 4;

/// A test's exit status when it has failed, and a stall explains that.
const STALLED: i32 = 5;
const MOST_ATTEMPTS: usize = 6;

const TAINT_WARN: u64 = 1 << 9;

/// Defines a suite's tests, and `TESTS` to list them.
macro_rules! tests {
    ($($(#[$doc:meta])* fn $name:ident() $body:block)*) => {
        $($(#[$doc])* fn $name() $body)*
        pub const TESTS: &[$crate::harness::Test] = &[$((stringify!($name), $name)),*];
    };
}

/// Asserts that a number is within `slack` of another.
macro_rules! assert_near {
    ($found:expr, $expected:expr, $slack:expr) => {{
        let (found, expected, slack) = ($found as u64, $expected as u64, $slack as u64);
        let what = stringify!($found);
        assert!(
            found.abs_diff(expected) <= slack,
            "{what} is {found}, not {expected} +/- {slack}"
        );
    }};
}

struct Skip(&'static str);

/// Skips the test unless `condition` holds.
pub fn require(condition: bool, what: &'static str) {
    if !condition {
        resume_unwind(Box::new(Skip(what)));
    }
}

/// Prints a diagnostic.
pub fn note(text: impl std::fmt::Display) {
    text.to_string()
        .lines()
        .for_each(|line| println!("# {line}"));
}

/// What must not change during any test.
fn damage() -> (u64, bool) {
    (
        model::violations(),
        os::read_number("/proc/sys/kernel/tainted") & TAINT_WARN != 0,
    )
}

fn attempt(number: usize, &(name, test): &Test) -> i32 {
    let overdue = model::overdue_nmis();
    let status = os::spawn(|| {
        let before = damage();
        let outcome = catch_unwind(|| {
            require(os::is_root(), "root");
            os::pin(0);
            // To tell which test a warning belongs to, and how long each takes.
            os::write("/dev/kmsg", &format!("selftest: {name}\n"));
            test();
        });
        assert_eq!(
            damage(),
            before,
            "the model's violations, and whether the kernel has warned"
        );
        match outcome.map_err(|payload| payload.downcast::<Skip>()) {
            Ok(()) => println!("ok {number} {name}"),
            Err(Ok(skip)) => {
                println!("ok {number} {name} # SKIP needs {}", skip.0);
                os::exit(SKIP);
            }
            Err(Err(_)) if stall::explains_failure() => os::exit(STALLED),
            Err(Err(_)) => os::exit(1),
        }
    })
    .status();
    log::report_overdue_nmis(model::overdue_nmis() - overdue);
    status
}

fn run_one(number: usize, test: &Test) -> i32 {
    let mut status = attempt(number, test);
    for _ in 1..MOST_ATTEMPTS {
        if status != STALLED {
            break;
        }
        note("an NMI was overdue or a period was stretched, so the test runs again");
        status = attempt(number, test);
    }
    if status != 0 && status != SKIP {
        println!("not ok {number} {} # exit status {status}", test.0);
    }
    status
}

/// The tests whose names contain one of `words`, or all if there is none.
pub fn select<'a>(tests: &'a [Test], words: &[&str]) -> Vec<&'a Test> {
    let is_wanted = |name: &str| words.is_empty() || words.iter().any(|word| name.contains(word));
    tests.iter().filter(|(name, _)| is_wanted(name)).collect()
}

pub fn run(tests: &[Test], words: &[&str]) -> ExitCode {
    let is_in_a_name = |word: &&&str| tests.iter().any(|(name, _)| name.contains(*word));
    if let Some(word) = words.iter().find(|word| !is_in_a_name(word)) {
        eprintln!("no test has {word:?} in its name");
        return ExitCode::FAILURE;
    }
    set_hook(Box::new(|panic| {
        note(panic);
        stall::note_failure();
    }));
    // The tests need every counter, and unload the module.
    let _watchdog = (driver::had_taken_over() && os::is_root())
        .then(|| os::set("/proc/sys/kernel/nmi_watchdog", "0"));
    let _events = model::with_synthetic_events();
    let tests = select(tests, words);
    println!("KTAP version 1\n1..{}", tests.len());
    let statuses: Vec<_> = tests
        .iter()
        .zip(1..)
        .map(|(test, number)| run_one(number, test))
        .collect();

    let count = |wanted| statuses.iter().filter(|&&status| status == wanted).count();
    let (passed, skipped) = (count(0), count(SKIP));
    let failed = statuses.len() - passed - skipped;
    note(format!(
        "Totals: pass:{passed} fail:{failed} skip:{skipped}"
    ));
    match (passed, failed) {
        (0, 0) => ExitCode::from(SKIP as u8),
        (_, 0) => ExitCode::SUCCESS,
        _ => ExitCode::FAILURE,
    }
}
