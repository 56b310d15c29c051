// SPDX-License-Identifier: GPL-2.0

//! Puts what the hardware has recorded into a sample, even one that perf has prepared already.

use crate::sys::{
    bindings::{self, perf_event, perf_sample_data, x86_perf_regs},
    perf::{branch::BranchStack, fields::*, instruction::Instruction},
};
use core::ptr;

/// The unit of a sample's size, in bytes.
const WORD: u64 = size_of::<u64>() as u64;

/// What a sample has beside its period and the interrupt's registers.
pub(super) struct Details<'a> {
    /// With [`Instruction::own_registers`].
    pub(super) instruction: Option<(&'a Instruction<'a>, &'a x86_perf_regs)>,
    pub(super) branches: Option<&'a mut BranchStack>,
}

impl Details<'_> {
    fn stack(&mut self) -> Option<(*mut bindings::perf_branch_stack, *mut u64)> {
        self.branches.as_deref_mut().map(BranchStack::as_raw)
    }

    /// Initializes a sample that has them.
    ///
    /// # Safety
    ///
    /// `event` must be alive. `data` must be writable, and not be used once `self` has gone.
    #[inline(always)]
    pub(super) unsafe fn begin(
        &mut self,
        event: *mut perf_event,
        data: *mut perf_sample_data,
        period: u64,
    ) {
        // SAFETY: By the contract. perf can only shorten the stack.
        unsafe {
            match self.stack() {
                Some((stack, counts)) => {
                    bindings::rpmu_perf_sample_init_with_brstack(data, period, event, stack, counts)
                }
                None => bindings::rpmu_perf_sample_data_init(data, period),
            }
            self.add_instruction(event, data);
        }
    }

    /// Puts them in perf's own sample. If perf has prepared that for a BPF program, they replace
    /// what it has.
    ///
    /// # Safety
    ///
    /// `data` must be an initialized sample of `event`, and not be used once `self` has gone.
    pub(super) unsafe fn amend(&mut self, event: *mut perf_event, data: *mut perf_sample_data) {
        // SAFETY: By the contract. perf can only shorten the stack.
        unsafe {
            if let Some((stack, counts)) = self.stack() {
                bindings::rpmu_perf_sample_replace_brstack(data, event, stack, counts);
            }
            self.add_instruction(event, data);
        }
    }

    /// # Safety
    ///
    /// As for [`Self::amend`].
    #[inline(always)]
    unsafe fn add_instruction(&self, event: *mut perf_event, data: *mut perf_sample_data) {
        let Some((instruction, registers)) = self.instruction else {
            return;
        };
        // SAFETY: By the contract. The attributes that are read never change, and each field of the
        // sample is written together with its flag.
        unsafe {
            let attr = &raw const (*event).attr;
            let (wanted, prepared) = ((*attr).sample_type, (*data).sample_flags);
            let add = move |flag: u64, words: u64| {
                (*data).sample_flags |= flag;
                (*data).dyn_size = (*data).dyn_size.wrapping_add(words.wrapping_mul(WORD));
            };
            add(IP | (u64::from(instruction.has_counts) * COUNTS), 0);
            (*data).ip = instruction.ip;
            if wanted & REGISTERS != 0 {
                if prepared & REGISTERS == 0 {
                    add(
                        REGISTERS,
                        u64::from((*attr).sample_regs_intr.count_ones()) + 1,
                    );
                    (*data).regs_intr.abi =
                        match (*bindings::rpmu_current_pt_regs()).__bindgen_anon_1.cs {
                            bindings::rpmu_USER32_CS => bindings::PERF_SAMPLE_REGS_ABI_32.into(),
                            _ => bindings::PERF_SAMPLE_REGS_ABI_64.into(),
                        };
                }
                (*data).regs_intr.regs = ptr::from_ref(registers).cast_mut().cast();
            }
            if let Some(access) = instruction.access {
                add(ADDRESS | SOURCE | WEIGHT | TRANSACTION, 0);
                (*data).sample_flags &= !FROM_ADDRESS;
                ((*data).addr, (*data).data_src.val) = (access.address, access.source);
                (*data).txn = access.transaction;
                let others = (u64::from(instruction.retire_latency) << 48)
                    | (u64::from(access.instruction_latency) << 32);
                (*data).weight.full = u64::from(access.latency)
                    | if wanted & WEIGHT_STRUCT != 0 {
                        others
                    } else {
                        0
                    };
            }
        }
    }
}
