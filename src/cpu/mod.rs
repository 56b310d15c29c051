// SPDX-License-Identifier: GPL-2.0

//! The core PMU.
//!
//! [`pmu`] and [`overflow`] are what perf and the NMI call. They drive each CPU's counters through
//! a [`bank::Bank`], and that reaches the registers through one vendor's [`hal::Hal`].

mod amd;
mod bank;
mod counter;
mod credits;
mod events;
mod hal;
mod intel;
mod overflow;
mod owner;
mod period;
mod pmu;
mod probe;
mod request;
mod schedule;
#[cfg(CONFIG_KUNIT = "y")]
mod script;
mod stats;
mod throttle;

pub(crate) use throttle::Limits;

use crate::sys::{
    cpuhp, nmi,
    perf::{self, Pmu, Role},
    smp, syscore,
    x86::{self, Identity, Vendor},
};
use hal::Hal;
use kernel::{debugfs, prelude::*, str::CString, sync::Arc};
use pmu::Core;
use probe::Unsupported;

/// The module's parameters.
pub(crate) struct Options {
    pub(crate) limits: Limits,
    pub(crate) unlisted_cpu: bool,
}

#[expect(dead_code, reason = "held only to be dropped")]
enum Either {
    Amd(Pin<KBox<Running<amd::Amd>>>),
    Intel(Pin<KBox<Running<intel::Intel>>>),
}

/// The core PMU, for as long as this lives.
pub(crate) struct Driver {
    _running: Either,
}

impl Driver {
    /// Fails with `ENODEV`, and logs why, if this CPU's counters cannot be driven.
    pub(crate) fn new(perf: &perf::Host, options: Options) -> Result<Self> {
        let identity = Identity::read(x86::cpuid);
        let refuse = |why: Unsupported| why.report(&identity);
        // A hybrid CPU's built-in PMU is the only one with another name.
        let built_in = perf.has_pmu(|name| matches!(name, b"cpu" | b"cpu_core"));
        let role = if built_in {
            Role::OtherCore
        } else {
            Role::MainCore
        };
        let host = probe::Host {
            identity,
            built_in,
            smt: x86::smt_possible(),
            unlisted_cpu: options.unlisted_cpu,
        };

        let running = match identity.vendor {
            Vendor::Amd => {
                let hal = smp::on_this_cpu(|cpu| amd::Amd::probe(cpu, &host)).map_err(refuse)?;
                Either::Amd(Self::start(perf, hal, role, options.limits, refuse)?)
            }
            Vendor::Intel => {
                let hal =
                    smp::on_this_cpu(|cpu| intel::Intel::probe(cpu, &host)).map_err(refuse)?;
                Either::Intel(Self::start(perf, hal, role, options.limits, refuse)?)
            }
            Vendor::Other => return Err(refuse(Unsupported::Vendor)),
        };
        Ok(Self { _running: running })
    }

    fn start<H: Hal>(
        perf: &perf::Host,
        hal: H,
        role: Role,
        limits: Limits,
        refuse: impl Fn(Unsupported) -> Error,
    ) -> Result<Pin<KBox<Running<H>>>> {
        match owner::reserve(&hal) {
            Ok(_reserved) => {
                let found = smp::on_this_cpu(|cpu| probe::test_registers(&hal, cpu));
                if let Some((msr, value)) = found.map_err(refuse)? {
                    pr_warn!(
                        "firmware left a counter running (MSR {:#x} is {:#x}); the first event \
                         will stop it\n",
                        msr.address(),
                        value
                    );
                }
            }
            // Whoever has the counters has found that they work.
            Err(error) if error == EBUSY => owner::explain_busy(),
            Err(error) => return Err(error),
        }

        let name = if role == Role::MainCore {
            c"cpu"
        } else {
            c"rpmu"
        };
        let (model, layout) = (hal.name(), *hal.layout());
        let groups = events::describe(&hal, role)?;
        // The handler outlasts the last event for as long as an NMI can be on its way.
        let switch = nmi::Switch::new(credits::LIFETIME)?;
        let pmu = perf::Unregistered::new(Core::new(hal, role, limits, switch.clone()))?;
        let shared = pmu.share();
        let directory = debugfs::Dir::new(c"rpmu");

        let running = KBox::pin_init(
            try_pin_init!(Running {
                nmi: nmi::Registration::new(switch, shared.clone())?,
                hotplug <- cpuhp::Registration::new(c"perf/rpmu:online", shared.clone()),
                sleep <- syscore::Registration::new(shared.clone()),
                stats <- directory.read_callback_file(c"stats", shared.clone(), &stats::show::<H>),
                pmu: perf::Registration::new(pmu, perf, CString::try_from(name)?, role, groups)?,
            }),
            GFP_KERNEL,
        )?;
        pr_info!(
            "{} PMU \"{}\": {} general and {} fixed counters of {} bits\n",
            model,
            name,
            layout.counters.general().len(),
            layout.counters.fixed().len(),
            layout.width
        );
        Ok(running)
    }
}

/// Everything that is registered, in the order in which it goes.
#[pin_data]
struct Running<H: Hal> {
    pmu: perf::Registration<Core<H>>,
    #[pin]
    stats: debugfs::File<Arc<Pmu<Core<H>>>>,
    #[pin]
    sleep: syscore::Registration<Pmu<Core<H>>>,
    #[pin]
    hotplug: cpuhp::Registration<Pmu<Core<H>>>,
    nmi: nmi::Registration<Pmu<Core<H>>>,
}
