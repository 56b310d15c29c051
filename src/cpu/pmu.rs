// SPDX-License-Identifier: GPL-2.0

//! What perf calls.

use super::{
    defer::State::Busy,
    event::{Data, Event},
    hw::{Config, Counters, Precise, Reading, Refusal, Vendor},
    opening::{Opener, Shared},
    state::{Cpu, Cpus},
};
use crate::sys::{
    percpu::ThisCpu,
    perf::{Added, Attr, Driver, Request},
    task::{Slab, Task},
};
use kernel::{cpu::CpuId, prelude::*, sync::Arc};

/// The PMU of one kind of core.
pub(super) struct CorePmu<V: Vendor> {
    cpus: Arc<Cpus<V>>,
    opener: Opener<V>,
}

impl<V: Vendor> CorePmu<V> {
    pub(super) fn new(shared: &Shared<V>, cpus: Arc<Cpus<V>>) -> Result<Self> {
        Ok(Self {
            opener: Opener::new(shared, cpus.clone())?,
            cpus,
        })
    }

    #[inline(always)]
    fn exclusive<T>(&self, this_cpu: &ThisCpu, operation: impl FnOnce(&Cpu<'_, V>) -> T) -> T {
        let cpu = self.cpus.this(this_cpu);
        cpu.exclusive(
            #[inline(always)]
            || operation(&cpu),
        )
    }
}

#[vtable]
impl<V: Vendor> Driver for CorePmu<V> {
    type Data = Data<V>;

    fn forward(&self, attr: &Attr) -> Option<(u32, u64)> {
        self.cpus.hw.forward(attr)
    }

    fn event_init(&self, request: &Request<'_, Self::Data>) -> Result<Self::Data> {
        self.opener.open(request)
    }

    fn event_destroy(&self, event: &Event<V>) {
        self.opener.close(event);
    }

    fn has_some_cpus(&self) -> bool {
        self.opener.shared.owner.machine().are_several()
    }

    fn has_cpu(&self, cpu: CpuId) -> bool {
        self.cpus.has(cpu)
    }

    fn task_slab(&self) -> Option<&Slab> {
        self.cpus.stacks.slab()
    }

    fn samples_xmm(&self) -> bool {
        self.cpus.hw.precise().is_ok_and(Precise::has_xmm)
    }

    fn switch_task(&self, this_cpu: &ThisCpu, task: &Task, is_in: bool) {
        self.exclusive(this_cpu, |cpu| {
            // Otherwise the probe has seen to it.
            if !cpu.recorder().uses_probe() {
                cpu.recorder().switch_task(&self.cpus.stacks, task, is_in);
            }
        });
    }

    fn add<'pmu>(
        &'pmu self,
        this_cpu: &ThisCpu,
        event: &Event<V>,
        added: Added<'pmu, Self::Data>,
        start: bool,
    ) -> Result {
        self.exclusive(this_cpu, |cpu| {
            self.cpus.assign(cpu, event, added).ok_or(EAGAIN)?;
            if start {
                cpu.start(event);
            }
            Ok(())
        })
    }

    fn del(&self, this_cpu: &ThisCpu, event: &Event<V>) {
        self.exclusive(this_cpu, |cpu| {
            cpu.stop(event);
            cpu.unassign(event);
        });
        event.update_user_page(this_cpu);
    }

    fn start(&self, this_cpu: &ThisCpu, event: &Event<V>) {
        self.exclusive(this_cpu, |cpu| {
            if event.has_slot() && !event.is_running() {
                cpu.freeze_and_end_batch();
                cpu.start(event);
                if event.data().recording.is_tied() {
                    let own = cpu.events(event.data().counter.get().into());
                    own.for_each(|(counter, event)| cpu.tie_reload(counter, &event));
                }
            }
        });
    }

    fn stop(&self, this_cpu: &ThisCpu, event: &Event<V>) {
        self.exclusive(this_cpu, |cpu| {
            cpu.freeze_and_end_batch();
            cpu.stop(event);
        });
    }

    fn read(&self, this_cpu: &ThisCpu, event: &Event<V>) {
        let cpu = self.cpus.this(this_cpu);
        // A read that has interrupted another operation makes do with the count as it is.
        if cpu.state().deferral.state() != Busy {
            cpu.read(event);
        }
    }

    fn begin_group_read(&self, this_cpu: &ThisCpu) {
        self.cpus.this(this_cpu).state().is_reading_group.set(true);
    }

    fn end_group_read(&self, this_cpu: &ThisCpu) -> bool {
        let is_reading = &self.cpus.this(this_cpu).state().is_reading_group;
        let was_reading = is_reading.get();
        is_reading.set(false);
        was_reading
    }

    #[inline(always)]
    fn enable(&self, this_cpu: &ThisCpu) {
        self.exclusive(
            this_cpu,
            #[inline(always)]
            |cpu| {
                cpu.enable(|cpu| {
                    cpu.tie_groups();
                    cpu.begin_batch();
                })
            },
        );
    }

    #[inline(always)]
    fn disable(&self, this_cpu: &ThisCpu) {
        #[cold]
        #[inline(never)]
        fn while_recording<V: Vendor>(all: &Cpus<V>, this_cpu: &ThisCpu) {
            let cpu = all.this(this_cpu);
            match cpu.recorder().is_batching() {
                true => cpu.end_batch(),
                false => cpu.recorder().disown_records(),
            }
        }

        self.exclusive(
            this_cpu,
            #[inline(always)]
            |cpu| {
                cpu.bank().disable_all();
                if cpu.recorder().is_active() && !cpu.recorder().precise_counters().is_empty() {
                    while_recording(cpu.all, this_cpu);
                }
            },
        );
    }

    fn expose_counters(&self) {
        self.opener.shared.owner.machine().expose_counters();
    }

    fn rdpmc_index(&self, event: &Event<V>) -> Option<u32> {
        (event.offers_rdpmc() && event.has_slot() && self.opener.shared.allows_rdpmc()).then(|| {
            self.cpus
                .hw
                .counters()
                .rdpmc_index(event.data().counter.get())
        })
    }

    fn check_period(event: &Event<V>, period: u64) -> Result {
        let encoding = &event.data().encoding;
        match encoding.config.reading() {
            _ if event.has_frequency() => Ok(()),
            Reading::Reloaded if period > encoding.periods.max => Err(Refusal::ReloadPeriod.into()),
            _ => Ok(encoding.periods.check(period)?),
        }
    }
}
