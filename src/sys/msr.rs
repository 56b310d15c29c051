// SPDX-License-Identifier: GPL-2.0

//! Model-specific registers.

use super::{bindings, percpu::ThisCpu, x86};
use crate::supported::monitoring::{is_msr, msr_range, shared_bits};
use kernel::{error::to_result, prelude::*};

/// The address of a monitoring register.
///
/// # Invariants
///
/// [`is_msr`] holds for it, so no value written to it can turn against memory safety.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Msr(u32);

impl Msr {
    /// The register at `ADDRESS`. Any but a monitoring register fails the build.
    pub(crate) const fn at<const ADDRESS: u32>() -> Self {
        const { assert!(is_msr(ADDRESS)) };
        // INVARIANT: Just checked.
        Self(ADDRESS)
    }

    /// The register at `address`, if that is a monitoring register.
    pub(crate) fn new(address: u32) -> Option<Self> {
        // INVARIANT: Checked here.
        is_msr(address).then_some(Self(address))
    }

    /// The operand of `rdmsr` and `wrmsr`.
    pub(crate) const fn address(self) -> u32 {
        self.0
    }

    /// Reads the register. If that faults, the kernel warns and the result is 0.
    pub(crate) fn read(self, _cpu: &ThisCpu) -> u64 {
        // SAFETY: By the invariant the register is harmless, and a fault is caught.
        unsafe { bindings::rpmu_rdmsrq(self.0) }
    }

    /// Writes the register. If that faults, the kernel warns.
    pub(crate) fn write(self, _cpu: &ThisCpu, value: u64) {
        // SAFETY: By the invariant the register is harmless, and a fault is caught.
        unsafe { bindings::rpmu_wrmsrq(self.0, value) }
    }

    /// Reads a register that may not be there.
    pub(crate) fn try_read(self, _cpu: &ThisCpu) -> Result<u64> {
        let mut value = 0;
        // SAFETY: By the invariant the register is harmless, and `value` is writable.
        match unsafe { bindings::rpmu_rdmsrq_safe(self.0, &mut value) } {
            0 => Ok(value),
            _ => Err(EIO),
        }
    }

    /// The same with no call, for a register that never reads as all ones while it is there.
    #[inline(always)]
    pub(crate) fn read_or_ones(self, cpu: &ThisCpu) -> u64 {
        x86::rdmsr_or_ones(cpu, self.0)
    }

    /// Writes a register that may not be there.
    pub(crate) fn try_write(self, _cpu: &ThisCpu, value: u64) -> Result {
        // SAFETY: By the invariant the register is harmless, and a fault is caught.
        to_result(unsafe { bindings::rpmu_wrmsrq_safe(self.0, value) })
    }
}

/// The bits for monitoring of a register that has others too.
///
/// # Invariants
///
/// `mask` is [`shared_bits`] of `address`.
#[derive(Clone, Copy)]
pub(crate) struct SharedMsr {
    address: u32,
    mask: u64,
}

impl SharedMsr {
    /// The register at `ADDRESS`. One that has no such bits fails the build.
    pub(crate) const fn at<const ADDRESS: u32>() -> Self {
        const { assert!(shared_bits(ADDRESS) != 0) };
        Self {
            address: ADDRESS,
            mask: shared_bits(ADDRESS),
        }
    }

    /// The operand of `rdmsr` and `wrmsr`.
    #[cfg(CONFIG_KUNIT = "y")]
    pub(crate) const fn address(self) -> u32 {
        self.address
    }

    /// Those bits.
    pub(crate) fn get(self, _cpu: &ThisCpu) -> u64 {
        // SAFETY: Reading does no harm, and a fault is caught.
        unsafe { bindings::rpmu_rdmsrq(self.address) & self.mask }
    }

    /// Gives those bits the values that they have in `bits`.
    pub(crate) fn set(self, _cpu: &ThisCpu, bits: u64) {
        // SAFETY: By the invariant the bits are harmless. With interrupts off, nobody changes another
        // meanwhile. A fault is caught.
        unsafe {
            let before = bindings::rpmu_rdmsrq(self.address);
            if (before ^ bits) & self.mask != 0 {
                bindings::rpmu_wrmsrq(self.address, (before & !self.mask) | (bits & self.mask));
            }
        }
    }
}

/// Monitoring registers with no other between them, for addresses that are known only at run time.
///
/// # Invariants
///
/// [`is_msr`] holds for the `count` addresses from `first` on.
#[derive(Clone, Copy)]
pub(crate) struct MsrRange {
    first: u32,
    count: u32,
}

impl MsrRange {
    /// The range that has `address`, if any has.
    pub(crate) fn around(address: u32) -> Option<Self> {
        // INVARIANT: `is_msr` accepts all of any range that this gives.
        msr_range(address).map(|(first, count)| Self { first, count })
    }

    /// The register at `address`, if that is in the range.
    pub(crate) fn get(self, address: u32) -> Option<Msr> {
        // INVARIANT: By that of the range.
        (address.wrapping_sub(self.first) < self.count).then_some(Msr(address))
    }
}

/// Registers that are evenly spaced.
///
/// # Invariants
///
/// [`is_msr`] holds for `first + index * stride`, with any index up to `last`.
#[derive(Clone, Copy)]
pub(crate) struct MsrArray {
    first: u32,
    stride: u32,
    last: u32,
}

impl MsrArray {
    /// `LEN` registers, `STRIDE` apart. Any but monitoring registers fail the build.
    pub(crate) const fn new<const FIRST: u32, const STRIDE: u32, const LEN: u32>() -> Self {
        const {
            let mut index = 0;
            while index < LEN {
                assert!(is_msr(FIRST + index * STRIDE));
                index += 1;
            }
            // INVARIANT: Every index up to the last has been checked.
            Self {
                first: FIRST,
                stride: STRIDE,
                last: LEN.checked_sub(1).unwrap(),
            }
        }
    }

    /// Register `index`, or the last one if there are not that many.
    pub(crate) fn at(&self, index: u32) -> Msr {
        // INVARIANT: By that of the array.
        Msr(self
            .first
            .wrapping_add(index.min(self.last).wrapping_mul(self.stride)))
    }
}

/// One counter and its event select, reserved machine-wide against every other driver.
///
/// # Invariants
///
/// Both reservations are held.
pub(crate) struct Reservation {
    counter: Msr,
    select: Msr,
}

impl Reservation {
    /// Fails with `EBUSY` if either register is taken.
    pub(crate) fn new(counter: Msr, select: Msr) -> Result<Self> {
        // SAFETY: No preconditions.
        if unsafe { bindings::reserve_perfctr_nmi(counter.0) } == 0 {
            return Err(EBUSY);
        }
        // SAFETY: No preconditions.
        if unsafe { bindings::reserve_evntsel_nmi(select.0) } == 0 {
            // SAFETY: It was reserved above.
            unsafe { bindings::release_perfctr_nmi(counter.0) };
            return Err(EBUSY);
        }
        // INVARIANT: Both succeeded.
        Ok(Self { counter, select })
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        // SAFETY: By the invariant they are ours to release.
        unsafe {
            bindings::release_evntsel_nmi(self.select.0);
            bindings::release_perfctr_nmi(self.counter.0);
        }
    }
}
