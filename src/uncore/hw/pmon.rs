// SPDX-License-Identifier: GPL-2.0

//! The registers of a PMON box: programmable counters, and perhaps a fixed one and a filter.

use super::space::{Address, Space};
use crate::counter::{Counter, CounterMask, Number};
use crate::sys::{mmio::Window, msr::Msr, percpu::ThisCpu};

/// The most that any box has.
pub(in crate::uncore) const MAX_COUNTERS: u8 = 8;
/// The bits of a counter, unless a discovery table says that it has fewer.
pub(in crate::uncore) const WIDTH: u8 = 48;

/// In the select of a fixed counter, and of any counter before Sapphire Rapids.
pub(in crate::uncore) const ENABLE: u64 = 1 << 22;

/// How a generation's boxes are controlled.
#[derive(Clone, Copy)]
pub(in crate::uncore) struct Protocol {
    /// In the box's control register.
    pub(in crate::uncore) freeze: u64,
    /// Likewise: clears the selects and the counters.
    pub(in crate::uncore) reset: u64,
    /// In a select.
    pub(in crate::uncore) enable: u64,
    /// What is written to the global control register to end a freeze of the whole die.
    pub(in crate::uncore) unfreeze_all: u64,
    /// The bit of that register that shows such a freeze, if it has one.
    pub(in crate::uncore) all_frozen: Option<u64>,
    /// Selects in memory are known to have no more than 32 bits, so an event's others mean nothing.
    pub(in crate::uncore) has_narrow_selects: bool,
}

/// The global control register that can freeze a box.
pub(in crate::uncore) enum Global {
    Msr(Msr),
    Memory(Window),
    Unknown,
}

impl Global {
    /// May sleep.
    pub(in crate::uncore) fn open(address: Option<Address>) -> Self {
        let opened = match address {
            Some(Address::Msr(address)) => Msr::new(address).map(Self::Msr),
            Some(Address::Memory(address)) => Window::map(address, 8).map(Self::Memory),
            _ => None,
        };
        opened.unwrap_or(Self::Unknown)
    }

    #[inline(always)]
    fn read(&self, cpu: &ThisCpu) -> Option<u64> {
        match self {
            Self::Msr(msr) => Some(msr.read_or_ones(cpu)).filter(|&value| value != u64::MAX),
            Self::Memory(window) => window
                .read32(0)
                .filter(|&value| value != u32::MAX)
                .map(u64::from),
            Self::Unknown => None,
        }
    }

    fn write(&self, cpu: &ThisCpu, value: u64) {
        match self {
            Self::Msr(msr) => _ = msr.try_write(cpu, value),
            Self::Memory(window) => window.write32(0, value as u32),
            Self::Unknown => {}
        }
    }
}

/// Where a box has its registers, as offsets from its address.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::uncore) struct Shape {
    /// The UBOX of Skylake and Ice Lake has none.
    pub(in crate::uncore) control: Option<u16>,
    pub(in crate::uncore) select: u16,
    /// From one select to the next. In PCI space, 8 means that each has an upper dword.
    pub(in crate::uncore) select_step: u16,
    pub(in crate::uncore) counter: u16,
    pub(in crate::uncore) counter_step: u16,
    /// How many general counters there are.
    pub(in crate::uncore) counters: u8,
    pub(in crate::uncore) width: u8,
    /// The fixed counter's select, and the counter.
    pub(in crate::uncore) fixed: Option<(u16, u16)>,
    /// An MSR for each 32 bits of the filter.
    pub(in crate::uncore) filter: &'static [u16],
}

impl Shape {
    /// Four counters in MSRs, after the control register.
    pub(in crate::uncore) const fn in_msrs(select: u16, counter: u16) -> Self {
        Self {
            control: Some(0),
            select,
            select_step: 1,
            counter,
            counter_step: 1,
            counters: 4,
            width: WIDTH,
            fixed: None,
            filter: &[],
        }
    }

    /// Four counters in PCI space or in memory.
    pub(in crate::uncore) const fn in_bytes(
        control: u16,
        select: u16,
        select_step: u16,
        counter: u16,
    ) -> Self {
        Self {
            control: Some(control),
            select_step,
            counter_step: 8,
            ..Self::in_msrs(select, counter)
        }
    }

    pub(in crate::uncore) fn all_counters(&self) -> CounterMask {
        CounterMask::new(
            (1 << self.counters.min(MAX_COUNTERS)) - 1,
            self.fixed.is_some().into(),
        )
    }

    /// The offsets of a counter's select and of the counter.
    pub(in crate::uncore) fn registers(&self, counter: Counter) -> (u16, u16) {
        let nth = |first: u16, step: u16, n: u32| first.wrapping_add(step.wrapping_mul(n as u16));
        match (counter.number(), self.fixed) {
            (Number::Fixed(_), Some(registers)) => registers,
            (Number::Fixed(n) | Number::General(n), _) => (
                nth(self.select, self.select_step, n),
                nth(self.counter, self.counter_step, n),
            ),
        }
    }
}

/// A box's registers, and what it takes to use them.
#[derive(Clone, Copy)]
pub(in crate::uncore) struct Pmon<'a> {
    pub(in crate::uncore) space: &'a Space,
    pub(in crate::uncore) shape: &'a Shape,
    pub(in crate::uncore) protocol: &'a Protocol,
    pub(in crate::uncore) global: &'a Global,
}

impl Pmon<'_> {
    fn control(self, cpu: &ThisCpu, value: u64) {
        if let Some(control) = self.shape.control {
            self.space.write(cpu, control, value);
        }
    }

    /// Ends a freeze of the whole die.
    pub(in crate::uncore) fn unfreeze_all(self, cpu: &ThisCpu) {
        self.global.write(cpu, self.protocol.unfreeze_all);
    }

    /// Leaves the box clear and frozen, whatever another tool has done to it or to its die.
    pub(in crate::uncore) fn reset(self, cpu: &ThisCpu) {
        self.unfreeze_all(cpu);
        self.control(cpu, self.protocol.reset | self.protocol.freeze);
    }

    pub(in crate::uncore) fn set_frozen(self, cpu: &ThisCpu, frozen: bool) {
        self.control(cpu, if frozen { self.protocol.freeze } else { 0 });
    }

    #[inline(always)]
    pub(in crate::uncore) fn is_frozen(self, cpu: &ThisCpu) -> bool {
        let control = self
            .shape
            .control
            .and_then(|control| self.space.read(cpu, control));
        control.is_some_and(|control| control & self.protocol.freeze != 0)
    }

    /// Whether the whole die is frozen. `None` if no register shows that.
    #[inline(always)]
    pub(in crate::uncore) fn is_all_frozen(self, cpu: &ThisCpu) -> Option<bool> {
        Some(self.protocol.all_frozen? & self.global.read(cpu)? != 0)
    }

    /// The offset of a select's upper dword, if that is a register of its own.
    fn upper_half(self, select: u16) -> Option<u16> {
        let is_split = self.space.function().is_some() && self.shape.select_step == 8;
        is_split.then_some(select.wrapping_add(4))
    }

    /// Whether all bits of an event that mean something reach a select. Where the upper ones go in memory is not public.
    pub(in crate::uncore) fn can_select(self, config: u64) -> bool {
        config >> u32::BITS == 0
            || self.protocol.has_narrow_selects
            || !matches!(self.space, Space::Memory(_))
    }

    /// What a counter's select holds while it counts an event.
    pub(in crate::uncore) fn select_for(self, counter: Counter, config: u64) -> u64 {
        match counter.number() {
            Number::Fixed(_) => ENABLE,
            Number::General(_) => config | self.protocol.enable,
        }
    }

    /// 0 stops the counter.
    pub(in crate::uncore) fn write_select(self, cpu: &ThisCpu, counter: Counter, value: u64) {
        let (select, _) = self.shape.registers(counter);
        // The lower half starts and stops the counter. The upper one is cleared too, since
        // `intel_uncore` neither writes nor resets it on Ice Lake's links.
        if value == 0 {
            self.space.write(cpu, select, 0);
        }
        if let Some(upper) = self.upper_half(select) {
            self.space.write(cpu, upper, value >> u32::BITS);
        }
        if value != 0 {
            self.space.write(cpu, select, value);
        }
    }

    /// Reads the select at this offset.
    #[inline(always)]
    pub(in crate::uncore) fn read_select(self, cpu: &ThisCpu, select: u16) -> Option<u64> {
        let upper = self
            .upper_half(select)
            .map_or(Some(0), |upper| self.space.read(cpu, upper))?;
        Some((upper << u32::BITS) | self.space.read(cpu, select)?)
    }

    /// Whether each select, by its offset, holds its value.
    #[inline(always)]
    pub(in crate::uncore) fn has_selects(
        self,
        cpu: &ThisCpu,
        mut selects: impl Iterator<Item = (u16, u64)>,
    ) -> bool {
        match self.upper_half(0) {
            None => self.space.holds(cpu, selects),
            Some(_) => selects.all(|(select, value)| self.read_select(cpu, select) == Some(value)),
        }
    }

    /// Each of the filter's registers, and the lowest bit that it holds.
    fn filter_parts(&self) -> impl Iterator<Item = (u16, u32)> {
        self.shape.filter.iter().copied().zip([0, u32::BITS])
    }

    pub(in crate::uncore) fn write_filter(self, cpu: &ThisCpu, value: u64) {
        for (offset, shift) in self.filter_parts() {
            self.space
                .write(cpu, offset, ((value >> shift) as u32).into());
        }
    }

    pub(in crate::uncore) fn read_filter(self, cpu: &ThisCpu) -> Option<u64> {
        self.filter_parts().try_fold(0, |value, (offset, shift)| {
            Some(value | (self.space.read(cpu, offset)? << shift))
        })
    }
}
