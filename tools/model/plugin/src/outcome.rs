// SPDX-License-Identifier: GPL-2.0

//! Changes what an instruction has done.
//!
//! A plugin can skip an instruction with `qemu_plugin_set_pc()`, but inside a block that leaves
//! QEMU's lazy flags half written, and junk then turns up in `rflags`. So QEMU always goes on to the
//! instruction, and the registers are put right afterwards: before the next instruction, or at an
//! exception or an interrupt if that comes first.

use crate::vcpu::{Vcpu, CS, EFLAGS, RAX, RDX, RIP, RSP, SS};
use std::cell::Cell;

/// What the delivery of an exception changes.
const FRAME: [usize; 5] = [RIP, CS, SS, RSP, EFLAGS];

thread_local! {
    static PENDING: Cell<Option<Outcome>> = const { Cell::new(None) };
    /// The [`FRAME`] to go on with, in place of an exception's handler.
    static RESUME: Cell<Option<[u64; 5]>> = const { Cell::new(None) };
}

/// Some bits of some registers, to be set in this order.
#[derive(Default)]
pub struct Outcome(Vec<(usize, u64, u64)>);

impl Outcome {
    pub fn set_bits(mut self, register: usize, mask: u64, value: u64) -> Self {
        self.0.push((register, mask, value));
        self
    }

    pub fn set(self, register: usize, value: u64) -> Self {
        self.set_bits(register, u64::MAX, value)
    }

    /// Sets `edx:eax`.
    pub fn set_pair(self, value: u64) -> Self {
        self.set(RAX, value & 0xffff_ffff).set(RDX, value >> 32)
    }

    /// Gives the instruction another operand, for as long as it runs.
    pub fn swap(self, vcpu: &Vcpu, register: usize, value: u64) -> Self {
        let before = vcpu.get(register);
        vcpu.set(register, value);
        self.set(register, before)
    }

    /// For the instruction that this CPU is about to run.
    pub fn arrange(self) {
        PENDING.set(Some(self));
    }
}

/// Applies what has been arranged, if anything has.
pub fn apply(vcpu: &Vcpu) {
    for (register, mask, value) in PENDING.take().unwrap_or_default().0 {
        match mask {
            0 => {}
            u64::MAX => vcpu.set(register, value),
            _ => vcpu.set(register, (vcpu.get(register) & !mask) | value),
        }
    }
}

/// The instruction that is about to run will raise an exception. Has the CPU go on at `next`.
pub fn cancel_exception(vcpu: &Vcpu, next: u64) {
    RESUME.set(Some(FRAME.map(|register| {
        if register == RIP {
            next
        } else {
            vcpu.get(register)
        }
    })));
}

/// Whether the exception that is being delivered is to be taken back.
pub fn is_cancelled() -> bool {
    RESUME.get().is_some()
}

/// Takes back the exception that has just been delivered, if it is cancelled.
pub fn after_delivery(vcpu: &Vcpu) {
    for (register, value) in FRAME.into_iter().zip(RESUME.take().into_iter().flatten()) {
        vcpu.set(register, value);
    }
}
