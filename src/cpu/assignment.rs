// SPDX-License-Identifier: GPL-2.0

//! Gives an event a counter of its CPU, and whatever else it needs there.

use super::{
    event::{Data, Event},
    hw::{Config, Counters, Encoding, Vendor},
    recording::Recorder,
    siblings::{Claim, Cores},
    state::{Cpu, Cpus},
};
use crate::assign::{Assignment, Constraint, MAX_EVENTS};
use crate::counter::{Counter, CounterMask};
use crate::sys::{
    percpu::ThisCpu,
    perf::{Added, Scheduled},
};

impl<V: Vendor> Cpus<V> {
    /// Gives an event a counter of this CPU, if need be by moving others. `None` if there is no
    /// way.
    #[inline(always)]
    pub(super) fn assign<'pmu>(
        &'pmu self,
        cpu: &Cpu<'_, V>,
        event: &Event<V>,
        added: Added<'pmu, Data<V>>,
    ) -> Option<()> {
        let (encoding, used) = (&event.data().encoding, &cpu.state().used);
        if !cpu.state().is_open.get() {
            Cpu::take(self, cpu.this_cpu, event)?;
        }
        cpu.bank().claim(encoding).then_some(())?;
        if !cpu.recorder().claim(event, &event.data().recording) {
            cpu.bank().release(encoding);
            return None;
        }
        let counter = match &self.cores {
            None => encoding
                .constraint
                .get()
                .free_counter(used.get())
                .or_else(|| Cpu::make_room(self, cpu.this_cpu, encoding)),
            Some(cores) => Cpu::make_room_beside_sibling(self, cpu.this_cpu, cores, encoding),
        };
        // There is a slot for each counter.
        let Some((counter, slot)) =
            counter.and_then(|counter| Some((counter, self.slots.insert(cpu.this_cpu, added)?)))
        else {
            cpu.release(event);
            return None;
        };
        cpu.put_on(counter, event, slot);
        used.insert(encoding.constraint.occupied(counter));
        Some(())
    }
}

impl<'a, V: Vendor> Cpu<'a, V> {
    /// Gives back what an event has claimed beside its counter.
    #[inline(always)]
    fn release(&self, event: &Event<V>) {
        let data = event.data();
        self.bank().release(&data.encoding);
        self.recorder()
            .release(data.counter.get(), event, &data.recording);
    }

    fn put_on(&self, counter: Counter, event: &Event<V>, slot: usize) {
        event.data().counter.set(counter);
        event.set_rdpmc_operand(self.all.hw.counters().rdpmc_index(counter));
        self.state().slots.of(counter).set(slot as u8);
        self.state().counted.insert(counter.into());
    }

    /// Undoes [`Cpus::assign`] for an event that is stopped.
    #[inline(always)]
    pub(super) fn unassign(&self, event: &Event<V>) {
        #[cold]
        #[inline(never)]
        fn tell_sibling(cores: &Cores, this_cpu: &ThisCpu, counters: CounterMask, leaks: bool) {
            if let Some(thread) = cores.this_thread(this_cpu) {
                thread.release(counters, leaks);
            }
        }

        let Data {
            counter, encoding, ..
        } = event.data();
        let counters = encoding.constraint.occupied(counter.get());
        self.state().used.remove(counters);
        self.release(event);
        if let Some(cores) = &self.all.cores {
            tell_sibling(cores, self.this_cpu, counters, encoding.config.leaks());
        }
    }

    /// The events that have a counter, and their slots.
    fn assigned(&self) -> impl Iterator<Item = (usize, Scheduled<'a, Data<V>>)> + '_ {
        (0..MAX_EVENTS).filter_map(|slot| Some((slot, self.local.event(slot)?)))
    }

    /// Counters for those events and then a new one, under the constraint that `of` gives each.
    #[inline(always)]
    fn plan(
        &self,
        new: &Encoding<V::Config>,
        of: impl Fn(&Encoding<V::Config>) -> Constraint,
    ) -> Option<Assignment> {
        let others = self.assigned().map(|(_, event)| of(&event.data().encoding));
        Assignment::find(others.chain([of(new)]))
    }

    /// Moves the events as planned, and returns the counter for the new one. perf has the PMU
    /// disabled, so the events that move miss nothing.
    fn carry_out(&self, plan: &Assignment, new: &Encoding<V::Config>) -> Option<Counter> {
        let room = plan.counters().last()?;
        // One event's new counter may be another's old one, so all stop before any starts.
        let mut restart = CounterMask::EMPTY;
        for ((slot, event), to) in self.assigned().zip(plan.counters()) {
            if event.is_running() && event.data().counter.get() != to {
                Recorder::note_new_counter(&self.state().recording, &event.data().recording);
                self.stop(&event);
                restart = restart | to.into();
            }
            self.put_on(to, &event, slot);
        }
        self.events(restart)
            .for_each(|(_, event)| self.start(&event));
        self.state().used.take();
        self.state()
            .used
            .insert(plan.used() - new.constraint.occupied(room));
        Some(room)
    }

    /// Whether a free counter is of use to the new event or to another. While events take turns none is,
    /// and a plan would only find that out slowly.
    #[inline(always)]
    fn may_have_room(&self, new: &Encoding<V::Config>) -> bool {
        let used = self.state().used.get();
        let free = self.all.hw.counters().layout().counters - used;
        let is_of_use =
            |event: &Encoding<V::Config>| !(event.constraint.counters() & free).is_empty();
        let mut others = used.iter().filter_map(|counter| self.event_on(counter));
        !free.is_empty() && (is_of_use(new) || others.any(|own| is_of_use(&own.data().encoding)))
    }

    /// Moves events to other counters so that one more fits, and returns the counter for that one.
    #[cold]
    #[inline(never)]
    fn make_room(all: &Cpus<V>, this_cpu: &ThisCpu, new: &Encoding<V::Config>) -> Option<Counter> {
        let cpu = all.this(this_cpu);
        cpu.may_have_room(new).then_some(())?;
        cpu.carry_out(&cpu.plan(new, |event| event.constraint.get())?, new)
    }

    /// The same, on a core whose threads must keep off each other's counters. While either has
    /// an event that leaks, this one takes no more than half, or the other might never get any.
    #[cold]
    #[inline(never)]
    fn make_room_beside_sibling(
        all: &Cpus<V>,
        this_cpu: &ThisCpu,
        cores: &Cores,
        new: &Encoding<V::Config>,
    ) -> Option<Counter> {
        let (cpu, thread) = (all.this(this_cpu), cores.this_thread(this_cpu)?);
        let half = all.hw.counters().layout().counters.general().len() / 2;
        if new.config.leaks() {
            thread.note_leak();
        }
        let beside = |sibling: Claim, event: &Encoding<V::Config>| {
            let barred = sibling.bars(event.config.leaks());
            event.constraint.get().without(barred)
        };
        let is_fair = |claim: Claim, own: Claim, sibling: Claim| {
            claim.used.len() <= half.max(own.used.len())
                || (claim.leaking | sibling.leaking).is_empty() && !thread.sibling_has_leaked()
        };
        let free = thread.negotiate(|own, sibling| {
            let counter = beside(sibling, new).free_counter(cpu.state().used.get())?;
            let claim = own.with(counter, new.config.leaks());
            is_fair(claim, own, sibling).then_some((claim, counter))
        });
        if free.is_some() || !cpu.may_have_room(new) {
            return free;
        }
        let plan = thread.negotiate(|own, sibling| {
            let plan = cpu.plan(new, |event| beside(sibling, event))?;
            let used = plan.used().general();
            let leaks = cpu
                .assigned()
                .map(|(_, event)| event.data().encoding.config.leaks())
                .chain([new.config.leaks()]);
            let leaking: CounterMask = plan
                .counters()
                .zip(leaks)
                .filter_map(|(counter, leaks)| leaks.then_some(counter))
                .collect();
            let claim = Claim { used, leaking };
            is_fair(claim, own, sibling).then_some((claim, plan))
        })?;
        cpu.carry_out(&plan, new)
    }
}
