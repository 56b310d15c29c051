// SPDX-License-Identifier: GPL-2.0

//! How an Intel CPU's PMU is driven.

use super::{
    events::{Config, More, Precise},
    extra::Shares,
    lbr::IntelLbr,
    part::Intel,
    pebs::{self, Pebs},
    product::Product,
    regs::*,
    selects::{Selects, Writer, CHECKPOINTED_COUNTER},
    topdown::{self, Totals, SLOTS},
};
use crate::counter::{Counter, CounterMask, Number};
use crate::cpu::hw::{
    encode,
    probe::{Environment, Unsupported},
    refusal::Refusal,
    registers::Registers,
    select::Select,
    toggle::Toggle,
    vendor::{
        Code, Encoding, GeneralRegisters, Layout, Lookup, Named, Overflows, Reading, Vendor,
        BRANCHES_FROZEN,
    },
};
use crate::format::Field;
use crate::sys::{
    msr::Msr,
    percpu::ThisCpu,
    perf::{Attr, Cache, Generic},
};
use kernel::{cpu::CpuId, error::Result};

/// Counts the overflow of PERF_METRICS as one of the slots. Either is served by reading those and
/// loading them again.
#[cold]
#[inline(never)]
fn with_slots_for_metrics(status: u64) -> CounterMask {
    CounterMask::from_bits(status & !GlobalStatus::PERF_METRICS_MASK) | SLOTS.into()
}

/// What the driver remembers of one CPU's registers.
#[derive(Default)]
pub(in crate::cpu) struct State {
    selects: Selects,
    extra: Shares,
    topdown: Totals,
    pebs: pebs::State,
}

impl Intel {
    fn selects<'a, R>(&'a self, cpu: &'a R, state: &'a State) -> Writer<'a, R> {
        Writer {
            cpu,
            state: &state.selects,
            addresses: &self.select_msrs,
            tsx_force_abort: self.allow_tsx_force_abort.is_some(),
        }
    }

    #[inline(never)]
    fn clear_selects(&self, cpu: &impl Registers, state: &State, among: CounterMask) {
        self.selects(cpu, state).clear_stale(among);
    }

    fn write(&self, cpu: &impl Registers, counter: Counter, value: u64) {
        cpu.wrmsr(
            self.counter_msrs[counter.index()],
            value & self.layout.mask(),
        );
    }

    #[cold]
    #[inline(never)]
    fn acknowledge_with_metrics(&self, cpu: &impl Registers, counters: CounterMask) {
        let metrics = self.global_bits & GlobalStatus::PERF_METRICS_MASK;
        cpu.wrmsr(GLOBAL_STATUS_RESET, counters.bits() | metrics);
    }

    /// `None` without PEBS, and for scripted registers.
    #[inline(always)]
    fn pebs_on<'a>(&'a self, cpu: &'a impl Registers) -> Option<(&'a Pebs, &'a ThisCpu)> {
        self.pebs.as_ref().ok().zip(cpu.as_real())
    }

    /// Starts the records of a counter whose select is yet to be set, and returns that.
    #[inline(never)]
    fn start_precise(
        &self,
        cpu: &impl Registers,
        state: &State,
        counter: Counter,
        (select, precise): (Select, &Precise),
    ) -> Select {
        if let Some((pebs, cpu)) = self.pebs_on(cpu) {
            pebs.start(cpu, &state.pebs, counter, &precise.wanted);
        }
        precise
            .extra
            .as_ref()
            .map_or(select, |extra| state.extra.program(cpu, extra, select))
    }

    /// Ends the records of a counter that has stopped, and returns its last value.
    #[inline(never)]
    fn stop_precise(&self, cpu: &impl Registers, state: &State, counter: Counter) -> u64 {
        let Some((pebs, cpu)) = self.pebs_on(cpu) else {
            return self.rdpmc(cpu, counter);
        };
        pebs.stop(cpu, &state.pebs, counter);
        let value = self.rdpmc(cpu, counter);
        if value as i64 >= 0 {
            pebs.disown_record(&state.pebs, counter);
        }
        value
    }

    /// For a real counter.
    fn rdpmc(&self, cpu: &impl Registers, counter: Counter) -> u64 {
        self.layout.sign_extend(cpu.rdpmc(rdpmc_operand(counter)))
    }
}

fn rdpmc_operand(counter: Counter) -> u32 {
    match counter.number() {
        Number::General(number) => number,
        Number::Fixed(number) => RDPMC_FIXED | number,
    }
}

impl Vendor for Intel {
    type Config = Config;
    type State = State;
    type Lbr = IntelLbr;

    const MASKS_LVTPC: bool = true;
    const FILTERS_GUESTS: bool = false;

    fn kind_count(cpu: &impl Registers, environment: &Environment) -> usize {
        Product::find(cpu, &environment.identity).kinds.len().max(1)
    }

    fn kind_of(cpu: &impl Registers, environment: &Environment) -> usize {
        Product::find(cpu, &environment.identity).kind_of(cpu)
    }

    fn probe(
        cpu: &impl Registers,
        environment: &Environment,
        kind: usize,
    ) -> Result<Self, Unsupported> {
        Self::new(cpu, environment, kind)
    }

    fn fits(&self, cpu: &impl Registers) -> bool {
        self.is_fit_for(cpu)
    }

    fn is_hybrid(&self) -> bool {
        self.product.is_hybrid
    }

    fn is_listed(&self) -> bool {
        self.listed.is_some()
    }

    fn name(&self) -> &'static str {
        self.kind().name
    }

    fn layout(&self) -> &Layout {
        &self.layout
    }

    fn has_global_registers(&self) -> bool {
        true
    }

    fn format(&self) -> impl Iterator<Item = Field> {
        self.fields()
    }

    fn generic_events(&self) -> impl Iterator<Item = (Generic, u64)> {
        self.generic()
    }

    fn cache_events(&self) -> impl Iterator<Item = (Cache, Code)> {
        self.cache()
    }

    fn meaningless_cache_events(&self) -> &[Cache] {
        self.kind().meaningless_cache
    }

    fn named_events(&self) -> impl Iterator<Item = Named> {
        self.named()
    }

    fn toggles(&self) -> impl Iterator<Item = &Toggle> {
        self.allow_tsx_force_abort.iter().chain(&self.freeze_on_smi)
    }

    fn lbr(&self) -> Option<&IntelLbr> {
        self.lbr.as_ref()
    }

    fn max_precision(&self) -> u8 {
        self.pebs.as_ref().map_or(0, Pebs::max_precision)
    }

    fn check_group<'a>(
        &self,
        config: &Config,
        mut others: impl Iterator<Item = &'a Config>,
    ) -> Result<(), Refusal> {
        match config.more {
            More::Precise(Precise {
                companion: Some(code),
                ..
            }) if !others.any(|other| other.select.code() == code) => Err(Refusal::LoneMemoryLoads),
            _ => Ok(()),
        }
    }

    fn allocate_records(&self, state: &State, cpu: CpuId) -> Result {
        state.pebs.buffer.allocate(cpu)
    }

    fn encode(&self, attr: &Attr) -> Result<Encoding<Config>, Refusal> {
        self.encode_code(encode::requested(self, attr)?, attr)
    }

    fn general_registers(&self) -> impl Iterator<Item = GeneralRegisters> {
        self.layout
            .counters
            .general()
            .iter()
            .map(|counter| GeneralRegisters {
                counter: self.reserved_as.general.at(counter.bit()),
                select: self.reserved_as.select.at(counter.bit()),
            })
    }

    fn fixed_control(&self) -> Option<(Msr, u64)> {
        let modes = FixedControl::from_raw(0).with_os(true).with_usr(true);
        let enable = (0..FIXED_COUNTERS).fold(0, |bits, number| bits | modes.at(number));
        (!self.layout.counters.fixed().is_empty()).then_some((FIXED_CTR_CTRL, enable))
    }

    fn rdpmc_index(&self, counter: Counter) -> u32 {
        match topdown::is_metric(counter) {
            true => RDPMC_METRICS,
            false => rdpmc_operand(counter),
        }
    }

    fn claim(&self, state: &State, config: &Config) -> bool {
        config
            .more
            .extra()
            .is_none_or(|extra| state.extra.claim(extra))
    }

    fn release(&self, state: &State, config: &Config) {
        if let Some(extra) = config.more.extra() {
            state.extra.release(extra);
        }
    }

    #[inline(always)]
    fn read(&self, cpu: &impl Registers, state: &State, counter: Counter, reading: Reading) -> u64 {
        match reading {
            Reading::Direct => self.rdpmc(cpu, counter),
            Reading::Whole => state.topdown.read_slots(cpu),
            Reading::ShareOf(_) => state.topdown.total(counter),
        }
    }

    #[inline(always)]
    fn load(
        &self,
        cpu: &impl Registers,
        state: &State,
        counter: Counter,
        config: &Config,
        value: u64,
    ) -> u64 {
        match config.more {
            More::Slots(_) => state.topdown.restart(cpu),
            More::Metric => state.topdown.total(counter),
            More::Nothing | More::Extra(_) | More::Precise(_) => {
                self.write(cpu, counter, value);
                value
            }
        }
    }

    #[inline(always)]
    fn first_load(
        &self,
        cpu: &impl Registers,
        state: &State,
        counter: Counter,
        config: &Config,
        value: u64,
    ) -> u64 {
        match &config.more {
            More::Slots(saved) => state.topdown.start(cpu, saved),
            More::Metric => state.topdown.total(counter),
            More::Nothing | More::Extra(_) | More::Precise(_) => {
                self.selects(cpu, state).protect(counter);
                self.write(cpu, counter, value);
                value
            }
        }
    }

    fn wipe(&self, cpu: &impl Registers, counter: Counter) {
        match counter {
            SLOTS if self.features.metrics != 0 => topdown::write(cpu, 0, 0),
            _ if topdown::is_metric(counter) => {}
            _ => self.write(cpu, counter, 0),
        }
    }

    #[inline(always)]
    fn start(
        &self,
        cpu: &impl Registers,
        state: &State,
        counter: Counter,
        config: &Config,
        _all_enabled: bool,
    ) {
        let select = match &config.more {
            More::Metric => return,
            More::Extra(extra) => state.extra.program(cpu, extra, config.select),
            More::Precise(precise) => {
                self.start_precise(cpu, state, counter, (config.select, precise))
            }
            More::Nothing | More::Slots(_) => config.select,
        };
        self.selects(cpu, state).set(counter, select, config.tenant);
    }

    #[inline(always)]
    fn stop(
        &self,
        cpu: &impl Registers,
        state: &State,
        counter: Counter,
        config: &Config,
        all_enabled: bool,
    ) -> u64 {
        if let More::Metric = config.more {
            return state.topdown.stop_metric(cpu, counter);
        }
        self.selects(cpu, state)
            .stop(counter, all_enabled, config.tenant);
        match &config.more {
            More::Slots(saved) => state.topdown.stop(cpu, saved),
            More::Precise(_) => self.stop_precise(cpu, state, counter),
            _ => self.rdpmc(cpu, counter),
        }
    }

    #[inline(always)]
    fn enable_all(&self, cpu: &impl Registers, state: &State, running: CounterMask) {
        let stale = state.selects.in_the_way(running);
        if !stale.is_empty() {
            self.clear_selects(cpu, state, stale);
        }
        if !running.is_empty() {
            cpu.wrmsr(GLOBAL_CTRL, self.global_bits);
        }
    }

    fn tidy(&self, cpu: &impl Registers, state: &State) {
        self.clear_selects(cpu, state, self.layout.counters);
    }

    fn put_back(&self, cpu: &impl Registers, state: &State) {
        Pebs::put_back(cpu, &state.pebs);
    }

    fn disable_all(&self, cpu: &impl Registers, _state: &State, _running: CounterMask) {
        cpu.wrmsr(GLOBAL_CTRL, 0);
    }

    fn reset(&self, cpu: &impl Registers, state: &State) {
        cpu.wrmsr(GLOBAL_CTRL, 0);
        self.selects(cpu, state).reset(self.layout.counters);
        state.extra.forget();
        if let Some((pebs, cpu)) = self.pebs_on(cpu) {
            pebs.reset(cpu, &state.pebs);
        }
        if GlobalStatus::from_raw(cpu.rdmsr(GLOBAL_STATUS)).ctr_frz() {
            cpu.wrmsr(GLOBAL_STATUS_RESET, GlobalStatus::CTR_FRZ_MASK);
        }
        if let Some(freeze) = &self.freeze_on_smi {
            cpu.set_freeze_in_smm(freeze.is_on.get());
        }
    }

    #[inline(always)]
    fn status(&self, cpu: &impl Registers, with_freeze: bool) -> CounterMask {
        let frozen = u64::from(with_freeze) * BRANCHES_FROZEN.bits();
        // The other bits belong to other drivers, or to nobody.
        let status = cpu.rdmsr(GLOBAL_STATUS) & (self.status_bits | frozen);
        match GlobalStatus::from_raw(status).perf_metrics() {
            true => with_slots_for_metrics(status),
            false => CounterMask::from_bits(status),
        }
    }

    #[inline(always)]
    fn take_records(&self, cpu: &impl Registers, state: &State, status: CounterMask) -> Overflows {
        match self.pebs_on(cpu) {
            Some((pebs, cpu)) => pebs.take(cpu, &state.pebs, status),
            None => Overflows {
                counters: status,
                has_bad_record: false,
            },
        }
    }

    fn precise_counters(&self, state: &State) -> CounterMask {
        CounterMask::from_bits(state.pebs.buffer.enabled())
    }

    #[inline(always)]
    fn record_of<'a>(&self, state: &'a State, counter: Counter, config: &Config) -> Lookup<'a> {
        match (&self.pebs, &config.more) {
            (Ok(pebs), More::Precise(precise)) => {
                pebs.record_of(&state.pebs, counter, &precise.wanted)
            }
            _ => Lookup::Lost,
        }
    }

    fn checkpointed(&self, state: &State) -> CounterMask {
        CounterMask::new(
            u32::from(state.selects.is_checkpointed()) << CHECKPOINTED_COUNTER,
            0,
        )
    }

    #[inline(always)]
    fn acknowledge(&self, cpu: &impl Registers, counters: CounterMask) {
        match counters.contains(SLOTS) {
            true => self.acknowledge_with_metrics(cpu, counters),
            false => cpu.wrmsr(GLOBAL_STATUS_RESET, counters.bits()),
        }
    }
}
