// SPDX-License-Identifier: GPL-2.0

//! The paths that are measured.

use super::probe::{median, next_interrupt, Figures};
use crate::support::{course, event::group, log, prelude::*, uncore};
use rpmu_abi::sample::BRANCH_COUNTERS;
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

/// One overflow of a group's first sampling event, in the middle of `work`.
fn next_sample(members: &[Options], work: impl Fn()) -> Figures {
    let events = group(members.iter().map(|own| own.unbatched()));
    let sampler = members.iter().position(|own| own.attr.sample_type != 0);
    let mut ring = events[sampler.unwrap()].map();
    events[0].enable();
    let run = || {
        os::sleep_ms(1);
        let figures = Figures::of(|| {
            // This fills the branch records.
            course::run_tour(300);
            model::ask(Op::OverflowNow, &[]);
            work();
        });
        assert_eq!(ring.take().len() as u64, figures.nmis);
        figures
    };
    median(run, |run| run.nmis == 1)
}

/// The samples come by themselves, so the period is as perf has adjusted it.
fn sample_at_frequency(pmu: &Pmu) -> Figures {
    let event = &enabled([pmu.instructions().at_frequency(1000)])[0];
    let _ring = event.map();
    median(next_interrupt, |run| run.nmis == 1)
}

/// This process yields to another on its CPU, which yields back. Real-time scheduling makes that
/// exactly one switch out and one in.
fn round_trip(options: Vec<Options>) -> Figures {
    os::take_turns();
    let peer = os::spawn(|| loop {
        std::thread::yield_now();
    });
    let events = enabled(options.iter().copied());
    // Only an event with a ring is batched, from the next switch on.
    let is_precise = options.iter().any(|own| own.attr.precise_ip() != 0);
    let _ring = is_precise.then(|| events[0].map());
    let figures = median(|| Figures::of(std::thread::yield_now), |_| true);
    peer.kill();
    os::set_scheduler(libc::SCHED_OTHER, 0);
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
    let mut accesses: Vec<_> = runs.map(|run| run.accesses()).collect();
    accesses.sort_unstable();
    let usual = accesses[accesses.len() / 2];
    median(next_interrupt, |run| {
        is_wanted(run) && run.accesses() <= usual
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
    rows.push((
        "sample in frequency mode".to_owned(),
        sample_at_frequency(pmu),
    ));
    rows.extend(opening(pmu));
    rows
}

/// An event that is the machine's only one.
pub fn opening(pmu: &Pmu) -> Vec<(String, Figures)> {
    let row = |name: &str, disabled| {
        let options = pmu.branches().with(|attr| attr.set_disabled(disabled));
        let run = || Figures::of_all_cpus(|| drop(options.open()));
        (name.to_owned(), median(run, |_| true))
    };
    vec![
        row("open and close, a lone event", 1),
        row("  one that counts meanwhile", 0),
    ]
}

/// What `perf record -e cycles:pp`, `-b`, `--call-graph lbr` and `perf mem` ask for.
pub fn recording(pmu: &Pmu) -> Vec<(String, Figures)> {
    use perf::{
        PERF_SAMPLE_BRANCH_ANY, PERF_SAMPLE_BRANCH_CALL_STACK, PERF_SAMPLE_BRANCH_NO_CYCLES,
        PERF_SAMPLE_BRANCH_NO_FLAGS,
    };
    let plain = pmu.instructions().every(PERIOD);
    let stack =
        PERF_SAMPLE_BRANCH_CALL_STACK | PERF_SAMPLE_BRANCH_NO_FLAGS | PERF_SAMPLE_BRANCH_NO_CYCLES;
    let (has_branches, has_pebs) = (features::lbr_depth() != 0, features::has_pebs_details());
    let has_stack = has_branches && Chip::this().intel;
    let requests = [
        (
            has_branches,
            "branches",
            plain.branch_stack(PERF_SAMPLE_BRANCH_ANY),
        ),
        (has_stack, "call stack", plain.branch_stack(stack)),
        (has_pebs, "precise", plain.precise(2)),
        (
            has_pebs,
            "precise, branches",
            plain.precise(2).branch_stack(PERF_SAMPLE_BRANCH_ANY),
        ),
        (
            has_pebs,
            "precise, call stack",
            plain.precise(2).branch_stack(stack),
        ),
    ];
    let (bare, mut rows) = (round_trip(Vec::new()), Vec::new());
    for (_, name, options) in requests.into_iter().filter(|&(is_there, ..)| is_there) {
        rows.push((
            format!("sample, {name}"),
            next_sample(&[options], || course::run_tour(100)),
        ));
        rows.push((
            "  context switch".to_owned(),
            round_trip(vec![options]).less(bare),
        ));
    }
    if features::has_timed_loads() {
        let loads = pmu.timed_loads(PERIOD);
        rows.push((
            "sample, a load's data source".to_owned(),
            next_sample(&loads, || course::access_table(1, 3)),
        ));
    }
    let (precise, other) = (plain.precise(2), pmu.branches());
    let between = |options: Options, filter| options.branch_stack(filter | BRANCH_COUNTERS);
    let groups = [
        (
            features::has_snapshots(),
            "with a snapshot of its group",
            [
                precise.sampling(perf::PERF_SAMPLE_READ).read_as_group(),
                other,
            ],
        ),
        (
            chip::has(cpuid::BRANCH_COUNTERS),
            "counts between branches",
            [between(plain, PERF_SAMPLE_BRANCH_ANY), between(other, 0)],
        ),
        (
            chip::has(cpuid::COUNTER_RELOAD),
            "reloaded by another",
            [precise.config2(0b10), other.every(1 << 30).config2(0b11)],
        ),
    ];
    for (_, name, members) in groups.into_iter().filter(|&(is_there, ..)| is_there) {
        rows.push((
            format!("sample, {name}"),
            next_sample(&members, || course::run_tour(100)),
        ));
    }
    rows
}

/// A read of a box of each kind, and the first read in a jiffy of one in each kind of space.
pub fn uncore() -> Vec<(String, Figures)> {
    let mut rows = Vec::new();
    // The drivers have different names for Sapphire Rapids' UBOX.
    let is_shared = |pmu: &&Pmu| {
        uncore::generation() != uncore::SPR || !matches!(pmu.box_type(), "ubox" | "type")
    };
    for pmu in uncore::one_of_each().iter().filter(is_shared) {
        let options = match pmu.is_free_running() {
            true => pmu.traffic(0xff, 0x10),
            false => pmu.traffic(1, 0),
        };
        let event = enabled([options]).remove(0);
        let name = match pmu.box_type() {
            "upi" => "a UPI counter".to_owned(),
            "iio" => "an IIO counter".to_owned(),
            kind => format!("uncore_{kind}"),
        };
        rows.push((format!("read of {name}"), read(&event)));
        if ["cha", "imc", "upi"].contains(&pmu.box_type()) {
            rows.push(("  the first in a jiffy".to_owned(), read_after(&event, 5)));
            drop(event);
            // Equal events would share a counter.
            let member = |threshold: u64| options.with(|attr| attr.config |= threshold << 24);
            let members = group((0..4).map(|own| member(own).read_as_group()));
            members[0].enable();
            let name = "  the same, of a group of 4".to_owned();
            rows.push((name, read_after(&members[0], 5)));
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
