// SPDX-License-Identifier: GPL-2.0

//! The events that follow from the simulation. Each is a weighted sum of instructions and outcomes.
//!
//! The core runs three instructions in a cycle, each of them one operation, and stands still for a
//! miss or a mispredicted branch. So its cycles are the sum of those three, and top-down's shares add up.

use crate::outcomes::{stall, Guess, Outcomes, Request, Source, LATENCIES, RECOVERY};
use std::ops::BitOr;

/// Sets of [`Source`]s.
pub mod from {
    use super::Source;

    pub const L1: u8 = 1 << Source::L1 as u8;
    pub const L2: u8 = 1 << Source::L2 as u8;
    pub const L3: u8 = 1 << Source::L3 as u8;
    pub const PEER: u8 = 1 << Source::Peer as u8;
    pub const MEMORY: u8 = 1 << Source::Memory as u8;
    pub const REMOTE_PEER: u8 = 1 << Source::RemotePeer as u8;
    pub const REMOTE_MEMORY: u8 = 1 << Source::RemoteMemory as u8;

    pub const L3_HIT: u8 = L3 | PEER;
    pub const L3_MISS: u8 = MEMORY | REMOTE_PEER | REMOTE_MEMORY;
    pub const L2_MISS: u8 = L3_HIT | L3_MISS;
    pub const L1_MISS: u8 = L2 | L2_MISS;
    pub const ANY: u8 = L1 | L1_MISS;
}

const INSTRUCTIONS_PER_CYCLE: u32 = 3;

/// An instruction's weight is in so many parts, so that a slot of any core is a whole number of them.
const PARTS: u32 = 360;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Effect {
    /// In [`PARTS`].
    instruction: u32,
    /// The sources that count, by [`Request`].
    sources: [u8; 4],
    /// The [`Guess`]es that count when they are wrong.
    guesses: u8,
    /// What each cycle counts that those cost. With 0, each of them counts once.
    per_cycle: u8,
}

impl Effect {
    /// What the model knows never to happen.
    pub const NEVER: Self = Self::of_instruction(0);
    pub const OPERATIONS: Self = Self::of_instruction(PARTS);
    /// The cycles in which the core does not stand still.
    pub const WORKING: Self = Self::of_instruction(PARTS / INSTRUCTIONS_PER_CYCLE);

    const fn of_instruction(instruction: u32) -> Self {
        Self {
            instruction,
            sources: [0; 4],
            guesses: 0,
            per_cycle: 0,
        }
    }

    pub fn served(request: Request, sources: u8) -> Self {
        let mut effect = Self::NEVER;
        effect.sources[request as usize] = sources;
        effect
    }

    pub fn loads(sources: u8) -> Self {
        Self::served(Request::Load, sources)
    }

    pub fn stores(sources: u8) -> Self {
        Self::served(Request::Store, sources)
    }

    pub fn fetches(sources: u8) -> Self {
        Self::served(Request::Fetch, sources)
    }

    pub fn prefetches(sources: u8) -> Self {
        Self::served(Request::Prefetch, sources)
    }

    /// Loads and stores.
    pub fn data(sources: u8) -> Self {
        Self::loads(sources) | Self::stores(sources)
    }

    /// Requests of all kinds.
    pub fn requests(sources: u8) -> Self {
        Self::data(sources) | Self::fetches(sources) | Self::prefetches(sources)
    }

    /// The sources that take more than so many `cycles`.
    pub fn slower_than(cycles: u64) -> u8 {
        let slow = (0..).zip(LATENCIES).filter(|&(_, own)| own > cycles);
        slow.map(|(source, _)| 1 << source).sum()
    }

    pub fn wrong(guess: Guess) -> Self {
        Self {
            guesses: 1 << guess as u8,
            ..Self::NEVER
        }
    }

    pub fn mispredicts() -> Self {
        Self::wrong(Guess::Direction) | Self::wrong(Guess::Target) | Self::wrong(Guess::Return)
    }

    /// The cycles that these misses cost, in place of their number.
    pub fn stalls(self) -> Self {
        Self {
            per_cycle: 1,
            ..self
        }
    }

    pub fn cycles() -> Self {
        Self::WORKING | (Self::requests(from::L1_MISS) | Self::mispredicts()).stalls()
    }

    /// The share of the working cycles for which a core of so many slots has no operations.
    pub fn core_bound(width: u8) -> Self {
        Self::of_instruction(Self::WORKING.instruction - PARTS / u32::from(width))
    }

    /// The cycles that the back end is to blame for.
    pub fn backend_bound(width: u8) -> Self {
        Self::core_bound(width) | Self::data(from::L1_MISS).stalls()
    }

    /// The working cycles that `self` leaves.
    pub fn other_work(self) -> Self {
        Self::of_instruction(Self::WORKING.instruction - self.instruction)
    }

    /// Makes cycles into slots, for one.
    pub fn times(self, factor: u8) -> Self {
        Self {
            instruction: self.instruction * u32::from(factor),
            per_cycle: self.per_cycle * factor,
            ..self
        }
    }

    fn of_outcomes(self, outcomes: &Outcomes) -> u64 {
        let weight = |cycles: u64| match self.per_cycle {
            0 => 1,
            factor => cycles * u64::from(factor),
        };
        let among = |set: u8| (0..8).filter(move |bit| (set >> bit) & 1 != 0);
        let served = (0..).zip(self.sources).flat_map(|(request, sources)| {
            among(sources).map(move |source| {
                outcomes.served[request][source] * weight(stall(request, source))
            })
        });
        let wrong =
            among(self.guesses).map(|guess| outcomes.mispredicted[guess] * weight(RECOVERY));
        served.chain(wrong).sum()
    }

    pub fn total(self, instructions: u64, outcomes: &Outcomes) -> u64 {
        let plain = u128::from(instructions) * u128::from(self.instruction) / u128::from(PARTS);
        (plain as u64).wrapping_add(self.of_outcomes(outcomes))
    }

    pub fn is_caused_by(self, outcomes: &Outcomes) -> bool {
        self.of_outcomes(outcomes) != 0
    }

    pub fn needs_simulation(self) -> bool {
        self.sources != [0; 4] || self.guesses != 0
    }

    /// The most that an instruction adds without a miss, in [`PARTS`].
    fn plain_rate(self) -> u32 {
        let hits = self.sources.iter().filter(|&&own| own & from::L1 != 0);
        self.instruction + PARTS * hits.count() as u32
    }

    /// Whether only a miss or a mispredicted branch makes it count.
    pub fn is_rare(self) -> bool {
        self.plain_rate() == 0
    }

    /// How many instructions, and how many cycles of stalls, add up to no more than `events`.
    pub fn room(self, events: u64) -> [u64; 2] {
        let instructions =
            (events * u64::from(PARTS)).checked_div(2 * u64::from(self.plain_rate()));
        let stalls = self
            .needs_simulation()
            .then(|| events / (2 * u64::from(self.per_cycle.max(1))));
        [instructions.map(|own| own.max(1)), stalls].map(|own| own.unwrap_or(u64::MAX))
    }
}

/// The two must weigh their outcomes alike, if both have any.
impl BitOr for Effect {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self {
            instruction: self.instruction + other.instruction,
            sources: std::array::from_fn(|n| self.sources[n] | other.sources[n]),
            guesses: self.guesses | other.guesses,
            per_cycle: self.per_cycle.max(other.per_cycle),
        }
    }
}

/// The union of the parts whose bits a unit mask has.
pub(crate) fn by_bits<T: BitOr<Output = T> + Copy + Default>(mask: u8, parts: &[T]) -> T {
    let chosen = (0..).zip(parts).filter(|(bit, _)| (mask >> bit) & 1 != 0);
    chosen.fold(T::default(), |all, (_, &part)| all | part)
}
