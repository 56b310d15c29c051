// SPDX-License-Identifier: GPL-2.0

//! What AMD's filter for the host needs beyond an event's select.

use super::watch::Watch;
use crate::cpu::{
    event::Data,
    hw::{Counters, Vendor},
    owner::{Machine, Owner},
};
use crate::sys::{perf::Request, poller::Poller};
use kernel::{prelude::*, sync::Arc};

pub(in crate::cpu) struct GuestFilter<M: Machine> {
    watch: Pin<KBox<Poller<Watch<M>>>>,
}

impl<M: Machine> GuestFilter<M> {
    pub(in crate::cpu) fn new(owner: Arc<Owner<M>>) -> Result<Self> {
        Ok(Self {
            watch: KBox::pin_init(Poller::new(Watch::new(owner)), GFP_KERNEL)?,
        })
    }

    /// For a new event that has been accepted.
    pub(in crate::cpu) fn open<V: Vendor>(
        &self,
        request: &Request<'_, Data<V>>,
        data: &mut Data<V>,
    ) {
        let (host, guests) = (request.attr().counts_host(), request.attr().counts_guests());
        let has_filter = V::Counters::FILTERS_GUESTS;
        data.is_watched = has_filter && host && !guests && !request.is_per_task();
        if data.is_watched {
            Watch::add(&self.watch);
        }
    }

    /// Undoes [`Self::open`].
    pub(in crate::cpu) fn close<V: Vendor>(&self, data: &Data<V>) {
        if data.is_watched {
            self.watch.remove();
        }
    }
}
