// SPDX-License-Identifier: GPL-2.0

//! Which branches an event gets. The hardware selects roughly, and the driver decides the rest.

use super::classify;
use crate::cpu::hw::refusal::Refusal;
use crate::sys::{
    compat::bitfield,
    perf::{Branch, BranchRequest, BranchType, BranchType::*},
    x86::{is_kernel_address, KERNEL_BITS},
};

bitfield! {
    /// What the hardware is to record. Intel's ring and AMD have the low nine bits too, inverted.
    pub(in crate::cpu) struct Selection(u32) {
        /// The flags and cycles of each branch are wanted too.
        10:10 info => bool;
        /// A return takes the newest call out, and is not recorded.
        9:9 call_stack => bool;
        /// Interrupts, system calls and the returns from them.
        8:8 far => bool;
        7:7 jump => bool;
        6:6 indirect_jump => bool;
        5:5 near_return => bool;
        4:4 indirect_call => bool;
        3:3 call => bool;
        2:2 conditional => bool;
        1:1 user => bool;
        0:0 kernel => bool;
    }
}

impl Selection {
    /// The select register of Intel's ring, and AMD's.
    pub(in crate::cpu::hw) fn as_suppressors(self) -> u64 {
        const INVERTED: u32 = Selection::CALL_STACK_MASK - 1;
        ((self.into_raw() & !Self::INFO_MASK) ^ INVERTED).into()
    }
}

/// The bit of a selection that lets a type of branch in.
fn selected_by(branch_type: BranchType) -> u32 {
    match branch_type {
        Conditional => Selection::CONDITIONAL_MASK,
        Jump => Selection::JUMP_MASK,
        IndirectJump => Selection::INDIRECT_JUMP_MASK,
        Call => Selection::CALL_MASK,
        IndirectCall => Selection::INDIRECT_CALL_MASK,
        Return => Selection::NEAR_RETURN_MASK,
        Unknown | Syscall | Sysret | InterruptReturn | Interrupt => Selection::FAR_MASK,
    }
}

#[derive(Clone, Copy)]
pub(in crate::cpu) struct Filter {
    pub(in crate::cpu) selection: Selection,
    request: BranchRequest,
    /// A bit for each [`BranchType`] that is wanted.
    types: u32,
    /// Whether a branch of which the hardware has not told the type must be decoded.
    needs_type: bool,
    /// Whether any branch must be looked at for more than its addresses.
    is_picky: bool,
}

impl Filter {
    /// If the hardware `fuses`, a conditional jump's address can be that of the instruction before it.
    pub(in crate::cpu) fn new(request: BranchRequest, fuses: bool) -> Result<Self, Refusal> {
        let groups: [(bool, &[BranchType]); 7] = [
            (
                request.any_call(),
                &[Call, IndirectCall, Syscall, Interrupt],
            ),
            (request.any_return(), &[Return, Sysret, InterruptReturn]),
            (request.indirect_call(), &[IndirectCall]),
            (request.conditional(), &[Conditional]),
            (request.indirect_jump(), &[IndirectJump]),
            (request.call(), &[Call]),
            (request.call_stack(), &[Call, IndirectCall, Return]),
        ];
        let named =
            groups.iter().filter(|(wanted, _)| *wanted).count() + usize::from(request.abort());
        let by_transaction = request.in_tx() || request.no_tx();
        if request.call_stack() && (named > 1 || request.any() || by_transaction) {
            return Err(Refusal::FilteredCallStack);
        }
        let (mut types, mut selected) = (0, u32::from(request.abort()) * Selection::FAR_MASK);
        for &branch_type in groups
            .iter()
            .filter(|(wanted, _)| *wanted)
            .flat_map(|(_, group)| *group)
        {
            (types, selected) = (
                types | (1 << branch_type as u8),
                selected | selected_by(branch_type),
            );
        }
        if request.any() || named == 0 {
            (types, selected) = (
                u32::MAX,
                Selection::CALL_STACK_MASK - Selection::CONDITIONAL_MASK,
            );
        }
        let selection = Selection::from_raw(selected)
            .with_user(request.user())
            .with_kernel(request.kernel())
            .with_call_stack(request.call_stack())
            .with_info(
                by_transaction
                    || request.abort()
                    || request.counters()
                    || !(request.no_flags() && request.no_cycles()),
            );
        // A far branch that stays in user mode is an abort, or too rare to matter.
        let splits_far =
            types != u32::MAX && selection.far() && (request.kernel() || request.abort());
        let needs_type = splits_far || request.type_save();
        Ok(Self {
            selection,
            request,
            types,
            needs_type,
            is_picky: needs_type || by_transaction || (fuses && selection.conditional()),
        })
    }

    /// Whether its records have the counts between branches, and keep them.
    pub(in crate::cpu) fn can_have_counts(&self) -> bool {
        self.selection.info() && !self.selection.call_stack()
    }

    /// Whether samples tell which registers the newest branch was in.
    pub(in crate::cpu) fn wants_index(&self) -> bool {
        self.request.hardware_index()
    }

    /// What tells whether the event may see a branch at all. The hardware goes by the target alone, and so
    /// records where the kernel returns from.
    #[inline(always)]
    pub(in crate::cpu) fn by_mode(&self) -> impl Fn(&Branch) -> bool {
        let (kernel, user) = (self.selection.kernel(), self.selection.user());
        let forbidden = if kernel { 0 } else { KERNEL_BITS };
        let lowest_target = if user || !kernel { 0 } else { !KERNEL_BITS + 1 };
        move |branch| (branch.from | branch.to) & forbidden == 0 && branch.to >= lowest_target
    }

    /// Whether those branches must also be [looked at closer](Self::look_closer).
    pub(in crate::cpu) fn is_picky(&self) -> bool {
        self.is_picky
    }

    /// The branch as the event is to see it, if at all. `code` gives the bytes at an address.
    #[inline(always)]
    pub(in crate::cpu) fn look_closer(
        &self,
        mut branch: Branch,
        fuses: bool,
        code: impl FnOnce(u64) -> [u8; 16],
    ) -> Option<Branch> {
        let (request, flags) = (self.request, branch.flags);
        if request.in_tx() != request.no_tx() && flags.in_tx() != request.in_tx() {
            return None;
        }
        if flags.abort() {
            return (request.abort() || self.types == u32::MAX).then_some(branch);
        }
        let mut branch_type = flags.branch_type().get() as u8;
        if branch_type == Unknown as u8 && (self.needs_type || fuses) {
            let bytes = code(branch.from);
            let enters_kernel = !is_kernel_address(branch.from) && is_kernel_address(branch.to);
            let found = match classify::branch_type(&bytes) {
                Some(Syscall) => Syscall,
                // Whatever is there has yet to run.
                _ if enters_kernel => Interrupt,
                Some(found) => found,
                None => match classify::fused_length(&bytes).filter(|_| fuses) {
                    Some(length) => {
                        branch.from = branch.from.wrapping_add(length as u64);
                        Conditional
                    }
                    None if is_kernel_address(branch.to) && bytes != [0; 16] => Interrupt,
                    None => Unknown,
                },
            };
            branch_type = found as u8;
            if request.type_save() {
                branch.flags = flags.with_type(found);
            }
        }
        // One that cannot be decoded has at least passed the hardware's selection.
        (branch_type == Unknown as u8 || self.types.wrapping_shr(branch_type.into()) & 1 != 0)
            .then_some(branch)
    }
}

#[kernel::prelude::kunit_tests(rpmu_branch_filter)]
mod tests {
    use super::*;
    use crate::sys::perf::BranchFlags;
    use kernel::error::Result;

    const KERNEL: u64 = 0xffff_ffff_8100_0000;
    const NOTHING: BranchRequest = BranchRequest::from_raw(0);

    fn passes(filter: &Filter, (from, to): (u64, u64), flags: u64, code: [u8; 2]) -> bool {
        let (flags, mut bytes) = (BranchFlags::from_raw(flags), [0x90; 16]);
        bytes[..2].copy_from_slice(&code);
        let branch = Branch { from, to, flags };
        filter.by_mode()(&branch)
            && (!filter.is_picky() || filter.look_closer(branch, false, |_| bytes).is_some())
    }

    #[test]
    fn a_user_sees_neither_end_of_a_branch_of_the_kernel() -> Result {
        let filter = Filter::new(NOTHING.with_user(true).with_any(true), false)?;
        let ends = [(1, 2), (KERNEL, 2), (1, KERNEL), (KERNEL, KERNEL)];
        assert_eq!(
            ends.map(|ends| passes(&filter, ends, 0, [0xc3, 0])),
            [true, false, false, false]
        );
        Ok(())
    }

    #[test]
    fn far_branches_are_calls_or_returns_by_their_instruction() -> Result {
        let both = NOTHING.with_user(true).with_kernel(true);
        let far = [
            ((1, KERNEL), [0x0f, 0x05]),
            ((1, KERNEL), [0xc3, 0]),
            ((KERNEL, KERNEL), [0x90, 0]),
            ((KERNEL, 1), [0x48, 0xcf]),
        ];
        for (request, calls) in [
            (both.with_any_call(true), true),
            (both.with_any_return(true), false),
        ] {
            let filter = Filter::new(request, false)?;
            assert_eq!(
                far.map(|(ends, code)| passes(&filter, ends, 0, code)),
                [calls, calls, calls, !calls]
            );
        }
        Ok(())
    }

    #[test]
    fn the_filters_for_transactions_go_by_a_branchs_flags() -> Result {
        let user = NOTHING.with_user(true);
        let flags = [0, BranchFlags::IN_TX_MASK, BranchFlags::ABORT_MASK];
        for (request, expected) in [
            (user.with_in_tx(true), [false, true, false]),
            (user.with_no_tx(true), [true, false, true]),
            (user.with_abort(true), [false, false, true]),
        ] {
            let filter = Filter::new(request, false)?;
            assert_eq!(
                flags.map(|flags| passes(&filter, (1, 2), flags, [0xc3, 0])),
                expected
            );
        }
        Ok(())
    }
}
