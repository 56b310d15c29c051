// SPDX-License-Identifier: GPL-2.0

//! The machine's kinds of core, of which only a hybrid has several, and what their owner does.

use super::{
    defer::State::{Busy, Ready},
    event::throttle::Limits,
    hw::{GeneralRegisters, Registers, Vendor},
    owner::Counters,
    state::{Cpu, Cpus},
    stats::Stats,
};
use crate::sys::{local::Local, nmi::Nmi, percpu::ThisCpu, regs::Regs, smp};
use kernel::{cpu::CpuId, prelude::*, sync::Arc};

pub(super) struct Kinds<V: Vendor> {
    /// By their numbers.
    pub(super) all: KVec<Arc<Cpus<V>>>,
    /// The first of those, which on most machines is all that an NMI must look at.
    first: Arc<Cpus<V>>,
    /// Whether every CPU has wiped its idle counters since they were exposed.
    is_wiped: Local<bool>,
}

impl<V: Vendor> Kinds<V> {
    pub(super) fn new(kinds: KVec<V>, limits: Limits) -> Result<Self> {
        let (are_several, mut all) = (kinds.len() > 1, KVec::new());
        for hw in kinds {
            let cpus = Arc::pin_init(Cpus::new(hw, limits)?, GFP_KERNEL)?;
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

    pub(super) fn are_several(&self) -> bool {
        self.all.len() > 1
    }

    /// This CPU, as one of its own kind.
    #[inline(always)]
    fn this<'a>(&'a self, regs: &'a ThisCpu) -> Option<Cpu<'a, V>> {
        let if_own = |cpus: &'a Arc<Cpus<V>>| {
            Some(cpus.this(regs)).filter(|cpu| !cpu.state().is_foreign.get())
        };
        if_own(&self.first).or_else(|| self.all.iter().skip(1).find_map(if_own))
    }

    pub(super) fn stats(&self) -> impl Iterator<Item = &Stats> {
        let states = self.all.iter().flat_map(|cpus| cpus.slots.states());
        states.map(|state| &state.stats)
    }

    /// A task is about to be allowed `rdpmc`, and will be on every kind of core.
    pub(super) fn expose_counters(&self) {
        if !self.is_wiped.get() {
            self.all.iter().for_each(|cpus| cpus.is_exposed.set(true));
            smp::on_each_cpu(|regs| {
                if let Some(cpu) = self.this(regs) {
                    cpu.exclusive(|| cpu.wipe_idle_counters());
                }
            });
            self.is_wiped.set(true);
        }
    }
}

impl<V: Vendor> Counters for Kinds<V> {
    /// Those of a P-core include an E-core's.
    fn registers(&self) -> impl Iterator<Item = GeneralRegisters> {
        self.first.hw.general_registers()
    }

    fn identify(&self, regs: &ThisCpu) {
        if !self.are_several() {
            return;
        }
        for cpus in &self.all {
            cpus.this(regs).state().is_foreign.set(!cpus.hw.fits(regs));
        }
        if self.this(regs).is_none() {
            pr_warn!(
                "CPU {} lacks counters that its kind of core should have, and is left out; if no \
                 CPU of that kind was online, load rpmu again\n",
                CpuId::current().as_u32()
            );
        }
    }

    fn take_over(&self, regs: &ThisCpu) {
        let Some(cpu) = self.this(regs) else { return };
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

    fn suspend(&self, regs: &ThisCpu) {
        let Some(cpu) = self.this(regs) else { return };
        // Until `take_over`, what the counters hold means nothing.
        cpu.state().deferral.set(Busy);
        cpu.bank().disable_all();
        for (counter, event) in cpu.events(cpu.bank().running()) {
            cpu.refresh(counter, &event);
        }
    }

    fn hand_back(&self, regs: &ThisCpu) {
        if let Some(cpu) = self.this(regs) {
            cpu.bank().discard_overflows();
        }
    }

    #[inline(always)]
    fn handle_overflows(&self, regs: &ThisCpu, nmi: &Nmi) -> u32 {
        let Some(cpu) = self.this(regs) else { return 0 };
        cpu.handle_overflows(nmi)
    }

    #[cold]
    fn handle_late_nmi(&self, regs: &ThisCpu) -> u32 {
        self.this(regs).map_or(0, |cpu| cpu.handle_late_nmi())
    }

    fn follow_up(&self, regs: &ThisCpu, entry: &Regs) {
        if let Some(cpu) = self.this(regs) {
            cpu.follow_up(entry);
        }
    }
}
