// SPDX-License-Identifier: GPL-2.0

//! Registers for KUnit: they read as the test has set them, and note what is written.

use super::{
    probe::{Environment, Mode},
    registers::Registers,
};
use crate::sys::{
    msr::{Msr, SharedMsr},
    x86::Identity,
};
use core::cell::Cell;
use kernel::prelude::*;

/// Stands for a write to LVTPC in [`Script::wrote`].
pub(super) const UNMASK: (u32, u64) = (0, 0);

/// A leaf and subleaf, a register, and its value.
type Answer = ((u32, u32), usize, u32);

#[derive(Default)]
pub(super) struct Script {
    cpuid: Cell<KVec<Answer>>,
    /// What the next reads of any MSR give; then 0.
    pub(super) reads: Cell<&'static [u64]>,
    /// What `rdpmc` gives, by its operand.
    pub(super) counters: Cell<[u64; 8]>,
    pub(super) lvtpc_masked: Cell<bool>,
    pub(super) virtualization: Cell<bool>,
    pub(super) now: Cell<u64>,
    writes: Cell<KVec<(u32, u64)>>,
}

fn append<T>(list: &Cell<KVec<T>>, entry: T) {
    let mut entries = list.take();
    // An entry that is lost fails the test that looks for it.
    let _ = entries.push(entry, GFP_KERNEL);
    list.set(entries);
}

impl Script {
    fn new(vendor: [&[u8; 4]; 3], signature: u32) -> (Self, Environment) {
        let cpu = Self::default();
        for (register, text) in [1, 3, 2].into_iter().zip(vendor) {
            cpu.set_cpuid(0, register, u32::from_le_bytes(*text));
        }
        cpu.set_cpuid(1, 0, signature);
        let identity = Identity::read(|leaf| cpu.cpuid(leaf));
        (
            cpu,
            Environment {
                identity,
                mode: Mode::Beside,
                smt: false,
                unlisted_cpu: false,
                allow_tsx_force_abort: true,
                built_in_tsx_toggle: None,
                has_pebs: true,
                try_architectural_pebs: || true,
                ibs_type: None,
            },
        )
    }

    /// With PerfMonV2 and this many counters, or without it for 0.
    pub(super) fn amd(family: u32, model: u32, counters: u32) -> (Self, Environment) {
        let signature =
            ((family - 0xf) << 20) | ((model >> 4) << 16) | 0xf00 | ((model & 0xf) << 4);
        let (cpu, environment) = Self::new([b"Auth", b"enti", b"cAMD"], signature);
        cpu.set_cpuid(0x8000_0001, 2, 1 << 23);
        cpu.set_cpuid(0x8000_0022, 0, (counters != 0).into());
        cpu.set_cpuid(0x8000_0022, 1, counters);
        (cpu, environment)
    }

    /// With eight general counters, and three fixed or, from version 5, four.
    pub(super) fn intel(model: u32, version: u32) -> (Self, Environment) {
        let signature = ((model >> 4) << 16) | 0x600 | ((model & 0xf) << 4);
        let (cpu, environment) = Self::new([b"Genu", b"ineI", b"ntel"], signature);
        cpu.set_cpuid(0xa, 0, 0x0730_0800 | version);
        cpu.set_cpuid(0xa, 3, 0x600 | (version - 1));
        (cpu, environment)
    }

    pub(super) fn set_cpuid(&self, leaf: u32, register: usize, value: u32) {
        self.set_subleaf(leaf, 0, register, value);
    }

    pub(super) fn set_subleaf(&self, leaf: u32, subleaf: u32, register: usize, value: u32) {
        append(&self.cpuid, ((leaf, subleaf), register, value));
    }

    /// Whether exactly these writes have happened since the last call.
    pub(super) fn wrote(&self, expected: &[(u32, u64)]) -> bool {
        *self.writes.take() == *expected
    }
}

impl Registers for Script {
    fn cpuid_count(&self, leaf: u32, subleaf: u32) -> [u32; 4] {
        let (mut result, entries) = ([0; 4], self.cpuid.take());
        for &(_, register, value) in entries.iter().filter(|entry| entry.0 == (leaf, subleaf)) {
            result[register] = value;
        }
        self.cpuid.set(entries);
        result
    }

    fn rdmsr(&self, _msr: Msr) -> u64 {
        let (&value, rest) = self.reads.get().split_first().unwrap_or((&0, &[]));
        self.reads.set(rest);
        value
    }

    fn wrmsr(&self, msr: Msr, value: u64) {
        append(&self.writes, (msr.address(), value));
    }

    fn try_rdmsr(&self, msr: Msr) -> Result<u64> {
        Ok(self.rdmsr(msr))
    }

    fn try_wrmsr(&self, msr: Msr, value: u64) -> Result {
        self.wrmsr(msr, value);
        Ok(())
    }

    fn shared(&self, _msr: SharedMsr) -> u64 {
        0
    }

    fn set_shared(&self, msr: SharedMsr, bits: u64) {
        append(&self.writes, (msr.address(), bits));
    }

    fn rdpmc(&self, index: u32) -> u64 {
        self.counters
            .get()
            .get(index as usize)
            .copied()
            .unwrap_or(0)
    }

    fn is_lvtpc_masked(&self) -> bool {
        self.lvtpc_masked.get()
    }

    fn unmask_lvtpc(&self) {
        self.lvtpc_masked.set(false);
        append(&self.writes, UNMASK);
    }

    fn is_lvtpc_nmi(&self) -> bool {
        true
    }

    fn set_freeze_in_smm(&self, _on: bool) {}

    fn virtualization_enabled(&self) -> bool {
        self.virtualization.get()
    }

    fn user_rdpmc_enabled(&self) -> bool {
        false
    }

    fn now(&self) -> u64 {
        self.now.get()
    }
}
