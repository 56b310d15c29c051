// SPDX-License-Identifier: GPL-2.0

//! LVTPC, the local APIC's entry for counter interrupts. While it is masked, they are lost.
//!
//! Intel's hardware masks it each time that it delivers one. The handler must unmask it, but can
//! also tell by it whether an NMI is the PMU's. AMD's hardware never masks it, but KVM did so on
//! any CPU until 2024. A hypervisor may hide, and unmasking costs an exit, so the first NMIs find
//! out.

use super::registers::Registers;
use crate::sys::local::Local;

/// How many NMIs in a row must find the entry unmasked. One could be from another source, and have
/// come just before the counter's own.
const LOOKS: u8 = 8;
const GETS_MASKED: u8 = u8::MAX;

/// Keeps the entry unmasked, on hardware that should never mask it.
#[derive(Default)]
pub(super) struct Keeper {
    /// How many more NMIs are to look at the entry, or [`GETS_MASKED`].
    looks: Local<u8>,
}

impl Keeper {
    /// Has the next NMIs look, unless the entry is known to get masked.
    pub(super) fn doubt(&self) {
        self.looks.set(self.looks.get().max(LOOKS));
    }

    /// Forgets what is known. A virtual machine can have moved to another host.
    pub(super) fn reset(&self) {
        self.looks.set(LOOKS);
    }

    /// To be called in each NMI. An overflow after this has an interrupt of its own.
    #[inline(always)]
    pub(super) fn rearm(&self, cpu: &impl Registers) {
        match self.looks.get() {
            0 => {}
            looks if looks == GETS_MASKED || cpu.is_lvtpc_masked() => {
                self.looks.set(GETS_MASKED);
                cpu.unmask_lvtpc();
            }
            looks => self.looks.set(looks.wrapping_sub(1)),
        }
    }
}
