// SPDX-License-Identifier: GPL-2.0

//! What an Intel CPU's PMU has, by CPUID and by the kind of core.

use super::{
    extra::Present,
    kind::{self, Kind, Topdown},
    regs::*,
    topdown::SLOTS,
};
use crate::counter::CounterMask;
use crate::cpu::hw::{
    probe::{Environment, Unsupported},
    registers::Registers,
    switch::Switch,
    vendor::Layout,
};
use crate::sys::{
    local::Local,
    perf::BuiltInSwitch,
    x86::{self, Identity},
};

macro_rules! kind {
    ($core:ident) => {
        super::$core::KIND
    };
    ($core:ident :: $variant:ident) => {
        super::$core::$variant
    };
}

macro_rules! intel {
    ($($name:ident $family:literal $model:literal $(stepping $stepping:literal)?
        => $core:ident $(:: $variant:ident)? $(, $uncore:path)?;)*) => {
        /// The family and model of each listed CPU, and its kind of core.
        pub(super) const LISTED: &[(u32, u32, &Kind)] =
            &[$(($family, $model, &kind!($core $(:: $variant)?))),*];
    };
}
include!("../../../supported/intel.rs");

fn listed(cpu: &Identity) -> Option<&'static Kind> {
    LISTED
        .iter()
        .find(|&&(family, model, _)| (family, model) == (cpu.family, cpu.model))
        .map(|&(.., kind)| kind)
}

fn low_bits(count: u32) -> u32 {
    1u32.checked_shl(count).map_or(u32::MAX, |bit| bit - 1)
}

pub(in crate::cpu) struct Intel {
    pub(super) layout: Layout,
    /// The bits of the global registers: the counters', and that of PERF_METRICS.
    pub(super) global_bits: u64,
    /// `None` for an unlisted model.
    pub(super) listed: Option<&'static Kind>,
    /// Which architectural events it has, by their bits in CPUID.
    pub(super) architectural: u32,
    /// How many top-down metrics it has.
    pub(super) metrics: usize,
    pub(super) extra_registers: Present,
    pub(super) full_width_writes: bool,
    pub(super) any_thread: bool,
    pub(super) smt: bool,
    pub(super) tsx: bool,
    /// There if transactions must be made to abort while counter 3 is in use.
    pub(super) allow_tsx_force_abort: Option<Switch>,
    pub(super) built_in_tsx_switch: Option<BuiltInSwitch>,
    /// There if the counters can stand still in SMM, unless the built-in driver sees to that.
    pub(super) freeze_on_smi: Option<Switch>,
}

impl Intel {
    pub(in crate::cpu) fn probe(
        regs: &impl Registers,
        environment: &Environment,
    ) -> Result<Self, Unsupported> {
        let [eax, missing_events, fixed_bits, edx] = regs.cpuid(0xa);
        let (perfmon, fixed) = (PerfMon::from_raw(eax), FixedPerfMon::from_raw(edx));
        let (version, width) = (perfmon.version().get(), perfmon.width().get());
        let [_, tsx, _, extended] = regs.cpuid(7);
        let (tsx, extended) = (
            TsxFeatures::from_raw(tsx),
            ExtendedFeatures::from_raw(extended),
        );
        let listed = listed(&environment.identity);

        let refusals = [
            (
                version == 0 || perfmon.counters() == 0 || !(32..64).contains(&width),
                Unsupported::NoCounters,
            ),
            (version == 1, Unsupported::TooOld),
            (extended.hybrid(), Unsupported::Hybrid),
            (
                version >= 6 && environment.built_in,
                Unsupported::Unreservable,
            ),
            (
                listed.is_none() && !environment.unlisted_cpu,
                Unsupported::Unlisted,
            ),
        ];
        if let Some((_, reason)) = refusals.into_iter().find(|&(applies, _)| applies) {
            return Err(reason);
        }

        let general = low_bits(perfmon.counters().get().min(GENERAL_COUNTERS));
        let fixed_counters = match version {
            _ if fixed.width().get() != width => 0,
            ..5 => low_bits(fixed.counters().get()),
            5.. => low_bits(fixed.counters().get()) | fixed_bits,
        };
        let counters = CounterMask::new(general, fixed_counters & low_bits(FIXED_COUNTERS));
        let capabilities =
            PerfCapabilities::from_raw(match Features::from_raw(regs.cpuid(1)[2]).pdcm() {
                true => regs.try_rdmsr(PERF_CAPABILITIES).unwrap_or(0),
                false => 0,
            });
        let kind = listed.unwrap_or(&kind::ARCHITECTURAL);
        let metrics = match kind.topdown {
            Topdown::Metrics(count) if capabilities.perf_metrics() && counters.contains(SLOTS) => {
                count
            }
            _ => 0,
        };
        let needs_force_abort = extended.tsx_force_abort() && !extended.rtm_always_abort();
        Ok(Self {
            layout: Layout {
                counters,
                unused_bits: u64::BITS - width,
                leaks_to_sibling: environment.smt && kind.leak_to_sibling.is_some(),
            },
            global_bits: GlobalStatus::from_raw(counters.bits())
                .with_perf_metrics(metrics != 0)
                .into_raw(),
            listed,
            architectural: low_bits(perfmon.event_bits().get()) & !missing_events,
            metrics,
            extra_registers: Present::probe(
                regs,
                environment.identity.is_virtual && listed.is_some(),
            ),
            full_width_writes: capabilities.fw_write(),
            any_thread: version >= 3 && !fixed.any_thread_deprecated(),
            smt: environment.smt,
            tsx: listed.is_some() && (tsx.rtm() || tsx.hle()),
            allow_tsx_force_abort: needs_force_abort.then_some(Switch {
                name: "allow_tsx_force_abort",
                is_on: Local::new(environment.allow_tsx_force_abort),
                apply: None,
            }),
            built_in_tsx_switch: environment.built_in_tsx_switch,
            freeze_on_smi: (capabilities.smm_freeze() && !environment.built_in).then_some(Switch {
                name: "freeze_on_smi",
                is_on: Local::new(true),
                apply: Some(x86::set_freeze_in_smm),
            }),
        })
    }

    pub(super) fn kind(&self) -> &'static Kind {
        self.listed.unwrap_or(&kind::ARCHITECTURAL)
    }
}
