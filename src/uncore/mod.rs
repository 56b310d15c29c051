// SPDX-License-Identifier: GPL-2.0

//! The UPI links and IIO stacks of Intel's Xeons.
//!
//! The PMUs have the names that the kernel's `intel_uncore` gives them, so that the same tools
//! work. They show how the machine is wired, and do not count.

mod platform;
mod skx;
mod wiring;

use crate::sys::{
    perf::{self, Pmu, Request, Role},
    sysfs::{Group, Groups},
    x86::{self, Identity},
};
use kernel::{fmt, prelude::*, str::CString};
use wiring::Wiring;

/// One link or stack, on every die that has it.
struct Unit;

#[vtable]
impl perf::Driver for Unit {
    type EventData = ();
    type CpuData = ();

    fn event_init(_pmu: &Pmu<Self>, request: &Request<'_, Self>) -> Result {
        request.selection().and(Err(EOPNOTSUPP))
    }
}

/// The uncore PMUs, for as long as this lives.
pub(crate) struct Driver {
    pmus: KVec<perf::Registration<Unit>>,
}

impl Driver {
    /// Fails with `ENODEV` if there is no uncore to show.
    pub(crate) fn new(module: &'static ThisModule) -> Result<Self> {
        let identity = Identity::read(x86::cpuid);
        // A hypervisor shows its host's model number, but not its host's uncore.
        if identity.is_virtual || !skx::matches(&identity) {
            return Err(ENODEV);
        }
        // It always has this one, whichever links there are.
        if perf::is_registered(c"uncore_iio_0")? {
            pr_notice!("no uncore PMUs: intel_uncore has them; rmmod it and load rpmu again\n");
            return Err(ENODEV);
        }
        let wiring = skx::read_wiring(&platform::Machine, &identity)?;
        let mut this = Self { pmus: KVec::new() };
        this.publish(module, &wiring)?;
        Ok(this)
    }

    fn publish(&mut self, module: &'static ThisModule, wiring: &Wiring) -> Result {
        for link in skx::LINKS
            .into_iter()
            .filter(|&link| wiring.links.iter().any(|end| end.link == link))
        {
            let mut files = Group::new(None)?;
            for end in wiring.links.iter().filter(|end| end.link == link) {
                if let Some(peer) = end.peer {
                    files.add(
                        fmt!("die{}", end.die.0),
                        fmt!("upi_{},die_{}", peer.link.0, peer.die.0),
                    )?;
                }
            }
            self.register(module, fmt!("uncore_upi_{}", link.0), files)?;
        }
        for stack in skx::STACKS {
            let mut files = Group::new(None)?;
            for root in wiring.roots.iter().filter(|root| root.stack == stack) {
                files.add(
                    fmt!("die{}", root.die.0),
                    fmt!("{:04x}:{:02x}", root.segment, root.bus),
                )?;
            }
            self.register(module, fmt!("uncore_iio_{}", stack.0), files)?;
        }
        Ok(())
    }

    fn register(
        &mut self,
        module: &'static ThisModule,
        name: fmt::Arguments<'_>,
        files: Group,
    ) -> Result {
        let (name, groups) = (
            CString::try_from_fmt(name)?,
            Groups::new(kernel::kvec![files]?)?,
        );
        let pmu = perf::Unregistered::new(Unit)?;
        Ok(self.pmus.push(
            perf::Registration::new(pmu, module, name, Role::Uncore, groups)?,
            GFP_KERNEL,
        )?)
    }
}
