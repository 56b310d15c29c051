// SPDX-License-Identifier: GPL-2.0

//! What a CPU has executed, and the events that follow from it.
//!
//! Every event is a function of running totals, so rounding never accumulates.

use std::ops::AddAssign;

/// Counts taken from the instruction stream.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Activity {
    /// All instructions.
    pub instructions: u64,
    /// Jumps, calls and returns, taken or not.
    pub branches: u64,
    /// Instructions that read memory.
    pub loads: u64,
    /// Instructions that write memory.
    pub stores: u64,
}

impl Activity {
    /// One cycle for each instruction, and one more each if it branches, loads or stores.
    pub fn cycles(&self) -> u64 {
        self.instructions + self.branches + self.loads + self.stores
    }
}

impl AddAssign for Activity {
    fn add_assign(&mut self, more: Self) {
        self.instructions += more.instructions;
        self.branches += more.branches;
        self.loads += more.loads;
        self.stores += more.stores;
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

/// What a counter can be connected to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Signal {
    Nothing,
    Instructions,
    Branches,
    Loads,
    Stores,
    Cycles,
    /// Unhalted time at the TSC's frequency.
    RefCycles,
    /// One branch in 32.
    BranchMisses,
    /// This many for each instruction.
    PerInstruction(u64),
    /// One for this many instructions.
    EveryNth(u64),
}

impl Signal {
    /// An event without a rule of its own. Its rate depends on its code, so that a wrong code
    /// gives a wrong count.
    pub fn synthetic(code: u64) -> Self {
        Self::EveryNth(2 + code % 251)
    }

    pub fn total(self, activity: &Activity, clock: Clock) -> u64 {
        match self {
            Self::Nothing => 0,
            Self::Instructions => activity.instructions,
            Self::Branches => activity.branches,
            Self::Loads => activity.loads,
            Self::Stores => activity.stores,
            Self::Cycles => activity.cycles(),
            Self::RefCycles => {
                let ticks = u128::from(activity.cycles()) * u128::from(clock.tsc_mhz);
                (ticks / u128::from(clock.core_mhz)) as u64
            }
            Self::BranchMisses => activity.branches / 32,
            Self::PerInstruction(rate) => activity.instructions.wrapping_mul(rate),
            Self::EveryNth(n) => activity.instructions / n,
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
            Self::Cycles => 4,
            Self::RefCycles => (4 * clock.tsc_mhz).div_ceil(clock.core_mhz),
            Self::PerInstruction(rate) => rate,
            _ => 1,
        }
    }
}
