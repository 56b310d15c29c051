// SPDX-License-Identifier: GPL-2.0

//! An NMI after each instruction of the system calls that lead to the driver's operations.

use crate::support::{prelude::*, ring::Ring, stress};
use std::collections::{BTreeMap, BTreeSet};

/// Only the model's overflows ever end it.
const PERIOD: u64 = 1 << 36;
const INSTRUCTIONS: u64 = 0xc0;

/// A counter that counts the kernel misses what runs between its read and its reload.
const RELOAD_SLACK: u64 = 2000;

const OPERATIONS: [&str; 7] = ["add", "del", "start", "stop", "read", "enable", "disable"];

/// Has QEMU take interrupts after any instruction, until the result is dropped.
fn single_steps() -> os::Undo {
    fn ask(state: &str) {
        os::write("/run/vm/step", state);
        while std::fs::exists("/run/vm/step").unwrap() {
            os::sleep_ms(50);
        }
    }
    model::need();
    require(std::fs::exists("/run/vm").unwrap(), "scripts/vm");
    ask("on");
    // Blocks that are chained to each other would go on running.
    os::sleep_ms(200);
    os::Undo::new(|| ask("off"))
}

struct Bench {
    sampler: Event,
    ring: Ring,
    other: Event,
    counts_kernel: bool,
    /// By how much the hardware's count is ahead of the sampler's.
    lead: u64,
    addresses: BTreeSet<u64>,
    nmis: u64,
    /// Samples that show the very address at which the model saw the NMI taken.
    matched: u64,
}

type Operation = fn(&Bench);

const CALLS: [(&str, Operation); 4] = [
    ("disable and enable", |bench| {
        bench.sampler.disable();
        bench.sampler.enable();
    }),
    ("read", |bench| _ = bench.sampler.count()),
    ("period", |bench| bench.sampler.set_period(PERIOD).unwrap()),
    ("another event", |bench| bench.other.during(|| ())),
];

impl Bench {
    fn new(counts_kernel: bool) -> Self {
        let pmu = Pmu::ours();
        let options = pmu
            .raw(INSTRUCTIONS)
            .every(PERIOD)
            .with(|attr| attr.set_exclude_kernel((!counts_kernel).into()));
        let (sampler, other) = (options.open(), pmu.branches().open());
        let lead = model::counted(INSTRUCTIONS);
        Self {
            ring: sampler.map(),
            sampler,
            other,
            counts_kernel,
            lead,
            addresses: BTreeSet::new(),
            nmis: 0,
            matched: 0,
        }
    }

    /// Returns whether the call was still running at instruction `n`, or `None` if an interrupt
    /// came first and threw the count off.
    fn trial(&mut self, (name, call): (&str, Operation), later: Later, n: u64) -> Option<bool> {
        self.sampler.enable();
        model::overflow(later, n);
        call(self);
        let reached = model::trace(Trace::Waiting) == 0;
        while model::trace(Trace::Waiting) != 0 {
            workload::syscalls(1);
        }
        // A sample that is owed comes a few instructions later.
        spin(50);
        self.sampler.disable();

        let [overflowed, address, ran, disturbances] = [
            Trace::Overflowed,
            Trace::Address,
            Trace::Instructions,
            Trace::Disturbances,
        ]
        .map(model::trace);
        let place = format_args!("{name}, {later:?} at {n}, {address:#x}").to_string();
        let lead = model::counted(INSTRUCTIONS).wrapping_sub(self.sampler.count());
        let lost = lead.wrapping_sub(std::mem::replace(&mut self.lead, lead));
        assert!(
            lost <= u64::from(self.counts_kernel) * RELOAD_SLACK,
            "{place}: lost {}",
            lost as i64
        );

        // A new period replaces one that has just ended.
        let samples = self.ring.take();
        let fewest = if name == "period" || !reached {
            0
        } else {
            overflowed
        };
        assert!(
            (fewest..=overflowed).contains(&(samples.len() as u64)) || !reached,
            "{place}: {samples:?}"
        );

        if disturbances != 0 {
            return None;
        }
        if overflowed != 0 && reached {
            assert_eq!(ran, n, "{place}: when the NMI was taken");
            self.addresses.insert(address);
            self.nmis += 1;
            self.matched += samples.iter().filter(|sample| sample.ip == address).count() as u64;
        }
        Some(reached)
    }

    fn sweep(&mut self, later: Later) {
        let stride = stress::size(97, 1);
        for call in CALLS {
            for n in (1..).step_by(stride) {
                // One instruction at a time is too slow to get far between two ticks.
                if n % 16 == 0 {
                    model::ask(Op::HoldInterrupts, &[0]);
                    workload::syscalls(1);
                }
                model::ask(Op::HoldInterrupts, &[1]);
                let reached = (0..100).find_map(|_| self.trial(call, later, n));
                if !reached.expect("interrupts are not held back") {
                    note(format_args!("{}, {later:?}: {n} instructions", call.0));
                    break;
                }
            }
        }
        model::ask(Op::HoldInterrupts, &[0]);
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
    symbol.contains("9Callbacks") && symbol.contains(&format!("{}{operation}B", operation.len()))
}

tests!(
    fn no_count_and_no_sample_is_lost_and_no_nmi_unclaimed() {
        let mut log = Log::start();
        let (mut addresses, mut nmis, steps) = (BTreeSet::new(), 0, single_steps());
        for (counts_kernel, later) in [
            (false, Later::Interrupt),
            (false, Later::Both),
            (true, Later::Both),
        ] {
            let mut bench = Bench::new(counts_kernel);
            bench.sweep(later);
            assert!(bench.matched > 0 || !counts_kernel);
            nmis += bench.nmis;
            addresses.append(&mut bench.addresses);
        }
        drop(steps);
        assert_eq!(log.lines().iter().find(|line| line.contains("NMI")), None);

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
