// SPDX-License-Identifier: GPL-2.0

//! Reads the model's counts round a piece of work.

use crate::support::prelude::*;
use serde_json::{json, Value};

/// Enough for the median to be a run that no timer has interrupted.
pub const RUNS: usize = 301;

const ACCESSES: [(&str, Tally); 5] = [
    ("rdmsr", Tally::MsrReads),
    ("wrmsr", Tally::MsrWrites),
    ("rdpmc", Tally::Rdpmcs),
    ("apic", Tally::LvtpcWrites),
    ("uncore", Tally::UncoreAccesses),
];

#[derive(Clone, Copy, Default)]
pub struct Figures {
    /// In the kernel, on this CPU.
    pub instructions: u64,
    kinds: [u64; ACCESSES.len()],
    pub nmis: u64,
    /// The instructions that are a module's.
    pub in_module: u64,
}

fn kernel_instructions() -> u64 {
    model::ask(Op::TrueCount, &[1])
}

impl Figures {
    /// Since power-on, with no interrupt between one figure and the next.
    fn now() -> Self {
        loop {
            let figures = Self {
                instructions: kernel_instructions(),
                kinds: ACCESSES.map(|(_, tally)| model::tally(tally)),
                nmis: model::tally(Tally::Interrupts),
                in_module: model::tally(Tally::ModuleInstructions),
            };
            if figures.instructions == kernel_instructions() {
                return figures;
            }
        }
    }

    pub fn of(work: impl FnOnce()) -> Self {
        let before = Self::now();
        work();
        Self::now().less(before)
    }

    /// The same, with the instructions of every CPU.
    pub fn of_all_cpus(work: impl FnOnce()) -> Self {
        let all = || model::ask(Op::AllKernelInstructions, &[]);
        let before = all();
        let figures = Self::of(work);
        // The others tell the model when they halt again.
        spin(100_000);
        Self {
            instructions: all() - before,
            ..figures
        }
    }

    pub fn less(self, other: Self) -> Self {
        Self {
            instructions: self.instructions.saturating_sub(other.instructions),
            kinds: std::array::from_fn(|n| self.kinds[n] - other.kinds[n]),
            nmis: self.nmis - other.nmis,
            in_module: self.in_module.saturating_sub(other.in_module),
        }
    }

    pub fn accesses(&self) -> u64 {
        self.kinds.iter().sum()
    }

    pub fn json(&self) -> Value {
        let mut value = json!({ "instructions": self.instructions, "in_module": self.in_module, "accesses": self.accesses() });
        for ((name, _), count) in ACCESSES.iter().zip(self.kinds) {
            value[name] = count.into();
        }
        value
    }

    pub fn from_json(value: &Value) -> Self {
        let get = |key| value[key].as_u64().unwrap();
        Self {
            instructions: get("instructions"),
            kinds: ACCESSES.map(|(name, _)| get(name)),
            nmis: 0,
            in_module: get("in_module"),
        }
    }
}

/// The run with the median instructions, of those that are `wanted`.
#[track_caller]
pub fn median(run: impl FnMut() -> Figures, wanted: impl Fn(&Figures) -> bool) -> Figures {
    let runs = std::iter::repeat_with(run).take(20 * RUNS);
    let mut runs: Vec<_> = runs.filter(wanted).take(RUNS).collect();
    assert_eq!(runs.len(), RUNS, "too few runs did what was to be measured");
    runs.sort_by_key(|run| run.instructions);
    runs[RUNS / 2]
}

/// Waits in user mode for an interrupt, and returns what that has cost.
pub fn next_interrupt() -> Figures {
    Figures::of(|| {
        let before = kernel_instructions();
        while kernel_instructions() == before {}
    })
}
