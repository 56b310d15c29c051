// SPDX-License-Identifier: GPL-2.0

//! An NMI after each instruction of the system calls that lead to the driver's operations.

use crate::support::{prelude::*, ring::Ring, stress};
use std::collections::{BTreeMap, BTreeSet};

/// Only the model's overflows ever end it.
const PERIOD: u64 = 1 << 36;
const INSTRUCTIONS: u64 = 0xc0;

/// A counter that counts the kernel misses what runs between its read and its reload.
const RELOAD_SLACK: u64 = 500;

const OPERATIONS: [&str; 7] = ["add", "del", "start", "stop", "read", "enable", "disable"];

/// Has QEMU take interrupts after any instruction, until the result is dropped.
pub fn single_steps() -> os::Undo {
    fn ask(state: &str) {
        let wish = model::tell_host("step", state);
        while std::fs::exists(&wish).unwrap() {
            os::sleep_ms(50);
        }
    }
    ask("on");
    // Blocks that are chained to each other would go on running.
    os::sleep_ms(200);
    os::Undo::new(|| ask("off"))
}

struct Rig {
    sampler: Event,
    ring: Ring,
    other: Event,
    counts_kernel: bool,
    /// What the model had counted before the sampler was opened.
    base: u64,
    /// How much of the rest the sampler may have missed.
    slack: u64,
    addresses: BTreeSet<u64>,
    nmis: u64,
    /// Samples that show the very address at which the model saw the NMI taken.
    matched: u64,
}

/// Its name, whether the other event is enabled beforehand, and the call.
type Call = (&'static str, bool, fn(&Rig));

const CALLS: [Call; 5] = [
    ("disable and enable", false, |rig| {
        rig.sampler.disable();
        rig.sampler.enable();
    }),
    ("read", false, |rig| _ = rig.sampler.count()),
    ("period", false, |rig| {
        rig.sampler.set_period(PERIOD).unwrap()
    }),
    ("add another", false, |rig| rig.other.enable()),
    ("delete another", true, |rig| rig.other.disable()),
];

impl Rig {
    fn new(counts_kernel: bool) -> Self {
        let pmu = Pmu::ours();
        let options = pmu
            .raw(INSTRUCTIONS)
            .every(PERIOD)
            .with(|attr| attr.set_exclude_kernel((!counts_kernel).into()));
        let (sampler, other) = (options.open(), pmu.branches().open());
        let base = model::counted(INSTRUCTIONS);
        Self {
            ring: sampler.map(),
            sampler,
            other,
            counts_kernel,
            base,
            slack: 0,
            addresses: BTreeSet::new(),
            nmis: 0,
            matched: 0,
        }
    }

    /// Returns whether the call was still running at instruction `n`.
    fn trial(&mut self, (name, with_other, call): Call, later: Later, n: u64) -> bool {
        with_other.then(|| self.other.enable());
        model::overflow(later, n);
        call(self);
        let in_time = model::trace(Trace::Waiting) == 0;
        while model::trace(Trace::Waiting) != 0 {
            workload::syscalls(1);
        }
        // A sample that is owed comes a few instructions later.
        spin(50);
        (name == "add another").then(|| self.other.disable());

        let [overflowed, address, ran, disturbances] = [
            Trace::Overflowed,
            Trace::Address,
            Trace::Instructions,
            Trace::Disturbances,
        ]
        .map(model::trace);
        let place = format_args!("{name}, {later:?} at {n}, {address:#x}").to_string();
        self.slack += u64::from(self.counts_kernel) * RELOAD_SLACK;
        self.check(&place);

        // With the timer held back, only an owed sample can come first, and that is after the call.
        let (samples, reached) = (self.ring.take(), in_time && disturbances == 0);
        if !reached {
            return false;
        }
        // A new period replaces one that has just ended.
        let fewest = if name == "period" { 0 } else { overflowed };
        assert!(
            (fewest..=overflowed).contains(&(samples.len() as u64)),
            "{place}: {samples:?}"
        );
        if overflowed != 0 {
            assert_eq!(ran, n, "{place}: when the NMI was taken");
            self.addresses.insert(address);
            self.nmis += 1;
            self.matched += samples.iter().filter(|sample| sample.ip == address).count() as u64;
        }
        true
    }

    /// It is exact once the sampler is disabled.
    fn check(&self, place: &str) {
        let truth = || model::counted(INSTRUCTIONS).wrapping_sub(self.base);
        model::assert_counted(&self.sampler, truth, || self.slack, place);
    }

    fn sweep(&mut self, call: Call, later: Later) {
        self.sampler.enable();
        let ends_here = |&n: &u64| {
            // The timer would throw the count off, but must have its turn now and then.
            if n % 16 == 0 {
                model::ask(Op::HoldInterrupts, &[0]);
                workload::syscalls(1);
            }
            model::ask(Op::HoldInterrupts, &[1]);
            // One try can be shorter than the others.
            !(0..3).any(|_| self.trial(call, later, n))
        };
        let length = (1..).step_by(stress::size(97, 1)).find(ends_here).unwrap();
        model::ask(Op::HoldInterrupts, &[0]);
        self.sampler.disable();
        self.check(call.0);
        note(format_args!("{}, {later:?}: {length} instructions", call.0));
        assert!(length > 500);
    }
}

/// How many of the addresses are in each of the module's functions.
fn by_function(addresses: &BTreeSet<u64>) -> BTreeMap<String, usize> {
    let symbols = os::read("/proc/kallsyms");
    let symbol = |line: &str| {
        let mut words = line.split_whitespace();
        Some((
            u64::from_str_radix(words.next()?, 16).ok()?,
            words.nth(1)?.to_owned(),
        ))
    };
    let ours: BTreeMap<_, _> = symbols
        .lines()
        .filter(|line| line.ends_with("[rpmu]"))
        .filter_map(symbol)
        .collect();
    let mut counts = BTreeMap::new();
    for address in addresses.range(ours.keys().next().unwrap()..ours.keys().last().unwrap()) {
        *counts
            .entry(ours.range(..=address).last().unwrap().1.clone())
            .or_default() += 1;
    }
    counts
}

/// Whether a mangled name is that of the function that perf calls for an operation.
fn is_callback(symbol: &str, operation: &str) -> bool {
    let name = format!("{operation}_callback");
    symbol.contains(&format!("{}{name}", name.len()))
}

/// Sweeps an interrupt across a task switch, with the event that it is for `options`.
fn sweep_a_switch(options: Options, later: Later) -> u64 {
    let event = options.while_on(os::this_cpu()).open();
    let (mut ring, mut nmis) = (event.map(), 0);
    let race = super::loading::Race::start();
    os::take_turns();
    let partner = super::loading::racer(|| {
        std::thread::yield_now();
        true
    });
    event.enable();
    for n in (1..12_000).step_by(stress::size(397, 1)) {
        model::overflow(later, n);
        while model::trace(Trace::Waiting) != 0 {
            std::thread::yield_now();
        }
        nmis += u64::from(model::trace(Trace::Address) != 0);
        ring.take();
        os::renew_time_limit();
    }
    drop(race);
    partner.join();
    nmis
}

tests!(
    fn no_nmi_is_unclaimed_anywhere_in_a_task_switch_with_records() {
        features::need_lbr();
        require(features::max_precise() != 0, "PEBS");
        let (log, steps) = (Log::start(), single_steps());
        on_each_kind(|_| {
            let stack = perf::PERF_SAMPLE_BRANCH_CALL_STACK | perf::PERF_SAMPLE_BRANCH_USER;
            let plain = Pmu::ours().raw(INSTRUCTIONS).every(1 << 28);
            let inherited = plain.with(|attr| attr.set_inherit(1));
            let all = [
                plain.branch_stack(stack),
                inherited
                    .branch_stack(perf::PERF_SAMPLE_BRANCH_ANY)
                    .precise(2)
                    .unbatched(),
            ];
            let nmis = all.map(|options| {
                [Later::Interrupt, Later::Echo].map(|later| sweep_a_switch(options, later))
            });
            note(format_args!("figure: {nmis:?} NMIs in task switches"));
            assert!(nmis.as_flattened().iter().all(|&count| count > 0));
        });
        drop(steps);
        log.expect_no_unknown_nmi();
    }

    fn no_count_and_no_sample_is_lost_and_no_nmi_unclaimed() {
        let log = Log::start();
        let (mut addresses, mut nmis, steps) = (BTreeSet::new(), 0, single_steps());
        for (counts_kernel, later) in [
            (false, Later::Interrupt),
            (false, Later::Both),
            (true, Later::Both),
        ] {
            let mut rig = Rig::new(counts_kernel);
            // No counter runs while perf adds or deletes an event, so only a late NMI can come
            // then.
            let calls = if later == Later::Interrupt {
                &CALLS[..]
            } else {
                &CALLS[..3]
            };
            calls.iter().for_each(|&call| rig.sweep(call, later));
            assert!(rig.matched > 0 || !counts_kernel);
            nmis += rig.nmis;
            addresses.append(&mut rig.addresses);
        }
        drop(steps);
        log.expect_no_unknown_nmi();

        let functions = by_function(&addresses);
        let ours: usize = functions.values().sum();
        note(format_args!(
            "figure: {nmis} NMIs at {} distinct addresses, {ours} of them in rpmu",
            addresses.len()
        ));
        assert!(ours > 0);
        for operation in stress::size(&[][..], &OPERATIONS) {
            assert!(
                functions
                    .keys()
                    .any(|symbol| is_callback(symbol, operation)),
                "{operation} in {functions:?}"
            );
        }
    }
);
