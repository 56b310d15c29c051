// SPDX-License-Identifier: GPL-2.0

//! The registers that say what each counter counts, written only when they change.
//!
//! perf stops and starts events with all counters disabled, and most start again where they were.
//! So such a stop only marks the select as stale, and it is cleared if it still is at the end.

use super::regs::*;
use crate::counter::{Counter, LocalMask, Number};
use crate::cpu::hw::{registers::Registers, select::Select};
use crate::sys::local::Local;
use kernel::prelude::Zeroable;

/// On Skylake, transactions use this counter unless they are made to abort.
const TSX_COUNTER: u32 = 3;

/// What one CPU's registers hold.
#[derive(Default)]
pub(in crate::cpu) struct Selects {
    general: [Local<u64>; GENERAL_COUNTERS as usize],
    /// [`FIXED_CTR_CTRL`].
    fixed: Local<u64>,
    /// Counters that have been stopped, but are still selected.
    stale: LocalMask,
}

impl Selects {
    /// Leaves it to [`Writer::clear_stale`]. All counters must be disabled until then.
    pub(super) fn clear_later(&self, counter: Counter) {
        self.stale.insert(counter.into());
    }

    fn general(&self, number: u32) -> &Local<u64> {
        &self.general[(number % GENERAL_COUNTERS) as usize]
    }

    /// [`FIXED_CTR_CTRL`], with `control` for fixed counter `number`.
    fn fixed_with(&self, number: u32, control: FixedControl) -> u64 {
        (self.fixed.get() & !FixedControl::ALL.at(number)) | control.at(number)
    }
}

pub(super) struct Writer<'a, R> {
    pub(super) regs: &'a R,
    pub(super) state: &'a Selects,
    pub(super) tsx_force_abort: bool,
}

impl<R: Registers> Writer<'_, R> {
    /// Makes transactions abort, or lets them run again, if they would corrupt counter `number`.
    fn force_abort(&self, number: u32, on: bool) {
        if number == TSX_COUNTER && self.tsx_force_abort {
            let value = TsxForceAbort::from_raw(self.regs.rdmsr(TSX_FORCE_ABORT));
            self.regs
                .wrmsr(TSX_FORCE_ABORT, value.with_rtm_force_abort(on).into_raw());
        }
    }

    fn write_general(&self, number: u32, value: u64) {
        self.state.general(number).set(value);
        self.regs.wrmsr(PerfEvtSel::at(number), value);
    }

    fn write_fixed(&self, value: u64) {
        self.state.fixed.set(value);
        self.regs.wrmsr(FIXED_CTR_CTRL, value);
    }

    pub(super) fn set(&self, counter: Counter, select: Select) {
        self.state.stale.remove(counter.into());
        match counter.number() {
            Number::General(number) => {
                if self.state.general(number).get() != select.into_raw() {
                    self.force_abort(number, true);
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

    /// Writes the register whatever it is thought to hold.
    pub(super) fn clear(&self, counter: Counter) {
        match counter.number() {
            Number::General(number) => {
                self.write_general(number, 0);
                self.force_abort(number, false);
            }
            Number::Fixed(number) => {
                self.write_fixed(self.state.fixed_with(number, FixedControl::zeroed()))
            }
        }
    }

    #[inline(always)]
    pub(super) fn clear_stale(&self) {
        if !self.state.stale.get().is_empty() {
            self.state
                .stale
                .take()
                .iter()
                .for_each(|counter| self.clear(counter));
        }
    }
}
