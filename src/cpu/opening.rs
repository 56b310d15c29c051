// SPDX-License-Identifier: GPL-2.0

//! All that an event takes when it is opened, and gives back when it is closed.

use super::{
    event::{request, Data, Event},
    guests::GuestFilter,
    hw::{Refusal, Vendor},
    hybrid::{routing, Kinds},
    owner::Owner,
    rdpmc::Rdpmc,
    recording::Probes,
    refusals::Refusals,
    state::Cpus,
    stats::Stat,
};
use crate::sys::{
    perf::{self, Request},
    smp,
};
use kernel::{prelude::*, sync::Arc};

/// What a machine's core PMUs have in common.
pub(super) struct Shared<V: Vendor> {
    pub(super) owner: Arc<Owner<Kinds<V>>>,
    pub(super) refusals: Arc<Refusals>,
    pub(super) probes: Arc<Probes<Owner<Kinds<V>>>>,
    pub(super) rdpmc: Rdpmc,
    /// Whether the built-in driver is there too.
    pub(super) is_beside: bool,
}

impl<V: Vendor> Clone for Shared<V> {
    fn clone(&self) -> Self {
        Self {
            owner: self.owner.clone(),
            refusals: self.refusals.clone(),
            probes: self.probes.clone(),
            ..*self
        }
    }
}

/// Opens and closes the events of one kind of core.
pub(super) struct Opener<V: Vendor> {
    cpus: Arc<Cpus<V>>,
    pub(super) shared: Shared<V>,
    guest_filter: GuestFilter<Kinds<V>>,
}

impl<V: Vendor> Opener<V> {
    pub(super) fn new(shared: &Shared<V>, cpus: Arc<Cpus<V>>) -> Result<Self> {
        Ok(Self {
            cpus,
            shared: shared.clone(),
            guest_filter: GuestFilter::new(shared.owner.clone())?,
        })
    }

    pub(super) fn open(&self, request: &Request<'_, Data<V>>) -> Result<Data<V>> {
        let Shared {
            owner,
            refusals,
            probes,
            rdpmc,
            ..
        } = &self.shared;
        if routing::is_declined(request) {
            return Err(ENOENT);
        }
        routing::admit(owner.machine(), &self.cpus, request)
            .map_err(|why| self.refuse(request, why))?;
        let mut data =
            request::accept(&self.cpus.hw, request).map_err(|why| self.refuse(request, why))?;
        match owner.acquire() {
            Err(error) if error == EBUSY => {
                let error = refusals.report(Refusal::Busy);
                return routing::open_trial(owner.machine(), request, data).ok_or(error);
            }
            other => other?,
        }
        let allocate = || self.allocate_buffers(request);
        probes
            .open(request, &mut data.recording, refusals, allocate)
            .inspect_err(|_| owner.release())?;
        rdpmc.offer(request, &mut data);
        self.guest_filter.open(request, &mut data);
        self.count(Stat::Events);
        Ok(data)
    }

    /// Undoes [`Self::open`].
    pub(super) fn close(&self, event: &Event<V>) {
        let data = event.data();
        if event.sample_period() != 0 && data.period.is_due() {
            self.count(Stat::Dropped);
        }
        self.guest_filter.close(data);
        self.shared.probes.close(&data.recording);
        if data.has_lease {
            self.shared.owner.release();
        }
    }

    fn refuse(&self, request: &Request<'_, Data<V>>, why: Refusal) -> Error {
        let error = self.shared.refusals.report(why);
        if error == ENOENT && self.shared.is_beside {
            routing::decline(request);
        }
        error
    }

    fn allocate_buffers(&self, request: &Request<'_, Data<V>>) -> Result {
        self.cpus.allocate_buffers(request.cpu())?;
        if self.shared.is_beside {
            perf::wait_for_built_in();
        }
        Ok(())
    }

    fn count(&self, stat: Stat) {
        smp::on_this_cpu(|this_cpu| self.cpus.this(this_cpu).state().stats.count(stat));
    }
}
