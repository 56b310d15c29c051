// SPDX-License-Identifier: GPL-2.0

//! Whether the registers that CPUID has promised work.

use super::{
    counters::Counters,
    probe::{Environment, Unsupported},
    registers::Registers,
    select::Select,
};
use crate::sys::msr::Msr;
use kernel::prelude::*;

/// Whether a register that CPUID has promised can be read. Only a hypervisor is doubted.
pub(super) fn is_there(cpu: &impl Registers, environment: &Environment, msr: Msr) -> bool {
    !environment.identity.is_virtual || cpu.try_rdmsr(msr).is_ok()
}

/// Whether a register takes another value for these `bits`. It is left as it was.
pub(super) fn keeps_a_write(cpu: &impl Registers, msr: Msr, bits: u64) -> bool {
    let test = || -> Result<bool> {
        let before = cpu.try_rdmsr(msr)?;
        cpu.try_wrmsr(msr, before ^ bits)?;
        let after = cpu.try_rdmsr(msr);
        cpu.try_wrmsr(msr, before)?;
        Ok(after? == before ^ bits)
    };
    test() == Ok(true)
}

/// Checks that the registers, which must be reserved, are really there. Returns one that has a
/// counter running, if any does, and its value. Such a counter is firmware's, and is left alone.
pub(in crate::cpu) fn test_registers(
    counters: &impl Counters,
    cpu: &impl Registers,
) -> Result<Option<(Msr, u64)>, Unsupported> {
    // Positive, so that it is the same after a write that extends the sign.
    const PATTERN: u64 = 0x5a5a_a5a5;

    let test = || -> Result<_> {
        let (mut running, mut idle) = (None, None);
        for general in counters.general_registers() {
            let select = cpu.try_rdmsr(general.select)?;
            match Select::from_raw(select).en() {
                true => running = running.or(Some((general.select, select))),
                false => idle = Some(general.counter),
            }
        }
        if let Some((control, enable)) = counters.fixed_control() {
            let value = cpu.try_rdmsr(control)?;
            running = running.or((value & enable != 0).then_some((control, value)));
        }
        // If firmware runs them all, their selects have kept what it wrote, which is proof enough.
        let Some(counter) = idle else {
            return Ok((true, running));
        };
        cpu.try_wrmsr(counter, PATTERN)?;
        Ok((cpu.try_rdmsr(counter)? == PATTERN, running))
    };
    match test() {
        Ok((true, running)) => Ok(running),
        Ok((false, _)) => Err(Unsupported::Deaf),
        Err(_) => Err(Unsupported::Faults),
    }
}
