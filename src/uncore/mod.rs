// SPDX-License-Identifier: GPL-2.0

//! The UPI links and IIO stacks of Intel's Xeons.
//!
//! A [`Generation`] surveys the machine into a [`Wiring`]. Each link and stack in that gets a PMU,
//! which has a [`unit::Unit`] on each die.

mod dies;
mod discovery;
mod files;
mod generation;
mod icx;
mod links;
mod platform;
mod pmon;
mod pmu;
mod seating;
mod skx;
mod sockets;
mod spr;
#[cfg(CONFIG_KUNIT = "y")]
mod tests;
mod unit;
mod wiring;

use crate::sys::{
    cpuhp,
    local::Local,
    percpu::ThisCpu,
    perf::{self, Role},
    smp, syscore,
    timer::Periodic,
    topology,
    x86::{self, Identity},
};
use dies::Dies;
use generation::Generation;
use kernel::{cpu::CpuId, prelude::*, sync::Arc};
use pmu::{Kind, Uncore};
use unit::Unit;
use wiring::{Link, Stack, Wiring};

/// The uncore PMUs, for as long as this lives.
#[pin_data]
pub(crate) struct Driver {
    #[pin]
    hotplug: cpuhp::Registration<Pmus>,
    #[pin]
    sleep: syscore::Registration<Pmus>,
}

impl Driver {
    /// Fails with `ENODEV` if there is no uncore to drive.
    pub(crate) fn new(perf: &perf::Host) -> Result<Pin<KBox<Self>>> {
        let generation = Generation::of(&Identity::read(x86::cpuid)).ok_or(ENODEV)?;
        if perf.has_pmu(files::is_our_name) {
            pr_notice!("no uncore PMUs: intel_uncore has them; rmmod it and load rpmu again\n");
            return Err(ENODEV);
        }
        let wiring = generation.survey(&platform::Machine)?;
        let pmus = Arc::new(Pmus::new(perf, generation, &wiring)?, GFP_KERNEL)?;
        let driver = try_pin_init!(Self {
            hotplug <- cpuhp::Registration::new(c"perf/rpmu/uncore:online", pmus.clone()),
            sleep <- syscore::Registration::new(pmus),
        });
        let driver = KBox::pin_init(driver, GFP_KERNEL)?;
        pr_info!(
            "{} uncore: {} UPI link ends, and {} IIO stacks with a known bus\n",
            generation.name,
            wiring.links.len(),
            wiring.roots.len()
        );
        Ok(driver)
    }
}

/// A PMU for each link or stack that some die has. Free-running counters are not listed anywhere,
/// so there is a PMU of those for each number up to the highest stack's.
fn kinds(wiring: &Wiring) -> impl Iterator<Item = Kind> + '_ {
    let last = wiring.links.iter().map(|end| end.link.0).max();
    let links = (0..=last.unwrap_or(0))
        .map(Link)
        .filter(|&link| wiring.links.iter().any(|end| end.link == link));
    let last = wiring.stacks.iter().map(|found| found.stack.0).max();
    let stacks = last
        .into_iter()
        .flat_map(|last| 0..=last)
        .map(Stack)
        .flat_map(|stack| {
            let exists = wiring.stacks.iter().any(|found| found.stack == stack);
            [
                exists.then_some(Kind::Iio(stack)),
                Some(Kind::FreeRunning(stack)),
            ]
        });
    Iterator::chain(links.map(Kind::Upi), stacks.flatten())
}

struct Pmus {
    all: KVec<perf::Registration<Uncore>>,
    generation: &'static Generation,
    dies: Arc<Dies>,
    /// As the last survey's [`Wiring::incomplete`].
    incomplete: Local<bool>,
}

impl Pmus {
    fn new(perf: &perf::Host, generation: &'static Generation, wiring: &Wiring) -> Result<Self> {
        let (mut all, dies) = (KVec::new(), Dies::new()?);
        for kind in kinds(wiring) {
            let uncore = Uncore::new(kind, generation, dies.clone())?;
            uncore.adopt(wiring)?;
            let pmu = perf::Unregistered::new(uncore)?;
            let (name, groups) = (files::name(kind)?, files::describe(&pmu.share())?);
            all.push(
                perf::Registration::new(pmu, perf, name, Role::Uncore, groups)?,
                GFP_KERNEL,
            )?;
        }
        if all.is_empty() {
            pr_notice!("no uncore PMUs: no UPI link is up, and no discovery table lists a stack\n");
            return Err(ENODEV);
        }
        Ok(Self {
            all,
            generation,
            dies,
            incomplete: Local::new(wiring.incomplete),
        })
    }

    fn survey_again(&self) -> Result {
        let wiring = self.generation.survey(&platform::Machine)?;
        for pmu in &self.all {
            if pmu.adopt(&wiring)? {
                pmu.refresh_files()?;
            }
        }
        self.incomplete.set(wiring.incomplete);
        Ok(())
    }

    /// The units of this CPU's die.
    fn units(&self, _cpu: &ThisCpu) -> impl Iterator<Item = &Unit> {
        let die = topology::die_of(CpuId::current());
        self.all
            .iter()
            .filter_map(move |pmu| Some(&**pmu.unit(die)?))
    }
}

impl cpuhp::Handler for Pmus {
    fn online(&self, cpu: CpuId) {
        let die = topology::die_of(cpu);
        if self.dies.reader(die).is_some() {
            return;
        }
        if self.incomplete.get() && self.survey_again().is_err() {
            pr_warn!("no memory for the uncore of die {}\n", die.0);
        }
        self.dies.set_reader(die, Some(cpu));
    }

    /// With no CPU left on the die, its events end as those of any CPU do.
    fn offline(&self, cpu: CpuId) {
        let die = topology::die_of(cpu);
        if self.dies.reader(die) != Some(cpu) {
            return;
        }
        let heir = smp::online_cpus().find(|&other| other != cpu && topology::die_of(other) == die);
        self.dies.set_reader(die, heir);
        if let Some(heir) = heir {
            self.all.iter().for_each(|pmu| pmu.migrate(cpu, heir));
        }
    }
}

impl syscore::Handler for Pmus {
    fn suspend(&self, cpu: &ThisCpu) {
        self.units(cpu).for_each(|unit| unit.tick(cpu));
    }

    fn resume(&self, cpu: &ThisCpu) {
        self.units(cpu).for_each(|unit| unit.restore(cpu));
    }
}
