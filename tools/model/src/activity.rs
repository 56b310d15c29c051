// SPDX-License-Identifier: GPL-2.0

//! What a CPU has executed, and the events that follow from it.
//!
//! Every event is a function of running totals, so rounding never accumulates.

use crate::effect::Effect;
use crate::outcomes::Outcomes;
use serde::{Deserialize, Serialize};
use std::ops::{AddAssign, Sub};

/// Counts taken from the instruction stream.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Activity {
    /// All instructions.
    pub instructions: u64,
    /// Jumps, calls and returns, taken or not.
    pub branches: u64,
    /// The conditional ones among those.
    pub conditional: u64,
    /// Instructions that read memory.
    pub loads: u64,
    /// Instructions that write memory.
    pub stores: u64,
    /// Cache lines that non-temporal loads have read from the memory of the CPU's own socket.
    pub local_lines: u64,
    /// The same from another's.
    pub remote_lines: u64,
    /// What the caches and the predictor have made of them.
    pub outcomes: Outcomes,
    /// How long they have taken. The CPU that retires them fills this in.
    pub cycles: u64,
}

impl Activity {
    /// Instructions that neither branch nor touch memory.
    pub fn plain(instructions: u64) -> Self {
        Self {
            instructions,
            cycles: instructions,
            ..Self::default()
        }
    }

    /// One cycle for each instruction, and one more each if it branches, loads or stores.
    pub(crate) fn synthetic_cycles(&self) -> u64 {
        self.instructions + self.branches + self.loads + self.stores
    }
}

impl Sub for Activity {
    type Output = Self;

    fn sub(self, earlier: Self) -> Self {
        Self {
            instructions: self.instructions - earlier.instructions,
            branches: self.branches - earlier.branches,
            conditional: self.conditional - earlier.conditional,
            loads: self.loads - earlier.loads,
            stores: self.stores - earlier.stores,
            local_lines: self.local_lines - earlier.local_lines,
            remote_lines: self.remote_lines - earlier.remote_lines,
            outcomes: self.outcomes - earlier.outcomes,
            cycles: self.cycles - earlier.cycles,
        }
    }
}

impl AddAssign for Activity {
    fn add_assign(&mut self, more: Self) {
        self.instructions += more.instructions;
        self.branches += more.branches;
        self.conditional += more.conditional;
        self.loads += more.loads;
        self.stores += more.stores;
        self.local_lines += more.local_lines;
        self.remote_lines += more.remote_lines;
        self.outcomes += more.outcomes;
        self.cycles += more.cycles;
    }
}

/// The privilege level of some code. Indexes per-mode arrays.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Rings 1 to 3.
    User,
    /// Ring 0.
    Kernel,
}

impl Mode {
    /// Both, in index order.
    pub const ALL: [Self; 2] = [Self::User, Self::Kernel];

    /// The mode in which Linux runs the code at `address`.
    pub fn at(address: u64) -> Self {
        if address >> 63 == 0 {
            Self::User
        } else {
            Self::Kernel
        }
    }
}

/// The frequencies of a CPU.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Clock {
    pub tsc_mhz: u64,
    pub core_mhz: u64,
}

/// What top-down analysis puts an issue slot down to, in the order of PERF_METRICS. The first four
/// make up all slots, and each of the others is a part of the one four before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Category {
    Retiring,
    BadSpeculation,
    FrontendBound,
    BackendBound,
    HeavyOperations,
    BranchMispredicts,
    FetchLatency,
    MemoryBound,
}

impl Category {
    pub const ALL: [Self; 8] = [
        Self::Retiring,
        Self::BadSpeculation,
        Self::FrontendBound,
        Self::BackendBound,
        Self::HeavyOperations,
        Self::BranchMispredicts,
        Self::FetchLatency,
        Self::MemoryBound,
    ];

    /// Its synthetic slots, in sixteenths. An instruction has four slots.
    pub fn sixteenths(self, activity: &Activity) -> u128 {
        let [all, branches, conditional, loads, stores] = [
            activity.instructions,
            activity.branches,
            activity.conditional,
            activity.loads,
            activity.stores,
        ]
        .map(u128::from);
        match self {
            Self::Retiring => 16 * all + 16 * stores,
            Self::BadSpeculation => 2 * all + 8 * branches,
            Self::FrontendBound => 8 * all + 4 * branches,
            Self::BackendBound => 38 * all - 16 * stores - 12 * branches,
            Self::HeavyOperations => 2 * all + 16 * stores,
            Self::BranchMispredicts => all + 6 * conditional,
            Self::FetchLatency => 3 * all + 4 * branches,
            Self::MemoryBound => 4 * all + 6 * loads,
        }
    }
}

/// What a counter can be connected to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Signal {
    Nothing,
    Instructions,
    Branches,
    ConditionalBranches,
    Loads,
    Stores,
    Cycles,
    /// Unhalted time at the TSC's frequency.
    RefCycles,
    /// What follows from the caches and the predictor.
    Effect(Effect),
    /// An event that the simulation lacks. All that come after it are synthetic.
    Unmodelled,
    /// One branch in 32.
    BranchMisses,
    /// Lines from the memory of the CPU's own socket: the non-temporal loads', and one for 256 loads.
    LocalReads,
    /// Lines from another socket's memory.
    RemoteReads,
    /// This many for each instruction.
    PerInstruction(u64),
    /// One for this many instructions.
    EveryNth(u64),
    Slots(Category),
    /// The slots that retire or are speculated in vain.
    Issued,
    /// What is left for the back end if each cycle has this many slots.
    BackendOfWidth(u64),
}

impl Signal {
    /// An event without a rule of its own. Its rate depends on its code, so that a wrong code
    /// gives a wrong count.
    pub fn synthetic(code: u64) -> Self {
        Self::EveryNth(2 + code % 251)
    }

    /// Whether it is the same with the simulation and without.
    pub fn is_exact(self) -> bool {
        use Signal::*;
        matches!(
            self,
            Nothing
                | Instructions
                | Branches
                | ConditionalBranches
                | Loads
                | Stores
                | Cycles
                | RefCycles
        )
    }

    /// What it takes from the simulation, while that decides the cycles.
    pub fn effect(self) -> Option<Effect> {
        match self {
            Self::Effect(effect) => Some(effect),
            Self::Cycles | Self::RefCycles => Some(Effect::cycles()),
            _ => None,
        }
    }

    pub fn total(self, activity: &Activity, clock: Clock) -> u64 {
        use Category::*;
        let sum = |categories: &[Category]| -> u128 {
            categories.iter().map(|own| own.sixteenths(activity)).sum()
        };
        match self {
            Self::Nothing | Self::Unmodelled => 0,
            Self::Effect(effect) => effect.total(activity.instructions, &activity.outcomes),
            Self::Instructions => activity.instructions,
            Self::Branches => activity.branches,
            Self::ConditionalBranches => activity.conditional,
            Self::Loads => activity.loads,
            Self::Stores => activity.stores,
            Self::Cycles => activity.cycles,
            Self::RefCycles => {
                let ticks = u128::from(activity.cycles) * u128::from(clock.tsc_mhz);
                (ticks / u128::from(clock.core_mhz)) as u64
            }
            Self::BranchMisses => activity.branches / 32,
            Self::LocalReads => activity.local_lines + activity.loads / 256,
            Self::RemoteReads => activity.remote_lines,
            Self::PerInstruction(rate) => activity.instructions.wrapping_mul(rate),
            Self::EveryNth(n) => activity.instructions / n,
            Self::Slots(category) => (sum(&[category]) / 16) as u64,
            Self::Issued => (sum(&[Retiring, BadSpeculation]) / 16) as u64,
            Self::BackendOfWidth(width) => {
                let slots = 16 * u128::from(width) * u128::from(activity.cycles);
                ((slots - sum(&[Retiring, BadSpeculation, FrontendBound])) / 16) as u64
            }
        }
    }

    /// How many plain instructions add at least `events`, if any do.
    pub fn instructions_for(self, events: u64) -> Option<u64> {
        match self {
            Self::Instructions | Self::Cycles => Some(events),
            Self::PerInstruction(rate) => Some(events.div_ceil(rate)),
            Self::EveryNth(n) => Some(events * n),
            _ => None,
        }
    }

    /// The most that one instruction can add.
    pub fn max_rate(self, clock: Clock) -> u64 {
        match self {
            Self::Cycles | Self::Slots(_) | Self::Issued => 4,
            Self::BackendOfWidth(width) => 4 * width,
            Self::RefCycles => (4 * clock.tsc_mhz).div_ceil(clock.core_mhz),
            Self::PerInstruction(rate) => rate,
            _ => 1,
        }
    }
}
