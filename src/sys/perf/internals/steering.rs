// SPDX-License-Identifier: GPL-2.0

//! Steers a new event among a hybrid's PMUs, for which perf offers a driver no means.
//!
//! The invariant that the comments here cite is that of [`Request`].

use crate::sys::perf::request::Request;

/// What [`Request::pass_over`] leaves in a field that every x86 core driver sets anew.
const PASSED_OVER: u64 = u64::from_le_bytes(*b"rpmuskip");

impl<D> Request<'_, D> {
    /// Has perf put an event that leads its group in its error state, should it not get a counter.
    /// Returns whether it does lead.
    pub(crate) fn pin(&self) -> bool {
        let event = self.as_raw();
        // SAFETY: By the invariant nobody else can see the event, and perf has yet to list it.
        unsafe {
            let leads = (*event).group_leader == event;
            if leads {
                (*event).attr.set_pinned(1);
            }
            leads
        }
    }

    /// Marks an event that is about to get `ENOENT`, for any PMU that perf offers it to next.
    pub(crate) fn pass_over(&self) {
        let event = self.as_raw();
        // SAFETY: By the invariant nobody else can see the event, and the union is the driver's.
        unsafe { (*event).hw.__bindgen_anon_1.__bindgen_anon_1.last_tag = PASSED_OVER };
    }

    /// Whether the event has that mark.
    pub(crate) fn is_passed_over(&self) -> bool {
        let event = self.as_raw();
        // SAFETY: By the invariant the event is alive. perf has zeroed it, and any value will do.
        unsafe { (*event).hw.__bindgen_anon_1.__bindgen_anon_1.last_tag == PASSED_OVER }
    }

    /// Whether the event is to join a group that belongs to another of this module's PMUs.
    pub(crate) fn joins_another_pmus_group(&self) -> bool {
        let event = self.as_raw();
        // SAFETY: By the invariant the event and its leader are alive. An open event has a context,
        // or had one until its task exited, and the leader's lock keeps that and its PMU alive.
        unsafe {
            let (own, leader) = ((*event).pmu, (*event).group_leader);
            let context = (*leader).pmu_ctx;
            leader != event
                && !context.is_null()
                && (*context).pmu != own
                && (*(*context).pmu).module == (*own).module
        }
    }
}
