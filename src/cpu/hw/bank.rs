// SPDX-License-Identifier: GPL-2.0

//! One CPU's counters: starting and stopping them, disabling them all, and finding their overflows.
//!
//! A counter that is read directly has been loaded with its top bit set, so a clear one means an
//! overflow.

use super::{
    counters::{Config, Counters, Reading, Tidy},
    events::Encoding,
    late::Credits,
    lvtpc,
    registers::Registers,
};
use crate::counter::{Counter, CounterMask, LocalMask};
use crate::sys::local::LocalByte;

/// How often one NMI goes back to the status register before it gives up on a bit.
pub(super) const MAX_ROUNDS: u32 = 8;

/// Whether the running counters count.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Control {
    /// No: perf, the NMI handler or system sleep has disabled them all.
    Disabled,
    /// They would, but none is running. The hardware is left disabled, which saves two writes.
    #[default]
    Idle,
    Enabled,
}

/// What a [`Bank`] remembers.
#[derive(Default)]
pub(in crate::cpu) struct State<S> {
    running: LocalMask,
    /// The running counters that would count the NMI handler.
    in_kernel: LocalMask,
    control: LocalByte<Control>,
    lvtpc: lvtpc::Keeper,
    credits: Credits,
    vendor: S,
}

/// What one NMI has found.
#[derive(Default)]
pub(in crate::cpu) struct Found {
    pub(in crate::cpu) overflows: u32,
    /// The NMI was for an overflow that had been dealt with already.
    pub(in crate::cpu) late: bool,
    /// A status bit stayed set however often it was acknowledged.
    pub(in crate::cpu) stuck: bool,
}

pub(in crate::cpu) struct Bank<'a, C: Counters, R> {
    pub(in crate::cpu) hw: &'a C,
    pub(in crate::cpu) cpu: &'a R,
    pub(in crate::cpu) state: &'a State<C::State>,
}

impl<C: Counters, R: Registers> Bank<'_, C, R> {
    pub(in crate::cpu) fn running(&self) -> CounterMask {
        self.state.running.get()
    }

    pub(in crate::cpu) fn is_disabled(&self) -> bool {
        self.state.control.get() == Control::Disabled
    }

    fn is_enabled(&self) -> bool {
        self.state.control.get() == Control::Enabled
    }

    /// Keeps all counters from counting, until [`Self::enable_all`].
    #[inline(always)]
    pub(in crate::cpu) fn disable_all(&self) {
        if self.is_enabled() {
            self.hw
                .disable_all(self.cpu, &self.state.vendor, self.running());
        }
        self.state.control.set(Control::Disabled);
    }

    #[inline(always)]
    pub(in crate::cpu) fn enable_all(&self) {
        let running = self.running();
        self.state.control.set(match running.is_empty() {
            true => Control::Idle,
            false => Control::Enabled,
        });
        self.hw.enable_all(self.cpu, &self.state.vendor, running);
    }

    /// Whether KVM has given the PMU to a guest. perf has then taken every event off this CPU, and
    /// LVTPC delivers the guest's interrupts by a vector. No NMI is ours, and no register.
    #[inline(always)]
    pub(in crate::cpu) fn is_lent_to_guest(&self) -> bool {
        self.running().is_empty() && !self.cpu.is_lvtpc_nmi()
    }

    /// See [`Counters::set_in_guest`].
    pub(in crate::cpu) fn set_in_guest(&self, in_guest: bool) {
        let counters = (self.running(), self.is_enabled());
        self.hw
            .set_in_guest(self.cpu, &self.state.vendor, in_guest, counters);
    }

    /// See [`Counters::claim`].
    pub(in crate::cpu) fn claim(&self, event: &Encoding<C::Config>) -> bool {
        self.hw.claim(&self.state.vendor, &event.config)
    }

    pub(in crate::cpu) fn release(&self, event: &Encoding<C::Config>) {
        self.hw.release(&self.state.vendor, &event.config);
    }

    /// The counter's value, sign-extended: negative until it overflows.
    #[inline(always)]
    pub(in crate::cpu) fn read(&self, counter: Counter, reading: Reading) -> u64 {
        self.hw.read(self.cpu, &self.state.vendor, counter, reading)
    }

    /// Sets a counter to overflow after `distance` events, which must be in the event's period
    /// range. Returns its value as [`Self::read`] would.
    pub(in crate::cpu) fn load(
        &self,
        counter: Counter,
        event: &Encoding<C::Config>,
        distance: u64,
    ) -> u64 {
        self.hw.load(
            self.cpu,
            &self.state.vendor,
            counter,
            &event.config,
            distance.wrapping_neg(),
        )
    }

    /// [Loads](Self::load) a counter and starts it. `arm` runs between the two.
    #[inline(always)]
    pub(in crate::cpu) fn start(
        &self,
        counter: Counter,
        event: &Encoding<C::Config>,
        distance: u64,
        arm: impl FnOnce(),
    ) -> u64 {
        let state = self.state;
        let value = self.hw.first_load(
            self.cpu,
            &state.vendor,
            counter,
            &event.config,
            distance.wrapping_neg(),
        );
        state.running.insert(counter.into());
        if event.counts_handler {
            state.in_kernel.insert(counter.into());
        }
        arm();
        self.hw.start(
            self.cpu,
            &state.vendor,
            counter,
            &event.config,
            self.is_enabled(),
        );
        if state.control.get() == Control::Idle {
            Self::wake(self.hw, self.cpu, state);
        }
        value
    }

    /// perf nearly always has the PMU disabled when it starts an event.
    #[cold]
    #[inline(never)]
    fn wake(hw: &C, cpu: &R, state: &State<C::State>) {
        Bank { hw, cpu, state }.enable_all();
    }

    /// Stops a counter and returns its last value. `disarm` runs before that is read.
    #[inline(always)]
    pub(in crate::cpu) fn stop(
        &self,
        counter: Counter,
        event: &Encoding<C::Config>,
        disarm: impl FnOnce(),
    ) -> u64 {
        let state = self.state;
        self.hw.stop(
            self.cpu,
            &state.vendor,
            counter,
            &event.config,
            self.is_enabled(),
        );
        disarm();
        let value = self
            .hw
            .last_read(self.cpu, &state.vendor, counter, &event.config);
        // Its NMI may come when there is nothing left to show for it.
        if value as i64 >= 0
            && matches!(event.config.reading(), Reading::Direct | Reading::Reloaded)
        {
            state.credits.grant(counter.into(), self.cpu.now());
        }
        state.running.remove(counter.into());
        state.in_kernel.remove(counter.into());
        value
    }

    /// Leaves the hardware clear and all counters disabled, whatever has happened to it. Those that
    /// are running must be started again.
    pub(in crate::cpu) fn reset(&self) {
        self.state.control.set(Control::Disabled);
        self.hw.reset(self.cpu, &self.state.vendor);
        self.discard_overflows();
        self.state.lvtpc.reset();
        self.cpu.unmask_lvtpc();
    }

    /// Leaves nothing for the next owner to trip over. No counter is running.
    pub(in crate::cpu) fn hand_back(&self) {
        self.hw
            .tidy(self.cpu, &self.state.vendor, Tidy::ForNextOwner);
        self.discard_overflows();
    }

    /// Says whether the CPU is going offline. It may not be there for [`Self::hand_back`] then.
    pub(in crate::cpu) fn set_leaving(&self, is_leaving: bool) {
        let when = if is_leaving {
            Tidy::Eagerly
        } else {
            Tidy::Lazily
        };
        self.hw.tidy(self.cpu, &self.state.vendor, when);
    }

    fn discard_overflows(&self) {
        let status = self.overflowed(CounterMask::EMPTY, false);
        self.acknowledge(status, status, self.cpu.now());
    }

    #[inline(always)]
    fn overflowed(&self, known: CounterMask, with_freeze: bool) -> CounterMask {
        if self.hw.has_global_registers() {
            return self.hw.status(self.cpu, with_freeze);
        }
        (self.running() - known)
            .iter()
            .filter(|&counter| self.read(counter, Reading::Direct) as i64 >= 0)
            .collect()
    }

    /// Clears `status` bits, and provides for the NMI that each of the `counters` may yet cause.
    #[inline(always)]
    fn acknowledge(&self, status: CounterMask, counters: CounterMask, now: u64) {
        if status.is_empty() {
            return;
        }
        if self.hw.has_global_registers() {
            self.hw.acknowledge(self.cpu, status);
        }
        self.state.credits.grant(counters, now);
    }

    /// Whether an NMI that has found no overflow is the PMU's all the same. LVTPC must be as the
    /// NMI found it.
    pub(in crate::cpu) fn claim_late_nmi(&self) -> bool {
        let credits = &self.state.credits;
        credits.any()
            && (!C::MASKS_LVTPC || self.cpu.is_lvtpc_masked())
            && credits.spend(self.cpu.now())
    }

    /// For an NMI that has found no overflow: the counters whose overflow it has undone itself, by
    /// aborting a transaction.
    fn rolled_back(&self) -> CounterMask {
        let counters = self.hw.checkpointed(&self.state.vendor) & self.running();
        match !counters.is_empty() && self.cpu.is_lvtpc_masked() {
            true => counters,
            false => CounterMask::EMPTY,
        }
    }

    /// Runs `action` with all counters disabled, if any of them would count it and one write can do
    /// it.
    #[inline(always)]
    pub(in crate::cpu) fn frozen<T>(&self, action: impl FnOnce() -> T) -> T {
        let freeze = !self.state.in_kernel.get().is_empty()
            && self.hw.has_global_registers()
            && self.is_enabled();
        if freeze {
            self.disable_all();
        }
        let result = action();
        if freeze {
            self.enable_all();
        }
        result
    }

    /// The hardware's half of the NMI handler. Finds every overflow, running counter or not, and
    /// passes it to `serve`.
    ///
    /// Exactly the bits that were read are acknowledged, and before they are served, so a counter
    /// that overflows again meanwhile is not missed. Without a status register an overflow shows
    /// until its counter is loaded again; those in `known` have been found before.
    ///
    /// `take_records` is given each status before that is acknowledged, and returns the counters that
    /// it stands for. They differ only while the hardware `is_recording`.
    #[inline(always)]
    pub(in crate::cpu) fn collect(
        &self,
        (known, now): (CounterMask, u64),
        is_recording: bool,
        mut take_records: impl FnMut(CounterMask) -> CounterMask,
        mut serve: impl FnMut(CounterMask),
    ) -> Found {
        if !C::MASKS_LVTPC {
            self.state.lvtpc.rearm(self.cpu);
        }
        let mut found = Found::default();
        let mut status = self.overflowed(known, is_recording);
        let mut pending = take_records(status);
        if pending.is_empty() {
            self.state.lvtpc.doubt();
            // Such as the bit of a precise counter that has written no record.
            let is_evident = C::MASKS_LVTPC && !status.is_empty() && self.cpu.is_lvtpc_masked();
            pending = self.rolled_back();
            status = status | pending;
            found.late = pending.is_empty() && (is_evident || self.claim_late_nmi());
        }
        for _ in 0..MAX_ROUNDS {
            self.acknowledge(status, pending, now);
            found.overflows = found.overflows.wrapping_add(pending.len());
            serve(pending);
            if !C::MASKS_LVTPC {
                return found;
            }
            // After the reload, or Haswell interrupts again for nothing. An overflow since the
            // status was read has lost its interrupt, so look once more. One since the unmasking
            // has an NMI waiting, which the kernel excuses because this one has found several
            // causes.
            self.cpu.unmask_lvtpc();
            status = self.overflowed(known, is_recording);
            if status.is_empty() {
                return found;
            }
            pending = take_records(status);
            // A late interrupt has frozen the branch records. Its NMI is waiting, and is known
            // only by the mask that it has left in LVTPC.
            if is_recording && pending.is_empty() {
                self.acknowledge(status, pending, now);
                return found;
            }
        }
        Found {
            stuck: true,
            ..found
        }
    }
}
