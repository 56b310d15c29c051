// SPDX-License-Identifier: GPL-2.0

//! Branch stacks, as perf takes them.

use crate::sys::{bindings, compat::bitfield};
use core::{
    iter::zip,
    mem::{offset_of, MaybeUninit},
    ptr,
};
use kernel::static_assert;

/// No CPU records more.
pub(crate) const MAX_BRANCHES: usize = 32;

/// What a branch is.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub(crate) enum BranchType {
    Unknown = bindings::PERF_BR_UNKNOWN as u8,
    Conditional = bindings::PERF_BR_COND as u8,
    Jump = bindings::PERF_BR_UNCOND as u8,
    IndirectJump = bindings::PERF_BR_IND as u8,
    Call = bindings::PERF_BR_CALL as u8,
    IndirectCall = bindings::PERF_BR_IND_CALL as u8,
    Return = bindings::PERF_BR_RET as u8,
    Syscall = bindings::PERF_BR_SYSCALL as u8,
    Sysret = bindings::PERF_BR_SYSRET as u8,
    InterruptReturn = bindings::PERF_BR_ERET as u8,
    Interrupt = bindings::PERF_BR_IRQ as u8,
}

bitfield! {
    /// The bit fields of `struct perf_branch_entry`.
    pub(crate) struct BranchFlags(u64) {
        /// Not perf's, but for [`BranchStack::move_counts`].
        63:56 counts => u8;
        /// It was on the path that the program took.
        25:25 correct_path => bool;
        /// It ran speculatively.
        24:24 speculative => bool;
        /// A [`BranchType`].
        23:20 branch_type;
        /// Since the branch before it.
        19:4 cycles => u16;
        /// It is the abort of a transaction.
        3:3 abort => bool;
        2:2 in_tx => bool;
        1:1 predicted => bool;
        0:0 mispredicted => bool;
    }
}

impl BranchFlags {
    /// Those of a branch that the hardware has, or has not, `mispredicted`.
    pub(crate) fn of_prediction(mispredicted: bool) -> Self {
        Self::from_raw(2 - u64::from(mispredicted))
    }

    /// For flags that have no type yet.
    pub(crate) fn with_type(self, branch_type: BranchType) -> Self {
        Self::from_raw(
            self.into_raw() | ((branch_type as u64) << Self::BRANCH_TYPE_MASK.trailing_zeros()),
        )
    }
}

/// A branch that has been taken.
#[derive(Clone, Copy)]
pub(crate) struct Branch {
    /// The address of its instruction.
    pub(crate) from: u64,
    /// Its target.
    pub(crate) to: u64,
    /// All else that is known of it.
    pub(crate) flags: BranchFlags,
}

/// A `struct perf_branch_stack` with room for its entries.
///
/// # Invariants
///
/// The first `length` of `entries` are initialized, and if it `has_counts`, as many of `counts`.
#[repr(C)]
pub(crate) struct BranchStack {
    length: u64,
    hardware_index: u64,
    entries: [MaybeUninit<[u64; 3]>; MAX_BRANCHES],
    counts: [MaybeUninit<u64>; MAX_BRANCHES],
    has_counts: bool,
}

static_assert!(offset_of!(BranchStack, entries) == size_of::<bindings::perf_branch_stack>());
static_assert!(size_of::<[u64; 3]>() == size_of::<bindings::perf_branch_entry>());

impl BranchStack {
    /// An empty stack. Its newest branch is in register `hardware_index`, if that is not all ones.
    #[inline(always)]
    pub(crate) fn new(hardware_index: u64) -> Self {
        Self {
            length: 0,
            hardware_index,
            entries: [MaybeUninit::uninit(); MAX_BRANCHES],
            counts: [MaybeUninit::uninit(); MAX_BRANCHES],
            has_counts: false,
        }
    }

    /// The stack, and its counts or null.
    #[inline(always)]
    pub(super) fn as_raw(&mut self) -> (*mut bindings::perf_branch_stack, *mut u64) {
        let (has_counts, this) = (self.has_counts, ptr::from_mut(self));
        let counts = this.wrapping_byte_add(offset_of!(Self, counts)).cast();
        (
            this.cast(),
            if has_counts { counts } else { ptr::null_mut() },
        )
    }

    /// Takes as many `branches` as there is room for, newest first.
    #[inline(always)]
    pub(crate) fn fill(&mut self, branches: impl Iterator<Item = Branch>) {
        let mut places = self.entries.iter_mut();
        for branch in branches {
            let Some(place) = places.next() else { break };
            place.write([branch.from, branch.to, branch.flags.into_raw()]);
        }
        // INVARIANT: All but those that are left have been written.
        (self.length, self.has_counts) = (MAX_BRANCHES.wrapping_sub(places.len()) as u64, false);
    }

    /// Turns the [`BranchFlags::counts`] of each branch into what perf shows after the stack.
    pub(crate) fn move_counts(&mut self, arrange: impl Fn(u8) -> u64) {
        for (entry, count) in zip(&mut self.entries, &mut self.counts).take(self.length as usize) {
            // SAFETY: By the invariant it is initialized.
            let [.., flags] = unsafe { entry.assume_init_mut() };
            count.write(arrange(BranchFlags::from_raw(*flags).counts()));
            *flags &= !BranchFlags::COUNTS_MASK;
        }
        // INVARIANT: They have just been written.
        self.has_counts = true;
    }
}

bitfield! {
    /// `branch_sample_type`: which branches an event wants, and what of them.
    pub(crate) struct BranchRequest(u64) {
        /// Events that are counted between the branches.
        19:19 counters => bool;
        17:17 hardware_index => bool;
        16:16 type_save => bool;
        15:15 no_cycles => bool;
        14:14 no_flags => bool;
        13:13 call => bool;
        12:12 indirect_jump => bool;
        11:11 call_stack => bool;
        10:10 conditional => bool;
        9:9 no_tx => bool;
        8:8 in_tx => bool;
        7:7 abort => bool;
        6:6 indirect_call => bool;
        5:5 any_return => bool;
        4:4 any_call => bool;
        3:3 any => bool;
        2:2 hypervisor => bool;
        /// perf has checked that the user may see these.
        1:1 kernel => bool;
        0:0 user => bool;
    }
}

impl BranchRequest {
    /// Whether it asks only that the event be counted between another's branches.
    pub(crate) fn only_counts(self) -> bool {
        self.with_user(false)
            .with_kernel(false)
            .with_hypervisor(false)
            .into_raw()
            == Self::COUNTERS_MASK
    }
}

static_assert!(BranchRequest::COUNTERS_MASK == bindings::PERF_SAMPLE_BRANCH_COUNTERS as u64);
