// SPDX-License-Identifier: GPL-2.0

//! The kinds of core that a model of CPU has, and which of them one CPU is.

use super::{
    cores::{kind::Kind, LISTED},
    regs::*,
};
use crate::cpu::hw::registers::Registers;
use crate::sys::x86::Identity;

/// The kinds of core of a model. An unlisted one has none.
#[derive(Clone, Copy)]
pub(super) struct Product {
    pub(super) kinds: &'static [&'static Kind],
    /// Whether CPUID says that the cores may differ. A model with several kinds need not.
    pub(super) is_hybrid: bool,
}

impl Product {
    pub(super) fn find(cpu: &impl Registers, identity: &Identity) -> Self {
        let is_hybrid = ExtendedFeatures::from_raw(cpu.cpuid(7)[3]).hybrid();
        let row = LISTED.iter().find(|&&(family, model, kinds)| {
            (family, model) == (identity.family, identity.model) && (kinds.len() > 1 || !is_hybrid)
        });
        Self {
            kinds: row.map_or(&[], |&(.., kinds)| kinds),
            is_hybrid,
        }
    }

    /// The place of this CPU's kind among [`Self::kinds`]. A part that is sold without E-cores
    /// does not say what its cores are, and nor does a hypervisor.
    pub(super) fn kind_of(self, cpu: &impl Registers) -> usize {
        const ATOM: u32 = 0x20;
        const CRESTMONT: u32 = 2;

        let core = CoreType::from_raw(cpu.cpuid(0x1a)[0]);
        match (self.kinds.len(), core.family().get()) {
            (3, ATOM) if core.native_model().get() == CRESTMONT => 2,
            (2.., ATOM) => 1,
            _ => 0,
        }
    }
}
