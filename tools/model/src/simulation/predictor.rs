// SPDX-License-Identifier: GPL-2.0

//! A branch predictor. For a direction it chooses between a branch's habit and its history, for a
//! target it goes by the history, and for a return by a stack of calls.

const ENTRIES: usize = 1 << 16;
/// How many bits of the history count.
const DIRECTION_HISTORY: u32 = 16;
const TARGET_HISTORY: u32 = 12;
const CALLS: usize = 32;

/// Two bits, of which the upper is the answer.
#[derive(Clone, Copy)]
struct Counter(u8);

impl Counter {
    fn says_yes(self) -> bool {
        self.0 >= 2
    }

    fn learn(&mut self, yes: bool) {
        self.0 = if yes {
            (self.0 + 1).min(3)
        } else {
            self.0.saturating_sub(1)
        };
    }
}

/// Each method takes a number that stands for the branch, and returns whether it has guessed wrong.
pub(super) struct Predictor {
    history: u64,
    by_habit: Vec<Counter>,
    by_history: Vec<Counter>,
    trusts_history: Vec<Counter>,
    targets: Vec<u32>,
    calls: [u16; CALLS],
    depth: usize,
}

fn hash(number: u64) -> usize {
    (number.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - ENTRIES.ilog2())) as usize
}

impl Predictor {
    pub fn new() -> Self {
        let counters = || vec![Counter(1); ENTRIES];
        Self {
            history: 0,
            by_habit: counters(),
            by_history: counters(),
            trusts_history: counters(),
            targets: vec![0; ENTRIES],
            calls: [0; CALLS],
            depth: 0,
        }
    }

    fn with_history(&self, branch: u64, bits: u32) -> usize {
        hash(branch) ^ (self.history % (1 << bits)) as usize
    }

    pub fn direction(&mut self, branch: u64, is_taken: bool) -> bool {
        let (own, in_context) = (hash(branch), self.with_history(branch, DIRECTION_HISTORY));
        let [habit, history] =
            [self.by_habit[own], self.by_history[in_context]].map(Counter::says_yes);
        let guess = if self.trusts_history[own].says_yes() {
            history
        } else {
            habit
        };
        if habit != history {
            self.trusts_history[own].learn(history == is_taken);
        }
        self.by_habit[own].learn(is_taken);
        self.by_history[in_context].learn(is_taken);
        self.history = (self.history << 1) | u64::from(is_taken);
        guess != is_taken
    }

    /// A branch that has only ever had one target is right whatever the history is.
    pub fn target(&mut self, branch: u64, target: u64) -> bool {
        const SEVERAL: u32 = u32::MAX;
        let (own, in_context) = (hash(!branch), self.with_history(branch, TARGET_HISTORY));
        let first = self.targets[own];
        let guess = match first {
            SEVERAL => std::mem::replace(&mut self.targets[in_context], target as u32),
            _ => first,
        };
        self.targets[own] = if [0, target as u32].contains(&first) {
            target as u32
        } else {
            SEVERAL
        };
        self.history = (self.history << 3) ^ (hash(target) % 8) as u64;
        guess != target as u32
    }

    /// A call that is to return to this offset in its page.
    pub fn call(&mut self, offset: u16) {
        self.depth = (self.depth + 1) % CALLS;
        self.calls[self.depth] = offset;
    }

    pub fn return_to(&mut self, offset: u16) -> bool {
        let guess = self.calls[self.depth];
        self.depth = (self.depth + CALLS - 1) % CALLS;
        guess != offset
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Of 10,000 rounds of a loop, after as many to learn from.
    fn misses(mut is_wrong: impl FnMut(&mut Predictor, u64) -> bool) -> usize {
        let mut predictor = Predictor::new();
        let mut round = |n| {
            usize::from(is_wrong(&mut predictor, n)) + usize::from(predictor.direction(0x40, true))
        };
        (0..20_000)
            .map(|n| round(n) * usize::from(n >= 10_000))
            .sum()
    }

    #[test]
    fn a_pattern_is_learnt_and_chance_is_not() {
        let mut random = fastrand::Rng::with_seed(1);
        assert_eq!(misses(|own, n| own.direction(0x10, n % 5 == 0)), 0);
        assert_eq!(misses(|own, n| own.target(0x10, 0x100 + n % 3)), 0);
        let half = 4500..5500;
        assert!(half.contains(&misses(|own, _| own.direction(0x10, random.bool()))));
        assert!(half.contains(&misses(|own, _| own.target(0x10, random.u64(1..=2)))));
    }

    #[test]
    fn returns_are_right_as_deep_as_the_stack_is() {
        let mut predictor = Predictor::new();
        (1..=40).for_each(|offset| predictor.call(offset));
        let wrong = (1..=40).rev().filter(|&offset| predictor.return_to(offset));
        assert_eq!(Vec::from_iter(wrong), [8, 7, 6, 5, 4, 3, 2, 1]);
    }
}
