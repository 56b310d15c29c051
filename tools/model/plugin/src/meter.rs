// SPDX-License-Identifier: GPL-2.0

//! Counts instructions inside the translated code, without calling the plugin.
//!
//! Each CPU has one word for each mode. It holds four 16-bit counts, so a run of instructions
//! costs one addition. The top count is the instructions; it starts as far below [`LIMIT`] as the
//! CPU may run unobserved, so one comparison tells when the model must look. Conditional branches
//! have a word of their own.

use crate::{ffi, simulator};
use rpmu_model::activity::{Activity, Mode};

/// Leaves every count ample room for the instructions that run before the next comparison.
const LIMIT: u64 = 0x4000;

/// Where a kernel with KASLR has its modules.
const MODULES: u64 = 0xffff_ffff_c000_0000;

/// Keeps the CPUs' words in separate cache lines.
const ENTRY_SIZE: usize = 128;

/// A callback, and the number that it is given.
pub type Call = (ffi::VcpuCallback, usize);

/// What a CPU wants to be told of. The first two go by [`Mode`].
#[derive(Clone, Copy)]
pub enum Flag {
    UserBranches,
    KernelBranches,
    FarBranches,
    /// Where the branch that has just run has led.
    Target,
}

pub struct Meter {
    /// The scoreboard's address.
    scoreboard: usize,
}

fn pack(a: Activity) -> u64 {
    (a.instructions << 48) | (a.branches << 32) | (a.loads << 16) | a.stores
}

impl Meter {
    pub fn new() -> Self {
        // SAFETY: No preconditions. The scoreboard is never freed.
        let scoreboard = unsafe { ffi::qemu_plugin_scoreboard_new(ENTRY_SIZE) } as usize;
        Self { scoreboard }
    }

    /// Word 0 of a mode holds its counts, word 1 the instruction count that they began with, and
    /// word 2 its conditional branches.
    fn word(&self, mode: Mode, index: usize) -> ffi::ScoreboardU64 {
        let offset = 8 * (3 * mode as usize + index);
        ffi::ScoreboardU64 {
            scoreboard: self.scoreboard as ffi::Opaque,
            offset,
        }
    }

    /// The word after those of the modes.
    fn module_word(&self) -> ffi::ScoreboardU64 {
        self.word(Mode::Kernel, 3)
    }

    fn block_word(&self) -> ffi::ScoreboardU64 {
        self.word(Mode::Kernel, 4)
    }

    fn flag(&self, flag: Flag) -> ffi::ScoreboardU64 {
        self.word(Mode::Kernel, 5 + flag as usize)
    }

    /// Has [`Self::last_block`] give `number` once `insn` has been reached.
    ///
    /// # Safety
    ///
    /// `insn` must be in the block that is being translated.
    pub unsafe fn mark_block(&self, insn: ffi::Opaque, number: usize) {
        // SAFETY: `insn` is valid by the contract, and the word is inside the scoreboard.
        unsafe {
            ffi::qemu_plugin_register_vcpu_insn_exec_inline_per_vcpu(
                insn,
                ffi::INLINE_STORE_U64,
                self.block_word(),
                number as u64,
            );
        }
    }

    pub fn last_block(&self, cpu: usize) -> usize {
        // SAFETY: The word is inside the scoreboard, and QEMU checks the CPU's number.
        unsafe { ffi::qemu_plugin_u64_get(self.block_word(), cpu as u32) as usize }
    }

    pub fn set_flag(&self, cpu: usize, flag: Flag, on: bool) {
        // SAFETY: The word is inside the scoreboard, and QEMU checks the CPU's number.
        unsafe { ffi::qemu_plugin_u64_set(self.flag(flag), cpu as u32, on.into()) };
    }

    pub fn has_flag(&self, cpu: usize, flag: Flag) -> bool {
        // SAFETY: The word is inside the scoreboard, and QEMU checks the CPU's number.
        unsafe { ffi::qemu_plugin_u64_get(self.flag(flag), cpu as u32) != 0 }
    }

    /// Makes a call before `insn` while the CPU has `flag`.
    ///
    /// # Safety
    ///
    /// `insn` must be in the block that is being translated.
    pub unsafe fn watch_flag(&self, insn: ffi::Opaque, flag: Flag, (callback, data): Call) {
        // SAFETY: `insn` is valid by the contract, and the word is inside the scoreboard.
        unsafe {
            ffi::qemu_plugin_register_vcpu_insn_exec_cond_cb(
                insn,
                callback,
                ffi::CB_R_REGS,
                ffi::COND_NE,
                self.flag(flag),
                0,
                data as ffi::Opaque,
            );
        }
    }

    /// How many instructions `cpu` has run in modules since the last call.
    pub fn take_module_instructions(&self, cpu: usize) -> u64 {
        // SAFETY: The word is inside the scoreboard, and QEMU checks the CPU's number.
        unsafe {
            let count = ffi::qemu_plugin_u64_get(self.module_word(), cpu as u32);
            ffi::qemu_plugin_u64_set(self.module_word(), cpu as u32, 0);
            count
        }
    }

    /// Adds `activity` whenever `insn`, which is at `address`, is about to run.
    ///
    /// # Safety
    ///
    /// `insn` must be in the block that is being translated.
    pub unsafe fn count(
        &self,
        insn: ffi::Opaque,
        (address, mode): (u64, Mode),
        activity: Activity,
    ) {
        // SAFETY: `insn` is valid by the contract, and the words are inside the scoreboard.
        let add = |word, count| unsafe {
            ffi::qemu_plugin_register_vcpu_insn_exec_inline_per_vcpu(
                insn,
                ffi::INLINE_ADD_U64,
                word,
                count,
            );
        };
        add(self.word(mode, 0), pack(activity));
        if activity.conditional != 0 {
            add(self.word(mode, 2), activity.conditional);
        }
        if address >= MODULES {
            add(self.module_word(), activity.instructions);
        }
    }

    /// Makes a call before `insn` if the CPU has used up its headroom. `access` says whether it may
    /// read registers.
    ///
    /// # Safety
    ///
    /// `insn` must be in the block that is being translated.
    pub unsafe fn watch(&self, insn: ffi::Opaque, mode: Mode, access: u32, (callback, data): Call) {
        // SAFETY: `insn` is valid by the contract, and the word is inside the scoreboard.
        unsafe {
            ffi::qemu_plugin_register_vcpu_insn_exec_cond_cb(
                insn,
                callback,
                access,
                ffi::COND_GE,
                self.word(mode, 0),
                LIMIT << 48,
                data as ffi::Opaque,
            );
        }
    }

    /// Adds what `cpu` has counted without running it.
    pub fn add(&self, cpu: usize, mode: Mode, activity: Activity) {
        // SAFETY: The word is inside the scoreboard, and QEMU checks the CPU's number.
        unsafe {
            let counts = ffi::qemu_plugin_u64_get(self.word(mode, 0), cpu as u32);
            ffi::qemu_plugin_u64_set(self.word(mode, 0), cpu as u32, counts + pack(activity));
        }
    }

    /// What `cpu` has run since [`Self::restart`]. It must be this thread's.
    pub fn read(&self, cpu: usize, mode: Mode) -> Activity {
        // SAFETY: The words are inside the scoreboard, and QEMU checks the CPU's number.
        let get = |index| unsafe { ffi::qemu_plugin_u64_get(self.word(mode, index), cpu as u32) };
        let counts = get(0);
        Activity {
            instructions: (counts >> 48) - get(1),
            branches: (counts >> 32) & 0xffff,
            conditional: get(2),
            loads: (counts >> 16) & 0xffff,
            stores: counts & 0xffff,
            outcomes: simulator::with(|own| own.outcomes(mode)).unwrap_or_default(),
            ..Activity::default()
        }
    }

    /// Asks for the callback as soon as can be.
    pub fn use_up_headroom(&self, cpu: usize, mode: Mode) {
        let [counts, start] = [0, 1].map(|index| self.word(mode, index));
        // SAFETY: The words are inside the scoreboard, and QEMU checks the CPU's number.
        unsafe {
            let left = LIMIT.saturating_sub(ffi::qemu_plugin_u64_get(counts, cpu as u32) >> 48);
            ffi::qemu_plugin_u64_add(counts, cpu as u32, left << 48);
            ffi::qemu_plugin_u64_add(start, cpu as u32, left);
        }
    }

    /// Starts again from zero, and asks for the callback after `headroom` instructions.
    pub fn restart(&self, cpu: usize, mode: Mode, headroom: u64) {
        let start = LIMIT.saturating_sub(headroom);
        // SAFETY: The words are inside the scoreboard, and QEMU checks the CPU's number.
        unsafe {
            ffi::qemu_plugin_u64_set(self.word(mode, 0), cpu as u32, start << 48);
            ffi::qemu_plugin_u64_set(self.word(mode, 1), cpu as u32, start);
            ffi::qemu_plugin_u64_set(self.word(mode, 2), cpu as u32, 0);
        }
    }
}
