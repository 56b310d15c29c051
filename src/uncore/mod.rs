// SPDX-License-Identifier: GPL-2.0

//! The UPI links and IIO stacks of Intel's Xeons.
//!
//! A survey reads the machine's [`Wiring`], in the way that its [`Generation`] says. Each link and
//! stack in that gets a PMU, which has a box on each die.

// Each of these uses only those above it.
mod hw;

mod topology;

mod chips;

mod count;

mod sysfs;

#[cfg(CONFIG_KUNIT = "y")]
mod tests;

use crate::sys::{
    cpuhp,
    local::Local,
    percpu::ThisCpu,
    perf::{self, Role},
    smp, syscore,
    timer::Periodic,
    topology::die_of,
    x86::{self, Identity},
};
use chips::Generation;
use count::{
    boxes::PolledBox,
    dies::Dies,
    pmu::{Kind, Uncore},
};
use hw::{free_running::Stack, platform::Machine, upi::Link};
use kernel::{cpu::CpuId, prelude::*, sync::Arc};
use topology::Wiring;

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
    pub(crate) fn new(perf: &perf::Subsystem) -> Result<Pin<KBox<Self>>> {
        let generation = chips::find(&Identity::read(x86::cpuid)).ok_or(ENODEV)?;
        if perf.has_pmu(sysfs::is_our_name) {
            pr_notice!("no uncore PMUs: intel_uncore has them; rmmod it and load rpmu again\n");
            return Err(ENODEV);
        }
        let wiring = generation.layout.survey(&Machine)?;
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
    fn new(
        perf: &perf::Subsystem,
        generation: &'static Generation,
        wiring: &Wiring,
    ) -> Result<Self> {
        let (mut all, dies) = (KVec::new(), Dies::new()?);
        for kind in kinds(wiring) {
            let uncore = Uncore::new(kind, generation, dies.clone())?;
            uncore.adopt(wiring)?;
            let pmu = perf::Unregistered::new(uncore)?;
            let (name, groups) = (sysfs::name(kind)?, sysfs::describe(&pmu.share())?);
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
        let wiring = self.generation.layout.survey(&Machine)?;
        for pmu in &self.all {
            if pmu.adopt(&wiring)? {
                pmu.refresh_files()?;
            }
        }
        self.incomplete.set(wiring.incomplete);
        Ok(())
    }

    /// The boxes of this CPU's die.
    fn boxes<'a>(&'a self, cpu: &'a ThisCpu) -> impl Iterator<Item = &'a PolledBox> {
        self.all
            .iter()
            .filter_map(|pmu| Some(&**pmu.box_here(cpu)?))
    }
}

impl cpuhp::Handler for Pmus {
    fn online(&self, cpu: CpuId) {
        let die = die_of(cpu);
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
        let die = die_of(cpu);
        if self.dies.reader(die) != Some(cpu) {
            return;
        }
        let heir = smp::online_cpus().find(|&other| other != cpu && die_of(other) == die);
        self.dies.set_reader(die, heir);
        if let Some(heir) = heir {
            self.all.iter().for_each(|pmu| pmu.migrate(cpu, heir));
        }
    }
}

impl syscore::Handler for Pmus {
    fn suspend(&self, cpu: &ThisCpu) {
        self.boxes(cpu).for_each(|polled| polled.tick(cpu));
    }

    fn resume(&self, cpu: &ThisCpu) {
        self.boxes(cpu).for_each(|polled| polled.restore(cpu));
    }
}
