// SPDX-License-Identifier: GPL-2.0

//! The paths that are measured.

use super::probe::{median, next_interrupt, Figures};
use crate::support::{event::group, log, prelude::*, uncore};
use serde_json::{json, Value};

const RECORD_PERIOD: u64 = 100_000;
const PERIOD: u64 = 1 << 28;

/// With a pause before each, so that neither driver throttles.
fn sample(period: u64) -> Figures {
    let run = || {
        os::sleep_ms(1);
        Figures::of(|| model::retire(period))
    };
    median(run, |run| run.nmis == 1)
}

/// The workload of `perf record`.
pub fn recorded() -> Figures {
    sample(RECORD_PERIOD)
}

fn under_perf_record(pmu: &Pmu) -> Figures {
    let (event, period, program) = (
        format!("{}/config=0xc0/u", pmu.name),
        RECORD_PERIOD.to_string(),
        os::sibling("selftest"),
    );
    let command = [
        "perf",
        "record",
        "-q",
        "-B",
        "-N",
        "--no-bpf-event",
        "-o",
        "/tmp/bench.data",
        "-c",
        &period,
        "-e",
        &event,
    ];
    let output = os::run(&[&command[..], &[&program, "--bench", "recorded"]].concat());
    Figures::from_json(&serde_json::from_str(output.lines().next().unwrap()).expect(&output))
}

fn enabled(options: impl IntoIterator<Item = Options>) -> Vec<Event> {
    options
        .into_iter()
        .map(|options| options.with(|attr| attr.set_disabled(0)).open())
        .collect()
}

/// One counter overflows while `others` count.
fn sample_among(pmu: &Pmu, others: usize, kernel: bool) -> Figures {
    let modes = |options: Options| options.with(|attr| attr.set_exclude_kernel((!kernel).into()));
    let events = enabled(
        [modes(pmu.instructions().every(PERIOD))]
            .into_iter()
            .chain(vec![modes(pmu.branches()); others]),
    );
    let _ring = events[0].map();
    sample(PERIOD)
}

/// This process yields to another on its CPU, which yields back. Real-time scheduling makes that
/// exactly one switch out and one in.
fn round_trip(options: Vec<Options>) -> Figures {
    let schedule = |policy, sched_priority| {
        // SAFETY: The parameter is valid.
        os::check(unsafe {
            libc::sched_setscheduler(0, policy, &libc::sched_param { sched_priority })
        })
        .unwrap()
    };
    schedule(libc::SCHED_FIFO, 1);
    let peer = os::spawn(|| loop {
        std::thread::yield_now();
    });
    let _events = enabled(options);
    let figures = median(|| Figures::of(std::thread::yield_now), |_| true);
    peer.kill();
    schedule(libc::SCHED_OTHER, 0);
    figures
}

fn read(event: &Event) -> Figures {
    read_after(event, 0)
}

/// With a pause of so many milliseconds before each.
fn read_after(event: &Event, pause: u64) -> Figures {
    let mut buffer = [0u8; 256];
    let mut call = || {
        // SAFETY: The buffer has that length.
        let length = unsafe { libc::read(event.fd(), buffer.as_mut_ptr().cast(), buffer.len()) };
        assert!(length > 0);
    };
    let run = || {
        if pause != 0 {
            os::sleep_ms(pause);
        }
        Figures::of(&mut call)
    };
    median(run, |_| true)
}

/// A timer interrupt in which the driver has had something to do.
fn timer(options: Vec<Options>) -> Figures {
    let _events = enabled(options);
    let is_wanted = |run: &Figures| run.accesses() != 0 && run.nmis == 0;
    // Two interrupts can fall into one run.
    let runs = std::iter::repeat_with(next_interrupt)
        .take(2000)
        .filter(is_wanted)
        .take(50);
    let fewest = runs.map(|run| run.accesses()).min();
    median(next_interrupt, |run| {
        is_wanted(run) && Some(run.accesses()) <= fewest
    })
}

pub fn core(pmu: &Pmu) -> Vec<(String, Figures)> {
    let (chip, plain) = (Chip::this(), pmu.branches());
    // Intel has a fixed counter for the event that overflows.
    let others = chip.counters - usize::from(!chip.intel);
    let mut rows = vec![(
        "sample under perf record".to_owned(),
        under_perf_record(pmu),
    )];
    for (kernel, modes) in [(false, "user only"), (true, "with the kernel")] {
        for (others, counters) in [(0, "1 counter"), (others, "all counters")] {
            rows.push((
                format!("sample, {counters}, {modes}"),
                sample_among(pmu, others, kernel),
            ));
        }
    }
    let different = (1..)
        .take(chip.counters + 2)
        .map(|mask: u64| plain.with(|attr| attr.config |= mask << 24));
    let bare = round_trip(Vec::new());
    for (count, events) in [(1, "1 event"), (4, "4 events")] {
        rows.push((
            format!("context switch, {events}"),
            round_trip(vec![plain; count]).less(bare),
        ));
    }
    for (count, events) in [(1, "1 event"), (4, "a group of 4")] {
        let format = u64::from(count > 1) * u64::from(perf::PERF_FORMAT_GROUP);
        let members = group(vec![plain.with(|attr| attr.read_format = format); count]);
        members[0].enable();
        rows.push((format!("read of {events}"), read(&members[0])));
    }
    rows.push((
        "multiplexing rotation".to_owned(),
        timer(different.collect()),
    ));
    rows.push((
        "tick in frequency mode".to_owned(),
        timer(vec![pmu.instructions().at_frequency(10)]),
    ));
    rows
}

/// A read of a box of each kind, and the first read in a jiffy of one in each kind of space.
pub fn uncore() -> Vec<(String, Figures)> {
    let mut rows = Vec::new();
    // The drivers have different names for Sapphire Rapids' UBOX.
    let is_shared =
        |pmu: &&Pmu| uncore::generation() != uncore::SPR || !matches!(pmu.kind(), "ubox" | "type");
    for pmu in uncore::one_of_each().iter().filter(is_shared) {
        let options = match pmu.is_free_running() {
            true => pmu.traffic(0xff, 0x10),
            false => pmu.traffic(1, 0),
        };
        let event = &enabled([options])[0];
        let name = match pmu.kind() {
            "upi" => "a UPI counter".to_owned(),
            "iio" => "an IIO counter".to_owned(),
            kind => format!("uncore_{kind}"),
        };
        rows.push((format!("read of {name}"), read(event)));
        if ["cha", "imc", "upi"].contains(&pmu.kind()) {
            rows.push(("  the first in a jiffy".to_owned(), read_after(event, 5)));
        }
    }
    rows
}

/// A second with no event, in which there are ticks, context switches and a foreign NMI.
pub fn idle() -> Value {
    log::announce_unknown_nmi();
    os::sleep_ms(500);
    let before = model::tally(Tally::ModuleInstructions);
    let figures = Figures::of(|| {
        model::ask(Op::ForeignNmi, &[]);
        (0..100).for_each(|_| os::sleep_ms(10));
    });
    json!({ "accesses": figures.accesses(), "instructions": model::tally(Tally::ModuleInstructions) - before })
}
