// SPDX-License-Identifier: GPL-2.0

//! The NMI handler. Nothing here locks, allocates, prints or can panic.

use super::{
    counter::{Counter, CounterSet},
    hal::{Hal, Registers},
    pmu::{Core, Cpu, Event},
    stats::Stat,
    throttle::Spent,
};
use crate::sys::{
    irq_work::IrqWork,
    local::Local,
    nmi::{self, Regs},
    percpu::ThisCpu,
    perf::Pmu,
    x86,
};
use kernel::prelude::*;

/// A line for the log, which is printed once and outside the NMI.
#[pin_data]
struct Notice {
    given: Local<bool>,
    #[pin]
    print: IrqWork,
}

impl Notice {
    fn new(print: fn()) -> impl PinInit<Self> {
        pin_init!(Self { given: Local::new(false), print <- IrqWork::new(print) })
    }

    fn give(&self) {
        if !self.given.get() {
            self.given.set(true);
            self.print.queue();
        }
    }
}

#[pin_data]
pub(super) struct Notices {
    #[pin]
    stuck: Notice,
    #[pin]
    throttled: Notice,
}

impl Notices {
    pub(super) fn new() -> impl PinInit<Self> {
        fn stuck() {
            pr_warn!(
                "an overflow status bit does not clear; the hardware or hypervisor is at fault\n"
            );
        }
        fn throttled() {
            pr_notice!(
                "sampling has reached max_cpu_percent or max_sample_rate; periods are stretched \
                 while it does\n"
            );
        }
        pin_init!(Self { stuck <- Notice::new(stuck), throttled <- Notice::new(throttled) })
    }
}

/// What the counters that overflow in one NMI have in common.
struct Nmi<'a> {
    regs: &'a Regs,
    now: u64,
    spent: Option<Spent>,
}

impl<H: Hal> nmi::Handler for Pmu<Core<H>> {
    /// Every hardware overflow counts as handled, whether or not it leads to a sample.
    fn handle(&self, cpu: &ThisCpu, regs: &Regs) -> u32 {
        let cpu = self.context(cpu);
        let data = cpu.data();
        // Without an event, any overflow is the built-in driver's.
        let mut handled = if self.owner.has_counters() {
            cpu.handle_overflows(regs)
        } else {
            0
        };
        if handled == 0 {
            let credits = &data.bank.credits;
            if !credits.any() || !credits.spend(cpu.cpu.now()) {
                return 0;
            }
            data.stats.add(Stat::Late, 1);
            handled = 1;
        }
        data.stats.add(Stat::Nmis, 1);
        x86::count_pmi(cpu.cpu);
        handled
    }
}

impl<H: Hal> Cpu<'_, H> {
    fn handle_overflows(&self, regs: &Regs) -> u32 {
        let (bank, data) = (self.bank(), self.data());
        let collect = || {
            let now = self.cpu.now();
            let nmi = Nmi {
                regs,
                now,
                spent: data.budget.spent(&self.pmu.limits, now),
            };
            let found = bank.collect(data.deferred.get(), now, |counters| {
                self.serve(counters, &nmi)
            });
            if found.overflows != 0 {
                data.stats.add(Stat::Overflows, found.overflows);
                data.budget
                    .charge(self.cpu.now().wrapping_sub(now), found.overflows);
            }
            if found.stuck {
                self.pmu.notices.stuck.give();
            }
            found.overflows
        };
        // The interrupted operation may be in the middle of moving the gate.
        bank.frozen(!data.busy.get(), collect)
    }

    fn serve(&self, overflowed: CounterSet, nmi: &Nmi<'_>) {
        let (bank, data) = (self.bank(), self.data());
        let active = overflowed & bank.running();
        if active != overflowed {
            data.stats.add(Stat::Spurious, (overflowed - active).len());
        }
        if data.busy.get() || bank.is_paused() {
            return self.defer(active);
        }
        for (counter, event) in self.events(active) {
            if self.is_disabled(event) {
                self.defer(counter.into());
            // An earlier sample may have stopped it, which has brought it up to date.
            } else if event.is_running() {
                self.serve_event(counter, event, nmi);
            }
        }
    }

    fn defer(&self, counters: CounterSet) {
        self.data().deferred.insert(counters);
        self.data().stats.add(Stat::Deferred, counters.len());
    }

    /// Reloads an overflowed counter, and takes a sample if one is due.
    fn serve_event(&self, counter: Counter, event: &Event<H>, nmi: &Nmi<'_>) {
        let data = self.data();
        // A probe on the register accesses must not read an event that is half reloaded.
        data.busy.set(true);
        self.update(event, self.bank().read(counter));
        let ended = self.end_period(event, nmi);
        self.reload(counter, event, 0);
        data.busy.set(false);

        let Some(period) = ended else { return };
        if self.overflow(counter.slot(), period, nmi.regs) {
            data.stats.add(Stat::Samples, 1);
        } else {
            data.stats.add(Stat::Dropped, 1);
            event.add_lost_samples(1);
        }
    }

    /// If the event's period has ended, begins the next and returns the length of the old one.
    fn end_period(&self, event: &Event<H>, nmi: &Nmi<'_>) -> Option<u64> {
        let (period, wanted) = (&event.data().period, event.sample_period());
        if wanted == 0 || !period.is_due() {
            return None;
        }
        let ended = event.last_period().get();
        // With a frequency, perf varies the period anyway and expects no number of samples.
        if let Some(lost) = period.passed_over(ended).filter(|_| !event.has_frequency()) {
            event.add_lost_samples(lost);
            self.pmu.notices.throttled.give();
        }
        if period.floor.adjust(wanted, nmi.spent, nmi.now) {
            self.data().stats.add(Stat::Throttles, 1);
        }
        event.last_period().set(period.begin(wanted));
        Some(ended)
    }
}
