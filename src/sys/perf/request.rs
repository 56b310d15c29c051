// SPDX-License-Identifier: GPL-2.0

//! A new event, before a driver has accepted it.

use super::{attr::Attr, event::Event};
use crate::sys::bindings;
use core::marker::PhantomData;
use kernel::{cpu::CpuId, error::to_result, prelude::*};

/// An event that perf is offering to a PMU whose events have a `D`.
///
/// # Invariants
///
/// `event` is inside the `event_init` of such a PMU during `'a`.
pub(crate) struct Request<'a, D> {
    event: *mut bindings::perf_event,
    _call: PhantomData<&'a Event<D>>,
}

impl<'a, D> Request<'a, D> {
    /// # Safety
    ///
    /// `event` must be inside the `event_init` of a PMU whose events have a `D`, during `'a`.
    pub(super) unsafe fn from_raw(event: *mut bindings::perf_event) -> Self {
        // INVARIANT: By the contract.
        Self {
            event,
            _call: PhantomData,
        }
    }

    /// What the user asks for.
    pub(crate) fn attr(&self) -> &Attr {
        // SAFETY: By the invariant the event is alive, and nobody else can see it yet. `Attr` is
        // transparent.
        unsafe { &*(&raw const (*self.event).attr).cast() }
    }

    /// Whether this is a new task's copy of an event that is open already.
    pub(crate) fn is_inherited(&self) -> bool {
        // SAFETY: By the invariant the event is alive.
        !unsafe { (*self.event).parent }.is_null()
    }

    /// The CPU that the event is tied to, if any.
    pub(crate) fn cpu(&self) -> Option<CpuId> {
        // SAFETY: By the invariant the event is alive.
        CpuId::from_i32(unsafe { (*self.event).cpu })
    }

    /// Ties an event that has a CPU to another.
    pub(crate) fn move_to(&self, cpu: CpuId) {
        if self.cpu().is_some() {
            // SAFETY: By the invariant nobody else can see the event, and perf has yet to look for
            // its context.
            unsafe { (*self.event).cpu = cpu.as_u32() as c_int };
        }
    }

    /// Has the event's page tell user space that `rdpmc` may work.
    pub(crate) fn offer_rdpmc(&self) {
        // SAFETY: By the invariant nobody else can see the event, and the union is the driver's.
        unsafe {
            (*self.event).hw.__bindgen_anon_1.__bindgen_anon_1.flags |=
                bindings::PERF_EVENT_FLAG_USER_READ_CNT as c_int;
        }
    }

    /// This PMU's events that will be scheduled together with the new one.
    pub(crate) fn group(&self) -> impl Iterator<Item = &'a Event<D>> {
        // SAFETY: By the invariant the event and its leader are alive.
        let (pmu, leader) = unsafe { ((*self.event).pmu, (*self.event).group_leader) };
        let next = move |&member: &*mut bindings::perf_event| {
            // SAFETY: During `event_init` perf holds the lock of the leader's list of siblings,
            // which is a ring through the leader.
            let next = unsafe {
                let link = (*member).sibling_list.next;
                kernel::container_of!(link, bindings::perf_event, sibling_list)
            };
            (next != leader).then_some(next)
        };
        core::iter::successors((leader != self.event).then_some(leader), next).filter_map(
            move |member| {
                // SAFETY: The lock keeps each member alive, and one with our PMU has been accepted.
                unsafe {
                    let scheduled =
                        member == leader || (*member).state > bindings::PERF_EVENT_STATE_OFF;
                    ((*member).pmu == pmu && scheduled).then(|| Event::from_raw(member))
                }
            },
        )
    }
}

/// Fails unless the caller may observe a whole CPU.
pub(crate) fn allow_cpu() -> Result {
    // SAFETY: No preconditions.
    to_result(unsafe { bindings::rpmu_perf_allow_cpu() })
}
