// SPDX-License-Identifier: GPL-2.0

//! The core PMU.
//!
//! perf calls [`pmu`], and NMIs reach [`overflow`] through the [`owner`]. Both work on one CPU's
//! [`state`], which reaches the registers through [`hw`].

// Each of these uses only those above it.
mod hw;

mod stats;

mod refusals;

mod recording;

mod event;

mod owner;

mod survey;

mod defer;

mod siblings;

mod state;

mod reading;

mod handover;

mod assignment;

mod overflow;

mod guests;

mod hybrid;

mod rdpmc;

mod opening;

mod pmu;

mod files;

pub(crate) use event::throttle::Limits;

use crate::sys::{
    cpuhp, pebs,
    perf::{self, Role, Subsystem},
    syscore,
    sysfs::Groups,
    x86::{self, Identity, VendorId},
};
use hw::{
    probe::{Environment, Unsupported},
    Amd, Counters, Intel, Vendor,
};
use hybrid::{Kinds, Naming};
use kernel::{debugfs, fmt, prelude::*, sync::Arc};
use opening::Shared;
use owner::Owner;
use pmu::CorePmu;
use rdpmc::Rdpmc;
use recording::Probes;
use refusals::Refusals;

/// The module's parameters.
pub(crate) struct Options {
    pub(crate) limits: Limits,
    pub(crate) unlisted_cpu: bool,
    pub(crate) allow_tsx_force_abort: bool,
    pub(crate) user_rdpmc: bool,
}

#[expect(dead_code, reason = "held only to be dropped")]
enum Either {
    Amd(Pin<KBox<Running<Amd>>>),
    Intel(Pin<KBox<Running<Intel>>>),
}

/// The core PMU, for as long as this lives.
pub(crate) struct Driver {
    _running: Either,
}

impl Driver {
    /// Fails with `ENODEV`, and logs why, if this CPU's counters cannot be driven.
    pub(crate) fn new(perf: &Subsystem, options: Options) -> Result<Self> {
        let environment = Environment {
            identity: Identity::read(x86::cpuid),
            // A hybrid CPU's built-in PMU is the only one with another name.
            built_in: perf.has_pmu(|name| matches!(name, b"cpu" | b"cpu_core")),
            smt: x86::smt_possible(),
            unlisted_cpu: options.unlisted_cpu,
            allow_tsx_force_abort: options.allow_tsx_force_abort,
            built_in_tsx_toggle: perf.built_in_toggle(c"allow_tsx_force_abort"),
            has_pebs: pebs::is_available(),
            isolates_page_tables: pebs::isolates_page_tables(),
            ibs_type: perf.ibs_type(),
        };
        let running = match environment.identity.vendor {
            VendorId::Amd | VendorId::Hygon => {
                Either::Amd(Running::new(perf, &environment, options)?)
            }
            VendorId::Intel => Either::Intel(Running::new(perf, &environment, options)?),
            VendorId::Other => return Err(Unsupported::Vendor.report(&environment.identity)),
        };
        Ok(Self { _running: running })
    }
}

/// Intel's two tracing PMUs come up without the built-in driver, which alone serves their
/// interrupt.
fn warn_of_unserved_tracing(perf: &Subsystem) {
    if perf.has_pmu(|name| matches!(name, b"intel_pt" | b"intel_bts")) {
        pr_warn!(
            "without the built-in driver nothing serves the interrupt of Intel PT and BTS; add \
             pt_init,bts_init to initcall_blacklist\n"
        );
    }
}

/// Registers a PMU for each kind. The first kind's comes last, for the sake of `routing::decline`.
fn register<V: Vendor>(
    perf: &Subsystem,
    shared: &Shared<V>,
    naming: Naming,
) -> Result<KVec<perf::Registration<CorePmu<V>>>> {
    let mut pmus = KVec::new();
    for (kind, cpus) in shared.owner.machine().all.iter().enumerate().rev() {
        let role = match kind == 0 && !shared.is_beside {
            true => Role::MainCore,
            false => Role::OtherCore,
        };
        let mut groups = event::names::describe(&cpus.hw, !shared.is_beside)?;
        groups.push(
            files::group(shared, cpus, naming.suffix(kind).is_some())?,
            GFP_KERNEL,
        )?;
        let pmu = perf::Unregistered::new(CorePmu::new(shared, cpus.clone())?)?;
        let (name, groups) = (naming.name(kind)?, Groups::new(groups)?);
        pmus.push(
            perf::Registration::new(pmu, perf, name, role, groups)?,
            GFP_KERNEL,
        )?;
    }
    Ok(pmus)
}

fn announce<V: Vendor>(shared: &Shared<V>, naming: Naming) -> Result {
    for (kind, cpus) in shared.owner.machine().all.iter().enumerate() {
        let layout = cpus.hw.counters().layout();
        pr_info!(
            "{} PMU \"{}\": {} general and {} fixed counters of {} bits\n",
            cpus.hw.name(),
            &*naming.name(kind)?,
            layout.counters.general().len(),
            layout.counters.fixed().len(),
            layout.width()
        );
    }
    Ok(())
}

type SharedOwner<V> = Arc<Owner<Kinds<V>>>;

/// Everything that is registered, in the order in which it goes.
#[pin_data]
struct Running<V: Vendor> {
    pmus: KVec<perf::Registration<CorePmu<V>>>,
    #[pin]
    stats: debugfs::File<SharedOwner<V>>,
    #[pin]
    sleep: syscore::Registration<Owner<Kinds<V>>>,
    #[pin]
    hotplug: cpuhp::Registration<Owner<Kinds<V>>>,
}

impl<V: Vendor> Running<V> {
    fn new(
        perf: &Subsystem,
        environment: &Environment,
        options: Options,
    ) -> Result<Pin<KBox<Self>>> {
        let kinds = Kinds::new(survey::kinds(environment)?, options.limits)?;
        let naming = Naming::new(&kinds, environment);
        let (rdpmc, processor_trace) = if environment.built_in {
            (Rdpmc::AsBuiltIn, perf.software_pmu(b"intel_pt"))
        } else {
            warn_of_unserved_tracing(perf);
            let rdpmc = if options.user_rdpmc {
                Rdpmc::WhenMapped
            } else {
                Rdpmc::Nobody
            };
            (rdpmc, None)
        };
        let owner = Arc::pin_init(Owner::new(kinds, processor_trace), GFP_KERNEL)?;
        let kinds = owner.machine().all.iter().map(|cpus| &cpus.hw);
        let shared = &Shared {
            probes: Arc::new(Probes::new(&owner, kinds)?, GFP_KERNEL)?,
            owner,
            refusals: Arc::new(Refusals::default(), GFP_KERNEL)?,
            rdpmc,
            is_beside: environment.built_in,
        };
        let (owner, directory) = (&shared.owner, debugfs::Dir::new(c"rpmu"));
        let running = KBox::pin_init(
            try_pin_init!(Self {
                hotplug <- cpuhp::Registration::new(c"perf/rpmu:online", owner.clone()),
                sleep <- syscore::Registration::new(owner.clone()),
                stats <- directory.read_callback_file(c"stats", owner.clone(), &Self::show_stats),
                pmus: register(perf, shared, naming)?,
            }),
            GFP_KERNEL,
        )?;
        announce(shared, naming)?;
        Ok(running)
    }

    fn show_stats(owner: &SharedOwner<V>, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        stats::show(owner.machine().stats(), out)
    }
}
