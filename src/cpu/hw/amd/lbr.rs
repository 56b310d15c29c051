// SPDX-License-Identifier: GPL-2.0

//! LbrExtV2, the branch records of Zen 4 and later.

use super::regs::*;
use crate::cpu::hw::{
    lbr::{Freezing, Lbr, RawStack, Selection},
    refusal::Refusal,
    registers::{Registers, DEBUG_CONTROL, FREEZE_LBRS_ON_PMI},
};
use crate::sys::perf::{Branch, BranchFlags, BranchRequest};

pub(in crate::cpu) struct AmdLbr {
    depth: u32,
    freezes: bool,
}

impl AmdLbr {
    pub(super) fn new(features: PerfMonFeatures, sizes: PerfMonSizes) -> Option<Self> {
        let depth = sizes.lbr_stack_size().get().min(MAX_LBR_DEPTH);
        (features.lbr_stack() && depth != 0).then_some(Self {
            depth,
            freezes: features.lbr_and_pmc_freeze(),
        })
    }
}

/// An address has 58 bits.
fn address(word: u64) -> u64 {
    ((word << 6) as i64 >> 6) as u64
}

impl Lbr for AmdLbr {
    const FUSES: bool = true;

    fn depth(&self) -> u32 {
        self.depth
    }

    fn freezing(&self) -> Freezing {
        match self.freezes {
            true => Freezing::ByStatus,
            false => Freezing::Absent,
        }
    }

    fn has_call_stack(&self) -> bool {
        false
    }

    fn check(&self, request: BranchRequest) -> Result<(), Refusal> {
        match request.abort() || request.in_tx() || request.no_tx() {
            true => Err(Refusal::BranchFilter),
            false => Ok(()),
        }
    }

    fn select(&self, cpu: &impl Registers, selection: Selection) {
        cpu.wrmsr(LBR_SELECT, selection.as_suppressors());
        if self.freezes {
            cpu.set_shared(DEBUG_CONTROL, FREEZE_LBRS_ON_PMI);
        }
    }

    fn start(&self, cpu: &impl Registers, _selection: Selection) {
        cpu.set_shared(DEBUG_EXTENSIONS, u64::MAX);
    }

    #[inline(always)]
    fn stop(&self, cpu: &impl Registers) {
        cpu.set_shared(DEBUG_EXTENSIONS, 0);
    }

    /// An entry is valid only by the bits of its target.
    fn clear(&self, cpu: &impl Registers) {
        (0..self.depth).for_each(|age| cpu.wrmsr(LBR_TO.at(age), 0));
    }

    fn top(&self, _cpu: &impl Registers) -> u64 {
        0
    }

    /// There can be valid entries after one that is not.
    fn read(&self, cpu: &impl Registers, _selection: Selection, into: &RawStack) {
        into.fill(self.depth, |age| {
            Some(match cpu.rdmsr(LBR_TO.at(age)) {
                0 => [u64::MAX, 0, 0],
                to => [cpu.rdmsr(LBR_FROM.at(age)), to, 0],
            })
        });
    }

    #[inline(always)]
    fn decode(&self, [from, to, _]: [u64; 3]) -> Option<Branch> {
        let target = BranchTarget::from_raw(to);
        ((target.valid() || target.speculative()) && !target.is_junk()).then(|| Branch {
            from: address(from),
            to: address(to),
            flags: BranchFlags::of_prediction((from as i64) < 0)
                .with_correct_path(target.valid())
                .with_speculative(target.speculative()),
        })
    }
}
