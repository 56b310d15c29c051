// SPDX-License-Identifier: GPL-2.0

//! What a vendor supplies of its branch records.

use super::filter::Selection;
use crate::counter::CounterMask;
use crate::cpu::hw::{refusal::Refusal, registers::Registers};
use crate::sys::{
    local::Local,
    perf::{Branch, BranchRequest, MAX_BRANCHES},
};
use kernel::prelude::*;

/// The width of one counter in a branch's record.
pub(in crate::cpu) const COUNT_BITS: u32 = 2;

/// Branches as the registers hold them, newest first: the source, the target and the information.
#[derive(Default, Zeroable)]
pub(in crate::cpu) struct RawStack {
    length: Local<u8>,
    /// The number of the registers that held the newest, or all ones where that means nothing.
    pub(in crate::cpu) top: Local<u64>,
    entries: [[Local<u64>; 3]; MAX_BRANCHES],
}

impl RawStack {
    /// Takes the entries that `entry` gives for the ages from 0 on, until there is none.
    #[inline(always)]
    pub(in crate::cpu::hw) fn fill(
        &self,
        depth: u32,
        mut entry: impl FnMut(u32) -> Option<[u64; 3]>,
    ) {
        let mut length = 0u8;
        for (age, [from, to, info]) in (0..depth).zip(&self.entries) {
            let Some(words) = entry(age) else { break };
            from.set(words[0]);
            to.set(words[1]);
            info.set(words[2]);
            length = length.wrapping_add(1);
        }
        self.length.set(length);
    }

    /// Leaves out each entry whose next older one passes `test`.
    pub(in crate::cpu::hw) fn drop_each_after(&self, test: impl Fn(u64) -> bool) {
        let (words, mut kept) = (self.words(), self.entries.iter());
        let (mut entries, mut length) = (words.chunks_exact(3).peekable(), 0u8);
        while let Some(entry) = entries.next() {
            if !entries.peek().is_some_and(|older| test(older[0].get())) {
                let places = kept.next().into_iter().flatten();
                places
                    .zip(entry)
                    .for_each(|(place, word)| place.set(word.get()));
                length = length.wrapping_add(1);
            }
        }
        self.length.set(length);
    }

    /// Three for each branch.
    pub(in crate::cpu) fn words(&self) -> &[Local<u64>] {
        let entries = self.entries.get(..self.length.get().into());
        entries.unwrap_or(&[]).as_flattened()
    }
}

/// What keeps the NMI handler's own branches out of the records.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::cpu) enum Freezing {
    /// The interrupt sets a status bit, which holds them until it is acknowledged.
    ByStatus,
    /// The interrupt turns them off.
    ByStopping,
    /// Nothing, so the handler must turn them off.
    Absent,
}

/// One vendor's branch records. Every method that takes registers may be called from an NMI.
pub(in crate::cpu) trait Lbr: Send + Sync {
    /// Whether a conditional jump can be recorded at the instruction that it is fused with.
    const FUSES: bool;

    /// Whether any can have [`Self::counters`].
    const CAN_COUNT: bool = false;

    /// Whether their registers work, which a hypervisor can deny although it has announced them.
    fn pass_a_trial(&self, cpu: &impl Registers) -> bool;

    /// How many branches they hold.
    fn depth(&self) -> u32;

    fn freezing(&self) -> Freezing;

    fn has_call_stack(&self) -> bool;

    /// Whether they cannot record while Intel PT traces.
    fn exclude_tracing(&self) -> bool {
        false
    }

    /// The counters whose events they can count between two branches. These are among the first four.
    fn counters(&self) -> CounterMask {
        CounterMask::EMPTY
    }

    /// Those counts in an entry, by the counters' numbers.
    fn counts(&self, _entry: [u64; 3]) -> u8 {
        0
    }

    /// Refuses what the hardware cannot tell.
    fn check(&self, request: BranchRequest) -> Result<(), Refusal>;

    /// Has [`Self::start`] record these branches.
    fn select(&self, cpu: &impl Registers, selection: Selection);

    /// Starts them, to be frozen by each interrupt unless they are a call stack. A freeze would miss
    /// calls and returns, and the stack would be wrong from then on.
    fn start(&self, cpu: &impl Registers, selection: Selection);

    fn stop(&self, cpu: &impl Registers);

    /// Whether they are started, be they frozen or not.
    fn is_on(&self, cpu: &impl Registers) -> bool;

    /// Leaves no branch to be read.
    fn clear(&self, cpu: &impl Registers);

    /// As [`RawStack::top`].
    fn top(&self, cpu: &impl Registers) -> u64;

    fn read(&self, cpu: &impl Registers, selection: Selection, into: &RawStack);

    /// Undoes [`Self::read`], for a call stack.
    fn restore(&self, _cpu: &impl Registers, _selection: Selection, _from: &RawStack) {}

    /// Whether the registers still have what has been read of them. A deep sleep clears them.
    fn still_has(&self, _cpu: &impl Registers, _stack: &RawStack) -> bool {
        false
    }

    /// What decodes an entry, and gives `None` for one that is not a whole branch. Unless the hardware
    /// `has_info`, the third word may be another task's.
    fn decoder(&self, has_info: bool) -> impl Fn([u64; 3]) -> Option<Branch>;
}
