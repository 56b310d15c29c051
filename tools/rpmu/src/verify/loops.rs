// SPDX-License-Identifier: GPL-2.0

//! Code whose every instruction is known.

use std::arch::global_asm;
use std::ops::Range;

/// In each turn of [`spin`]. One of them is a branch.
pub const SPIN_INSTRUCTIONS: u64 = 3;
/// In each turn of [`sprint`].
pub const SPRINT_INSTRUCTIONS: u64 = 256;

global_asm!(
    ".text",
    ".globl verify_spin, verify_sprint",
    ".p2align 6",
    "verify_spin: add rax, rdi; dec rdi; jnz verify_spin; ret",
    "verify_sprint: .fill {nops}, 1, 0x90; dec rdi; jnz verify_sprint; ret",
    nops = const SPRINT_INSTRUCTIONS - 2,
);

extern "C" {
    fn verify_spin(turns: u64);
    fn verify_sprint(turns: u64);
}

/// Runs a short loop `turns` times, and at least once.
pub fn spin(turns: u64) {
    // SAFETY: The function follows the C calling convention, and touches no memory.
    unsafe { verify_spin(turns.max(1)) }
}

/// The same with a loop that retires instructions as fast as a CPU can.
pub fn sprint(turns: u64) {
    // SAFETY: As in `spin`.
    unsafe { verify_sprint(turns.max(1)) }
}

/// Where the loop of [`spin`] is.
pub fn spin_code() -> Range<u64> {
    verify_spin as *const () as u64..verify_sprint as *const () as u64
}

/// Where its branch is, after two instructions of three bytes.
pub fn spin_branch() -> u64 {
    spin_code().start + 6
}
