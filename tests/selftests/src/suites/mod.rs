// SPDX-License-Identifier: GPL-2.0

//! The suites. Where a test uses `both`, the kernel's own driver must pass it too.

mod bad_input;
mod constraints;
mod counting;
mod cycles;
mod doctor;
mod drop_in;
mod every_instruction;
mod generic;
mod groups;
mod hardware;
mod iostat;
mod lifecycle;
mod loading;
mod meddling;
mod out_of_memory;
mod overflow;
mod perf_tool;
mod power;
mod random;
mod refusals;
mod rival;
mod sampling;
mod scale;
mod signals;
mod throttle;
mod tracing;
mod uncore;
mod wiring;

pub const ALL: &[(&str, &[crate::harness::Test])] = &[
    ("counting", counting::TESTS),
    ("groups", groups::TESTS),
    ("sampling", sampling::TESTS),
    ("signals", signals::TESTS),
    ("overflow", overflow::TESTS),
    ("throttle", throttle::TESTS),
    ("hardware", hardware::TESTS),
    ("constraints", constraints::TESTS),
    ("tracing", tracing::TESTS),
    ("generic", generic::TESTS),
    ("cycles", cycles::TESTS),
    ("refusals", refusals::TESTS),
    ("lifecycle", lifecycle::TESTS),
    ("wiring", wiring::TESTS),
    ("uncore", uncore::TESTS),
    ("meddling", meddling::TESTS),
    ("iostat", iostat::TESTS),
    ("doctor", doctor::TESTS),
    ("perf_tool", perf_tool::TESTS),
    ("drop_in", drop_in::TESTS),
    ("random", random::TESTS),
    ("bad_input", bad_input::TESTS),
    ("scale", scale::TESTS),
    ("every_instruction", every_instruction::TESTS),
    ("loading", loading::TESTS),
    ("out_of_memory", out_of_memory::TESTS),
    ("rival", rival::TESTS),
    ("power", power::TESTS),
];
