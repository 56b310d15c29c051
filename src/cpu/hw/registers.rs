// SPDX-License-Identifier: GPL-2.0

//! How the core PMU's registers are reached.

use crate::sys::{
    msr::{Msr, SharedMsr},
    percpu::ThisCpu,
    x86,
};
use kernel::{bindings::MSR_IA32_DEBUGCTLMSR, prelude::*};

/// Both vendors have this register, and this bit in it.
pub(super) const DEBUG_CONTROL: SharedMsr = SharedMsr::at::<MSR_IA32_DEBUGCTLMSR>();
pub(super) const FREEZE_LBRS_ON_PMI: u64 = 1 << 11;

/// The hardware of one CPU. KUnit has a scripted one.
pub(in crate::cpu) trait Registers {
    fn cpuid(&self, leaf: u32) -> [u32; 4] {
        self.cpuid_count(leaf, 0)
    }
    fn cpuid_count(&self, leaf: u32, subleaf: u32) -> [u32; 4];
    fn rdmsr(&self, msr: Msr) -> u64;
    fn wrmsr(&self, msr: Msr, value: u64);
    fn try_rdmsr(&self, msr: Msr) -> Result<u64>;
    fn try_wrmsr(&self, msr: Msr, value: u64) -> Result;
    fn shared(&self, msr: SharedMsr) -> u64;
    fn set_shared(&self, msr: SharedMsr, bits: u64);
    fn rdpmc(&self, index: u32) -> u64;
    fn is_lvtpc_masked(&self) -> bool;
    fn is_lvtpc_nmi(&self) -> bool;
    fn unmask_lvtpc(&self);
    fn set_freeze_in_smm(&self, on: bool);
    /// Whether VMX or SVM is on.
    fn virtualization_enabled(&self) -> bool;
    /// Whether the current task may use `rdpmc`.
    fn user_rdpmc_enabled(&self) -> bool;
    /// In nanoseconds.
    fn now(&self) -> u64;
}

impl Registers for ThisCpu {
    fn cpuid_count(&self, leaf: u32, subleaf: u32) -> [u32; 4] {
        x86::cpuid_count(leaf, subleaf)
    }

    fn rdmsr(&self, msr: Msr) -> u64 {
        msr.read(self)
    }

    fn wrmsr(&self, msr: Msr, value: u64) {
        msr.write(self, value);
    }

    fn try_rdmsr(&self, msr: Msr) -> Result<u64> {
        msr.try_read(self)
    }

    fn try_wrmsr(&self, msr: Msr, value: u64) -> Result {
        msr.try_write(self, value)
    }

    fn shared(&self, msr: SharedMsr) -> u64 {
        msr.get(self)
    }

    fn set_shared(&self, msr: SharedMsr, bits: u64) {
        msr.set(self, bits);
    }

    fn rdpmc(&self, index: u32) -> u64 {
        x86::rdpmc(self, index)
    }

    fn is_lvtpc_masked(&self) -> bool {
        x86::is_lvtpc_masked(self)
    }

    fn unmask_lvtpc(&self) {
        x86::unmask_lvtpc(self);
    }

    fn is_lvtpc_nmi(&self) -> bool {
        x86::is_lvtpc_nmi(self)
    }

    fn set_freeze_in_smm(&self, on: bool) {
        x86::set_freeze_in_smm(self, on);
    }

    fn virtualization_enabled(&self) -> bool {
        x86::virtualization_enabled()
    }

    fn user_rdpmc_enabled(&self) -> bool {
        x86::user_rdpmc_enabled()
    }

    fn now(&self) -> u64 {
        x86::clock()
    }
}
