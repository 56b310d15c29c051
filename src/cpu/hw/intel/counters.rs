// SPDX-License-Identifier: GPL-2.0

//! How Intel's counters are driven.

use super::{
    config::{IntelConfig, More},
    extra::Shares,
    regs::*,
    reload::{self, Leftovers},
    selects::{Selects, Writer, CHECKPOINTED_COUNTER},
    sides::{Side, Sides},
    topdown::{self, Totals, SLOTS},
};
use crate::counter::{Counter, CounterMask, Number, COUNTERS};
use crate::cpu::hw::{
    counters::{Counters, GeneralRegisters, Layout, Reading, Tidy, BRANCHES_FROZEN},
    registers::Registers,
    toggle::Toggle,
};
use crate::sys::{msr::Msr, percpu::ThisCpu};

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
    sides: Sides,
    extra: Shares,
    topdown: Totals,
    leftovers: Leftovers,
}

pub(in crate::cpu) struct IntelCounters {
    pub(super) layout: Layout,
    /// The bits of the global registers: the counters', and that of PERF_METRICS.
    pub(super) global_bits: u64,
    /// Those, and the one of the PEBS buffer.
    pub(super) status_bits: u64,
    /// By each counter's bit: its own register, and for a general one its select.
    pub(super) counter_msrs: [Msr; COUNTERS],
    pub(super) select_msrs: [Msr; GENERAL_COUNTERS as usize],
    /// The addresses by which the counters are reserved. The full-width ones would reserve nothing.
    pub(super) reserved_as: &'static Addresses,
    /// The counters that an overflow can reload, and those whose overflow can.
    pub(super) reloaded: CounterMask,
    pub(super) reloading: CounterMask,
    /// Whether transactions must be made to abort while counter 3 is in use.
    pub(super) needs_force_abort: bool,
    /// There if the counters can stand still in SMM, unless the built-in driver sees to that.
    pub(super) freeze_on_smi: Option<Toggle>,
}

impl IntelCounters {
    fn selects<'a, R>(&'a self, cpu: &'a R, state: &'a State) -> Writer<'a, R> {
        Writer {
            cpu,
            state: &state.selects,
            addresses: &self.select_msrs,
            tsx_force_abort: self.needs_force_abort,
        }
    }

    #[inline(never)]
    fn clear_selects(&self, cpu: &impl Registers, state: &State, among: CounterMask) {
        self.selects(cpu, state).clear_stale(among);
    }

    #[inline(always)]
    fn open(&self, cpu: &impl Registers, state: &State) {
        cpu.wrmsr(GLOBAL_CTRL, self.global_bits ^ state.sides.closed().bits());
    }

    #[cold]
    #[inline(never)]
    fn change_side(
        &self,
        cpu: &impl Registers,
        state: &State,
        to: (Counter, Side),
        all_enabled: bool,
    ) {
        state.sides.assign(to.0, to.1);
        if all_enabled {
            self.open(cpu, state);
        }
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

impl Counters for IntelCounters {
    type Config = IntelConfig;
    type State = State;

    const MASKS_LVTPC: bool = true;
    const FILTERS_GUESTS: bool = false;

    fn layout(&self) -> &Layout {
        &self.layout
    }

    fn has_global_registers(&self) -> bool {
        true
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

    fn claim(&self, state: &State, config: &IntelConfig) -> bool {
        config
            .extra
            .as_ref()
            .is_none_or(|extra| state.extra.claim(extra))
    }

    fn release(&self, state: &State, config: &IntelConfig) {
        if let Some(extra) = &config.extra {
            state.extra.release(extra);
        }
    }

    #[inline(always)]
    fn read(&self, cpu: &impl Registers, state: &State, counter: Counter, reading: Reading) -> u64 {
        match reading {
            Reading::Direct | Reading::Reloaded => self.rdpmc(cpu, counter),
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
        config: &IntelConfig,
        value: u64,
    ) -> u64 {
        match config.more {
            More::Slots(_) => state.topdown.restart(cpu),
            More::Metric => state.topdown.total(counter),
            More::Nothing | More::Reloaded => {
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
        config: &IntelConfig,
        value: u64,
    ) -> u64 {
        match &config.more {
            More::Slots(saved) => state.topdown.start(cpu, saved, config.select().any()),
            More::Metric => state.topdown.total(counter),
            More::Nothing | More::Reloaded => {
                self.selects(cpu, state).protect(counter);
                self.write(cpu, counter, value);
                value
            }
        }
    }

    fn set_reload(
        &self,
        cpu: &ThisCpu,
        (counter, config): (Counter, &IntelConfig),
        causes: CounterMask,
        period: u32,
    ) {
        let own = CounterMask::from_bits(u64::from(config.reloads_itself) << counter.index());
        reload::set(cpu, counter, (causes | own) & self.reloading, period);
    }

    fn wipe(&self, cpu: &impl Registers, counter: Counter) {
        match counter {
            SLOTS if GlobalStatus::from_raw(self.global_bits).perf_metrics() => {
                topdown::write(cpu, 0, 0)
            }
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
        config: &IntelConfig,
        all_enabled: bool,
    ) {
        if !state.sides.is_assigned(counter, config.side) {
            self.change_side(cpu, state, (counter, config.side), all_enabled);
        }
        let select = match (&config.more, &config.extra) {
            (More::Metric, _) => return,
            (_, Some(extra)) => state.extra.program(cpu, extra, counter, config.select()),
            (_, None) => config.select(),
        };
        self.selects(cpu, state)
            .set(counter, (select, config.fixed()), config.tenant);
    }

    #[inline(always)]
    fn stop(
        &self,
        cpu: &impl Registers,
        state: &State,
        counter: Counter,
        config: &IntelConfig,
        all_enabled: bool,
    ) {
        if !matches!(config.more, More::Metric) {
            self.selects(cpu, state)
                .stop(counter, all_enabled, config.tenant);
        }
    }

    #[inline(always)]
    fn last_read(
        &self,
        cpu: &impl Registers,
        state: &State,
        counter: Counter,
        config: &IntelConfig,
    ) -> u64 {
        match &config.more {
            More::Metric => state.topdown.stop_metric(cpu, counter),
            More::Slots(saved) => state.topdown.stop(cpu, saved),
            More::Nothing => self.rdpmc(cpu, counter),
            More::Reloaded => {
                reload::clear(cpu, counter);
                self.rdpmc(cpu, counter)
            }
        }
    }

    #[inline(always)]
    fn enable_all(&self, cpu: &impl Registers, state: &State, running: CounterMask) {
        let stale = state.selects.in_the_way(running);
        if !stale.is_empty() {
            self.clear_selects(cpu, state, stale);
        }
        if !running.is_empty() {
            self.open(cpu, state);
        }
    }

    fn set_in_guest(
        &self,
        cpu: &impl Registers,
        state: &State,
        in_guest: bool,
        (running, all_enabled): (CounterMask, bool),
    ) {
        if state.sides.set_in_guest(in_guest, running) && all_enabled {
            self.open(cpu, state);
        }
    }

    fn for_trace(&self, cpu: &impl Registers, serve: impl FnOnce() -> u32) -> u32 {
        if !GlobalStatus::from_raw(cpu.rdmsr(GLOBAL_STATUS)).trace() {
            return 0;
        }
        let control = cpu.rdmsr(GLOBAL_CTRL);
        cpu.wrmsr(GLOBAL_CTRL, 0);
        let causes = serve();
        cpu.wrmsr(GLOBAL_CTRL, control);
        causes
    }

    fn tidy(&self, cpu: &impl Registers, state: &State, when: Tidy) {
        let all = self.layout.counters;
        match when {
            Tidy::Lazily => return state.selects.set_always_urgent(CounterMask::EMPTY),
            Tidy::Eagerly => state.selects.set_always_urgent(all),
            Tidy::ForNextOwner => state.leftovers.put_back(cpu, self.reloaded),
        }
        self.clear_selects(cpu, state, all);
    }

    fn disable_all(&self, cpu: &impl Registers, _state: &State, _running: CounterMask) {
        cpu.wrmsr(GLOBAL_CTRL, 0);
    }

    fn reset(&self, cpu: &impl Registers, state: &State) {
        cpu.wrmsr(GLOBAL_CTRL, 0);
        self.selects(cpu, state).reset(self.layout.counters);
        state.extra.forget();
        state.leftovers.take(cpu, self.reloaded);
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
