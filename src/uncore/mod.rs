// SPDX-License-Identifier: GPL-2.0

//! The uncore of Intel's Xeons.
//!
//! A survey reads the machine's [`Wiring`], in the way that its [`Generation`] says. Each box in that
//! gets a PMU, which serves it on every die.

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
    veto,
    x86::{self, Identity},
};
use chips::Generation;
use count::{boxes::PolledBox, dies::Dies, pmu::Uncore};
use hw::platform::Machine;
use kernel::{cpu::CpuId, prelude::*, str::CString, sync::Arc};
use sysfs::Name;
use topology::{Found, Wiring};

/// `intel_uncore` would reset each box, and dump its stack, before it found the box's name taken.
struct NoRival;

impl veto::Policy for NoRival {
    fn admit(name: &[u8]) -> Result {
        if name != b"intel_uncore" {
            return Ok(());
        }
        pr_notice!("intel_uncore may not load while rpmu has the uncore PMUs; rmmod rpmu first\n");
        Err(EBUSY)
    }
}

/// The uncore PMUs, for as long as this lives.
#[pin_data]
pub(crate) struct Driver {
    #[pin]
    hotplug: cpuhp::Registration<Pmus>,
    #[pin]
    sleep: syscore::Registration<Pmus>,
    // Last, so that it lasts as long as the PMUs.
    _veto: Pin<KBox<veto::Registration<NoRival>>>,
}

impl Driver {
    /// Fails with `ENODEV` if there is no uncore to drive.
    pub(crate) fn new(perf: &perf::Subsystem) -> Result<Pin<KBox<Self>>> {
        let generation = chips::find(&Identity::read(x86::cpuid)).ok_or(ENODEV)?;
        let veto = KBox::pin_init(veto::Registration::new(), GFP_KERNEL)?;
        if perf.has_pmu(sysfs::is_our_name) {
            pr_notice!(
                "no uncore PMUs: intel_uncore has them; rmmod it and load rpmu again, or if it is \
                 built in, boot with initcall_blacklist=intel_uncore_init\n"
            );
            return Err(ENODEV);
        }
        let wiring = generation.layout.survey(&Machine)?;
        report_rejects(generation, &wiring);
        let pmus = Arc::new(Pmus::new(perf, generation, &wiring)?, GFP_KERNEL)?;
        let count = pmus.all.len();
        let driver = try_pin_init!(Self {
            hotplug <- cpuhp::Registration::new(c"perf/rpmu/uncore:online", pmus.clone()),
            sleep <- syscore::Registration::new(pmus),
            _veto: veto,
        });
        let driver = KBox::pin_init(driver, GFP_KERNEL)?;
        pr_info!(
            "{} uncore: {count} PMUs, {} UPI link ends, and {} IIO stacks with a known bus\n",
            generation.name,
            wiring
                .boxes
                .iter()
                .filter(|found| found.id.type_id == topology::TypeId::LINK)
                .count(),
            wiring.roots.len()
        );
        Ok(driver)
    }
}

fn report_rejects(generation: &Generation, wiring: &Wiring) {
    match (wiring.rejects.count, wiring.rejects.first) {
        (0, _) => {}
        (count, Some(id)) => pr_notice!(
            "left out {count} of the discovery tables' entries, which make no sense or name what is \
             hidden; the first is that of {}\n",
            Name::new(id, generation.layout.box_type(id.type_id), false)
        ),
        (count, None) => pr_notice!(
            "left out {count} of the discovery tables' entries; the first is a table's header, and \
             so all of that table's boxes\n"
        ),
    }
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
        for of_type in wiring.boxes.chunk_by(|a, b| a.id.type_id == b.id.type_id) {
            let box_type = generation.layout.box_type(of_type[0].id.type_id);
            let files = sysfs::describe_type(box_type, &dies)?;
            let ids = || {
                of_type
                    .chunk_by(|a: &Found, b| a.id == b.id)
                    .map(|same| same[0].id)
            };
            for id in ids() {
                let uncore = Uncore::new(id, generation, dies.clone())?;
                uncore.adopt(wiring)?;
                let (pmu, name) = (
                    perf::Unregistered::new(uncore)?,
                    Name::new(id, box_type, ids().nth(1).is_none()),
                );
                let groups = sysfs::describe(&pmu.share(), name, files.clone())?;
                let name = CString::try_from_fmt(fmt!("{name}"))?;
                all.push(
                    perf::Registration::new(pmu, perf, name, Role::Uncore, groups)?,
                    GFP_KERNEL,
                )?;
            }
        }
        if all.is_empty() {
            pr_notice!("no uncore PMUs: PCI shows no box, and no discovery table lists one\n");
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
