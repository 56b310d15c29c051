// SPDX-License-Identifier: GPL-2.0

//! The core PMU.
//!
//! perf calls [`pmu`], and NMIs reach [`overflow`] through the [`owner`]. Both work on one CPU's
//! [`state`], which reaches the registers through [`hw`].

// Each of these uses only those above it.
mod hw;

mod stats;

mod refusals;
mod reserved;

mod recording;

mod event;

mod zeroing;

mod owner;

mod survey;

mod defer;

mod siblings;

mod state;

mod groups;

mod batch;

mod reading;

mod handover;

mod assignment;

mod overflow;

mod guests;

mod hybrid;

mod drains;

mod rdpmc;

mod opening;

mod pmu;

mod files;

mod neighbours;

pub(crate) use event::throttle::Limits;

use crate::sys::{
    cpuhp, pebs,
    perf::{self, hooks::Hooks, Displacement, Role, Substitute, Subsystem},
    syscore,
    sysfs::{Group, Groups},
    x86::{self, Identity, VendorId},
};
use drains::Drains;
use hw::{
    probe::{Environment, Mode, Unsupported},
    Amd, Counters, Intel, Vendor,
};
use hybrid::{Kinds, Naming};
use kernel::{debugfs, fmt, prelude::*, str::CString, sync::Arc};
use neighbours::Neighbours;
use opening::Shared;
use owner::{Owner, Rivals};
use pmu::CorePmu;
use rdpmc::Rdpmc;
use recording::Probes;
use refusals::Refusals;
use zeroing::Zeroing;

/// The module's parameters.
pub(crate) struct Options {
    pub(crate) limits: Limits,
    pub(crate) unlisted_cpu: bool,
    pub(crate) allow_tsx_force_abort: bool,
    pub(crate) user_rdpmc: bool,
    pub(crate) take_over: bool,
    /// All of them, as `insmod` would take them.
    pub(crate) text: CString,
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
    pub(crate) fn new(perf: &mut Subsystem, options: Options) -> Result<Self> {
        let settings = perf.built_in().map(|built_in| built_in.settings);
        let environment = Environment {
            identity: Identity::read(x86::cpuid),
            mode: match (perf.built_in(), options.take_over) {
                (Some(_), false) => Mode::Beside,
                (Some(_), true) => Mode::TakenOver,
                (None, _) => Mode::Alone,
            },
            smt: x86::smt_possible(),
            unlisted_cpu: options.unlisted_cpu,
            allow_tsx_force_abort: options.allow_tsx_force_abort,
            built_in_tsx_toggle: settings.and_then(|own| own.allow_tsx_force_abort),
            has_pebs: pebs::is_available(),
            try_architectural_pebs: pebs::configuration::is_there,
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

/// Intel PT comes up without the built-in driver, which alone serves its interrupt.
fn warn_of_unserved_tracing(perf: &Subsystem) {
    if perf.processor_trace().is_some() {
        pr_warn!(
            "without the built-in driver nothing serves the interrupt of Intel PT; add \
             pt_init,bts_init to initcall_blacklist\n"
        );
    }
}

/// Registers a PMU for each kind, and returns them in the order of their numbers.
fn register<V: Vendor>(
    perf: &Subsystem,
    shared: &Shared<V>,
    naming: Naming,
    parameters: &CStr,
) -> Result<KVec<perf::Registration<CorePmu<V>>>> {
    let (all, is_beside) = (&shared.owner.machine().all, shared.mode == Mode::Beside);
    let mut pmus = KVec::new();
    // Beside, the first comes last, for the sake of `routing::decline`. Otherwise each gets the type
    // that the built-in driver's PMU would have.
    let mut kinds = all.iter().enumerate();
    while let Some((kind, cpus)) = if is_beside {
        kinds.next_back()
    } else {
        kinds.next()
    } {
        let role = match kind == 0 && !is_beside {
            true => Role::MainCore,
            false => Role::OtherCore,
        };
        let name = naming.name(kind)?;
        let mut pmu = perf::Unregistered::new(CorePmu::new(shared, cpus.clone())?)?;
        pmu.rotation_ms = shared
            .built_in
            .and_then(|own| own.rotation_ms(&name))
            .unwrap_or(0);
        let mut groups = event::names::describe(&cpus.hw, !is_beside)?;
        let lists_cpus = naming.suffix(kind).is_some();
        let files = files::group(shared, (pmu.share(), cpus), lists_cpus, parameters)?;
        groups.push(files, GFP_KERNEL)?;
        let groups = Groups::new(groups)?;
        pmus.push(
            perf::Registration::new(pmu, perf, name, role, groups)?,
            GFP_KERNEL,
        )?;
    }
    if is_beside {
        pmus.reverse();
    }
    Ok(pmus)
}

/// Beside the built-in driver, has the writes to its `rdpmc` file go through the owner.
#[inline(never)]
fn watch_rdpmc<V: Vendor>(shared: &Shared<V>) -> Result<Option<Substitute>> {
    let built_in = shared.built_in.filter(|_| shared.mode == Mode::Beside);
    let Some((built_in, setting)) = built_in.and_then(|own| Some((own, own.settings.rdpmc?)))
    else {
        return Ok(None);
    };
    let mut file = Group::new(None)?;
    files::add_setting(&mut file, shared, setting)?;
    Substitute::new(built_in, setting, file).map(Some)
}

#[inline(never)]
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
    if shared.mode == Mode::TakenOver {
        pr_info!("taken over from the built-in driver, until rpmu is unloaded\n");
    }
    Ok(())
}

type SharedOwner<V> = Arc<Owner<Kinds<V>>>;

/// Everything that is registered, in the order in which it goes.
#[pin_data]
struct Running<V: Vendor> {
    hooks: Hooks<Neighbours<V>>,
    rdpmc_file: Option<Substitute>,
    pmus: KVec<perf::Registration<CorePmu<V>>>,
    #[pin]
    stats: debugfs::File<SharedOwner<V>>,
    #[pin]
    sleep: syscore::Registration<Owner<Kinds<V>>>,
    #[pin]
    hotplug: cpuhp::Registration<Owner<Kinds<V>>>,
    displacement: Option<Displacement>,
}

impl<V: Vendor> Running<V> {
    #[inline(never)]
    fn share(
        perf: &Subsystem,
        kinds: Kinds<V>,
        mode: Mode,
        options: &Options,
    ) -> Result<Shared<V>> {
        let built_in = perf.built_in();
        let rivals = Rivals {
            built_in: built_in.filter(|_| mode == Mode::Beside),
            branch_trace: perf.branch_trace(),
        };
        let zeroing = Zeroing::new(built_in.and_then(|own| own.settings.rdpmc));
        let owner = Arc::pin_init(Owner::new(kinds, rivals, zeroing), GFP_KERNEL)?;
        let kinds = owner.machine().all.iter().map(|cpus| &cpus.hw);
        Ok(Shared {
            probes: Arc::new(
                Probes::new(&owner, kinds, perf.processor_trace())?,
                GFP_KERNEL,
            )?,
            drains: Drains::new(&owner)?,
            owner,
            refusals: Arc::new(Refusals::default(), GFP_KERNEL)?,
            rdpmc: Rdpmc::new(mode, options.user_rdpmc),
            mode,
            built_in,
        })
    }

    /// Its larger steps are not inlined, or their frames would add up to most of the kernel's stack.
    #[inline(never)]
    fn new(
        perf: &mut Subsystem,
        environment: &Environment,
        options: Options,
    ) -> Result<Pin<KBox<Self>>> {
        // From here on, a failure drops what has been set up in the reverse order.
        let (kinds, mode) = (survey::kinds(environment)?, environment.mode);
        let displacement = match mode {
            Mode::Beside => None,
            Mode::TakenOver => Displacement::new(perf)?,
            Mode::Alone => {
                warn_of_unserved_tracing(perf);
                None
            }
        };
        survey::test_registers(&kinds, environment, perf.built_in())?;
        let kinds = Kinds::new(kinds, options.limits)?;
        Self::start(perf, environment, &options, displacement, kinds)
    }

    #[inline(never)]
    fn start(
        perf: &Subsystem,
        environment: &Environment,
        options: &Options,
        displacement: Option<Displacement>,
        kinds: Kinds<V>,
    ) -> Result<Pin<KBox<Self>>> {
        let naming = Naming::new(&kinds, environment);
        let shared = &Self::share(perf, kinds, environment.mode, options)?;
        let (owner, directory) = (&shared.owner, debugfs::Dir::new(c"rpmu"));
        let hook = |pmus: &[perf::Registration<CorePmu<V>>]| {
            let mut pmu_types = KVec::new();
            for pmu in pmus {
                pmu_types.push(pmu.pmu_type(), GFP_KERNEL)?;
            }
            Hooks::new(perf, Neighbours::new(shared, pmu_types)?)
        };
        let running = KBox::pin_init(
            try_pin_init!(Self {
                displacement,
                hotplug <- cpuhp::Registration::new(c"perf/rpmu:online", owner.clone()),
                sleep <- syscore::Registration::new(owner.clone()),
                stats <- directory.read_callback_file(c"stats", owner.clone(), &Self::show_stats),
                pmus: register(perf, shared, naming, &options.text)?,
                rdpmc_file: watch_rdpmc(shared)?,
                hooks: hook(pmus)?,
            }),
            GFP_KERNEL,
        )?;
        owner.locked(|| owner.zeroing.refresh());
        announce(shared, naming)?;
        Ok(running)
    }

    fn show_stats(owner: &SharedOwner<V>, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        stats::show(owner.machine().stats(), out)
    }
}
