// SPDX-License-Identifier: GPL-2.0

//! The registers of a PMON box: four programmable counters, in MSRs or in PCI space.

use super::upi::Upi;
use crate::sys::{msr::Msr, pci::Monitor, percpu::ThisCpu};

pub(in crate::uncore) const COUNTERS: usize = 4;
pub(in crate::uncore) const WIDTH: u32 = 48;

/// How a box is controlled.
#[derive(Clone, Copy)]
pub(in crate::uncore) struct Protocol {
    /// In the box's control register.
    pub(in crate::uncore) freeze: u32,
    /// Likewise: clears the selects and the counters.
    pub(in crate::uncore) reset: u32,
    /// In a select.
    pub(in crate::uncore) enable: u64,
    /// The write that ends a freeze of the whole die.
    pub(in crate::uncore) unfreeze_all: (Msr, u64),
}

/// The registers of a box that is in MSRs.
#[derive(Clone, Copy)]
pub(in crate::uncore) struct MsrBox {
    pub(in crate::uncore) control: Msr,
    selects: [Msr; COUNTERS],
    counters: [Msr; COUNTERS],
}

impl MsrBox {
    /// From the control register's address, and the offsets of the first select and counter.
    pub(in crate::uncore) fn new(control: u32, select: u8, counter: u8) -> Option<Self> {
        let row = |offset: u8| {
            let at = |n: u32| Msr::new(control.checked_add(u32::from(offset) + n)?);
            Some([at(0)?, at(1)?, at(2)?, at(3)?])
        };
        Some(Self {
            control: Msr::new(control)?,
            selects: row(select)?,
            counters: row(counter)?,
        })
    }
}

pub(in crate::uncore) enum Space {
    Msrs(MsrBox),
    Config(Monitor, &'static Upi),
}

/// A write that fails is let pass here: the next read finds that the box does not count.
pub(in crate::uncore) struct Pmon {
    pub(in crate::uncore) protocol: &'static Protocol,
    pub(in crate::uncore) space: Space,
}

/// In PCI space, each select and each counter is two dwords.
fn config_offset(first: u16, counter: usize, half: u16) -> u16 {
    first.wrapping_add(8 * (counter % COUNTERS) as u16 + 4 * half)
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

impl Pmon {
    /// Whether there is anything to count. A link can be down.
    pub(in crate::uncore) fn is_up(&self) -> bool {
        match &self.space {
            Space::Msrs(_) => true,
            Space::Config(link, upi) => upi.is_up(|offset| link.read(offset)),
        }
    }

    fn control(&self, cpu: &ThisCpu, value: u32) {
        match &self.space {
            Space::Msrs(msrs) => _ = msrs.control.try_write(cpu, value.into()),
            Space::Config(link, upi) => link.write(upi.control, value),
        }
    }

    /// Leaves the box clear and frozen, whatever another tool has done to it or to its die.
    pub(in crate::uncore) fn reset(&self, cpu: &ThisCpu) {
        let protocol = self.protocol;
        let _ = protocol
            .unfreeze_all
            .0
            .try_write(cpu, protocol.unfreeze_all.1);
        self.control(cpu, protocol.reset | protocol.freeze);
    }

    pub(in crate::uncore) fn set_frozen(&self, cpu: &ThisCpu, frozen: bool) {
        self.control(cpu, if frozen { self.protocol.freeze } else { 0 });
    }

    pub(in crate::uncore) fn select(&self, cpu: &ThisCpu, counter: usize, config: Option<u64>) {
        let value = config.map_or(0, |config| config | self.protocol.enable);
        match &self.space {
            Space::Msrs(msrs) => _ = msrs.selects[counter % COUNTERS].try_write(cpu, value),
            Space::Config(link, upi) => {
                // The lower half starts and stops the counter.
                if config.is_some() {
                    link.write(
                        config_offset(upi.select, counter, 1),
                        (value >> u32::BITS) as u32,
                    );
                }
                link.write(config_offset(upi.select, counter, 0), value as u32);
            }
        }
    }

    /// Whether a select still has the event and umask of `config`. Other bits need not read back.
    pub(in crate::uncore) fn is_selected(
        &self,
        cpu: &ThisCpu,
        counter: usize,
        config: u64,
    ) -> bool {
        let select = match &self.space {
            Space::Msrs(msrs) => msrs.selects[counter % COUNTERS].try_read(cpu).ok(),
            Space::Config(link, upi) => link
                .read(config_offset(upi.select, counter, 0))
                .map(u64::from),
        };
        select.is_some_and(|select| select as u16 == config as u16)
    }

    /// `None` if the counter does not answer.
    #[inline(always)]
    pub(in crate::uncore) fn read(&self, cpu: &ThisCpu, counter: usize, last: u64) -> Option<u64> {
        match &self.space {
            Space::Msrs(msrs) => read_msr(cpu, msrs.counters[counter % COUNTERS]),
            Space::Config(link, upi) => read_halves(last, |half| {
                link.read(config_offset(upi.counter, counter, half))
            }),
        }
    }
}

/// `None` if the counter does not answer.
pub(in crate::uncore) fn read_msr(cpu: &ThisCpu, counter: Msr) -> Option<u64> {
    counter
        .try_read(cpu)
        .ok()
        .filter(|&value| value != u64::MAX)
}

#[kernel::prelude::kunit_tests(rpmu_pmon)]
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
    fn a_carry_between_the_halves_is_not_torn() {
        assert_eq!(
            read(0x5_0000_0001, 0x5_ffff_ffff, 1),
            (Some(0x6_0000_0001), 4)
        );
        assert_eq!(read(0, 0x5_ffff_fffd, 1), (Some(0x6_0000_0001), 6));
    }

    #[test]
    fn all_ones_and_junk_are_no_count() {
        assert_eq!(read(0, u64::MAX, 0).0, None);
        assert_eq!(read(0, 0, 1 << 32), (None, 8));
    }
}
