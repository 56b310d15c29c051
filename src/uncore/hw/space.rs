// SPDX-License-Identifier: GPL-2.0

//! The three places in which a box can have its registers.

use crate::sys::{
    mmio::Window,
    msr::MsrRange,
    pci::{Function, Location, Monitor},
    percpu::ThisCpu,
};

/// What the offsets of a box's registers count from.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::uncore) enum Address {
    Msr(u32),
    /// MSR 0, for registers that are scattered over the range that has this MSR.
    Among(u32),
    /// An offset in a function's configuration space.
    Config(Location, u16),
    /// A physical address.
    Memory(u64),
}

/// How many bytes a box in memory takes, if its last register is at this offset.
pub(super) fn mapped_size(last: u16) -> u32 {
    const AT_LEAST: u32 = 0x200;
    (u32::from(last) + 8).next_multiple_of(AT_LEAST)
}

/// A box's registers, within reach.
///
/// A write that fails is let pass here: the next read finds that the box does not count.
#[repr(u8)]
pub(in crate::uncore) enum Space {
    Msrs(MsrRange, u32),
    Config(Monitor, u16),
    Memory(Window),
}

/// Reads a counter a dword at a time, given what it `last` read.
///
/// The lower half goes with the upper one unless there has been a carry between the two reads.
/// There has been none if the upper half is as it was before.
#[inline(always)]
fn read_halves(last: u64, read: impl Fn(u16) -> Option<u32>) -> Option<u64> {
    const TRIES: u32 = 4;
    let mut before = (last >> u32::BITS) as u32;
    for _ in 0..TRIES {
        let (lower, upper) = (read(0)?, read(1).filter(|&upper| upper != u32::MAX)?);
        if upper == before {
            return Some((u64::from(upper) << u32::BITS) | u64::from(lower));
        }
        before = upper;
    }
    None
}

impl Space {
    /// `None` if there is nothing that may be written from the address to the offset `last`. May sleep.
    pub(in crate::uncore) fn open(address: Address, last: u16) -> Option<Self> {
        Some(match address {
            Address::Msr(base) => Self::Msrs(MsrRange::around(base)?, base),
            Address::Among(one) => Self::Msrs(MsrRange::around(one)?, 0),
            Address::Config(at, base) => {
                Self::Config(Monitor::new(Function::at(at)?)?.mapped(), base)
            }
            Address::Memory(base) => Self::Memory(Window::map(base, mapped_size(last))?),
        })
    }

    /// Reads an MSR, or a dword.
    #[inline(always)]
    pub(in crate::uncore) fn read(&self, cpu: &ThisCpu, offset: u16) -> Option<u64> {
        match self {
            Self::Msrs(msrs, base) => {
                let msr = msrs.get(base.wrapping_add(offset.into()))?;
                Some(msr.read_or_ones(cpu)).filter(|&value| value != u64::MAX)
            }
            Self::Config(function, base) => function.read(base.wrapping_add(offset)).map(u64::from),
            Self::Memory(window) => window.read32(offset.into()).map(u64::from),
        }
    }

    /// Whether each register, by its offset, reads as its value. This asks only once which space it is.
    #[inline(always)]
    pub(in crate::uncore) fn holds(
        &self,
        cpu: &ThisCpu,
        mut registers: impl Iterator<Item = (u16, u64)>,
    ) -> bool {
        match *self {
            Self::Msrs(msrs, base) => registers.all(|(offset, value)| {
                let msr = msrs.get(base.wrapping_add(offset.into()));
                msr.is_some_and(|msr| msr.read_or_ones(cpu) == value)
            }),
            Self::Memory(ref window) => registers
                .all(|(offset, value)| window.read32(offset.into()).map(u64::from) == Some(value)),
            _ => registers.all(|(offset, value)| self.read(cpu, offset) == Some(value)),
        }
    }

    /// Writes an MSR, or the lower half of `value` to a dword.
    #[inline(never)]
    pub(in crate::uncore) fn write(&self, cpu: &ThisCpu, offset: u16, value: u64) {
        match self {
            Self::Msrs(msrs, base) => {
                let msr = msrs.get(base.wrapping_add(offset.into()));
                msr.inspect(|msr| _ = msr.try_write(cpu, value));
            }
            Self::Config(function, base) => function.write(base.wrapping_add(offset), value as u32),
            Self::Memory(window) => window.write32(offset.into(), value as u32),
        }
    }

    /// Reads a counter, given what it `last` read. `None` if it does not answer.
    #[inline(always)]
    pub(in crate::uncore) fn read_counter(
        &self,
        cpu: &ThisCpu,
        offset: u16,
        last: u64,
    ) -> Option<u64> {
        #[inline(never)]
        fn in_config(function: &Monitor, lower: u16, last: u64) -> Option<u64> {
            read_halves(last, |half| function.read(lower.wrapping_add(4 * half)))
        }

        match self {
            Self::Msrs(..) => self.read(cpu, offset),
            Self::Config(function, base) => in_config(function, base.wrapping_add(offset), last),
            Self::Memory(window) => window.read64(offset.into()).filter(|&own| own != u64::MAX),
        }
    }

    /// The PCI function, if it is in one.
    pub(in crate::uncore) fn function(&self) -> Option<&Function> {
        match self {
            Self::Config(function, _) => Some(function),
            _ => None,
        }
    }
}

#[kernel::prelude::kunit_tests(rpmu_space)]
mod tests {
    use super::*;
    use core::cell::Cell;

    /// The result and the number of reads, for a counter that goes up by `step` at each read.
    fn read(last: u64, start: u64, step: u64) -> (Option<u64>, u64) {
        let reads = Cell::new(0);
        let value = read_halves(last, |half| {
            let now = start + step * reads.replace(reads.get() + 1);
            Some((now >> (32 * half)) as u32)
        });
        (value, reads.get())
    }

    #[test]
    fn a_counter_without_a_carry_takes_two_reads() {
        assert_eq!(
            read(0x5_0000_0001, 0x5_ffff_fff0, 1),
            (Some(0x5_ffff_fff0), 2)
        );
    }

    #[test]
    fn a_carry_between_a_counters_halves_does_not_tear_its_read() {
        assert_eq!(
            read(0x5_0000_0001, 0x5_ffff_ffff, 1),
            (Some(0x6_0000_0001), 4)
        );
        assert_eq!(read(0, 0x5_ffff_fffd, 1), (Some(0x6_0000_0001), 6));
    }

    #[test]
    fn a_counter_that_reads_as_all_ones_or_junk_gives_no_count() {
        assert_eq!(read(0, u64::MAX, 0).0, None);
        assert_eq!(read(0, 0, 1 << 32), (None, 8));
    }
}
