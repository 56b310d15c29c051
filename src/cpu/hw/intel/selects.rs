// SPDX-License-Identifier: GPL-2.0

//! The registers that say what each counter counts, written only when they change.
//!
//! perf stops and starts events with all counters disabled, and most start again where they were.
//! So such a stop only marks the select as stale, and it is cleared if it still is at the end.

use super::regs::*;
use crate::counter::{Counter, CounterMask, LocalMask, Number};
use crate::cpu::hw::{registers::Registers, select::Select};
use crate::sys::{local::Local, msr::MsrArray};
use kernel::prelude::Zeroable;

/// On Skylake, transactions use this counter unless they are made to abort.
pub(super) const TSX_COUNTER: u32 = 3;

/// The one counter that takes `in_tx_cp`.
pub(super) const CHECKPOINTED_COUNTER: u32 = 2;

/// What one CPU's registers hold.
#[derive(Default)]
pub(in crate::cpu) struct Selects {
    general: [Local<u64>; GENERAL_COUNTERS as usize],
    /// [`FIXED_CTR_CTRL`].
    fixed: Local<u64>,
    /// Counters that have been stopped, and may still be selected.
    stale: LocalMask,
    aborts_transactions: Local<bool>,
}

impl Selects {
    pub(super) fn is_checkpointed(&self) -> bool {
        Select::from_raw(self.general(CHECKPOINTED_COUNTER).get()).in_tx_cp()
    }

    fn general(&self, number: u32) -> &Local<u64> {
        &self.general[number.min(GENERAL_COUNTERS - 1) as usize]
    }

    /// [`FIXED_CTR_CTRL`], with `control` for fixed counter `number`.
    fn fixed_with(&self, number: u32, control: FixedControl) -> u64 {
        (self.fixed.get() & !FixedControl::ALL.at(number)) | control.at(number)
    }
}

pub(super) struct Writer<'a, R> {
    pub(super) regs: &'a R,
    pub(super) state: &'a Selects,
    pub(super) addresses: &'a MsrArray,
    pub(super) tsx_force_abort: bool,
}

impl<R: Registers> Writer<'_, R> {
    /// Makes transactions abort, or lets them run again.
    #[cold]
    fn force_abort(&self, on: bool) {
        self.state.aborts_transactions.set(on);
        let value = TsxForceAbort::from_raw(self.regs.rdmsr(TSX_FORCE_ABORT));
        self.regs
            .wrmsr(TSX_FORCE_ABORT, value.with_rtm_force_abort(on).into_raw());
    }

    /// Keeps transactions off a counter that is about to be loaded, until it is cleared as stale.
    pub(super) fn protect(&self, counter: Counter) {
        if counter.bit() == TSX_COUNTER
            && self.tsx_force_abort
            && !self.state.aborts_transactions.get()
        {
            self.force_abort(true);
        }
    }

    fn write_general(&self, number: u32, value: u64) {
        self.state.general(number).set(value);
        self.regs.wrmsr(self.addresses.at(number), value);
    }

    fn write_fixed(&self, value: u64) {
        self.state.fixed.set(value);
        self.regs.wrmsr(FIXED_CTR_CTRL, value);
    }

    pub(super) fn set(&self, counter: Counter, select: Select) {
        self.state.stale.remove(counter.into());
        self.select(counter, select);
    }

    #[inline(always)]
    fn select(&self, counter: Counter, select: Select) {
        match counter.number() {
            Number::General(number) => {
                if self.state.general(number).get() != select.into_raw() {
                    self.write_general(number, select.into_raw());
                }
            }
            Number::Fixed(number) => {
                let control = FixedControl::zeroed()
                    .with_os(select.os())
                    .with_usr(select.usr())
                    .with_any(select.any())
                    .with_pmi(select.int());
                let value = self.state.fixed_with(number, control);
                if value != self.state.fixed.get() {
                    self.write_fixed(value);
                }
            }
        }
    }

    /// Clears the select at once if `all_enabled`. The counter can still be read afterwards.
    pub(super) fn stop(&self, counter: Counter, all_enabled: bool) {
        if all_enabled {
            self.clear(counter);
        }
        self.state.stale.insert(counter.into());
    }

    /// Clears these counters' registers, whatever they are thought to hold.
    pub(super) fn reset(&self, counters: CounterMask) {
        counters
            .general()
            .iter()
            .for_each(|counter| self.write_general(counter.bit(), 0));
        if !counters.fixed().is_empty() {
            self.write_fixed(0);
        }
        if self.tsx_force_abort {
            self.force_abort(false);
        }
    }

    fn clear(&self, counter: Counter) {
        self.select(counter, Select::zeroed());
    }

    #[inline(always)]
    pub(super) fn clear_stale(&self) {
        if !self.state.stale.get().is_empty() {
            let stale = self.state.stale.take();
            stale.iter().for_each(|counter| self.clear(counter));
            if self.state.aborts_transactions.get()
                && stale.contains(Counter::from_bit(TSX_COUNTER))
            {
                self.force_abort(false);
            }
        }
    }
}
