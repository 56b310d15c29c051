// SPDX-License-Identifier: GPL-2.0

//! How an Intel CPU's PMU is driven.

use super::{
    events::{Config, More},
    extra::Shares,
    part::Intel,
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
    switch::Switch,
    vendor::{Code, Encoding, GeneralRegisters, Layout, Named, Reading, Vendor},
};
use crate::format::Field;
use crate::sys::{
    msr::Msr,
    perf::{Attr, Cache, Generic},
};
use kernel::prelude::Zeroable;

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
}

impl Intel {
    fn selects<'a, R>(&'a self, regs: &'a R, state: &'a State) -> Writer<'a, R> {
        Writer {
            regs,
            state: &state.selects,
            addresses: &self.addresses.select,
            tsx_force_abort: self.allow_tsx_force_abort.is_some(),
        }
    }

    fn write(&self, regs: &impl Registers, counter: Counter, value: u64) {
        let msr = match counter.number() {
            Number::General(number) => self.addresses.general.at(number),
            Number::Fixed(number) => self.addresses.fixed.at(number),
        };
        regs.wrmsr(msr, value & self.layout.mask());
    }

    #[cold]
    #[inline(never)]
    fn acknowledge_with_metrics(&self, regs: &impl Registers, counters: CounterMask) {
        let metrics = self.global_bits & GlobalStatus::PERF_METRICS_MASK;
        regs.wrmsr(GLOBAL_STATUS_RESET, counters.bits() | metrics);
    }

    /// For a real counter.
    fn rdpmc(&self, regs: &impl Registers, counter: Counter) -> u64 {
        self.layout.sign_extend(regs.rdpmc(rdpmc_operand(counter)))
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

    const MASKS_LVTPC: bool = true;
    const FILTERS_GUESTS: bool = false;

    fn kind_count(regs: &impl Registers, environment: &Environment) -> usize {
        Product::find(regs, &environment.identity)
            .kinds
            .len()
            .max(1)
    }

    fn kind_of(regs: &impl Registers, environment: &Environment) -> usize {
        Product::find(regs, &environment.identity).kind_of(regs)
    }

    fn probe(
        regs: &impl Registers,
        environment: &Environment,
        kind: usize,
    ) -> Result<Self, Unsupported> {
        Self::new(regs, environment, kind)
    }

    fn fits(&self, regs: &impl Registers) -> bool {
        self.is_fit_for(regs)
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

    fn switches(&self) -> impl Iterator<Item = &Switch> {
        self.allow_tsx_force_abort.iter().chain(&self.freeze_on_smi)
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
        let modes = FixedControl::zeroed().with_os(true).with_usr(true);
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
        match &config.more {
            More::Extra(extra) => state.extra.claim(extra),
            _ => true,
        }
    }

    fn release(&self, state: &State, config: &Config) {
        if let More::Extra(extra) = &config.more {
            state.extra.release(extra);
        }
    }

    #[inline(always)]
    fn read(
        &self,
        regs: &impl Registers,
        state: &State,
        counter: Counter,
        reading: Reading,
    ) -> u64 {
        match reading {
            Reading::Direct => self.rdpmc(regs, counter),
            Reading::Whole => state.topdown.read_slots(regs),
            Reading::ShareOf(_) => state.topdown.total(counter),
        }
    }

    #[inline(always)]
    fn load(
        &self,
        regs: &impl Registers,
        state: &State,
        counter: Counter,
        config: &Config,
        value: u64,
    ) -> u64 {
        match config.more {
            More::Slots(_) => state.topdown.restart(regs),
            More::Metric => state.topdown.total(counter),
            More::Nothing | More::Extra(_) => {
                self.write(regs, counter, value);
                value
            }
        }
    }

    #[inline(always)]
    fn first_load(
        &self,
        regs: &impl Registers,
        state: &State,
        counter: Counter,
        config: &Config,
        value: u64,
    ) -> u64 {
        match &config.more {
            More::Slots(saved) => state.topdown.start(regs, saved),
            More::Metric => state.topdown.total(counter),
            More::Nothing | More::Extra(_) => {
                self.selects(regs, state).protect(counter);
                self.write(regs, counter, value);
                value
            }
        }
    }

    fn wipe(&self, regs: &impl Registers, counter: Counter) {
        match counter {
            SLOTS if self.features.metrics != 0 => topdown::write(regs, 0, 0),
            _ if topdown::is_metric(counter) => {}
            _ => self.write(regs, counter, 0),
        }
    }

    #[inline(always)]
    fn start(
        &self,
        regs: &impl Registers,
        state: &State,
        counter: Counter,
        config: &Config,
        _all_enabled: bool,
    ) {
        let select = match &config.more {
            More::Metric => return,
            More::Extra(extra) => state.extra.program(regs, extra, config.select),
            More::Nothing | More::Slots(_) => config.select,
        };
        self.selects(regs, state).set(counter, select);
    }

    #[inline(always)]
    fn stop(
        &self,
        regs: &impl Registers,
        state: &State,
        counter: Counter,
        config: &Config,
        all_enabled: bool,
    ) -> u64 {
        if let More::Metric = config.more {
            return state.topdown.stop_metric(regs, counter);
        }
        self.selects(regs, state).stop(counter, all_enabled);
        match &config.more {
            More::Slots(saved) => state.topdown.stop(regs, saved),
            _ => self.rdpmc(regs, counter),
        }
    }

    #[inline(always)]
    fn enable_all(&self, regs: &impl Registers, state: &State, running: CounterMask) {
        self.selects(regs, state).clear_stale();
        if !running.is_empty() {
            regs.wrmsr(GLOBAL_CTRL, self.global_bits);
        }
    }

    fn disable_all(&self, regs: &impl Registers, _state: &State, _running: CounterMask) {
        regs.wrmsr(GLOBAL_CTRL, 0);
    }

    fn reset(&self, regs: &impl Registers, state: &State) {
        regs.wrmsr(GLOBAL_CTRL, 0);
        self.selects(regs, state).reset(self.layout.counters);
        state.extra.forget();
        if GlobalStatus::from_raw(regs.rdmsr(GLOBAL_STATUS)).ctr_frz() {
            regs.wrmsr(GLOBAL_STATUS_RESET, GlobalStatus::CTR_FRZ_MASK);
        }
        if let Some(freeze) = &self.freeze_on_smi {
            regs.set_freeze_in_smm(freeze.is_on.get());
        }
    }

    #[inline(always)]
    fn status(&self, regs: &impl Registers) -> CounterMask {
        // The other bits belong to other drivers, or to nobody.
        let status = regs.rdmsr(GLOBAL_STATUS) & self.global_bits;
        match GlobalStatus::from_raw(status).perf_metrics() {
            true => with_slots_for_metrics(status),
            false => CounterMask::from_bits(status),
        }
    }

    fn checkpointed(&self, state: &State) -> CounterMask {
        CounterMask::new(
            u32::from(state.selects.is_checkpointed()) << CHECKPOINTED_COUNTER,
            0,
        )
    }

    #[inline(always)]
    fn acknowledge(&self, regs: &impl Registers, counters: CounterMask) {
        match counters.contains(SLOTS) {
            true => self.acknowledge_with_metrics(regs, counters),
            false => regs.wrmsr(GLOBAL_STATUS_RESET, counters.bits()),
        }
    }
}
