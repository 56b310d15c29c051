// SPDX-License-Identifier: GPL-2.0

//! What perf calls, and what the owner does.

use super::{
    defer::State::{Busy, Ready},
    event::{request, Data, Event},
    guests::Watch,
    hw::{GeneralRegisters, Reading, Refusal, Registers, Vendor},
    owner::{Counters, Owner},
    refusals::Refusals,
    state::{Cpu, Cpus},
    stats::Stat,
};
use crate::notice::Notice;
use crate::sys::{
    local::Local,
    nmi::Nmi,
    percpu::ThisCpu,
    perf::{self, Added, Request},
    poller::Poller,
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
            cpu.refresh(counter, &event);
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

/// Who may read their events with `rdpmc`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Rdpmc {
    /// Everyone, while the built-in driver's `rdpmc` file lets every task use the instruction.
    AsBuiltIn,
    /// Whoever maps an event that only counts.
    WhenMapped,
    Nobody,
}

fn print_no_guests() {
    pr_notice!(
        "on Intel only the built-in driver can count a KVM guest apart from its host; an event \
         with exclude_host counts nothing\n"
    );
}

/// The PMU of one kind of core.
pub(super) struct CorePmu<V: Vendor> {
    owner: Arc<Owner<Cpus<V>>>,
    refusals: Arc<Refusals>,
    rdpmc: Rdpmc,
    /// Whether every CPU has wiped its idle counters since they were exposed.
    is_wiped: Local<bool>,
    watch: Pin<KBox<Poller<Watch<Cpus<V>>>>>,
    no_guests: Pin<KBox<Notice>>,
}

impl<V: Vendor> CorePmu<V> {
    pub(super) fn new(
        owner: Arc<Owner<Cpus<V>>>,
        refusals: Arc<Refusals>,
        rdpmc: Rdpmc,
    ) -> Result<Self> {
        Ok(Self {
            watch: KBox::pin_init(Poller::new(Watch::new(owner.clone())), GFP_KERNEL)?,
            no_guests: KBox::pin_init(Notice::once(print_no_guests), GFP_KERNEL)?,
            owner,
            refusals,
            rdpmc,
            is_wiped: Local::new(false),
        })
    }

    fn set_up_rdpmc(&self, request: &Request<'_, Data<V::Config>>, data: &mut Data<V::Config>) {
        match self.rdpmc {
            Rdpmc::AsBuiltIn if x86::user_rdpmc_enabled() => request.offer_rdpmc(),
            // The page has its `pmc_width` from the built-in driver, and so it is 0. A reader's
            // shifts by 64 then do nothing, and it adds the counter as `rdpmc` gives it. That is
            // wrong between an overflow and its NMI, which a sampling event has too often.
            Rdpmc::WhenMapped if !request.attr().is_sampling() => {
                request.offer_rdpmc();
                // For a pair, the instruction gives 64 bits.
                if !data.encoding.constraint.is_pair() && data.encoding.reading == Reading::Direct {
                    data.page_bits = data.counter_bits;
                }
            }
            _ => {}
        }
    }

    fn set_up_guest_filter(
        &self,
        request: &Request<'_, Data<V::Config>>,
        data: &mut Data<V::Config>,
    ) {
        let (host, guests) = (request.attr().counts_host(), request.attr().counts_guests());
        data.is_watched = V::FILTERS_GUESTS && host && !guests && !request.is_per_task();
        if data.is_watched {
            Watch::add(&self.watch);
        }
        if !V::FILTERS_GUESTS && guests && !host && x86::virtualization_enabled() {
            self.no_guests.give();
        }
    }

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
        let mut data =
            request::accept(&self.cpus().hw, request).map_err(|why| self.refusals.record(why))?;
        self.owner.acquire().map_err(|error| match error == EBUSY {
            true => self.refusals.record(Refusal::Busy),
            false => error,
        })?;
        self.set_up_rdpmc(request, &mut data);
        self.set_up_guest_filter(request, &mut data);
        self.count(Stat::Events);
        Ok(data)
    }

    fn event_destroy(&self, event: &Event<V::Config>) {
        if event.sample_period() != 0 && event.data().period.is_due() {
            self.count(Stat::Dropped);
        }
        if event.data().is_watched {
            self.watch.remove();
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
        if cpu.state().deferral.state() != Busy {
            cpu.read(event);
        }
    }

    fn begin_group_read(&self, cpu: &ThisCpu) {
        self.cpus().this(cpu).state().is_reading_group.set(true);
    }

    fn end_group_read(&self, cpu: &ThisCpu) -> bool {
        let is_reading = &self.cpus().this(cpu).state().is_reading_group;
        let was_reading = is_reading.get();
        is_reading.set(false);
        was_reading
    }

    fn enable(&self, cpu: &ThisCpu) {
        self.exclusive(cpu, |cpu| cpu.enable_all());
    }

    fn disable(&self, cpu: &ThisCpu) {
        self.exclusive(cpu, |cpu| cpu.bank().disable_all());
    }

    fn expose_counters(&self) {
        if !self.is_wiped.get() {
            self.cpus().is_exposed.set(true);
            smp::on_each_cpu(|cpu| self.exclusive(cpu, |cpu| cpu.wipe_idle_counters()));
            self.is_wiped.set(true);
        }
    }

    fn rdpmc_index(&self, event: &Event<V::Config>) -> Option<u32> {
        let is_allowed = || self.rdpmc == Rdpmc::WhenMapped || x86::user_rdpmc_enabled();
        (event.offers_rdpmc() && event.has_slot() && is_allowed())
            .then(|| self.cpus().hw.rdpmc_index(event.data().counter.get()))
    }

    fn check_period(event: &Event<V::Config>, period: u64) -> Result {
        match event.has_frequency() {
            true => Ok(()),
            false => Ok(event.data().encoding.periods.check(period)?),
        }
    }
}
