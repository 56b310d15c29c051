// SPDX-License-Identifier: GPL-2.0

//! What tells the CPUs of task switches and of guests, and what an event needs of that while it is
//! open.

use super::{event::Recording, tracing::Tracing};
use crate::cpu::{
    hw::{lbr::Lbr, Counters, Refusal, Vendor},
    refusals::Refusals,
};
use crate::sys::{
    perf::{Request, SoftwarePmu},
    poller::Poller,
    tracepoint::{Guests, Handler, OnDemand, TaskSwitches},
};
use kernel::{prelude::*, sync::Arc};

#[pin_data]
struct Hooked<T: Handler> {
    #[pin]
    task_switches: OnDemand<TaskSwitches<T>>,
    guests: Pin<KBox<Guests<T>>>,
}

pub(in crate::cpu) struct Probes<T: Handler> {
    hooked: Option<Pin<KBox<Hooked<T>>>>,
    tracing: Option<Pin<KBox<Poller<Tracing>>>>,
}

impl<T: Handler> Probes<T> {
    /// Hooks nothing, unless one of the `kinds` of core can record or needs to hear of guests.
    pub(in crate::cpu) fn new<'a, V: Vendor>(
        handler: &Arc<T>,
        mut kinds: impl Iterator<Item = &'a V> + Clone,
        processor_trace: Option<SoftwarePmu>,
    ) -> Result<Self> {
        let hook = || {
            let guests = Guests::new(handler.clone())?;
            let hooked = pin_init!(Hooked::<T> {
                task_switches <- OnDemand::new(TaskSwitches(handler.clone())),
                guests,
            });
            KBox::pin_init(hooked, GFP_KERNEL)
        };
        let excludes = kinds.clone().filter_map(V::lbr).any(Lbr::exclude_tracing);
        let can_record = kinds.any(|hw| hw.lbr().is_some() || hw.precise().is_ok());
        let watch = |pmu| KBox::pin_init(Poller::new(Tracing::new(pmu)), GFP_KERNEL);
        Ok(Self {
            hooked: (can_record || !V::Counters::FILTERS_GUESTS)
                .then(hook)
                .transpose()?,
            tracing: processor_trace
                .filter(|_| excludes)
                .map(watch)
                .transpose()?,
        })
    }

    fn seeing_all_guests(&self) -> Option<&Hooked<T>> {
        self.hooked
            .as_deref()
            .filter(|hooked| hooked.guests.sees_all())
    }

    /// Whether Intel PT may have the event that is being opened.
    pub(in crate::cpu) fn admit_trace(&self) -> bool {
        self.tracing.as_deref().is_none_or(Tracing::admit_trace)
    }

    /// Sets a new event's recording up, once it has the counters. `allocate` gives a buffer to each
    /// CPU that the event can run on.
    #[inline(always)]
    pub(in crate::cpu) fn open<D, V: Vendor>(
        &self,
        request: &Request<'_, D>,
        recording: &mut Recording<V>,
        refusals: &Refusals,
        allocate: impl FnOnce() -> Result,
    ) -> Result {
        let has_one_side = request.attr().counts_host() != request.attr().counts_guests();
        if recording.is_empty() && (V::Counters::FILTERS_GUESTS || !has_one_side) {
            return Ok(());
        }
        let hooked = self.seeing_all_guests();
        let hooked = hooked.ok_or_else(|| refusals.report(Refusal::GuestsUnseen))?;
        // Its parent has seen to every CPU that an inherited event can run on.
        if recording.is_precise() && !request.is_inherited() {
            allocate()?;
        }
        let Some(filter) = recording.branches else {
            return Ok(());
        };
        let tracing = self.tracing.as_ref();
        if tracing.is_some_and(|tracing| !tracing.add_branch_event(request.is_inherited())) {
            return Err(refusals.report(Refusal::Traced));
        }
        if filter.selection.call_stack() {
            request.attach_task_data();
        }
        recording.uses_probe = !request.is_per_task();
        match recording.uses_probe {
            true if request.stands_alone() => hooked.task_switches.add(),
            // The lock of its group nests inside those that the first probe needs.
            true if !hooked.task_switches.join() => {
                Err(refusals.report(Refusal::BranchesWithoutLeader))
            }
            _ => Ok(()),
        }
        .inspect_err(|_| {
            tracing
                .iter()
                .for_each(|tracing| tracing.remove_branch_event())
        })
    }

    /// Undoes [`Self::open`].
    pub(in crate::cpu) fn close<V: Vendor>(&self, recording: &Recording<V>) {
        if let Some(hooked) = self.hooked.as_ref().filter(|_| recording.uses_probe) {
            hooked.task_switches.remove();
        }
        if let Some(tracing) = self
            .tracing
            .as_ref()
            .filter(|_| recording.branches.is_some())
        {
            tracing.remove_branch_event();
        }
    }
}
