// SPDX-License-Identifier: GPL-2.0

//! Whether this CPU's counters can be driven.

use super::{registers::Registers, select::Select, vendor::Vendor};
use crate::sys::{
    msr::Msr,
    perf::BuiltInSwitch,
    x86::{Identity, VendorId},
};
use kernel::prelude::*;

/// What a vendor's probe must know beside the registers.
pub(in crate::cpu) struct Environment {
    pub(in crate::cpu) identity: Identity,
    /// Whether the kernel's own driver has come up.
    pub(in crate::cpu) built_in: bool,
    /// Whether a core can run two threads.
    pub(in crate::cpu) smt: bool,
    /// Whether the user admits models that the driver does not list.
    pub(in crate::cpu) unlisted_cpu: bool,
    /// Whether a counter may be used at the cost of making transactions abort.
    pub(in crate::cpu) allow_tsx_force_abort: bool,
    /// The built-in driver's setting of the same, which must be on too.
    pub(in crate::cpu) built_in_tsx_switch: Option<BuiltInSwitch>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::cpu) enum Unsupported {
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
    pub(in crate::cpu) fn report(self, cpu: &Identity) -> Error {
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
            VendorId::Amd => "AMD",
            VendorId::Intel => "Intel",
            VendorId::Other => "CPU",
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
/// counter running, if any does, and its value. Such a counter is firmware's, and is left alone.
pub(in crate::cpu) fn test_registers(
    hw: &impl Vendor,
    regs: &impl Registers,
) -> Result<Option<(Msr, u64)>, Unsupported> {
    // Positive, so that it is the same after a write that extends the sign.
    const PATTERN: u64 = 0x5a5a_a5a5;

    let test = || -> Result<_> {
        let (mut running, mut idle) = (None, None);
        for general in hw.general_registers() {
            let select = regs.try_rdmsr(general.select)?;
            match Select::from_raw(select).en() {
                true => running = running.or(Some((general.select, select))),
                false => idle = Some(general.counter),
            }
        }
        if let Some((control, enable)) = hw.fixed_control() {
            let value = regs.try_rdmsr(control)?;
            running = running.or((value & enable != 0).then_some((control, value)));
        }
        // If firmware runs them all, their selects have kept what it wrote, which is proof enough.
        let Some(counter) = idle else {
            return Ok((true, running));
        };
        regs.try_wrmsr(counter, PATTERN)?;
        Ok((regs.try_rdmsr(counter)? == PATTERN, running))
    };
    match test() {
        Ok((true, running)) => Ok(running),
        Ok((false, _)) => Err(Unsupported::Deaf),
        Err(_) => Err(Unsupported::Faults),
    }
}
