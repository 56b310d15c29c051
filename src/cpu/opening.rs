// SPDX-License-Identifier: GPL-2.0

//! All that an event takes when it is opened, and gives back when it is closed.

use super::{
    drains::Drains,
    event::{request, Data, Event},
    guests::GuestFilter,
    hw::{probe::Mode, Config, Reading, Refusal, Vendor},
    hybrid::{routing, Kinds},
    owner::Owner,
    rdpmc::Rdpmc,
    recording::Probes,
    refusals::Refusals,
    state::Cpus,
    stats::Stat,
};
use crate::sys::{
    perf::{BuiltIn, Request},
    smp,
};
use kernel::{prelude::*, sync::Arc};

/// What a machine's core PMUs have in common.
pub(super) struct Shared<V: Vendor> {
    pub(super) owner: Arc<Owner<Kinds<V>>>,
    pub(super) refusals: Arc<Refusals>,
    pub(super) probes: Arc<Probes<Owner<Kinds<V>>>>,
    pub(super) drains: Option<Arc<Drains<V>>>,
    pub(super) rdpmc: Rdpmc,
    pub(super) mode: Mode,
    pub(super) built_in: Option<BuiltIn>,
}

impl<V: Vendor> Shared<V> {
    /// Whether an event's page may offer `rdpmc` now.
    pub(super) fn allows_rdpmc(&self) -> bool {
        self.rdpmc.is_allowed(self.owner.zeroing.setting())
    }
}

impl<V: Vendor> Clone for Shared<V> {
    fn clone(&self) -> Self {
        Self {
            owner: self.owner.clone(),
            refusals: self.refusals.clone(),
            probes: self.probes.clone(),
            drains: self.drains.clone(),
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
            drains,
            ..
        } = &self.shared;
        if routing::is_declined(request) {
            return Err(ENOENT);
        }
        routing::admit(owner.machine(), &self.cpus, request)
            .map_err(|why| self.refuse(request, why))?;
        let mut data =
            request::accept(&self.cpus.hw, request).map_err(|why| self.refuse(request, why))?;
        if request.only_reschedules() {
            return Ok(data.without_lease());
        }
        match owner.acquire(request.is_inherited()) {
            Err(error) if error == EBUSY => {
                let error = refusals.report(Refusal::Busy);
                return match self.is_exempt(request) && request.pin() {
                    true => Ok(data.without_lease()),
                    false => Err(error),
                };
            }
            other => other?,
        }
        let allocate = || self.allocate_buffers(request);
        probes
            .open(request, &mut data.recording, refusals, allocate)
            .inspect_err(|_| owner.release())?;
        if let Some(drains) = drains.as_ref().filter(|_| data.recording.is_precise()) {
            (data.hears_of_ends, data.batching) = drains.open(request, &data);
            data.recording.allow_batches(data.batching.is_some());
        }
        // A profiler could not use it, and each of its samples would pay for bringing the page up to date.
        let is_profiling = || request.attr().is_sampling() && request.follows_another_process();
        // Any task that may use `rdpmc` for an event of its own could read a whole CPU's.
        let is_hidden = !request.is_per_task()
            && !Rdpmc::is_for_all(owner.zeroing.setting())
            && self.cpus.hw.hide_from_rdpmc(&mut data.encoding.config);
        // The page would not know when the hardware loads the counter again.
        let is_reloaded =
            data.batching.is_some() || data.encoding.config.reading() == Reading::Reloaded;
        if self.shared.allows_rdpmc() && !is_profiling() && !is_hidden && !is_reloaded {
            request.offer_rdpmc();
        }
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
        if let Some(drains) = self
            .shared
            .drains
            .as_ref()
            .filter(|_| data.recording.is_precise())
        {
            drains.close(event);
        }
        if data.has_lease {
            self.shared.owner.release();
        }
    }

    /// Whether the perf tool opens the event unasked, and would misread `EBUSY`. Such an event opens
    /// while the counters are busy, but is put in its error state if it is enabled.
    fn is_exempt(&self, request: &Request<'_, Data<V>>) -> bool {
        let Shared {
            owner, built_in, ..
        } = &self.shared;
        let has_twin = || built_in.is_some_and(|built_in| request.has_twin_on(&built_in));
        routing::is_trial(owner.machine(), request) || (request.attr().is_sampling() && has_twin())
    }

    fn refuse(&self, request: &Request<'_, Data<V>>, why: Refusal) -> Error {
        let error = self.shared.refusals.report(why);
        if error == ENOENT && self.shared.mode == Mode::Beside {
            routing::decline(request);
        }
        error
    }

    fn allocate_buffers(&self, request: &Request<'_, Data<V>>) -> Result {
        self.cpus.allocate_buffers(request.cpu())?;
        if let (Mode::Beside, Some(built_in)) = (self.shared.mode, &self.shared.built_in) {
            built_in.wait_for_release();
        }
        Ok(())
    }

    fn count(&self, stat: Stat) {
        smp::on_this_cpu(|this_cpu| self.cpus.this(this_cpu).state().stats.count(stat));
    }
}
