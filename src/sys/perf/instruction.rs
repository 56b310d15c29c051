// SPDX-License-Identifier: GPL-2.0

//! What a sample can have beside its period and the interrupt's registers.

use super::branch::{BranchRequest, BranchStack};
use crate::sys::{
    bindings::{self, perf_sample_data, x86_perf_regs},
    local::Local,
    pt_regs::PtRegs,
    x86::is_kernel_address,
};
use core::ptr;
use kernel::prelude::*;

const IP: u64 = bindings::PERF_SAMPLE_IP as u64;
const ADDRESS: u64 = bindings::PERF_SAMPLE_ADDR as u64;
const BRANCHES: u64 = bindings::PERF_SAMPLE_BRANCH_STACK as u64;
const SOURCE: u64 = bindings::PERF_SAMPLE_DATA_SRC as u64;
const REGISTERS: u64 = bindings::PERF_SAMPLE_REGS_INTR as u64;
const TRANSACTION: u64 = bindings::PERF_SAMPLE_TRANSACTION as u64;
const WEIGHT_STRUCT: u64 = bindings::PERF_SAMPLE_WEIGHT_STRUCT as u64;
pub(super) const WEIGHT: u64 = bindings::PERF_SAMPLE_WEIGHT as u64 | WEIGHT_STRUCT;
/// What perf works out from the data's address.
const FROM_ADDRESS: u64 =
    (bindings::PERF_SAMPLE_PHYS_ADDR | bindings::PERF_SAMPLE_DATA_PAGE_SIZE) as u64;
pub(super) const MEMORY: u64 = ADDRESS | FROM_ADDRESS | SOURCE | WEIGHT | TRANSACTION;
pub(super) const UNWINDING: u64 =
    (bindings::PERF_SAMPLE_CALLCHAIN | bindings::PERF_SAMPLE_STACK_USER) as u64;

/// In the flags register: the bit that is always set, and perf's mark of an exact address.
const FIXED_AND_EXACT: usize = (1 << 1) | (1 << 3);
const KERNEL_CODE: u16 = 0x10;
const USER32_CODE: u16 = 0x23;
const USER_DATA: u16 = 0x2b;
const USER_CODE: u16 = 0x33;

/// The access to memory of a sampled instruction.
#[derive(Clone, Copy)]
pub(crate) struct Access {
    /// The linear address of the data.
    pub(crate) address: u64,
    /// A `union perf_mem_data_src`.
    pub(crate) source: u64,
    /// In cycles, as are the next.
    pub(crate) latency: u32,
    /// From the instruction's dispatch to its retirement.
    pub(crate) instruction_latency: u16,
    /// The flags of `PERF_SAMPLE_TRANSACTION`.
    pub(crate) transaction: u64,
}

/// What the hardware has recorded of one instruction.
pub(crate) struct Instruction<'a> {
    /// Its address.
    pub(crate) ip: u64,
    /// After it: the flags, the next address, and the general registers as instructions number them.
    pub(crate) registers: Option<&'a [Local<u64>; 18]>,
    /// The halves of the XMM registers.
    pub(crate) xmm: Option<&'a [Local<u64>; 32]>,
    /// There if the event asks for any of it.
    pub(crate) access: Option<Access>,
    /// In cycles, since the instruction before it retired.
    pub(crate) retire_latency: u16,
}

impl Instruction<'_> {
    /// The instruction's own registers. What was not recorded is the `interrupt`'s if that came in
    /// the same mode, and otherwise 0.
    pub(super) fn recorded(&self, interrupt: &PtRegs) -> x86_perf_regs {
        let is_kernel = is_kernel_address(self.ip);
        let mut all = x86_perf_regs::zeroed();
        let regs = &mut all.regs;
        if is_kernel != interrupt.is_user() {
            // SAFETY: The registers are readable.
            *regs = unsafe { *interrupt.as_raw() };
        } else if is_kernel {
            regs.__bindgen_anon_1.cs = KERNEL_CODE;
        } else {
            (regs.__bindgen_anon_1.cs, regs.__bindgen_anon_2.ss) = (USER_CODE, USER_DATA);
        }
        if let Some(words) = self.registers {
            let word = |index: usize| words[index].get() as usize;
            regs.flags = word(0);
            (regs.ax, regs.cx, regs.dx, regs.bx) = (word(2), word(3), word(4), word(5));
            (regs.sp, regs.bp, regs.si, regs.di) = (word(6), word(7), word(8), word(9));
            (regs.r8, regs.r9, regs.r10, regs.r11) = (word(10), word(11), word(12), word(13));
            (regs.r12, regs.r13, regs.r14, regs.r15) = (word(14), word(15), word(16), word(17));
        }
        (regs.ip, regs.flags) = (self.ip as usize, regs.flags | FIXED_AND_EXACT);
        all.xmm_regs = self
            .xmm
            .map_or(ptr::null_mut(), |words| words.as_ptr().cast_mut().cast());
        all
    }

    /// The registers to unwind from. The stack has moved on since the `recorded` ones.
    pub(super) fn for_unwinding(
        &self,
        recorded: &x86_perf_regs,
        interrupt: &PtRegs,
    ) -> x86_perf_regs {
        let (mut all, is_kernel) = (*recorded, is_kernel_address(self.ip));
        if is_kernel != interrupt.is_user() {
            // SAFETY: The registers are readable.
            all.regs = unsafe { *interrupt.as_raw() };
            all.regs.flags |= FIXED_AND_EXACT;
        } else if is_kernel {
            // The NMI is running where that stack was.
            (all.regs.sp, all.regs.bp) = (0, 0);
        }
        all
    }
}

/// The parts of one sample.
pub(super) struct Details<'a> {
    /// With [`Instruction::recorded`].
    pub(super) precise: Option<(&'a Instruction<'a>, &'a x86_perf_regs)>,
    pub(super) branches: Option<&'a mut BranchStack>,
}

impl Details<'_> {
    /// Puts them in a sample. If perf has prepared that for a BPF program, they replace what it has.
    ///
    /// # Safety
    ///
    /// `data` must be an initialized sample of `event`, and not be used once `self` has gone.
    pub(super) unsafe fn fill(
        &mut self,
        event: *const bindings::perf_event,
        data: *mut perf_sample_data,
    ) {
        // SAFETY: By the contract. The attributes that are read never change, and each field of the
        // sample is written together with its flag.
        unsafe {
            let attr = &raw const (*event).attr;
            let (wanted, prepared) = ((*attr).sample_type, (*data).sample_flags);
            let add = move |flag: u64, words: u64| {
                (*data).sample_flags |= flag;
                (*data).dyn_size = (*data).dyn_size.wrapping_add(words.wrapping_mul(8));
            };
            if let Some(stack) = self
                .branches
                .as_deref_mut()
                .filter(|_| wanted & BRANCHES != 0)
            {
                let length = stack.truncate((*attr).sample_max_stack.into());
                let has_index =
                    BranchRequest::from_raw((*attr).branch_sample_type).hardware_index();
                let header = u64::from(prepared & BRANCHES == 0) + u64::from(has_index);
                add(BRANCHES, length.wrapping_mul(3).wrapping_add(header));
                (*data).br_stack = ptr::from_mut(stack).cast();
                (*data).br_stack_cntr = ptr::null_mut();
            }
            let Some((precise, recorded)) = self.precise else {
                return;
            };
            add(IP, 0);
            (*data).ip = precise.ip;
            if wanted & REGISTERS != 0 {
                if prepared & REGISTERS == 0 {
                    add(
                        REGISTERS,
                        u64::from((*attr).sample_regs_intr.count_ones()) + 1,
                    );
                    (*data).regs_intr.abi =
                        match (*bindings::rpmu_current_pt_regs()).__bindgen_anon_1.cs {
                            USER32_CODE => bindings::PERF_SAMPLE_REGS_ABI_32.into(),
                            _ => bindings::PERF_SAMPLE_REGS_ABI_64.into(),
                        };
                }
                (*data).regs_intr.regs = ptr::from_ref(recorded).cast_mut().cast();
            }
            if let Some(access) = precise.access {
                add(ADDRESS | SOURCE | WEIGHT | TRANSACTION, 0);
                (*data).sample_flags &= !FROM_ADDRESS;
                ((*data).addr, (*data).data_src.val) = (access.address, access.source);
                (*data).txn = access.transaction;
                let others = (u64::from(precise.retire_latency) << 48)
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
