// SPDX-License-Identifier: GPL-2.0

//! What perf calls, and what the owner does.

use super::{
    defer::State::{Busy, Ready},
    event::{request, Data, Event},
    hw::{GeneralRegisters, Registers, Vendor},
    owner::{Counters, Owner},
    state::{Cpu, Cpus},
    stats::Stat,
};
use crate::sys::{
    nmi::Nmi,
    percpu::ThisCpu,
    perf::{self, Added, Request},
    regs::Regs,
    smp, x86,
};
use kernel::{prelude::*, sync::Arc};

impl<V: Vendor> Counters for Cpus<V> {
    fn registers(&self) -> impl Iterator<Item = GeneralRegisters> {
        self.hw.general_registers()
    }

    fn take_over(&self, cpu: &ThisCpu) {
        let cpu = self.this(cpu);
        let deferral = &cpu.state().deferral;
        deferral.set(Busy);
        cpu.bank().reset();
        cpu.state().budget.open(cpu.regs.now());
        // Every counter is loaded here.
        deferral.take_waiting();
        cpu.events(cpu.bank().running())
            .for_each(|(_, event)| cpu.program(&event));
        cpu.enable_all();
        deferral.set(Ready);
        cpu.make_up();
    }

    fn suspend(&self, cpu: &ThisCpu) {
        let cpu = self.this(cpu);
        // Until `take_over`, what the counters hold means nothing.
        cpu.state().deferral.set(Busy);
        cpu.bank().disable_all();
        for (counter, event) in cpu.events(cpu.bank().running()) {
            cpu.update(&event, cpu.bank().read(counter));
        }
    }

    fn hand_back(&self, cpu: &ThisCpu) {
        self.this(cpu).bank().discard_overflows();
    }

    #[inline(always)]
    fn handle_overflows(&self, cpu: &ThisCpu, nmi: &Nmi) -> u32 {
        self.this(cpu).handle_overflows(nmi)
    }

    #[cold]
    fn handle_late_nmi(&self, cpu: &ThisCpu) -> u32 {
        self.this(cpu).handle_late_nmi()
    }

    fn follow_up(&self, cpu: &ThisCpu, entry: &Regs) {
        self.this(cpu).follow_up(entry);
    }
}

/// The PMU of one kind of core.
pub(super) struct CorePmu<V: Vendor> {
    pub(super) owner: Arc<Owner<Cpus<V>>>,
}

impl<V: Vendor> CorePmu<V> {
    fn cpus(&self) -> &Cpus<V> {
        self.owner.counters()
    }

    #[inline(always)]
    fn exclusive<T>(&self, cpu: &ThisCpu, operation: impl FnOnce(&Cpu<'_, V>) -> T) -> T {
        let cpu = self.cpus().this(cpu);
        cpu.exclusive(|| operation(&cpu))
    }

    fn count(&self, stat: Stat) {
        smp::on_this_cpu(|cpu| self.cpus().this(cpu).state().stats.count(stat));
    }
}

#[vtable]
impl<V: Vendor> perf::Driver for CorePmu<V> {
    type Data = Data<V::Config>;

    fn event_init(&self, request: &Request<'_, Self::Data>) -> Result<Self::Data> {
        let data = request::accept(&self.cpus().hw, request)?;
        self.owner.acquire()?;
        // With the counters ours, only the built-in driver's `rdpmc` file can have allowed it.
        if x86::user_rdpmc_enabled() {
            request.offer_rdpmc();
        }
        self.count(Stat::Events);
        Ok(data)
    }

    fn event_destroy(&self, event: &Event<V::Config>) {
        if event.sample_period() != 0 && event.data().period.is_due() {
            self.count(Stat::Dropped);
        }
        self.owner.release();
    }

    fn add<'pmu>(
        &'pmu self,
        cpu: &ThisCpu,
        event: &Event<V::Config>,
        added: Added<'pmu, Self::Data>,
        start: bool,
    ) -> Result {
        self.exclusive(cpu, |cpu| {
            self.cpus().assign(cpu, event, added).ok_or(EAGAIN)?;
            if start {
                cpu.start(event);
            }
            Ok(())
        })
    }

    fn del(&self, cpu: &ThisCpu, event: &Event<V::Config>) {
        self.exclusive(cpu, |cpu| {
            cpu.stop(event);
            cpu.unassign(event);
        });
        event.update_user_page(cpu);
    }

    fn start(&self, cpu: &ThisCpu, event: &Event<V::Config>) {
        self.exclusive(cpu, |cpu| {
            if event.has_slot() && !event.is_running() {
                cpu.start(event);
            }
        });
    }

    fn stop(&self, cpu: &ThisCpu, event: &Event<V::Config>) {
        self.exclusive(cpu, |cpu| cpu.stop(event));
    }

    fn read(&self, cpu: &ThisCpu, event: &Event<V::Config>) {
        let cpu = self.cpus().this(cpu);
        // A read that has interrupted another operation makes do with the count as it is.
        if cpu.state().deferral.state() == Busy {
            return;
        }
        cpu.exclusive(|| {
            if event.is_running() {
                cpu.update(event, cpu.bank().read(event.data().counter.get()));
            }
        });
    }

    fn enable(&self, cpu: &ThisCpu) {
        self.exclusive(cpu, |cpu| cpu.enable_all());
    }

    fn disable(&self, cpu: &ThisCpu) {
        self.exclusive(cpu, |cpu| cpu.bank().disable_all());
    }

    fn rdpmc_index(&self, event: &Event<V::Config>) -> Option<u32> {
        (event.offers_rdpmc() && event.has_slot() && x86::user_rdpmc_enabled())
            .then(|| self.cpus().hw.rdpmc_index(event.data().counter.get()))
    }

    fn check_period(event: &Event<V::Config>, period: u64) -> Result {
        match event.has_frequency() {
            true => Ok(()),
            false => event.data().encoding.periods.check(period),
        }
    }
}
