// SPDX-License-Identifier: GPL-2.0

//! The register that perfmon 6 has for each counter's records and its reload. A counter is named by its
//! status bit.

use crate::sys::{bindings, percpu::ThisCpu};
use kernel::bindings::{MSR_IA32_PMC_V6_GP0_CFG_C, MSR_IA32_PMC_V6_STEP};

/// The counter writes architectural records.
pub(super) const ENABLED: u64 = 1 << 63;
/// What those have.
pub(super) const GROUPS: u64 = (3 << 61) | (1 << 49) | (3 << 40) | (3 << 36) | IN_SNAPSHOTS;
/// Other counters' records may have its value.
pub(crate) const IN_SNAPSHOTS: u64 = 1 << 35;

pub(super) fn address(counter: u32) -> u32 {
    MSR_IA32_PMC_V6_GP0_CFG_C + MSR_IA32_PMC_V6_STEP * (counter % 48)
}

/// Whether the first counter has the register. A hypervisor may only announce it.
pub(crate) fn is_there() -> bool {
    let mut value = 0;
    // SAFETY: Reading does no harm, and a fault is caught.
    unsafe { bindings::rpmu_rdmsrq_safe(address(0), &mut value) == 0 }
}

fn change(counter: u32, mask: u64, bits: u64) {
    // SAFETY: Whether it writes records stays as it is, and with interrupts off nobody else changes that. A
    // fault is caught.
    unsafe {
        let before = bindings::rpmu_rdmsrq(address(counter));
        let after = (before & !(mask & !ENABLED)) | (bits & mask & !ENABLED);
        if after != before {
            bindings::rpmu_wrmsrq(address(counter), after);
        }
    }
}

/// Sets the low bits of what the hardware loads the counter with.
pub(crate) fn set_reload(_cpu: &ThisCpu, counter: u32, value: u32) {
    change(counter, u32::MAX.into(), value.into());
}

/// Sets [`IN_SNAPSHOTS`].
pub(crate) fn allow_snapshots(_cpu: &ThisCpu, counter: u32) {
    change(counter, IN_SNAPSHOTS, IN_SNAPSHOTS);
}
