// SPDX-License-Identifier: GPL-2.0

//! How an Intel CPU's PMU is driven.

use super::{
    events::{Config, More},
    extra::Shares,
    part::Intel,
    regs::*,
    selects::{Selects, Writer, CHECKPOINTED_COUNTER},
    topdown::{self, Totals, SLOTS},
};
use crate::counter::{Counter, CounterMask, Number};
use crate::cpu::hw::{
    encode,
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

/// How far the status bit of PERF_METRICS is above that of the slots. Either overflow is served by
/// reading the slots and loading them again.
const METRICS_ABOVE_SLOTS: u32 = GlobalStatus::PERF_METRICS_SHIFT - SLOTS.bit();

/// What the driver remembers of one CPU's registers.
#[derive(Default)]
pub(in crate::cpu) struct State {
    selects: Selects,
    extra: Shares,
    topdown: Totals,
}

impl Intel {
    fn selects<'a, R>(&self, regs: &'a R, state: &'a State) -> Writer<'a, R> {
        Writer {
            regs,
            state: &state.selects,
            tsx_force_abort: self.allow_tsx_force_abort.is_some(),
        }
    }

    fn write(&self, regs: &impl Registers, counter: Counter, value: u64) {
        let msr = match counter.number() {
            Number::General(number) if self.full_width_writes => FullWidthPmc::at(number),
            Number::General(number) => Pmc::at(number),
            Number::Fixed(number) => FixedCtr::at(number),
        };
        regs.wrmsr(msr, value & self.layout.mask());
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

    /// The full-width addresses would reserve nothing.
    fn general_registers(&self) -> impl Iterator<Item = GeneralRegisters> {
        self.layout
            .counters
            .general()
            .iter()
            .map(|counter| GeneralRegisters {
                counter: Pmc::at(counter.bit()),
                select: PerfEvtSel::at(counter.bit()),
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
            SLOTS if self.metrics != 0 => topdown::write(regs, 0, 0),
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
        let metrics = status & GlobalStatus::PERF_METRICS_MASK;
        CounterMask::from_bits((status ^ metrics) | (metrics >> METRICS_ABOVE_SLOTS))
    }

    fn checkpointed(&self, state: &State) -> CounterMask {
        CounterMask::new(
            u32::from(state.selects.is_checkpointed()) << CHECKPOINTED_COUNTER,
            0,
        )
    }

    #[inline(always)]
    fn acknowledge(&self, regs: &impl Registers, counters: CounterMask) {
        let metrics = (counters & SLOTS.into()).bits() << METRICS_ABOVE_SLOTS;
        regs.wrmsr(
            GLOBAL_STATUS_RESET,
            counters.bits() | (metrics & self.global_bits),
        );
    }
}
