// SPDX-License-Identifier: GPL-2.0

//! What one kind of core's PEBS can do, and what it does for an event.

use super::record::Format;
use crate::counter::CounterMask;
use crate::cpu::hw::{
    events::Encoding,
    intel::{
        config::IntelConfig,
        cores::kind::{rule_for, Events, Kind, Sampling, LOW_FOUR},
        cores::sources::Accesses,
        features::CoreFeatures,
        regs::*,
    },
    precise::Coverage,
    probe::Environment,
    refusal::Refusal,
    registers::Registers,
    select::Select,
    trial,
};
use crate::sys::{pebs::Interface, perf::Attr};

/// The fixed counter for instructions, which samples them without bias.
const INSTRUCTIONS: CounterMask = CounterMask::new(0, 1);

/// What an event wants of its records.
pub(in crate::cpu) struct Wanted {
    pub(super) groups: DataConfig,
    pub(super) accesses: Option<Accesses>,
    /// Whether its counter needs the second enable bit.
    pub(super) times_loads: bool,
    /// The code of an event that must be in its group.
    pub(super) companion: Option<u16>,
}

pub(in crate::cpu) struct Pebs {
    pub(super) interface: Interface,
    pub(super) format: Format,
    /// The size of every record, if there is no choice of groups, or else 0. KVM offers none.
    pub(super) fixed_bytes: u64,
    pub(super) sampling: &'static Sampling,
    /// As in [`Kind`].
    load_latency: Option<u16>,
    pub(super) counters: CounterMask,
    /// The counters that have perfmon 6's register for their records or their reload.
    pub(super) configured: CounterMask,
    /// The counters that sample without bias, where CPUID tells.
    unbiased: Option<CounterMask>,
    pub(super) has_retire_latency: bool,
    /// Whether a record can have the counters' values.
    has_counts: bool,
    /// In the debug store, the number of the first fixed counter's word to be loaded from.
    pub(super) first_fixed_reload: u32,
    pub(super) counter_bits: u64,
}

impl Pebs {
    /// On a CPU of another kind, unless `is_here`, all counters are presumed to have it.
    pub(in crate::cpu::hw::intel) fn find(
        cpu: &impl Registers,
        (kind, environment): (&'static Kind, &Environment),
        capabilities: PerfCapabilities,
        (features, width, is_here): (&CoreFeatures, u32, bool),
    ) -> Result<Self, Refusal> {
        let sampling = kind.sampling.as_ref().ok_or(Refusal::NoPreciseSamples)?;
        let (number, counters) = (capabilities.pebs_format().get(), features.counters);
        let adaptive = Self {
            interface: Interface::DebugStore,
            format: Format::Adaptive,
            fixed_bytes: 0,
            sampling,
            load_latency: kind.load_latency,
            counters,
            configured: features.reloaded,
            unbiased: None,
            has_retire_latency: capabilities.pebs_timing(),
            has_counts: number == 6,
            first_fixed_reload: if number < 5 { 8 } else { 32 },
            counter_bits: u64::MAX.wrapping_shr(u64::BITS.wrapping_sub(width)),
        };
        let fixed = |format: Format, general| Self {
            format,
            fixed_bytes: format.least_bytes(),
            counters: counters & CounterMask::new(general, 0),
            has_counts: false,
            ..adaptive
        };
        let has_choice =
            || capabilities.pebs_baseline() && trial::is_there(cpu, environment, DATA_CONFIG);
        match number {
            2 | 3 if sampling.retirement.is_none() => Err(Refusal::NoPreciseSamples),
            2..=6 if !environment.has_pebs => Err(Refusal::NoPreciseSamples),
            2 => Ok(fixed(Format::Haswell, LOW_FOUR)),
            3 => Ok(fixed(Format::Skylake, LOW_FOUR)),
            4..=6 if has_choice() => Ok(adaptive),
            4..=6 => Ok(fixed(Format::Adaptive, u32::MAX)),
            0xf if environment.identity.is_virtual && !(environment.try_architectural_pebs)() => {
                Err(Refusal::NoPreciseSamples)
            }
            0xf if PerfMonSubleaves::from_raw(cpu.cpuid(0x23)[0]).pebs().get() == 0b11 => {
                let [general, unbiased, fixed, unbiased_fixed] = cpu.cpuid_count(0x23, 5);
                let groups = u64::from(cpu.cpuid_count(0x23, 4)[1]) << 32;
                let (own, has) = (CounterMask::new(general, fixed), |all| groups & all == all);
                let counters = if is_here { counters & own } else { counters };
                has(FragmentHeader::GROUPS)
                    .then_some(Self {
                        interface: Interface::Architectural,
                        format: Format::Architectural,
                        counters,
                        configured: counters | features.reloaded,
                        unbiased: is_here.then_some(CounterMask::new(unbiased, unbiased_fixed)),
                        has_retire_latency: true,
                        has_counts: has(FragmentHeader::COUNTS_MASK),
                        ..adaptive
                    })
                    .ok_or(Refusal::NoPreciseSamples)
            }
            _ => Err(Refusal::NoPreciseSamples),
        }
    }

    pub(super) fn has_groups(&self) -> bool {
        self.fixed_bytes == 0
    }

    /// Whether its records can tell of an access to memory, and have the general registers.
    pub(in crate::cpu::hw::intel) fn tells_accesses(&self) -> bool {
        self.has_groups() || self.format.is_before_groups()
    }

    pub(super) fn highest_precision(&self) -> u8 {
        2 + u8::from(self.unbiased.is_some() || self.sampling.unbiased != 0)
    }

    /// What counts the same as `select`, and can be sampled as precisely as `attr` asks.
    pub(in crate::cpu::hw::intel) fn precise_twin(&self, select: Select, attr: &Attr) -> Select {
        const CYCLES: u64 = 0x003c;
        match self.sampling.retirement {
            Some(own) if select.into_raw() == CYCLES => {
                Select::from_raw(own.cycles[usize::from(attr.precision() > 2)].into())
            }
            _ => select,
        }
    }

    /// Those of an event's `counters` that can sample it as `attr` asks.
    fn narrow(&self, counters: CounterMask, code: u16, attr: &Attr) -> CounterMask {
        let sampling = self.sampling;
        let is_of_fixed = sampling.has_untimed_fixed && !(counters & INSTRUCTIONS).is_empty();
        let general = rule_for(sampling.constraints, code).unwrap_or(u32::MAX);
        let mut counters = counters & self.counters & CounterMask::new(general, u32::MAX);
        // On a P-core, the fixed counter tells no latency.
        if self.has_retire_latency && sampling.has_untimed_fixed && attr.samples_weight() {
            counters = counters - INSTRUCTIONS;
        }
        match self.unbiased {
            _ if attr.precision() < 3 => counters,
            Some(unbiased) => counters & unbiased,
            None if is_of_fixed => counters & INSTRUCTIONS,
            None => counters & CounterMask::new(sampling.unbiased, sampling.unbiased_fixed),
        }
    }

    fn coverage(&self, attr: &Attr) -> Coverage {
        let has_counts = self.has_counts && attr.samples_counts();
        let needs_time = attr.samples_time() || attr.frequency().is_some();
        let lacks = [
            attr.samples_counts() && !has_counts,
            attr.branch_request().is_some() && !self.has_groups(),
            attr.shows_registers() && !self.tells_accesses(),
            needs_time && self.format == Format::Haswell,
        ];
        Coverage {
            has_branches: self.has_groups(),
            has_counts,
            has_all: !lacks.contains(&true),
        }
    }

    /// See [`Precise::encode`](crate::cpu::hw::Precise::encode).
    pub(super) fn make_precise(
        &self,
        event: &mut Encoding<IntelConfig>,
        attr: &Attr,
        branches: u32,
    ) -> Result<(Wanted, Coverage), Refusal> {
        let (select, precision) = (event.config.select(), attr.precision());
        let (code, sampling) = (select.code(), self.sampling);
        let counters = self.narrow(event.constraint.counters(), code, attr);
        let is_of_retirement = |events: &[_]| events.iter().any(|own| Events::contains(*own, code));
        if precision > self.highest_precision() {
            return Err(Refusal::TooPrecise);
        } else if !attr.is_sampling() {
            return Err(Refusal::PreciseCount);
        } else if select.in_tx() || select.in_tx_cp() {
            return Err(Refusal::PreciseTransaction);
        } else if counters.is_empty() {
            return Err(Refusal::NoPreciseCounter);
        } else if sampling
            .retirement
            .is_some_and(|own| !is_of_retirement(own.events))
        {
            return Err(Refusal::ImpreciseEvent);
        }
        // The buffer interrupts in the counter's place. With the debug store, a select must ask for
        // the groups of `DATA_CONFIG`.
        let is_adaptive = self.interface == Interface::DebugStore && self.has_groups();
        event
            .config
            .set_select(select.with_int(false).with_adaptive(is_adaptive));
        event.constraint.narrow(counters);
        if precision == 3 {
            event.periods.min = event.periods.min.max(sampling.shortest_unbiased_period);
        }
        let (coverage, times_loads) = (self.coverage(attr), Some(code) == self.load_latency);
        let wanted = Wanted {
            groups: DataConfig::from_raw(0)
                .with_memory(attr.samples_access())
                .with_registers(attr.samples_registers())
                .with_xmm(attr.names_xmm()[0])
                .with_branches(branches != 0)
                .with_last_branch(branches.saturating_sub(1) as u8)
                .with_counts(coverage.has_counts),
            accesses: rule_for(sampling.accesses, code),
            times_loads: times_loads && self.format.is_before_groups(),
            companion: sampling
                .loads_companion
                .filter(|_| times_loads && attr.samples_data_source() && self.tells_accesses()),
        };
        Ok((wanted, coverage))
    }
}
