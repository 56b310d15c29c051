// SPDX-License-Identifier: GPL-2.0

//! What a vendor supplies, and how it reaches the hardware.

use super::{
    counter::{Counter, CounterSet},
    schedule::Need,
};
use crate::sys::{
    msr::Msr,
    percpu::ThisCpu,
    perf::{Cache, Generic},
    x86,
};
use kernel::prelude::*;

/// The hardware of one CPU.
pub(super) trait Registers {
    fn cpuid(&self, leaf: u32) -> [u32; 4];
    fn rdmsr(&self, msr: Msr) -> u64;
    fn wrmsr(&self, msr: Msr, value: u64);
    fn try_rdmsr(&self, msr: Msr) -> Result<u64>;
    fn try_wrmsr(&self, msr: Msr, value: u64) -> Result;
    fn rdpmc(&self, index: u32) -> u64;
    fn unmask_lvtpc(&self);
    /// In nanoseconds.
    fn now(&self) -> u64;
}

impl Registers for ThisCpu {
    fn cpuid(&self, leaf: u32) -> [u32; 4] {
        x86::cpuid(leaf)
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

    fn rdpmc(&self, index: u32) -> u64 {
        x86::rdpmc(self, index)
    }

    fn unmask_lvtpc(&self) {
        x86::unmask_lvtpc(self);
    }

    fn now(&self) -> u64 {
        x86::clock()
    }
}

kernel::bitfield! {
    /// AMD's PERF_CTL and Intel's IA32_PERFEVTSEL, which is also the layout of `config`.
    pub(super) struct Select(u64) {
        /// AMD only.
        35:32 event_high;
        31:24 cmask;
        23:23 inv => bool;
        22:22 en => bool;
        /// Intel only: count for both threads of the core.
        21:21 any => bool;
        20:20 int => bool;
        18:18 edge => bool;
        17:17 os => bool;
        16:16 usr => bool;
        15:8 umask => u8;
        7:0 event => u8;
    }
}

impl Select {
    /// The fields of `config` that both vendors have.
    pub(super) const COMMON: u64 =
        Self::EVENT_MASK | Self::UMASK_MASK | Self::EDGE_MASK | Self::INV_MASK | Self::CMASK_MASK;

    /// The fields that the driver sets from the rest of an event's attributes.
    pub(super) const CONTROL: u64 = Self::USR_MASK | Self::OS_MASK | Self::INT_MASK | Self::EN_MASK;
}

/// The size of a PMU.
#[derive(Clone, Copy)]
pub(super) struct Layout {
    pub(super) counters: CounterSet,
    /// From 32 to 63 bits.
    pub(super) width: u32,
    /// The furthest from overflow that a counter can be loaded. At most half its range, so that its
    /// top bit is set until it overflows.
    pub(super) max_period: u64,
    /// Whether there are global control and status registers.
    pub(super) global: bool,
}

impl Layout {
    /// The bits that a counter has.
    pub(super) fn mask(&self) -> u64 {
        u64::MAX.wrapping_shr(self.width.wrapping_neg())
    }

    pub(super) fn sign_extend(&self, value: u64) -> u64 {
        let unused = self.width.wrapping_neg();
        (value.wrapping_shl(unused) as i64).wrapping_shr(unused) as u64
    }
}

/// What an event needs from the hardware.
#[derive(Clone, Copy)]
pub(super) struct Demands {
    pub(super) need: Need,
    /// The nearest to overflow that its counter may be loaded.
    pub(super) min_period: u64,
    /// Low bits of that distance which must be 0.
    pub(super) period_zeros: u64,
}

impl Demands {
    pub(super) fn on(need: Need) -> Self {
        // Some parts do not interrupt for a counter that is loaded with -1.
        Self {
            need,
            min_period: 2,
            period_zeros: 0,
        }
    }
}

/// One vendor's PMU. Every method that takes registers may be called from the NMI handler.
pub(super) trait Hal: Send + Sync + 'static {
    /// What it remembers of a CPU's registers.
    type Shadow: Default + Send + Sync;

    /// Whether an interrupt masks LVTPC, so that later ones are lost until it is unmasked.
    const MASKS_LVTPC: bool;

    /// Whether one counter's select can be overwritten or cleared with no regard to another's.
    const SELECTS_STAND_ALONE: bool;

    /// The name of the microarchitecture.
    fn name(&self) -> &'static str;

    fn layout(&self) -> &Layout;

    /// The bits that `config` may set.
    fn config_mask(&self) -> u64;

    /// perf's generic events that this CPU can count, and their `config`.
    fn generic_events(&self) -> impl Iterator<Item = (Generic, u64)>;

    /// The same for the cache events.
    fn cache_events(&self) -> &'static [(Cache, u64)];

    /// Fails with `EOPNOTSUPP` for an event that the driver cannot count correctly.
    fn demands(&self, config: Select) -> Result<Demands>;

    /// The counter and select registers by which general counter `number` is reserved.
    fn reserved_as(&self, number: u32) -> (Msr, Msr);

    /// Each register that can start a counter, and the bits in it that do.
    fn switches(&self) -> impl Iterator<Item = (Msr, u64)>;

    fn rdpmc_index(&self, counter: Counter) -> u32;

    /// Sets a counter that counts, or is about to count, `select`.
    fn write(&self, regs: &impl Registers, counter: Counter, select: Select, value: u64);

    /// Has a counter count `select`.
    fn select(
        &self,
        regs: &impl Registers,
        shadow: &Self::Shadow,
        counter: Counter,
        select: Select,
    );

    /// Undoes [`Self::select`].
    fn deselect(
        &self,
        regs: &impl Registers,
        shadow: &Self::Shadow,
        counter: Counter,
        select: Select,
    );

    /// Clears whatever else another owner may have left that keeps counters from working.
    fn reset(&self, _regs: &impl Registers) {}

    /// Lets only these counters run. Needs [`Layout::global`], as do the next two.
    fn gate(&self, regs: &impl Registers, counters: CounterSet);

    /// The counters that have overflowed since they were last acknowledged.
    fn status(&self, regs: &impl Registers) -> CounterSet;

    /// Clears these counters' status bits and no others.
    fn acknowledge(&self, regs: &impl Registers, counters: CounterSet);
}
