// SPDX-License-Identifier: GPL-2.0

//! Whether this CPU's counters can be driven.

use super::hal::{Hal, Registers};
use crate::sys::{
    msr::Msr,
    x86::{Identity, Vendor},
};
use kernel::prelude::*;

/// What a vendor's probe must know beside the registers.
pub(super) struct Host {
    pub(super) identity: Identity,
    /// Whether the kernel's own driver has come up.
    pub(super) built_in: bool,
    /// Whether a core can run two threads.
    pub(super) smt: bool,
    /// Whether the user admits models that the driver does not list.
    pub(super) unlisted_cpu: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Unsupported {
    Vendor,
    NoCounters,
    TooOld,
    Unlisted,
    Hybrid,
    Unreservable,
    Faults,
    Deaf,
}

impl Unsupported {
    /// Logs the reason, and gives the error to fail with.
    pub(super) fn report(self, cpu: &Identity) -> Error {
        let reason = match self {
            Self::Vendor => "only AMD and Intel are supported",
            Self::NoCounters => {
                "CPUID lists no performance counters; a virtual machine needs its PMU turned on"
            }
            Self::TooOld => "it is older than AMD Zen or Intel's architectural perfmon version 2",
            Self::Unlisted => {
                "the model is not on the driver's list; unlisted_cpu=1 counts architectural \
                 events on it"
            }
            Self::Hybrid => "hybrid CPUs are not supported",
            Self::Unreservable => {
                "perfmon 6 counters cannot be reserved against the built-in driver; boot with \
                 initcall_blacklist=init_hw_perf_events"
            }
            Self::Faults => {
                "the counter registers fault; a virtual machine needs its PMU turned on"
            }
            Self::Deaf => {
                "a counter does not keep what is written to it; a virtual machine needs its PMU \
                 turned on"
            }
        };
        let vendor = match cpu.vendor {
            Vendor::Amd => "AMD",
            Vendor::Intel => "Intel",
            Vendor::Other => "CPU",
        };
        pr_warn!(
            "no core PMU on {} family {:#x} model {:#x}: {}\n",
            vendor,
            cpu.family,
            cpu.model,
            reason
        );
        ENODEV
    }
}

/// Checks that the registers, which must be reserved, are really there. Returns one that has a
/// counter running, if any does, and its value.
pub(super) fn test_registers(
    hal: &impl Hal,
    regs: &impl Registers,
) -> Result<Option<(Msr, u64)>, Unsupported> {
    // Positive, so that it is the same after a write that extends the sign.
    const PATTERN: u64 = 0x5a5a_a5a5;

    let test = || -> Result<_> {
        let mut running = None;
        for (msr, enable) in hal.switches() {
            let value = regs.try_rdmsr(msr)?;
            running = running.or((value & enable != 0).then_some((msr, value)));
        }
        // Counter 0 must hold still for a moment.
        let (counter, select) = hal.reserved_as(0);
        let selected = regs.try_rdmsr(select)?;
        regs.try_wrmsr(select, 0)?;
        regs.try_wrmsr(counter, PATTERN)?;
        let kept = regs.try_rdmsr(counter)? == PATTERN;
        regs.try_wrmsr(select, selected)?;
        Ok((kept, running))
    };
    match test() {
        Ok((true, running)) => Ok(running),
        Ok((false, _)) => Err(Unsupported::Deaf),
        Err(_) => Err(Unsupported::Faults),
    }
}
