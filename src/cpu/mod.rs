// SPDX-License-Identifier: GPL-2.0

//! The core PMU.
//!
//! perf calls [`pmu`], and NMIs reach [`overflow`] through the [`owner`]. Both work on one CPU's
//! [`state`], which reaches the registers through [`hw`].

// Each of these uses only those above it.
mod hw;

mod event;

mod stats;

mod refusals;

mod owner;

mod guests;

mod defer;

mod siblings;

mod state;

mod assignment;

mod overflow;

mod pmu;

mod switches;

pub(crate) use event::throttle::Limits;

use crate::sys::{
    cpuhp,
    perf::{self, Role, Subsystem},
    smp, syscore,
    sysfs::{Group, Groups},
    x86::{self, Identity, VendorId},
};
use hw::{
    probe::{self, Environment, Unsupported},
    Amd, Intel, Vendor,
};
use kernel::{debugfs, fmt, prelude::*, str::CString, sync::Arc};
use owner::Owner;
use pmu::{CorePmu, Rdpmc};
use refusals::Refusals;
use state::Cpus;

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
            built_in_tsx_switch: perf.built_in_switch(c"allow_tsx_force_abort"),
        };
        let refuse = |why: Unsupported| why.report(&environment.identity);
        let running = match environment.identity.vendor {
            VendorId::Amd => {
                let hw = smp::on_this_cpu(|cpu| Amd::probe(cpu, &environment)).map_err(refuse)?;
                Either::Amd(Running::new(perf, hw, &environment, options)?)
            }
            VendorId::Intel => {
                let hw = smp::on_this_cpu(|cpu| Intel::probe(cpu, &environment)).map_err(refuse)?;
                Either::Intel(Running::new(perf, hw, &environment, options)?)
            }
            VendorId::Other => return Err(refuse(Unsupported::Vendor)),
        };
        Ok(Self { _running: running })
    }
}

/// Fails with `ENODEV` if the registers that CPUID has promised do not work.
fn test_registers(hw: &impl Vendor, identity: &Identity) -> Result {
    let _reserved = match owner::reserve(hw.general_registers()) {
        // Whoever has the counters has found that they work.
        Err(error) if error == EBUSY => {
            owner::print_reserved();
            return Ok(());
        }
        other => other?,
    };
    let found = smp::on_this_cpu(|cpu| probe::test_registers(hw, cpu));
    if let Some((msr, value)) = found.map_err(|why| why.report(identity))? {
        pr_warn!(
            "firmware left a counter running (MSR {:#x} is {:#x}); the first event will stop it\n",
            msr.address(),
            value
        );
    }
    Ok(())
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

type SharedOwner<V> = Arc<Owner<Cpus<V>>>;

/// Everything that is registered, in the order in which it goes.
#[pin_data]
struct Running<V: Vendor> {
    pmu: perf::Registration<CorePmu<V>>,
    #[pin]
    stats: debugfs::File<SharedOwner<V>>,
    #[pin]
    sleep: syscore::Registration<Owner<Cpus<V>>>,
    #[pin]
    hotplug: cpuhp::Registration<Owner<Cpus<V>>>,
}

impl<V: Vendor> Running<V> {
    fn new(
        perf: &Subsystem,
        hw: V,
        environment: &Environment,
        options: Options,
    ) -> Result<Pin<KBox<Self>>> {
        test_registers(&hw, &environment.identity)?;
        let (role, name, processor_trace) = if environment.built_in {
            (Role::OtherCore, c"rpmu", perf.software_pmu(b"intel_pt"))
        } else {
            warn_of_unserved_tracing(perf);
            (Role::MainCore, c"cpu", None)
        };
        let (kind, layout) = (hw.name(), *hw.layout());
        let mut groups = event::names::describe(&hw, role)?;
        let owner = Arc::pin_init(
            Owner::new(Cpus::new(hw, options.limits)?, processor_trace),
            GFP_KERNEL,
        )?;
        let refusals = Arc::new(Refusals::default(), GFP_KERNEL)?;
        let mut own_files = Group::new(None)?;
        own_files.add_live(fmt!("last_refusal"), refusals.clone())?;
        switches::add_files(&mut own_files, &owner)?;
        groups.push(own_files, GFP_KERNEL)?;
        let groups = Groups::new(groups)?;

        let rdpmc = match role {
            Role::MainCore if options.user_rdpmc => Rdpmc::WhenMapped,
            Role::MainCore => Rdpmc::Nobody,
            _ => Rdpmc::AsBuiltIn,
        };
        let pmu = perf::Unregistered::new(CorePmu::new(owner.clone(), refusals, rdpmc)?)?;
        let directory = debugfs::Dir::new(c"rpmu");

        let running = KBox::pin_init(
            try_pin_init!(Self {
                hotplug <- cpuhp::Registration::new(c"perf/rpmu:online", owner.clone()),
                sleep <- syscore::Registration::new(owner.clone()),
                stats <- directory.read_callback_file(c"stats", owner.clone(), &Self::show_stats),
                pmu: perf::Registration::new(pmu, perf, CString::try_from(name)?, role, groups)?,
            }),
            GFP_KERNEL,
        )?;
        pr_info!(
            "{} PMU \"{}\": {} general and {} fixed counters of {} bits\n",
            kind,
            name,
            layout.counters.general().len(),
            layout.counters.fixed().len(),
            layout.width()
        );
        Ok(running)
    }

    fn show_stats(owner: &SharedOwner<V>, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        stats::show(owner.counters().stats(), out)
    }
}
