// SPDX-License-Identifier: GPL-2.0

//! What the PMU of one kind of Intel core has, by CPUID and by the kind.

use super::{
    cores::kind::{self, Kind},
    counters::IntelCounters,
    extra::Present,
    features::{self, low_bits, CoreFeatures},
    lbr::IntelLbr,
    pebs::Pebs,
    product::Product,
    regs::*,
};
use crate::counter::{Counter, Number};
use crate::cpu::hw::{
    counters::Layout,
    events::Events,
    lbr::Lbr,
    precise::Precise,
    probe::{Environment, Mode, Unsupported},
    refusal::Refusal,
    registers::Registers,
    toggle::Toggle,
    trial,
};
use crate::format::Field;
use crate::sys::{local::Local, perf::Setting, x86};
use core::array::from_fn;

pub(in crate::cpu) struct Intel {
    pub(super) counters: IntelCounters,
    pub(super) lbr: Option<IntelLbr>,
    /// Or why there is none.
    pub(super) pebs: Result<Pebs, Refusal>,
    pub(super) product: Product,
    /// The kind's place in the product.
    place: usize,
    /// `None` for an unlisted model.
    pub(super) listed: Option<&'static Kind>,
    pub(super) features: CoreFeatures,
    /// Which architectural events it has, by their bits in CPUID.
    pub(super) architectural: u32,
    pub(super) extra_registers: Present,
    pub(super) full_width_writes: bool,
    pub(super) any_thread: bool,
    pub(super) tsx: bool,
    is_virtual: bool,
    /// Those of its format, which are asked for at each new event.
    pub(super) config_bits: u64,
    /// There if transactions must be made to abort while counter 3 is in use.
    pub(super) allow_tsx_force_abort: Option<Toggle>,
    pub(super) built_in_tsx_toggle: Option<Setting>,
}

fn admit(perfmon: PerfMon, is_listed: bool, environment: &Environment) -> Result<(), Unsupported> {
    let version = perfmon.version().get();
    // The parts whose errata touch the architectural events are older. A guest may be told of any
    // version, but its host sees to the errata.
    let is_safe = version >= 5 || environment.identity.is_virtual;
    let refusals = [
        (version == 0, Unsupported::NoCounters),
        (version == 1, Unsupported::TooOld),
        (
            !(32..64).contains(&perfmon.width().get()),
            Unsupported::OddWidth,
        ),
        (
            version >= 6 && environment.mode == Mode::Beside,
            Unsupported::Unreservable,
        ),
        (
            !(is_listed || is_safe || environment.unlisted_cpu),
            Unsupported::Unlisted,
        ),
    ];
    let found = refusals.into_iter().find(|&(applies, _)| applies);
    found.map_or(Ok(()), |(_, reason)| Err(reason))
}

impl Intel {
    pub(super) fn new(
        cpu: &impl Registers,
        environment: &Environment,
        place: usize,
    ) -> Result<Self, Unsupported> {
        let [eax, missing_events, _, edx] = cpu.cpuid(0xa);
        let (perfmon, fixed) = (PerfMon::from_raw(eax), FixedPerfMon::from_raw(edx));
        let [_, tsx, _, extended] = cpu.cpuid(7);
        let (tsx, extended) = (
            TsxFeatures::from_raw(tsx),
            ExtendedFeatures::from_raw(extended),
        );
        let product = Product::find(cpu, &environment.identity);
        let listed = product.kinds.get(place).copied();
        admit(perfmon, listed.is_some(), environment)?;

        let kind = listed.unwrap_or(&kind::UNLISTED);
        let (is_virtual, is_here) = (
            environment.identity.is_virtual,
            product.kind_of(cpu) == place,
        );
        let features = match is_here {
            true => CoreFeatures::read(cpu, product, is_virtual),
            false => CoreFeatures::presumed(kind),
        };
        if features.counters.general().is_empty() {
            return Err(Unsupported::NoCounters);
        }
        let (version, capabilities) = (perfmon.version().get(), features::capabilities(cpu));
        let needs_force_abort = extended.tsx_force_abort()
            && !extended.rtm_always_abort()
            && trial::is_there(cpu, environment, TSX_FORCE_ABORT);
        let full_width_writes = capabilities.fw_write()
            && (version >= 6 || trial::is_there(cpu, environment, FULL_WIDTH.general.at(0)));
        let addresses = match version {
            6.. => &PERFMON_6,
            _ if full_width_writes => &FULL_WIDTH,
            _ => &NARROW,
        };
        let global_bits = GlobalStatus::from_raw(features.counters.bits())
            .with_perf_metrics(features.metrics != 0)
            .into_raw();
        let pebs = Pebs::find(
            cpu,
            (kind, environment),
            capabilities,
            (&features, perfmon.width().get(), is_here),
        );
        let tsx = !kind.transactional.is_empty() && (tsx.rtm() || tsx.hle());
        let counters = IntelCounters {
            layout: Layout {
                counters: features.counters,
                unused_bits: u64::BITS - perfmon.width().get(),
                leaks_to_sibling: environment.smt && kind.leak_to_sibling.is_some(),
            },
            global_bits,
            status_bits: global_bits | pebs.as_ref().map_or(0, |own| own.status_bit().bits()),
            counter_msrs: from_fn(|bit| match Counter::from_bit(bit as u32).number() {
                Number::General(number) => addresses.general.at(number),
                Number::Fixed(number) => addresses.fixed.at(number),
            }),
            select_msrs: from_fn(|number| addresses.select.at(number as u32)),
            reserved_as: if version >= 6 { &PERFMON_6 } else { &NARROW },
            reloaded: features.reloaded,
            reloading: features.reloading,
            needs_force_abort,
            freeze_on_smi: (capabilities.smm_freeze() && environment.mode == Mode::Alone)
                .then_some(Toggle {
                    name: "freeze_on_smi",
                    is_on: Local::new(true),
                    apply: Some(x86::set_freeze_in_smm),
                }),
        };
        let mut this = Self {
            counters,
            lbr: IntelLbr::find(cpu, kind, capabilities, (version, tsx))
                .filter(|lbr| !is_virtual || lbr.pass_a_trial(cpu)),
            pebs,
            product,
            place,
            listed,
            features,
            architectural: low_bits(perfmon.event_bits().get()) & !missing_events,
            extra_registers: Present::probe(cpu, kind, is_virtual && is_here),
            full_width_writes,
            any_thread: version >= 3 && !fixed.any_thread_deprecated(),
            tsx,
            is_virtual,
            config_bits: 0,
            allow_tsx_force_abort: needs_force_abort.then_some(Toggle {
                name: "allow_tsx_force_abort",
                is_on: Local::new(environment.allow_tsx_force_abort),
                apply: None,
            }),
            built_in_tsx_toggle: environment.built_in_tsx_toggle,
        };
        this.config_bits = Field::config_bits(this.format());
        Ok(this)
    }

    pub(super) fn kind(&self) -> &'static Kind {
        self.listed.unwrap_or(&kind::UNLISTED)
    }

    pub(super) fn is_fit_for(&self, cpu: &impl Registers) -> bool {
        self.product.kind_of(cpu) == self.place
            && CoreFeatures::read(cpu, self.product, self.is_virtual).covers(self.features)
    }
}
