// SPDX-License-Identifier: GPL-2.0

//! A new event, before a driver has accepted it.

use super::{
    attr::Attr,
    event::{self, Event},
};
use crate::sys::bindings;
use core::{marker::PhantomData, num::NonZero};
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

    pub(super) fn as_raw(&self) -> *mut bindings::perf_event {
        self.event
    }

    /// What the user asks for.
    pub(crate) fn attr(&self) -> &Attr {
        // SAFETY: By the invariant the event is alive, and nobody else can see it yet.
        unsafe { Attr::of(self.event) }
    }

    /// Whether this is a new task's copy of an event that is open already.
    pub(crate) fn is_inherited(&self) -> bool {
        // SAFETY: By the invariant the event is alive.
        !unsafe { (*self.event).parent }.is_null()
    }

    /// That event, if it is this PMU's.
    pub(crate) fn parent(&self) -> Option<&'a Event<D>> {
        // SAFETY: By the invariant the event is alive, and it keeps its parent so. Another event with our
        // PMU has been accepted.
        unsafe {
            let parent = (*self.event).parent;
            (!parent.is_null() && (*parent).pmu == (*self.event).pmu)
                .then(|| Event::from_raw(parent))
        }
    }

    /// Whether its samples can be taken from records some time after those were written, as long as it
    /// [is not watched](Event::is_watched).
    pub(crate) fn samples_can_wait(&self) -> bool {
        // SAFETY: By the invariant the event is alive. The kernel sets the rate as it boots.
        let (acts, rate) = unsafe {
            (
                bindings::rpmu_acts_on_overflow(self.event),
                bindings::tsc_khz,
            )
        };
        self.attr().needs_only_a_record() && !acts && rate != 0
    }

    /// The CPU that the event is tied to, if any.
    pub(crate) fn cpu(&self) -> Option<CpuId> {
        // SAFETY: By the invariant the event is alive.
        CpuId::from_i32(unsafe { (*self.event).cpu })
    }

    /// Whether the event follows one task, and so is scheduled in whenever that is.
    pub(crate) fn is_per_task(&self) -> bool {
        // SAFETY: By the invariant the event is alive.
        let attached = unsafe { (*self.event).attach_state };
        attached & bindings::PERF_ATTACH_TASK != 0
    }

    /// Whether that task is the caller.
    pub(crate) fn follows_caller(&self) -> bool {
        // SAFETY: By the invariant the event is alive.
        unsafe { (*self.event).hw.target }.cast() == current!().as_ptr()
    }

    /// Whether that task is of another process than the caller.
    pub(crate) fn follows_another_process(&self) -> bool {
        // SAFETY: By the invariant the event is alive, and it has a reference to any target.
        unsafe {
            let target = (*self.event)
                .hw
                .target
                .cast::<kernel::bindings::task_struct>();
            !target.is_null() && (*target).tgid != (*current!().as_ptr()).tgid
        }
    }

    /// Sets the period with which an event that asks for a frequency begins.
    pub(crate) fn set_first_period(&self, period: NonZero<u32>) {
        let period = u64::from(period.get());
        // SAFETY: By the invariant nobody else can see the event. It is a hardware event, which
        // decides the union, and `period_left` is a 64-bit integer.
        unsafe {
            let hw = &raw mut (*self.event).hw;
            (*hw).sample_period = period;
            let periods = &raw mut (*hw).__bindgen_anon_2.__bindgen_anon_1;
            (*periods).last_period = period;
            (&raw mut (*periods).period_left)
                .cast::<u64>()
                .write(period);
        }
    }

    /// Ties an event that has a CPU to another.
    pub(crate) fn move_to(&self, cpu: CpuId) {
        if self.cpu().is_some() {
            // SAFETY: By the invariant nobody else can see the event, and perf has yet to look for
            // its context.
            unsafe { (*self.event).cpu = cpu.as_u32() as c_int };
        }
    }

    /// Has the event's page tell user space that `rdpmc` may work, and allows that instruction in
    /// each address space that maps the page.
    pub(crate) fn offer_rdpmc(&self) {
        // SAFETY: By the invariant nobody else can see the event, and the union is the driver's.
        unsafe {
            (*self.event).hw.__bindgen_anon_1.__bindgen_anon_1.flags |=
                bindings::PERF_EVENT_FLAG_USER_READ_CNT as c_int;
        }
    }

    /// Has perf put the event in its error state should it lose its group's leader.
    pub(crate) fn require_leader(&self) {
        // SAFETY: By the invariant nobody else can see the event.
        unsafe { (*self.event).event_caps |= bindings::rpmu_PERF_EV_CAP_SIBLING };
    }

    /// Whether perf holds no lock of a group or of a parent for this call.
    pub(crate) fn stands_alone(&self) -> bool {
        // SAFETY: By the invariant the event is alive.
        !self.is_inherited() && unsafe { (*self.event).group_leader == self.event }
    }

    /// Has perf give the event's task, or every task if it has none, data from the PMU's cache.
    pub(crate) fn attach_task_data(&self) {
        // SAFETY: By the invariant nobody else can see the event. perf looks at this after the call.
        unsafe { (*self.event).attach_state |= bindings::PERF_ATTACH_TASK_DATA };
    }

    /// Has perf offer the event to the PMU of that type, with this `config`. Returns the error that
    /// the driver must then give. perf does not for a generic event that names a PMU.
    pub(crate) fn forward(self, pmu_type: u32, config: u64) -> Error {
        // SAFETY: By the invariant nobody else can see the event, and nothing borrows `self`.
        unsafe { ((*self.event).attr.type_, (*self.event).attr.config) = (pmu_type, config) };
        ENOENT
    }

    /// The leader of the group that the event is to join, if that is this PMU's.
    pub(crate) fn leader(&self) -> Option<&'a Event<D>> {
        // SAFETY: By the invariant the event and its leader are alive. Another event with our PMU
        // has been accepted.
        unsafe {
            let leader = (*self.event).group_leader;
            (leader != self.event && (*leader).pmu == (*self.event).pmu)
                .then(|| Event::from_raw(leader))
        }
    }

    /// This PMU's events in that group so far, in their order.
    pub(crate) fn members(&self) -> impl Iterator<Item = &'a Event<D>> + Clone {
        // SAFETY: By the invariant the event is alive. During `event_init` perf holds the lock of the
        // leader's list of siblings, which keeps each member alive, and has yet to put the event on it.
        unsafe { event::members(self.event, (*self.event).group_leader != self.event) }.flatten()
    }

    /// Those that will be scheduled together with the new one.
    pub(crate) fn group(&self) -> impl Iterator<Item = &'a Event<D>> + Clone {
        self.members().filter(|member| {
            let raw = member.as_raw();
            // SAFETY: The member is alive.
            unsafe { (*raw).group_leader == raw || (*raw).state > bindings::PERF_EVENT_STATE_OFF }
        })
    }
}

/// Fails unless the caller may observe a whole CPU.
pub(crate) fn allow_cpu() -> Result {
    // SAFETY: No preconditions.
    to_result(unsafe { bindings::rpmu_perf_allow_cpu() })
}
