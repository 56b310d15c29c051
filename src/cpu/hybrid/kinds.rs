// SPDX-License-Identifier: GPL-2.0

//! Finds the kind that a CPU is of, and passes on to that what the owner asks of the CPU.

use crate::cpu::{
    event::throttle::Limits,
    hw::{Counters, GeneralRegisters, Vendor},
    owner::Machine,
    recording::Stacks,
    state::{Cpu, Cpus},
    stats::Stats,
};
use crate::sys::{local::Local, nmi::Nmi, percpu::ThisCpu, pt_regs::PtRegs, smp, task::Task};
use kernel::{cpu::CpuId, prelude::*, sync::Arc};

pub(in crate::cpu) struct Kinds<V: Vendor> {
    /// By their numbers.
    pub(in crate::cpu) all: KVec<Arc<Cpus<V>>>,
    /// The first of those, which on most machines is all that an NMI must look at.
    first: Arc<Cpus<V>>,
    /// Whether every CPU has wiped its idle counters since they were exposed.
    is_wiped: Local<bool>,
}

impl<V: Vendor> Kinds<V> {
    #[inline(never)]
    pub(in crate::cpu) fn new(kinds: KVec<V>, limits: Limits) -> Result<Self> {
        let (are_several, mut all) = (kinds.len() > 1, KVec::new());
        let stacks = Stacks::new(&kinds)?;
        for hw in kinds {
            let cpus = Arc::pin_init(Cpus::new(hw, limits, stacks.clone())?, GFP_KERNEL)?;
            let states = cpus.slots.states();
            states.for_each(|state| state.is_foreign.set(are_several));
            all.push(cpus, GFP_KERNEL)?;
        }
        Ok(Self {
            first: all.first().cloned().ok_or(ENODEV)?,
            all,
            is_wiped: Local::new(false),
        })
    }

    pub(in crate::cpu) fn are_several(&self) -> bool {
        self.all.len() > 1
    }

    #[inline(always)]
    fn find<'a>(
        &'a self,
        this_cpu: &'a ThisCpu,
        is_it: impl Fn(&Cpu<'a, V>) -> bool,
    ) -> Option<Cpu<'a, V>> {
        let if_it = |cpus: &'a Arc<Cpus<V>>| Some(cpus.this(this_cpu)).filter(&is_it);
        if_it(&self.first).or_else(|| self.all.iter().skip(1).find_map(if_it))
    }

    /// This CPU, as one of its own kind.
    #[inline(always)]
    fn this<'a>(&'a self, this_cpu: &'a ThisCpu) -> Option<Cpu<'a, V>> {
        self.find(this_cpu, |cpu| !cpu.state().is_foreign.get())
    }

    /// The same, if its registers are in use.
    pub(in crate::cpu) fn taken<'a>(&'a self, this_cpu: &'a ThisCpu) -> Option<Cpu<'a, V>> {
        self.find(this_cpu, |cpu| cpu.state().is_taken.get())
    }

    /// Finds out which of several kinds this CPU is of.
    pub(super) fn sort(&self, this_cpu: &ThisCpu) {
        for cpus in &self.all {
            let state = cpus.this(this_cpu).state();
            state.is_foreign.set(!cpus.hw.fits(this_cpu));
        }
    }

    pub(in crate::cpu) fn stats(&self) -> impl Iterator<Item = &Stats> {
        let states = self.all.iter().flat_map(|cpus| cpus.slots.states());
        states.map(|state| &state.stats)
    }

    /// A task is about to be allowed `rdpmc`, and will be on every kind of core.
    pub(in crate::cpu) fn expose_counters(&self) {
        if !self.is_wiped.get() {
            self.all.iter().for_each(|cpus| cpus.is_exposed.set(true));
            smp::on_each_cpu(|this_cpu| {
                if let Some(cpu) = self.this(this_cpu) {
                    cpu.exclusive(|| cpu.wipe_idle_counters());
                }
            });
            self.is_wiped.set(true);
        }
    }
}

impl<V: Vendor> Machine for Kinds<V> {
    /// Those of a P-core include an E-core's.
    fn registers(&self) -> impl Iterator<Item = GeneralRegisters> {
        self.first.hw.counters().general_registers()
    }

    fn identify(&self, this_cpu: &ThisCpu) {
        if !self.are_several() {
            return;
        }
        self.sort(this_cpu);
        if self.this(this_cpu).is_none() {
            pr_warn!(
                "CPU {} lacks counters that its kind of core should have, and is left out; if no \
                 CPU of that kind was online, load rpmu again\n",
                CpuId::current().as_u32()
            );
        }
    }

    fn resume(&self, this_cpu: &ThisCpu) {
        if let Some(cpu) = self.this(this_cpu) {
            cpu.resume();
        }
    }

    fn suspend(&self, this_cpu: &ThisCpu) {
        if let Some(cpu) = self.taken(this_cpu) {
            cpu.suspend();
        }
    }

    fn shut_down(&self, this_cpu: &ThisCpu) {
        if let Some(cpu) = self.taken(this_cpu) {
            cpu.shut_down();
        }
    }

    fn open(&self) {
        self.all.iter().for_each(|cpus| cpus.is_closed.set(false));
    }

    fn close(&self) {
        self.all.iter().for_each(|cpus| cpus.is_closed.set(true));
        // After this, no CPU is still acting on what it has read before.
        smp::on_each_cpu(|_| ());
        let states = self.all.iter().flat_map(|cpus| cpus.slots.states());
        states.for_each(|state| state.is_open.set(false));
    }

    fn hand_back(&self) {
        for cpus in &self.all {
            cpus.is_closed.set(true);
            cpus.taken
                .on_each(|this_cpu| cpus.this(this_cpu).hand_back());
        }
    }

    fn set_leaving(&self, this_cpu: &ThisCpu, is_leaving: bool) {
        if let Some(cpu) = self.this(this_cpu) {
            cpu.exclusive(|| cpu.bank().set_leaving(is_leaving));
        }
    }

    fn abandon(&self, this_cpu: &ThisCpu) {
        if let Some(cpu) = self.taken(this_cpu) {
            cpu.abandon();
        }
    }

    #[inline(always)]
    fn handle_overflows(&self, this_cpu: &ThisCpu, nmi: &Nmi) -> u32 {
        // A CPU that is not taken has only spurious ones.
        let Some(cpu) = self.this(this_cpu) else {
            return 0;
        };
        cpu.handle_overflows(nmi)
    }

    #[cold]
    #[inline(never)]
    fn handle_late_nmi(&self, this_cpu: &ThisCpu) -> u32 {
        self.this(this_cpu).map_or(0, |cpu| cpu.handle_late_nmi())
    }

    fn follow_up(&self, this_cpu: &ThisCpu, entry: &PtRegs) {
        if let Some(cpu) = self.taken(this_cpu) {
            cpu.follow_up(entry);
        }
    }

    fn switch_tasks(&self, this_cpu: &ThisCpu, old: &Task, new: &Task) {
        let Some(cpu) = self.taken(this_cpu) else {
            return;
        };
        cpu.exclusive(|| cpu.recorder().switch_tasks(&cpu.all.stacks, old, new));
    }

    fn set_in_guest(&self, this_cpu: &ThisCpu, in_guest: bool) {
        if let Some(cpu) = self.taken(this_cpu) {
            cpu.exclusive(|| match in_guest {
                true => cpu.enter_guest(),
                false => cpu.leave_guest(),
            });
        }
    }
}
