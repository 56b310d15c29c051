// SPDX-License-Identifier: GPL-2.0

//! The registers that say what each counter counts, written only when they change.
//!
//! perf stops and starts events with all counters disabled, and most start again where they were.
//! So such a stop only marks the select as stale, and it is cleared if it still is at the end. If no
//! counter runs by then, all stay disabled and it can stay too: its task is likely to come back.

use super::regs::*;
use crate::counter::{Counter, CounterMask, LocalMask, Number};
use crate::cpu::hw::{registers::Registers, select::Select};
use crate::sys::{local::Local, msr::Msr};
use kernel::sync::atomic::{Atomic, Relaxed};

/// On Skylake, transactions use this counter unless they are made to abort.
pub(super) const TSX_COUNTER: u32 = 3;

/// The one counter that takes `in_tx_cp`.
pub(super) const CHECKPOINTED_COUNTER: u32 = 2;

/// Tells an event from every other, if its select may stay behind.
///
/// KVM overwrites the selects when it gives the PMU to a guest. perf allows no such guest while an
/// event that would count guests is open, so only such an event can trust what it has left.
#[derive(Clone, Copy)]
pub(super) struct Tenant(u64);

impl Tenant {
    pub(super) const ANONYMOUS: Self = Self(0);

    pub(super) fn new(counts_guests: bool) -> Self {
        static LAST: Atomic<u64> = Atomic::new(0);
        match counts_guests {
            true => Self(LAST.fetch_add(1, Relaxed).wrapping_add(1)),
            false => Self::ANONYMOUS,
        }
    }
}

/// What one CPU's registers hold.
#[derive(Default)]
pub(in crate::cpu) struct Selects {
    general: [Local<u64>; GENERAL_COUNTERS as usize],
    /// [`FIXED_CTR_CTRL`].
    fixed: Local<u64>,
    /// Counters that have been stopped, and may still be selected.
    stale: LocalMask,
    /// Those that cannot stay so. It may have others too.
    urgent: LocalMask,
    /// All counters while the CPU is going offline, where nobody could clear a select later.
    always_urgent: LocalMask,
    /// The last event on each counter, by [`place`].
    tenants: [Local<u64>; 32],
    aborts_transactions: Local<bool>,
}

/// General and fixed counters in sixteen places each.
fn place(counter: Counter) -> usize {
    (counter.index() | (counter.index() >> 1 & 16)) % 32
}

impl Selects {
    /// The stale selects that must be cleared before the `running` counters are enabled.
    #[inline(always)]
    pub(super) fn in_the_way(&self, running: CounterMask) -> CounterMask {
        match running.is_empty() {
            true => self.stale.get() & self.urgent.get(),
            false => self.stale.get(),
        }
    }

    pub(super) fn set_always_urgent(&self, counters: CounterMask) {
        self.always_urgent.take();
        self.always_urgent.insert(counters);
        self.urgent.insert(counters);
    }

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

/// Makes transactions abort, or lets them run again.
#[cold]
fn force_abort(cpu: &impl Registers, state: &Selects, on: bool) {
    state.aborts_transactions.set(on);
    let value = TsxForceAbort::from_raw(cpu.rdmsr(TSX_FORCE_ABORT));
    cpu.wrmsr(TSX_FORCE_ABORT, value.with_rtm_force_abort(on).into_raw());
}

pub(super) struct Writer<'a, R> {
    pub(super) cpu: &'a R,
    pub(super) state: &'a Selects,
    pub(super) addresses: &'a [Msr; GENERAL_COUNTERS as usize],
    pub(super) tsx_force_abort: bool,
}

impl<R: Registers> Writer<'_, R> {
    /// Keeps transactions off a counter that is about to be loaded, until it is cleared as stale.
    pub(super) fn protect(&self, counter: Counter) {
        if counter.bit() == TSX_COUNTER
            && self.tsx_force_abort
            && !self.state.aborts_transactions.get()
        {
            force_abort(self.cpu, self.state, true);
        }
    }

    fn write_general(&self, number: u32, value: u64) {
        self.state.general(number).set(value);
        self.cpu.wrmsr(
            self.addresses[number.min(GENERAL_COUNTERS - 1) as usize],
            value,
        );
    }

    fn write_fixed(&self, value: u64) {
        self.state.fixed.set(value);
        self.cpu.wrmsr(FIXED_CTR_CTRL, value);
    }

    #[inline(always)]
    pub(super) fn set(&self, counter: Counter, select: (Select, FixedControl), tenant: Tenant) {
        let last = &self.state.tenants[place(counter)];
        let is_trusted = last.get() == tenant.0;
        last.set(tenant.0);
        self.state.stale.remove(counter.into());
        self.select(counter, select, is_trusted);
    }

    /// Writes the register unless it `is_trusted` to hold what was last written, and that is right.
    #[inline(always)]
    fn select(
        &self,
        counter: Counter,
        (select, control): (Select, FixedControl),
        is_trusted: bool,
    ) {
        match counter.number() {
            Number::General(number) => {
                if !is_trusted || self.state.general(number).get() != select.into_raw() {
                    self.write_general(number, select.into_raw());
                }
            }
            Number::Fixed(number) => {
                let value = self.state.fixed_with(number, control);
                if !is_trusted || value != self.state.fixed.get() {
                    self.write_fixed(value);
                }
            }
        }
    }

    /// Clears the select at once if `all_enabled`. The counter can still be read afterwards.
    #[inline(always)]
    pub(super) fn stop(&self, counter: Counter, all_enabled: bool, tenant: Tenant) {
        if all_enabled {
            self.clear(counter);
        }
        // Other tasks' transactions are not to abort.
        if tenant.0 == Tenant::ANONYMOUS.0 || (counter.bit() == TSX_COUNTER && self.tsx_force_abort)
        {
            self.state.urgent.insert(counter.into());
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
            force_abort(self.cpu, self.state, false);
        }
    }

    fn clear(&self, counter: Counter) {
        self.select(
            counter,
            (Select::from_raw(0), FixedControl::from_raw(0)),
            true,
        );
    }

    #[inline(always)]
    pub(super) fn clear_stale(&self, among: CounterMask) {
        let stale = self.state.stale.get() & among;
        self.state.stale.remove(stale);
        self.state
            .urgent
            .remove(stale - self.state.always_urgent.get());
        stale.iter().for_each(|counter| self.clear(counter));
        if self.state.aborts_transactions.get() && stale.contains(Counter::from_bit(TSX_COUNTER)) {
            force_abort(self.cpu, self.state, false);
        }
    }
}
