// SPDX-License-Identifier: GPL-2.0

//! LbrExtV2, the branch records of Zen 4 and later.

use super::regs::*;
use crate::cpu::hw::{
    lbr::{Freezing, Lbr, RawStack, Selection},
    refusal::Refusal,
    registers::{Registers, DEBUG_CONTROL, FREEZE_LBRS_ON_PMI},
    trial,
};
use crate::sys::perf::{Branch, BranchFlags, BranchRequest};

pub(in crate::cpu) struct AmdLbr {
    depth: u32,
    freezes: bool,
    /// Those above a linear address.
    unused_bits: u32,
}

impl AmdLbr {
    pub(super) fn new(
        cpu: &impl Registers,
        features: PerfMonFeatures,
        sizes: PerfMonSizes,
    ) -> Option<Self> {
        let address_bits = cpu.cpuid(0x8000_0008)[0] >> 8 & 0xff;
        let depth = sizes.lbr_stack_size().get().min(MAX_LBR_DEPTH);
        (features.lbr_stack() && depth != 0).then_some(Self {
            depth,
            freezes: features.lbr_and_pmc_freeze(),
            unused_bits: u64::BITS - address_bits.clamp(48, 57),
        })
    }

    fn address(&self, word: u64) -> u64 {
        (word.wrapping_shl(self.unused_bits) as i64).wrapping_shr(self.unused_bits) as u64
    }
}

impl Lbr for AmdLbr {
    const FUSES: bool = true;

    fn pass_a_trial(&self, cpu: &impl Registers) -> bool {
        // The built-in driver may be recording.
        cpu.try_rdmsr(LBR_SELECT).is_ok()
            && (self.is_on(cpu)
                || (0..self.depth).all(|age| trial::keeps_a_write(cpu, LBR_TO.at(age), 1)))
    }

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

    fn is_on(&self, cpu: &impl Registers) -> bool {
        cpu.shared(DEBUG_EXTENSIONS) != 0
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
    fn decoder(&self, _has_info: bool) -> impl Fn([u64; 3]) -> Option<Branch> {
        |[from, to, _]| {
            let target = BranchTarget::from_raw(to);
            ((target.valid() || target.speculative()) && !target.is_junk()).then(|| Branch {
                from: self.address(from),
                to: self.address(to),
                flags: BranchFlags::of_prediction((from as i64) < 0)
                    .with_correct_path(target.valid())
                    .with_speculative(target.speculative()),
            })
        }
    }
}
