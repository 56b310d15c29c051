// SPDX-License-Identifier: GPL-2.0

//! What perf calls.
//!
//! An NMI can land between any two instructions here. Instead of making each step safe against
//! that, every operation runs in [`Cpu::exclusive`]. An NMI that finds one in progress only notes
//! which counters have overflowed, and they are set to overflow again when it ends.

use super::{
    bank::{self, Bank},
    counter::{Counter, CounterSet, LocalSet, SLOTS},
    hal::{Demands, Hal, Select},
    overflow::Notices,
    owner::{self, Owner},
    period::Period,
    request,
    schedule::{Need, Plan},
    stats::{Stat, Stats},
    throttle::{Budget, Limits},
};
use crate::sys::{
    local::Local,
    nmi,
    percpu::ThisCpu,
    perf::{self, Added, Pmu, Request, Role},
    smp, x86,
};
use kernel::{prelude::*, sync::Arc};

pub(super) type Event<H> = perf::Event<Core<H>>;
/// The PMU on this CPU.
pub(super) type Cpu<'a, H> = perf::Context<'a, Core<H>>;

/// The part of the PMU that all CPUs share.
#[pin_data]
pub(super) struct Core<H: Hal> {
    pub(super) hal: H,
    role: Role,
    pub(super) limits: Limits,
    #[pin]
    pub(super) owner: Owner,
    #[pin]
    pub(super) notices: Notices,
}

impl<H: Hal> Core<H> {
    pub(super) fn new(
        hal: H,
        role: Role,
        limits: Limits,
        nmi: Arc<nmi::Switch>,
    ) -> impl PinInit<Self> {
        pin_init!(Self { hal, role, limits, owner <- Owner::new(nmi), notices <- Notices::new() })
    }
}

pub(super) struct EventData {
    select: Select,
    pub(super) demands: Demands,
    /// Means nothing for an event that only counts.
    pub(super) period: Period,
}

#[derive(Default)]
pub(super) struct CpuData<S> {
    pub(super) bank: bank::State<S>,
    /// The counters that events have, running or not.
    used: LocalSet,
    /// Inside [`Cpu::exclusive`].
    pub(super) busy: Local<bool>,
    /// Counters whose overflow an NMI has claimed but could not serve.
    pub(super) deferred: LocalSet,
    /// Counters that were running when the CPU went to sleep.
    parked: LocalSet,
    pub(super) budget: Budget,
    pub(super) stats: Stats,
}

fn counter_of<H: Hal>(event: &Event<H>) -> Option<Counter> {
    event.slot().map(Counter::from_slot)
}

impl<'a, H: Hal> Cpu<'a, H> {
    pub(super) fn bank(&self) -> Bank<'a, H, ThisCpu> {
        Bank {
            hal: &self.pmu.hal,
            regs: self.cpu,
            state: &self.data().bank,
        }
    }

    /// The events on some counters.
    pub(super) fn events(
        &self,
        counters: CounterSet,
    ) -> impl Iterator<Item = (Counter, &'a Event<H>)> + '_ {
        counters
            .iter()
            .filter_map(|counter| Some((counter, self.event(counter.slot())?)))
    }

    /// Runs `action` without the NMI handler touching any event.
    fn exclusive<T>(&self, action: impl FnOnce() -> T) -> T {
        if self.data().busy.get() {
            // Another PMU's NMI handler or a probe has come in here. The outer call tidies up.
            return action();
        }
        self.outermost(action)
    }

    /// [`Self::exclusive`], when no other operation is in progress.
    fn outermost<T>(&self, action: impl FnOnce() -> T) -> T {
        let data = self.data();
        data.busy.set(true);
        let result = action();
        data.busy.set(false);

        if !data.deferred.get().is_empty() {
            Self::catch_up(self.pmu, self.cpu);
        }
        result
    }

    /// Sets the counters that NMIs have deferred to overflow again, unless all are held.
    #[cold]
    fn catch_up(pmu: &Pmu<Core<H>>, cpu: &ThisCpu) {
        // Passing the context itself would have every operation put it on the stack.
        let cpu = pmu.context(cpu);
        let data = cpu.data();
        // A counter that counts the kernel can overflow again before this ends, so each round
        // leaves it more room.
        let mut at_least = 0u64;
        while !data.deferred.get().is_empty() && !cpu.bank().is_paused() {
            data.busy.set(true);
            cpu.reload_deferred(at_least);
            data.busy.set(false);
            at_least = at_least.saturating_mul(8).max(256);
        }
    }

    #[cold]
    fn reload_deferred(&self, at_least: u64) {
        for (counter, event) in self.events(self.data().deferred.take() & self.bank().running()) {
            self.update(event, self.bank().read(counter));
            self.reload(counter, event, at_least);
        }
    }

    /// Brings the event up to a new `value` of its counter.
    pub(super) fn update(&self, event: &Event<H>, value: u64) {
        let events = value.wrapping_sub(event.prev_count().get()) & self.pmu.hal.layout().mask();
        event.prev_count().set(value);
        event.count().add(events);
        event.data().period.advance(events);
    }

    fn distance(&self, event: &Event<H>, at_least: u64) -> u64 {
        let EventData {
            period, demands, ..
        } = event.data();
        let at_least = if event.sample_period() == 0 {
            u64::MAX
        } else {
            at_least
        };
        period.distance(self.pmu.hal.layout(), demands, at_least)
    }

    /// Loads the counter of a running event that is up to date.
    #[inline(always)]
    pub(super) fn reload(&self, counter: Counter, event: &Event<H>, at_least: u64) {
        event
            .prev_count()
            .set(self.bank().load(counter, self.distance(event, at_least)));
        if event.offers_rdpmc() {
            self.update_user_page(event);
        }
    }

    fn start(&self, event: &Event<H>) {
        let Some(counter) = counter_of(event).filter(|_| !event.is_running()) else {
            return;
        };
        let EventData { select, period, .. } = event.data();
        // perf may have changed what is left meanwhile, but a sample that is due stays due.
        if !period.is_due() {
            period.set_left(event.period_left().get());
            if period.is_due() {
                event.last_period().set(period.begin(event.sample_period()));
            }
        }
        event
            .prev_count()
            .set(self.bank().start(counter, *select, self.distance(event, 0)));
        event.set_running(true);
        self.update_user_page(event);
    }

    fn stop(&self, event: &Event<H>) {
        let Some(counter) = counter_of(event).filter(|_| event.is_running()) else {
            return;
        };
        self.update(event, self.bank().stop(counter));
        event.set_running(false);
        event.period_left().set(event.data().period.left());
    }

    /// Stops every running event until [`Self::unpark`].
    pub(super) fn park(&self) {
        self.exclusive(|| {
            let running = self.bank().running();
            self.data().parked.insert(running);
            self.events(running).for_each(|(_, event)| self.stop(event));
        });
    }

    pub(super) fn unpark(&self) {
        self.exclusive(|| {
            self.events(self.data().parked.take())
                .for_each(|(_, event)| self.start(event))
        });
    }

    /// Moves events to other counters so that one with `need` fits, and returns its counter.
    /// perf has the PMU disabled, so the events that move miss nothing.
    #[cold]
    fn make_room(&self, need: Need) -> Option<Counter> {
        let used = self.data().used.get();
        if used == self.pmu.hal.layout().counters {
            return None;
        }
        let mut events = [None; SLOTS];
        for (entry, (_, event)) in events.iter_mut().zip(self.events(used)) {
            *entry = Some((event, event.is_running()));
        }
        let events = || events.iter().flatten();
        let needs = events().map(|(event, _)| event.data().demands.need);
        let plan = Plan::new(Iterator::chain([need].into_iter(), needs))?;
        let moves = || events().zip(plan.places().skip(1));

        moves()
            .filter(|&(&(event, _), to)| counter_of(event) != Some(to))
            .for_each(|(&(event, _), _)| self.stop(event));
        for (&(event, _), to) in moves() {
            self.swap(event.slot()?, to.slot());
        }
        events()
            .filter(|(_, was_running)| *was_running)
            .for_each(|(event, _)| self.start(event));
        self.data().used.take();
        self.data().used.insert(plan.used());
        plan.places().next()
    }
}

#[vtable]
impl<H: Hal> perf::Driver for Core<H> {
    type EventData = EventData;
    type CpuData = CpuData<H::Shadow>;
    type Slots = perf::Slots<SLOTS>;

    fn event_init(pmu: &Pmu<Self>, request: &Request<'_, Self>) -> Result<EventData> {
        let (select, demands) = request::encode(&pmu.hal, pmu.role, request)?;
        owner::acquire(pmu)?;
        // With the counters ours, only the built-in driver's `rdpmc` file can have allowed it.
        if x86::user_rdpmc_enabled() {
            request.offer_rdpmc();
        }
        smp::on_this_cpu(|cpu| pmu.context(cpu).data().stats.count(Stat::Events));
        // The first start takes the true period from perf.
        Ok(EventData {
            select,
            demands,
            period: Period::new(1),
        })
    }

    fn event_destroy(pmu: &Pmu<Self>, event: &Event<H>) {
        if event.sample_period() != 0 && event.data().period.is_due() {
            smp::on_this_cpu(|cpu| pmu.context(cpu).data().stats.count(Stat::Dropped));
        }
        owner::release(pmu);
    }

    fn add(cpu: &Cpu<'_, H>, event: Added<'_, Self>, start: bool) -> Result {
        cpu.exclusive(|| {
            let (need, used) = (event.data().demands.need, &cpu.data().used);
            let counter = need
                .find(used.get())
                .or_else(|| cpu.make_room(need))
                .ok_or(EAGAIN)?;
            used.insert(need.footprint(counter));
            let event = cpu.place(event, counter.slot());
            if start {
                cpu.start(event);
            }
            Ok(())
        })
    }

    fn del(cpu: &Cpu<'_, H>, event: &Event<H>) {
        cpu.exclusive(|| {
            cpu.stop(event);
            if let Some(counter) = counter_of(event) {
                cpu.data()
                    .used
                    .remove(event.data().demands.need.footprint(counter));
            }
        });
        cpu.update_user_page(event);
    }

    fn start(cpu: &Cpu<'_, H>, event: &Event<H>) {
        cpu.exclusive(|| cpu.start(event));
    }

    fn stop(cpu: &Cpu<'_, H>, event: &Event<H>) {
        cpu.exclusive(|| cpu.stop(event));
    }

    fn read(cpu: &Cpu<'_, H>, event: &Event<H>) {
        // What has interrupted another operation makes do with the count as it is.
        if cpu.data().busy.get() {
            return;
        }
        cpu.outermost(|| {
            if let Some(counter) = counter_of(event).filter(|_| event.is_running()) {
                cpu.update(event, cpu.bank().read(counter));
            }
        });
    }

    fn enable(cpu: &Cpu<'_, H>) {
        cpu.exclusive(|| {
            if !cpu.data().deferred.get().is_empty() {
                cpu.reload_deferred(0);
            }
            cpu.bank().set_paused(false);
        });
    }

    fn disable(cpu: &Cpu<'_, H>) {
        cpu.exclusive(|| cpu.bank().set_paused(true));
    }

    fn rdpmc_index(pmu: &Pmu<Self>, event: &Event<H>) -> Option<u32> {
        let counter =
            counter_of(event).filter(|_| event.offers_rdpmc() && x86::user_rdpmc_enabled())?;
        Some(pmu.hal.rdpmc_index(counter))
    }

    fn check_period(event: &Event<H>, period: u64) -> Result {
        match event.has_frequency() {
            true => Ok(()),
            false => request::check_period(&event.data().demands, period),
        }
    }
}
