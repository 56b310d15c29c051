// SPDX-License-Identifier: GPL-2.0

//! The instruction that a precise sample is of.

use crate::sys::{
    bindings::{self, x86_perf_regs},
    local::Local,
    pt_regs::PtRegs,
    x86::is_kernel_address,
};
use core::{mem::MaybeUninit, ptr};
use kernel::prelude::*;

/// In the flags register: the bit that is always set, and perf's mark of an exact address.
const FIXED_AND_EXACT: usize = bindings::rpmu_X86_EFLAGS_FIXED | bindings::rpmu_PERF_EFLAGS_EXACT;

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
    /// Whether the first eight are by their names instead: `ax`, `bx`, `cx`, `dx`, `si`, `di`, `bp`, `sp`.
    pub(crate) is_by_names: bool,
    /// The halves of the XMM registers.
    pub(crate) xmm: Option<&'a [Local<u64>; 32]>,
    /// There if the event asks for any of it.
    pub(crate) access: Option<Access>,
    /// In cycles, since the instruction before it retired.
    pub(crate) retire_latency: u16,
    /// Whether its group's counts are as of this instruction, so that perf must not read them.
    pub(crate) has_counts: bool,
}

impl Instruction<'_> {
    /// Puts the instruction's own registers in `place`. What was not recorded is the `interrupt`'s if that came in
    /// the same mode, and otherwise 0.
    #[inline(always)]
    pub(super) fn own_registers<'p>(
        &self,
        interrupt: &PtRegs,
        place: &'p mut MaybeUninit<x86_perf_regs>,
    ) -> &'p x86_perf_regs {
        const WORDS: usize = size_of::<bindings::pt_regs>() / size_of::<usize>();
        kernel::static_assert!(size_of::<x86_perf_regs>() == size_of::<[usize; WORDS + 1]>());
        let all = if is_kernel_address(self.ip) != interrupt.is_user() {
            let (from, to) = (
                interrupt.as_raw().cast::<usize>(),
                place.as_mut_ptr().cast::<usize>(),
            );
            // SAFETY: Both begin with so many words of registers, and only a pointer follows those in `place`.
            // An assignment would call `memmove()`, at twice the cost.
            unsafe {
                (0..WORDS).for_each(|word| to.add(word).write(from.add(word).read_volatile()));
                to.add(WORDS).write(0);
                place.assume_init_mut()
            }
        } else {
            let all = place.write(x86_perf_regs::zeroed());
            self.set_mode(all);
            all
        };
        self.set_recorded(all);
        all
    }

    /// Gives `all` the selectors of the instruction's mode.
    #[inline(always)]
    pub(super) fn set_mode(&self, all: &mut x86_perf_regs) {
        (all.regs.__bindgen_anon_1.cs, all.regs.__bindgen_anon_2.ss) =
            match is_kernel_address(self.ip) {
                true => (bindings::rpmu_KERNEL_CS, 0),
                false => (bindings::rpmu_USER_CS, bindings::rpmu_USER_DS),
            };
    }

    /// Gives `all` the registers that were recorded.
    #[inline(always)]
    pub(super) fn set_recorded(&self, all: &mut x86_perf_regs) {
        let regs = &mut all.regs;
        if let Some(words) = self.registers {
            let word = |index: usize| words[index].get() as usize;
            regs.flags = word(0);
            if self.is_by_names {
                (regs.ax, regs.bx, regs.cx, regs.dx) = (word(2), word(3), word(4), word(5));
                (regs.si, regs.di, regs.bp, regs.sp) = (word(6), word(7), word(8), word(9));
            } else {
                (regs.ax, regs.cx, regs.dx, regs.bx) = (word(2), word(3), word(4), word(5));
                (regs.sp, regs.bp, regs.si, regs.di) = (word(6), word(7), word(8), word(9));
            }
            (regs.r8, regs.r9, regs.r10, regs.r11) = (word(10), word(11), word(12), word(13));
            (regs.r12, regs.r13, regs.r14, regs.r15) = (word(14), word(15), word(16), word(17));
        }
        (regs.ip, regs.flags) = (self.ip as usize, regs.flags | FIXED_AND_EXACT);
        all.xmm_regs = self
            .xmm
            .map_or(ptr::null_mut(), |words| words.as_ptr().cast_mut().cast());
    }

    /// The registers to unwind from. The stack has moved on since its `own`.
    pub(super) fn for_unwinding(&self, own: &x86_perf_regs, interrupt: &PtRegs) -> x86_perf_regs {
        let (mut all, is_kernel) = (*own, is_kernel_address(self.ip));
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
