// SPDX-License-Identifier: GPL-2.0

//! What becomes of the events of the kernel's PMUs that use the same hardware. The rule is that nobody
//! gets a wrong count.
//!
//! | An event of                                | While rpmu has events                        |
//! |--------------------------------------------|----------------------------------------------|
//! | the built-in driver, for a user            | is refused, by that driver                   |
//! | the same, for a KVM guest or the watchdog  | gets the counters: rpmu's events wait        |
//! | Intel PT                                   | works, but before Ice Lake not with branches |
//! | BTS                                        | is refused; always, unless rpmu is beside    |

use super::{
    hw::{probe::Mode, Vendor},
    hybrid::Kinds,
    opening::Shared,
    owner::Owner,
};
use crate::notice::Notice;
use crate::sys::{
    compat,
    percpu::ThisCpu,
    perf::{
        self,
        hooks::{Handler, Neighbour, Origin},
    },
    poller::{Poll, Poller},
    smp,
};
use kernel::{prelude::*, sync::Arc};

/// Looks whether the counters are free again.
struct Return<V: Vendor>(Arc<Owner<Kinds<V>>>);

impl<V: Vendor> Poll for Return<V> {
    const INTERVAL_MS: u32 = 500;

    fn poll(&self) -> bool {
        self.0.take_back().is_err()
    }
}

fn print_branches_in_use() {
    pr_notice!("Intel PT was refused, since an event records branches; end that session first\n");
}

fn print_no_branch_trace() {
    pr_notice!("BTS was refused: it needs the built-in driver, and would spoil precise samples\n");
}

pub(super) struct Neighbours<V: Vendor> {
    shared: Shared<V>,
    /// Those of our PMUs, by kind.
    pmu_types: KVec<u32>,
    to_return: Pin<KBox<Poller<Return<V>>>>,
    branches_in_use: Pin<KBox<Notice>>,
    no_branch_trace: Pin<KBox<Notice>>,
}

impl<V: Vendor> Neighbours<V> {
    pub(super) fn new(shared: &Shared<V>, pmu_types: KVec<u32>) -> Result<Self> {
        Ok(Self {
            shared: shared.clone(),
            pmu_types,
            to_return: KBox::pin_init(Poller::new(Return(shared.owner.clone())), GFP_KERNEL)?,
            branches_in_use: KBox::pin_init(Notice::recurring(print_branches_in_use), GFP_KERNEL)?,
            no_branch_trace: KBox::pin_init(Notice::recurring(print_no_branch_trace), GFP_KERNEL)?,
        })
    }

    /// Has perf try again to add our events on each CPU that may have any.
    fn reschedule(&self) -> Result {
        let kinds = self.shared.owner.machine().all.iter();
        for (cpus, &pmu_type) in kinds.zip(&self.pmu_types) {
            smp::online_cpus()
                .filter(|&cpu| cpus.is_taken(cpu))
                .try_for_each(|cpu| perf::reschedule(pmu_type, cpu))?;
        }
        Ok(())
    }

    fn open_built_in(&self, origin: Origin, proceed: impl FnOnce() -> Result) -> Result {
        let owner = &self.shared.owner;
        let open = || proceed().inspect(|()| owner.zeroing.note_use());
        if origin != Origin::Kernel {
            return open();
        }
        let evict = || {
            self.to_return.start();
            self.reschedule()
        };
        owner.give_way(evict, open)
    }
}

impl<V: Vendor> Handler for Neighbours<V> {
    fn event_init(
        &self,
        to: Neighbour,
        origin: Origin,
        proceed: impl FnOnce() -> Result,
    ) -> Result {
        match to {
            Neighbour::BuiltIn => self.open_built_in(origin, proceed),
            _ if origin == Origin::Fork => proceed(),
            Neighbour::ProcessorTrace if !self.shared.probes.admit_trace() => {
                self.branches_in_use.give();
                Err(EBUSY)
            }
            // Beside, it reserves the counters like any event of the built-in driver.
            Neighbour::BranchTrace if self.shared.mode != Mode::Beside => {
                self.no_branch_trace.give();
                Err(compat::eopnotsupp())
            }
            _ => proceed(),
        }
    }

    #[inline(always)]
    fn handle_nmi(&self, this_cpu: &ThisCpu, built_in: impl FnOnce() -> u32) -> u32 {
        match self.shared.owner.machine().taken(this_cpu) {
            Some(cpu) => cpu.serve_trace(built_in),
            None => built_in(),
        }
    }
}
