// SPDX-License-Identifier: GPL-2.0

//! What can differ between the PMUs of one machine's cores.

use super::{
    cores::kind::{Kind, Topdown},
    product::Product,
    regs::*,
    topdown::SLOTS,
};
use crate::counter::CounterMask;
use crate::cpu::hw::registers::Registers;

pub(super) fn low_bits(count: u32) -> u32 {
    1u32.checked_shl(count).map_or(u32::MAX, |bit| bit - 1)
}

pub(super) fn capabilities(cpu: &impl Registers) -> PerfCapabilities {
    PerfCapabilities::from_raw(match Features::from_raw(cpu.cpuid(1)[2]).pdcm() {
        true => cpu.try_rdmsr(PERF_CAPABILITIES).unwrap_or(0),
        false => 0,
    })
}

/// The counters in leaf 0xa. In a hybrid, every core has these.
fn common_counters(cpu: &impl Registers) -> CounterMask {
    let [eax, _, fixed_bits, edx] = cpu.cpuid(0xa);
    let (perfmon, fixed) = (PerfMon::from_raw(eax), FixedPerfMon::from_raw(edx));
    let fixed = match perfmon.version().get() {
        _ if fixed.width().get() != perfmon.width().get() => 0,
        ..5 => low_bits(fixed.counters().get()),
        5.. => low_bits(fixed.counters().get()) | fixed_bits,
    };
    CounterMask::new(low_bits(perfmon.counters().get()), fixed)
}

#[derive(Clone, Copy)]
pub(super) struct CoreFeatures {
    pub(super) counters: CounterMask,
    pub(super) select: SelectFeatures,
    /// How many top-down metrics there are.
    pub(super) metrics: usize,
    /// Whether `rdpmc` can be made to clear them.
    pub(super) clears_metrics: bool,
    /// The counters that an overflow can reload, and those whose overflow can.
    pub(super) reloaded: CounterMask,
    pub(super) reloading: CounterMask,
}

impl CoreFeatures {
    /// What this CPU has.
    pub(super) fn read(cpu: &impl Registers, product: Product, is_virtual: bool) -> Self {
        let kind = product.kinds.get(product.kind_of(cpu));
        // An unlisted hybrid has one PMU, for what all of its cores have.
        let has_own_leaf = LaterFeatures::from_raw(cpu.cpuid_count(7, 1)[0]).arch_perfmon_ext()
            && (kind.is_some() || !product.is_hybrid);
        let [subleaves, select, ..] = if has_own_leaf {
            cpu.cpuid(0x23)
        } else {
            [0; 4]
        };
        let counters = match kind {
            _ if PerfMonSubleaves::from_raw(subleaves).counters() => {
                let [general, fixed, ..] = cpu.cpuid_count(0x23, 1);
                CounterMask::new(general, fixed)
            }
            // Alder Lake's P-cores have more than leaf 0xa says.
            Some(kind) if product.is_hybrid && !is_virtual => kind.counters,
            _ => common_counters(cpu),
        } & CounterMask::new(low_bits(GENERAL_COUNTERS), low_bits(FIXED_COUNTERS));

        let has_metrics = |kind: &&&Kind| {
            counters.contains(SLOTS)
                && (capabilities(cpu).perf_metrics() || (kind.hides_metrics && !is_virtual))
                && (!is_virtual || cpu.try_rdmsr(PERF_METRICS).is_ok())
        };
        // Before perfmon 6 there are no registers for it.
        let can_reload = PerfMonSubleaves::from_raw(subleaves).reload()
            && PerfMon::from_raw(cpu.cpuid(0xa)[0]).version().get() >= 6
            && !is_virtual;
        let reloads = if can_reload {
            cpu.cpuid_count(0x23, 2)
        } else {
            [0; 4]
        };
        let metrics = kind.filter(has_metrics).map_or(0, |kind| metrics(kind));
        Self {
            counters,
            select: SelectFeatures::from_raw(select),
            metrics,
            clears_metrics: metrics != 0 && capabilities(cpu).metrics_clear(),
            reloaded: counters & CounterMask::new(reloads[0], reloads[1]),
            reloading: counters & CounterMask::new(reloads[2], reloads[3]),
        }
    }

    /// What a CPU of this kind should have. Only that CPU can tell of the rest.
    pub(super) fn presumed(kind: &Kind) -> Self {
        Self {
            counters: kind.counters,
            select: SelectFeatures::from_raw(0),
            metrics: metrics(kind),
            clears_metrics: false,
            reloaded: CounterMask::EMPTY,
            reloading: CounterMask::EMPTY,
        }
    }

    /// Whether this has all that `other` has.
    pub(super) fn covers(self, other: Self) -> bool {
        const SELECT: u32 = SelectFeatures::UMASK2_MASK
            | SelectFeatures::EQUAL_MASK
            | SelectFeatures::USER_DISABLE_MASK;

        let lacking = (other.counters - self.counters)
            | (other.reloaded - self.reloaded)
            | (other.reloading - self.reloading);
        lacking.is_empty()
            && other.select.into_raw() & !self.select.into_raw() & SELECT == 0
            && (self.clears_metrics || !other.clears_metrics)
            && self.metrics >= other.metrics
    }
}

fn metrics(kind: &Kind) -> usize {
    match kind.topdown {
        Topdown::Metrics(count) => count,
        _ => 0,
    }
}
