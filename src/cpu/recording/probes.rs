// SPDX-License-Identifier: GPL-2.0

//! What tells the recorders of task switches and of guests, and what an event needs of that while
//! it is open.

use super::event::Recording;
use crate::cpu::{
    hw::{Refusal, Vendor},
    refusals::Refusals,
};
use crate::sys::{
    perf::Request,
    tracepoint::{Guests, Handler, TaskSwitches},
};
use kernel::{prelude::*, sync::Arc};

#[pin_data]
struct Hooked<T: Handler> {
    #[pin]
    task_switches: TaskSwitches<T>,
    guests: Pin<KBox<Guests<T>>>,
}

pub(in crate::cpu) struct Probes<T: Handler>(Option<Pin<KBox<Hooked<T>>>>);

impl<T: Handler> Probes<T> {
    /// Hooks nothing, unless one of the `kinds` of core can record.
    pub(in crate::cpu) fn new<'a, V: Vendor>(
        handler: &Arc<T>,
        mut kinds: impl Iterator<Item = &'a V>,
    ) -> Result<Self> {
        if !kinds.any(|hw| hw.lbr().is_some() || hw.precise().is_ok()) {
            return Ok(Self(None));
        }
        let guests = Guests::new(handler.clone())?;
        let hooked = pin_init!(Hooked::<T> {
            task_switches <- TaskSwitches::new(handler.clone()),
            guests,
        });
        Ok(Self(Some(KBox::pin_init(hooked, GFP_KERNEL)?)))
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
        if recording.is_empty() {
            return Ok(());
        }
        let hooked = self.0.as_ref().filter(|hooked| hooked.guests.sees_all());
        let hooked = hooked.ok_or_else(|| refusals.report(Refusal::GuestsUnseen))?;
        // Its parent has seen to every CPU that an inherited event can run on.
        if recording.is_precise() && !request.is_inherited() {
            allocate()?;
        }
        let Some(filter) = recording.branches else {
            return Ok(());
        };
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
    }

    /// Undoes [`Self::open`].
    pub(in crate::cpu) fn close<V: Vendor>(&self, recording: &Recording<V>) {
        if let Some(hooked) = self.0.as_ref().filter(|_| recording.uses_probe) {
            hooked.task_switches.remove();
        }
    }
}
