// SPDX-License-Identifier: GPL-2.0

//! What a vendor supplies.

use super::registers::Registers;
use crate::assign::Constraint;
use crate::counter::{Counter, CounterMask};
use crate::format::Field;
use crate::sys::{
    msr::Msr,
    perf::{Attr, Generic},
};
use kernel::prelude::*;

/// The size of a PMU.
#[derive(Clone, Copy)]
pub(in crate::cpu) struct Layout {
    pub(in crate::cpu) counters: CounterMask,
    /// From 32 to 63 bits.
    pub(in crate::cpu) width: u32,
    /// Whether there are global control and status registers.
    pub(in crate::cpu) has_global_registers: bool,
}

impl Layout {
    /// The bits that a counter has.
    pub(in crate::cpu) fn mask(&self) -> u64 {
        u64::MAX.wrapping_shr(self.width.wrapping_neg())
    }

    pub(super) fn sign_extend(&self, value: u64) -> u64 {
        let unused = self.width.wrapping_neg();
        (value.wrapping_shl(unused) as i64).wrapping_shr(unused) as u64
    }
}

/// How far from overflow an event's counter may be loaded.
#[derive(Clone, Copy)]
pub(in crate::cpu) struct PeriodRange {
    pub(in crate::cpu) min: u64,
    pub(in crate::cpu) max: u64,
    /// Low bits of that distance which must be 0.
    pub(in crate::cpu) zeros: u64,
}

impl PeriodRange {
    /// For a counter of which so many bits can be written, and that has no erratum.
    pub(in crate::cpu) const fn of_width(width: u32) -> Self {
        Self {
            // Some parts do not interrupt for a counter that is loaded with -1.
            min: 2,
            // Below half the range, so that the counter's top bit is set until it overflows.
            max: (1 << (width - 1)) - 1,
            zeros: 0,
        }
    }

    /// Refuses a period that an erratum forbids. Period 1 is as good as 2 wherever 2 is allowed.
    pub(in crate::cpu) fn check(&self, period: u64) -> Result {
        if period.max(2) < self.min {
            return Err(EINVAL);
        }
        Ok(())
    }
}

/// What a vendor makes of an event's attributes.
pub(in crate::cpu) struct Encoding<C> {
    /// What the vendor programs for the event. Only the vendor looks inside.
    pub(in crate::cpu) config: C,
    pub(in crate::cpu) constraint: Constraint,
    pub(in crate::cpu) periods: PeriodRange,
    /// Whether the counter runs in the kernel, and so would count the NMI handler.
    pub(in crate::cpu) counts_kernel: bool,
    /// Whether it counts the core's other thread too, which may be running anyone's task.
    pub(in crate::cpu) counts_sibling: bool,
}

/// The two registers of a general counter, at the addresses by which they are reserved.
#[derive(Clone, Copy)]
pub(in crate::cpu) struct GeneralRegisters {
    pub(in crate::cpu) counter: Msr,
    pub(in crate::cpu) select: Msr,
}

/// One vendor's PMU, on one kind of core. Every method that takes registers may be called from the
/// NMI handler.
///
/// While all counters are enabled, one that is stopped must have its enable bit clear. KVM and the
/// built-in driver's NMI handler set every bit of the global control register unasked.
pub(in crate::cpu) trait Vendor: Send + Sync + 'static {
    /// See [`Encoding::config`].
    type Config: Send + Sync;
    /// What the vendor remembers of each CPU's registers.
    type State: Default + Send + Sync;

    /// Whether the hardware masks LVTPC each time that it delivers a counter's interrupt.
    const MASKS_LVTPC: bool;

    /// The name of the kind of core.
    fn name(&self) -> &'static str;

    fn layout(&self) -> &Layout;

    /// The fields of `config`, beginning with the event select.
    fn format(&self) -> impl Iterator<Item = Field>;

    /// perf's generic hardware events that this CPU can count, and their `config`.
    fn generic_events(&self) -> impl Iterator<Item = (Generic, u64)>;

    /// Touches no register. The errors are those on which the perf tool falls back or explains
    /// itself: `ENOENT` for a generic event that this CPU lacks, `EOPNOTSUPP` for an event that the
    /// driver cannot count correctly, and otherwise `EINVAL`.
    fn encode(&self, attr: &Attr) -> Result<Encoding<Self::Config>>;

    fn general_registers(&self) -> impl Iterator<Item = GeneralRegisters>;

    /// The register that starts the fixed counters, if there are any, and the bits in it that do.
    fn fixed_control(&self) -> Option<(Msr, u64)>;

    fn rdpmc_index(&self, counter: Counter) -> u32;

    /// Sets a counter that counts, or is about to count, with `config`.
    fn write(&self, regs: &impl Registers, counter: Counter, config: &Self::Config, value: u64);

    /// Has a counter count: at once if `all_enabled`, and otherwise from [`Self::enable_all`] on.
    fn start(
        &self,
        regs: &impl Registers,
        state: &Self::State,
        counter: Counter,
        config: &Self::Config,
        all_enabled: bool,
    );

    /// Undoes [`Self::start`].
    fn stop(
        &self,
        regs: &impl Registers,
        state: &Self::State,
        counter: Counter,
        config: &Self::Config,
        all_enabled: bool,
    );

    /// Lets the `running` counters count. If there is none, all stay disabled.
    fn enable_all(&self, regs: &impl Registers, state: &Self::State, running: CounterMask);

    /// Keeps the `running` counters from counting. An overflow that has happened still interrupts.
    fn disable_all(&self, regs: &impl Registers, state: &Self::State, running: CounterMask);

    /// Leaves all counters disabled and stopped, whatever firmware or another driver has done.
    fn reset(&self, regs: &impl Registers, state: &Self::State);

    /// The counters that have overflowed since they were last acknowledged. Needs
    /// [`Layout::has_global_registers`], as does the next.
    fn status(&self, regs: &impl Registers) -> CounterMask;

    /// Clears these counters' status bits and no others.
    fn acknowledge(&self, regs: &impl Registers, counters: CounterMask);
}
