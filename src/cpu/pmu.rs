// SPDX-License-Identifier: GPL-2.0

//! What perf calls.

use super::{
    defer::State::Busy,
    event::{request, Data, Event},
    guests::Watch,
    hw::{Reading, Refusal, Vendor},
    kinds::Kinds,
    owner::Owner,
    refusals::Refusals,
    state::{Cpu, Cpus},
    stats::Stat,
};
use crate::notice::Notice;
use crate::sys::{
    percpu::ThisCpu,
    perf::{self, Added, Attr, Driver, Request},
    poller::Poller,
    smp,
    task::{Slab, Task},
    tracepoint::{Guests, TaskSwitches},
    x86,
};
use kernel::{cpu::CpuId, prelude::*, sync::Arc};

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

/// What tells the events that record of task switches and of guests.
#[pin_data]
pub(super) struct Probes<V: Vendor> {
    #[pin]
    switches: TaskSwitches<Owner<Kinds<V>>>,
    guests: Pin<KBox<Guests<Owner<Kinds<V>>>>>,
}

impl<V: Vendor> Probes<V> {
    pub(super) fn new(owner: &Arc<Owner<Kinds<V>>>) -> Result<Arc<Self>> {
        let guests = Guests::new(owner.clone())?;
        let probes = pin_init!(Self {
            switches <- TaskSwitches::new(owner.clone()),
            guests,
        });
        Arc::pin_init(probes, GFP_KERNEL)
    }
}

/// What a machine's core PMUs have in common.
pub(super) struct Shared<V: Vendor> {
    pub(super) owner: Arc<Owner<Kinds<V>>>,
    pub(super) refusals: Arc<Refusals>,
    /// There if the CPU can record anything.
    pub(super) probes: Option<Arc<Probes<V>>>,
    pub(super) rdpmc: Rdpmc,
    /// Whether the built-in driver is there too.
    pub(super) is_beside: bool,
}

impl<V: Vendor> Clone for Shared<V> {
    fn clone(&self) -> Self {
        Self {
            owner: self.owner.clone(),
            refusals: self.refusals.clone(),
            probes: self.probes.clone(),
            ..*self
        }
    }
}

/// The PMU of one kind of core.
pub(super) struct CorePmu<V: Vendor> {
    cpus: Arc<Cpus<V>>,
    shared: Shared<V>,
    watch: Pin<KBox<Poller<Watch<Kinds<V>>>>>,
    no_guests: Pin<KBox<Notice>>,
}

impl<V: Vendor> CorePmu<V> {
    pub(super) fn new(shared: &Shared<V>, cpus: Arc<Cpus<V>>) -> Result<Self> {
        Ok(Self {
            cpus,
            shared: shared.clone(),
            watch: KBox::pin_init(Poller::new(Watch::new(shared.owner.clone())), GFP_KERNEL)?,
            no_guests: KBox::pin_init(Notice::once(print_no_guests), GFP_KERNEL)?,
        })
    }

    fn accept(&self, request: &Request<'_, Data<V::Config>>) -> Result<Data<V::Config>, Refusal> {
        if self.has_some_cpus() && !request.is_inherited() {
            if request.cpu().is_some_and(|cpu| !self.cpus.has(cpu)) {
                return Err(Refusal::OtherKind);
            }
            // perf would refuse it too, but give no reason.
            if request.joins_another_pmus_group() {
                return Err(Refusal::MixedKinds);
            }
        }
        request::accept(&self.cpus.hw, request)
    }

    /// If the built-in driver's P-core PMU declines a generic event that names no PMU, perf offers
    /// it to every other, newest first. It is meant for that driver's E-core PMU, and here it looks
    /// like one that names ours. But our P-core PMU is the newest, declines it too, and marks it.
    fn refuse(&self, request: &Request<'_, Data<V::Config>>, why: Refusal) -> Error {
        let error = self.shared.refusals.report(why);
        if error == ENOENT && self.shared.is_beside {
            request.pass_over();
        }
        error
    }

    /// On a hybrid, the perf tool tries every core PMU. If one fails, it sends the generic events of
    /// all kinds to the P-cores, and so shows wrong counts for the built-in driver too. So that trial
    /// opens, but is put in its error state if it is enabled.
    fn when_busy(
        &self,
        request: &Request<'_, Data<V::Config>>,
        mut data: Data<V::Config>,
    ) -> Result<Data<V::Config>> {
        let error = self.shared.refusals.report(Refusal::Busy);
        if !(self.has_some_cpus()
            && request.is_per_task()
            && request.attr().is_trial()
            && request.pin())
        {
            return Err(error);
        }
        (data.has_lease, data.encoding.constraint) = (false, Default::default());
        Ok(data)
    }

    /// For an event that has the counters, and branches or precise samples.
    #[inline(never)]
    fn set_up_recording(
        &self,
        request: &Request<'_, Data<V::Config>>,
        data: &mut Data<V::Config>,
    ) -> Result {
        let refusals = &self.shared.refusals;
        let probes = self
            .shared
            .probes
            .as_ref()
            .filter(|probes| probes.guests.sees_all());
        let probes = probes.ok_or_else(|| refusals.report(Refusal::GuestsUnseen))?;
        // Its parent has seen to every CPU that an inherited event can run on.
        if data.encoding.is_precise && !request.is_inherited() {
            self.cpus.allocate_records(request.cpu())?;
            if self.shared.is_beside {
                perf::wait_for_built_in();
            }
        }
        let Some(filter) = data.encoding.branches else {
            return Ok(());
        };
        if filter.selection.call_stack() {
            request.attach_task_data();
        }
        data.hears_of_switches = !request.is_per_task();
        match data.hears_of_switches {
            true if request.stands_alone() => probes.switches.add(),
            // The lock of its group nests inside those that the first probe needs.
            true if !probes.switches.join() => Err(refusals.report(Refusal::BranchesWithoutLeader)),
            _ => Ok(()),
        }
    }

    fn set_up_rdpmc(&self, request: &Request<'_, Data<V::Config>>, data: &mut Data<V::Config>) {
        match self.shared.rdpmc {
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

    #[inline(always)]
    fn exclusive<T>(&self, cpu: &ThisCpu, operation: impl FnOnce(&Cpu<'_, V>) -> T) -> T {
        let cpu = self.cpus.this(cpu);
        cpu.exclusive(|| operation(&cpu))
    }

    fn count(&self, stat: Stat) {
        smp::on_this_cpu(|cpu| self.cpus.this(cpu).state().stats.count(stat));
    }
}

#[vtable]
impl<V: Vendor> Driver for CorePmu<V> {
    type Data = Data<V::Config>;

    fn forward(&self, attr: &Attr) -> Option<(u32, u64)> {
        self.cpus.hw.forward(attr)
    }

    fn event_init(&self, request: &Request<'_, Self::Data>) -> Result<Self::Data> {
        if request.is_passed_over() {
            return Err(ENOENT);
        }
        let mut data = self
            .accept(request)
            .map_err(|why| self.refuse(request, why))?;
        match self.shared.owner.acquire() {
            Err(error) if error == EBUSY => return self.when_busy(request, data),
            other => other?,
        }
        if data.records {
            let result = self.set_up_recording(request, &mut data);
            result.inspect_err(|_| self.shared.owner.release())?;
        }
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
        if let Some(probes) = self
            .shared
            .probes
            .as_ref()
            .filter(|_| event.data().hears_of_switches)
        {
            probes.switches.remove();
        }
        if event.data().has_lease {
            self.shared.owner.release();
        }
    }

    fn has_some_cpus(&self) -> bool {
        self.shared.owner.counters().are_several()
    }

    fn has_cpu(&self, cpu: CpuId) -> bool {
        self.cpus.has(cpu)
    }

    fn task_slab(&self) -> Option<&Slab> {
        self.cpus.stacks.as_ref().map(|stacks| stacks.slab())
    }

    fn samples_xmm(&self) -> bool {
        self.cpus.hw.max_precision() != 0
    }

    fn switch_task(&self, cpu: &ThisCpu, task: &Task, is_in: bool) {
        self.exclusive(cpu, |cpu| {
            // Otherwise the probe has seen to it.
            if cpu.state().whole_cpu_users.get() == 0 {
                cpu.switch_task(task, is_in);
            }
        });
    }

    fn add<'pmu>(
        &'pmu self,
        cpu: &ThisCpu,
        event: &Event<V::Config>,
        added: Added<'pmu, Self::Data>,
        start: bool,
    ) -> Result {
        self.exclusive(cpu, |cpu| {
            self.cpus.assign(cpu, event, added).ok_or(EAGAIN)?;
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
        let cpu = self.cpus.this(cpu);
        // A read that has interrupted another operation makes do with the count as it is.
        if cpu.state().deferral.state() != Busy {
            cpu.read(event);
        }
    }

    fn begin_group_read(&self, cpu: &ThisCpu) {
        self.cpus.this(cpu).state().is_reading_group.set(true);
    }

    fn end_group_read(&self, cpu: &ThisCpu) -> bool {
        let is_reading = &self.cpus.this(cpu).state().is_reading_group;
        let was_reading = is_reading.get();
        is_reading.set(false);
        was_reading
    }

    #[inline(always)]
    fn enable(&self, cpu: &ThisCpu) {
        self.exclusive(cpu, |cpu| cpu.enable());
    }

    fn disable(&self, cpu: &ThisCpu) {
        self.exclusive(cpu, |cpu| cpu.bank().disable_all());
    }

    fn expose_counters(&self) {
        self.shared.owner.counters().expose_counters();
    }

    fn rdpmc_index(&self, event: &Event<V::Config>) -> Option<u32> {
        let is_allowed = || self.shared.rdpmc == Rdpmc::WhenMapped || x86::user_rdpmc_enabled();
        (event.offers_rdpmc() && event.has_slot() && is_allowed())
            .then(|| self.cpus.hw.rdpmc_index(event.data().counter.get()))
    }

    fn check_period(event: &Event<V::Config>, period: u64) -> Result {
        match event.has_frequency() {
            true => Ok(()),
            false => Ok(event.data().encoding.periods.check(period)?),
        }
    }
}
