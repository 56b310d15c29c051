// SPDX-License-Identifier: GPL-2.0

//! What a new event asks for.

use super::{Driver, Event};
use crate::sys::bindings;
use core::marker::PhantomData;
use kernel::{cpu::CpuId, error::to_result, prelude::*};

/// One of perf's generic hardware events.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub(crate) enum Generic {
    Cycles = bindings::PERF_COUNT_HW_CPU_CYCLES,
    Instructions = bindings::PERF_COUNT_HW_INSTRUCTIONS,
    CacheReferences = bindings::PERF_COUNT_HW_CACHE_REFERENCES,
    CacheMisses = bindings::PERF_COUNT_HW_CACHE_MISSES,
    Branches = bindings::PERF_COUNT_HW_BRANCH_INSTRUCTIONS,
    BranchMisses = bindings::PERF_COUNT_HW_BRANCH_MISSES,
    BusCycles = bindings::PERF_COUNT_HW_BUS_CYCLES,
    StalledFrontend = bindings::PERF_COUNT_HW_STALLED_CYCLES_FRONTEND,
    StalledBackend = bindings::PERF_COUNT_HW_STALLED_CYCLES_BACKEND,
    RefCycles = bindings::PERF_COUNT_HW_REF_CPU_CYCLES,
}

impl Generic {
    const ALL: [Self; bindings::PERF_COUNT_HW_MAX as usize] = [
        Self::Cycles,
        Self::Instructions,
        Self::CacheReferences,
        Self::CacheMisses,
        Self::Branches,
        Self::BranchMisses,
        Self::BusCycles,
        Self::StalledFrontend,
        Self::StalledBackend,
        Self::RefCycles,
    ];
}

/// One of perf's generic cache events.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Cache(u32);

impl Cache {
    pub(crate) const L1D: Self = Self(bindings::PERF_COUNT_HW_CACHE_L1D);
    pub(crate) const L1I: Self = Self(bindings::PERF_COUNT_HW_CACHE_L1I);
    pub(crate) const DTLB: Self = Self(bindings::PERF_COUNT_HW_CACHE_DTLB);
    pub(crate) const ITLB: Self = Self(bindings::PERF_COUNT_HW_CACHE_ITLB);
    pub(crate) const BPU: Self = Self(bindings::PERF_COUNT_HW_CACHE_BPU);

    /// Writes in place of reads.
    pub(crate) const fn writes(self) -> Self {
        Self(self.0 | (bindings::PERF_COUNT_HW_CACHE_OP_WRITE << 8))
    }

    /// Prefetches in place of reads.
    pub(crate) const fn prefetches(self) -> Self {
        Self(self.0 | (bindings::PERF_COUNT_HW_CACHE_OP_PREFETCH << 8))
    }

    /// Misses in place of accesses.
    pub(crate) const fn misses(self) -> Self {
        Self(self.0 | (bindings::PERF_COUNT_HW_CACHE_RESULT_MISS << 16))
    }

    fn from_config(config: u64) -> Option<Self> {
        let [cache, operation, result, ..] = config.to_le_bytes().map(u32::from);
        (cache < bindings::PERF_COUNT_HW_CACHE_MAX
            && operation < bindings::PERF_COUNT_HW_CACHE_OP_MAX
            && result < bindings::PERF_COUNT_HW_CACHE_RESULT_MAX
            && config >> 24 == 0)
            .then_some(Self(config as u32))
    }
}

/// What an event is to count.
#[derive(Clone, Copy)]
pub(crate) enum Selection {
    /// `config` in the PMU's own format.
    Raw(u64),
    Generic(Generic),
    Cache(Cache),
}

/// An event that perf is offering to a `Pmu<T>`.
///
/// # Invariants
///
/// `event` is inside its `event_init` during `'a`.
pub(crate) struct Request<'a, T> {
    event: *mut bindings::perf_event,
    _call: PhantomData<&'a T>,
}

impl<'a, T: Driver> Request<'a, T> {
    /// # Safety
    ///
    /// `event` must be inside the `event_init` of a `Pmu<T>` during `'a`.
    pub(super) unsafe fn from_raw(event: *mut bindings::perf_event) -> Self {
        // INVARIANT: By the contract.
        Self {
            event,
            _call: PhantomData,
        }
    }

    fn attr(&self) -> &bindings::perf_event_attr {
        // SAFETY: By the invariant the event is alive, and nobody else can see it yet.
        unsafe { &(*self.event).attr }
    }

    /// Fails with `ENOENT` if the event is meant for another PMU, and `EINVAL` if perf defines no
    /// such generic event.
    pub(crate) fn selection(&self) -> Result<Selection> {
        let bindings::perf_event_attr { type_, config, .. } = *self.attr();
        // SAFETY: By the invariant the event's PMU is registered.
        let own = unsafe { (*(*self.event).pmu).type_ } as u32;
        match type_ {
            _ if type_ == own => Ok(Selection::Raw(config)),
            _ if own != bindings::PERF_TYPE_RAW => Err(ENOENT),
            bindings::PERF_TYPE_HARDWARE => {
                let known = Generic::ALL
                    .into_iter()
                    .find(|&generic| generic as u64 == config);
                known.map(Selection::Generic).ok_or(EINVAL)
            }
            bindings::PERF_TYPE_HW_CACHE => Cache::from_config(config)
                .map(Selection::Cache)
                .ok_or(EINVAL),
            _ => Err(ENOENT),
        }
    }

    /// Whether `config1` or a later one is set.
    pub(crate) fn has_extra_config(&self) -> bool {
        let attr = self.attr();
        // SAFETY: Every member of these unions is a `u64`.
        let (one, two) = unsafe { (attr.__bindgen_anon_3.config1, attr.__bindgen_anon_4.config2) };
        one | two | attr.config3 | attr.config4 != 0
    }

    pub(crate) fn counts_user(&self) -> bool {
        self.attr().exclude_user() == 0
    }

    pub(crate) fn counts_kernel(&self) -> bool {
        self.attr().exclude_kernel() == 0
    }

    pub(crate) fn counts_host(&self) -> bool {
        self.attr().exclude_host() == 0
    }

    pub(crate) fn counts_guests(&self) -> bool {
        self.attr().exclude_guest() == 0
    }

    /// Whether this is a new task's copy of an event that is open already.
    pub(crate) fn is_inherited(&self) -> bool {
        // SAFETY: By the invariant the event is alive.
        !unsafe { (*self.event).parent }.is_null()
    }

    pub(crate) fn is_precise(&self) -> bool {
        self.attr().precise_ip() != 0
    }

    pub(crate) fn wants_branch_stack(&self) -> bool {
        self.attr().sample_type & u64::from(bindings::PERF_SAMPLE_BRANCH_STACK) != 0
    }

    pub(crate) fn is_sampling(&self) -> bool {
        // SAFETY: Both members of the union are `u64`.
        unsafe { self.attr().__bindgen_anon_1.sample_period != 0 }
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

    /// The sampling period, unless the event only counts or asks for a frequency.
    pub(crate) fn fixed_period(&self) -> Option<u64> {
        // SAFETY: Both members of the union are `u64`.
        let period = unsafe { self.attr().__bindgen_anon_1.sample_period };
        (period != 0 && self.attr().freq() == 0).then_some(period)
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
    pub(crate) fn group(&self) -> impl Iterator<Item = &'a Event<T>> {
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
