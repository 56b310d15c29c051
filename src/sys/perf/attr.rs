// SPDX-License-Identifier: GPL-2.0

//! What a user asks of an event.

use super::{branch::BranchRequest, fields};
use crate::sys::bindings;
use kernel::prelude::*;

/// One of perf's generic hardware events, named after `enum perf_hw_id`.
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
    /// Reads of the first-level data cache.
    pub(crate) const L1D: Self = Self(bindings::PERF_COUNT_HW_CACHE_L1D);
    /// Reads of the first-level instruction cache.
    pub(crate) const L1I: Self = Self(bindings::PERF_COUNT_HW_CACHE_L1I);
    /// Reads of the last-level cache.
    pub(crate) const LLC: Self = Self(bindings::PERF_COUNT_HW_CACHE_LL);
    /// Reads of the data TLB.
    pub(crate) const DTLB: Self = Self(bindings::PERF_COUNT_HW_CACHE_DTLB);
    /// Reads of the instruction TLB.
    pub(crate) const ITLB: Self = Self(bindings::PERF_COUNT_HW_CACHE_ITLB);
    /// Reads of the branch predictor.
    pub(crate) const BPU: Self = Self(bindings::PERF_COUNT_HW_CACHE_BPU);
    /// Reads of the NUMA node's own memory.
    pub(crate) const NODE: Self = Self(bindings::PERF_COUNT_HW_CACHE_NODE);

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
pub(crate) enum EventType {
    /// `config` in the PMU's own format.
    Raw(u64),
    /// An event of `PERF_TYPE_HARDWARE`.
    Generic(Generic),
    /// An event of `PERF_TYPE_HW_CACHE`.
    Cache(Cache),
}

/// A `struct perf_event_attr`.
#[repr(transparent)]
pub(crate) struct Attr(bindings::perf_event_attr);

impl Attr {
    /// # Safety
    ///
    /// `event` must be alive during `'a`, and nothing may change its attributes.
    pub(super) unsafe fn of<'a>(event: *mut bindings::perf_event) -> &'a Self {
        // SAFETY: By the contract, and `Self` is transparent.
        unsafe { &*(&raw const (*event).attr).cast() }
    }

    /// The attributes of a raw event that counts everywhere.
    #[cfg(CONFIG_KUNIT = "y")]
    pub(crate) fn raw(config: u64) -> Self {
        Self(bindings::perf_event_attr {
            type_: bindings::PERF_TYPE_MAX,
            config,
            ..Zeroable::zeroed()
        })
    }

    /// The same, with `config1`.
    #[cfg(CONFIG_KUNIT = "y")]
    pub(crate) fn with_config1(mut self, config1: u64) -> Self {
        self.0.__bindgen_anon_3.config1 = config1;
        self
    }

    /// The same, for samples of this precision.
    #[cfg(CONFIG_KUNIT = "y")]
    pub(crate) fn with_precision(mut self, precision: u8) -> Self {
        self.0.set_precise_ip(precision.into());
        self.0.__bindgen_anon_1.sample_period = 100_000;
        self
    }

    /// Whether the event is for the PMU of type `own`. A core PMU is offered generic events too.
    pub(super) fn is_for(&self, own: u32, is_core: bool) -> bool {
        let generic = [bindings::PERF_TYPE_HARDWARE, bindings::PERF_TYPE_HW_CACHE];
        self.0.type_ == own || (is_core && generic.contains(&self.0.type_))
    }

    /// What to count. Fails with `EINVAL` if perf defines no such generic event.
    pub(crate) fn event_type(&self) -> Result<EventType> {
        let config = self.0.config;
        match self.0.type_ {
            bindings::PERF_TYPE_HARDWARE => Generic::ALL
                .into_iter()
                .find(|&generic| generic as u64 == config)
                .map(EventType::Generic),
            bindings::PERF_TYPE_HW_CACHE => Cache::from_config(config).map(EventType::Cache),
            _ => Some(EventType::Raw(config)),
        }
        .ok_or(EINVAL)
    }

    /// Whether these are the attributes with which the perf tool tries a core PMU: generic cycles,
    /// disabled, and with nothing said of how to read, sample or inherit them.
    pub(crate) fn is_trial(&self) -> bool {
        matches!(self.event_type(), Ok(EventType::Generic(Generic::Cycles)))
            && self.0.disabled() != 0
            && !self.is_sampling()
            && self.0.enable_on_exec() | self.0.inherit() | self.0.read_format == 0
    }

    /// The second word of the event's configuration.
    pub(crate) fn config1(&self) -> u64 {
        // SAFETY: Every member of the union is a `u64`.
        unsafe { self.0.__bindgen_anon_3.config1 }
    }

    /// The third.
    pub(crate) fn config2(&self) -> u64 {
        // SAFETY: Every member of the union is a `u64`.
        unsafe { self.0.__bindgen_anon_4.config2 }
    }

    /// Whether `config3` or a later one is set.
    pub(crate) fn has_later_config(&self) -> bool {
        self.0.config3 | self.0.config4 != 0
    }

    /// Whether `exclude_user` is clear.
    pub(crate) fn counts_user(&self) -> bool {
        self.0.exclude_user() == 0
    }

    /// Whether `exclude_kernel` is clear.
    pub(crate) fn counts_kernel(&self) -> bool {
        self.0.exclude_kernel() == 0
    }

    /// Whether `exclude_host` is clear.
    pub(crate) fn counts_host(&self) -> bool {
        self.0.exclude_host() == 0
    }

    /// Whether `exclude_guest` is clear.
    pub(crate) fn counts_guests(&self) -> bool {
        self.0.exclude_guest() == 0
    }

    /// `precise_ip`: 0 allows any skid, 1 a constant one, 2 none, and 3 no bias either.
    pub(crate) fn precision(&self) -> u8 {
        self.0.precise_ip() as u8
    }

    fn samples(&self, any_of: impl Into<u64>) -> bool {
        self.0.sample_type & any_of.into() != 0
    }

    /// Which of the last branches samples are to hold, if any.
    pub(crate) fn branch_request(&self) -> Option<BranchRequest> {
        self.samples(bindings::PERF_SAMPLE_BRANCH_STACK)
            .then(|| BranchRequest::from_raw(self.0.branch_sample_type))
    }

    /// Whether the event is to be counted between branches, or to be reloaded by others.
    pub(crate) fn depends_on_group(&self) -> bool {
        self.config2() != 0 || self.branch_request().is_some_and(|own| own.counters())
    }

    /// Whether samples are to tell anything of the instruction's access to memory.
    pub(crate) fn samples_access(&self) -> bool {
        self.samples(fields::MEMORY)
    }

    /// Whether they are to tell where its data was.
    pub(crate) fn samples_data_source(&self) -> bool {
        self.samples(bindings::PERF_SAMPLE_DATA_SRC)
    }

    /// Whether they are to tell how long it took.
    pub(crate) fn samples_weight(&self) -> bool {
        self.samples(fields::WEIGHT)
    }

    /// Whether they are to hold registers.
    pub(crate) fn shows_registers(&self) -> bool {
        self.samples(bindings::PERF_SAMPLE_REGS_INTR | bindings::PERF_SAMPLE_REGS_USER)
    }

    /// Whether they are to hold those, or anything that is found from those.
    pub(crate) fn samples_registers(&self) -> bool {
        self.shows_registers() || self.samples(fields::UNWINDING)
    }

    /// Whether they are to tell the time.
    pub(crate) fn samples_time(&self) -> bool {
        self.samples(fields::TIME)
    }

    /// Whether they are to hold the event's count, or those of its group.
    pub(crate) fn samples_counts(&self) -> bool {
        self.samples(fields::COUNTS)
    }

    /// Whether a sample needs nothing but the fullest record of its instruction, and the task that has run that. A
    /// call stack of branch records takes the place of user mode's part of a call chain.
    pub(super) fn needs_only_a_record(&self) -> bool {
        /// The general registers, the instruction pointer and the flags.
        const RECORDED_REGISTERS: u64 = 0xff_03ff;

        let (attr, is_user_only) = (&self.0, !self.counts_kernel());
        let has_call_stack = self.branch_request().is_some_and(|own| own.call_stack());
        let unwinds_nothing = (attr.exclude_callchain_user() != 0 || has_call_stack)
            && (is_user_only || attr.exclude_callchain_kernel() != 0);
        let allowed = [
            (true, fields::IP | fields::ORIGIN | fields::REGISTERS),
            (true, fields::MEMORY & !fields::FROM_ADDRESS),
            (
                true,
                fields::COUNTS | u64::from(bindings::PERF_SAMPLE_PERIOD),
            ),
            (true, bindings::PERF_SAMPLE_STREAM_ID.into()),
            (true, bindings::PERF_SAMPLE_BRANCH_STACK.into()),
            (attr.use_clockid() == 0, fields::TIME),
            (is_user_only, bindings::PERF_SAMPLE_REGS_USER.into()),
            (unwinds_nothing, fields::CALLCHAIN),
        ];
        let others = allowed
            .into_iter()
            .filter(|&(is_allowed, _)| is_allowed)
            .fold(attr.sample_type, |rest, (_, own)| rest & !own);
        others == 0 && (attr.sample_regs_intr | attr.sample_regs_user) & !RECORDED_REGISTERS == 0
    }

    /// After how many bytes in its ring the event's reader wants to be woken, if it has said. A number of
    /// samples counts as 1.
    pub(crate) fn wakeup_bytes(&self) -> Option<u32> {
        // SAFETY: Both members of the union are `u32`.
        match unsafe { self.0.__bindgen_anon_2.wakeup_watermark } {
            0 => None,
            _ if self.0.watermark() == 0 => Some(1),
            bytes => Some(bytes),
        }
    }

    /// Whether XMM registers are among those of the interrupt, and among those of user mode.
    pub(crate) fn names_xmm(&self) -> [bool; 2] {
        // SAFETY: The pointer comes from a reference.
        unsafe { Self::xmm_in(&self.0) }
    }

    /// The same, of attributes that perf may be changing otherwise.
    ///
    /// # Safety
    ///
    /// They must be readable.
    pub(super) unsafe fn xmm_in(attr: *const bindings::perf_event_attr) -> [bool; 2] {
        // SAFETY: By the contract.
        unsafe { [(*attr).sample_regs_intr, (*attr).sample_regs_user] }.map(|mask| mask >> 32 != 0)
    }

    /// Whether the event has a period or a frequency.
    pub(crate) fn is_sampling(&self) -> bool {
        self.period_or_frequency() != 0
    }

    /// The sampling period, unless the event only counts or asks for a frequency.
    pub(crate) fn fixed_period(&self) -> Option<u64> {
        (self.is_sampling() && self.0.freq() == 0).then(|| self.period_or_frequency())
    }

    /// The samples per second, if the event asks for a frequency.
    pub(crate) fn frequency(&self) -> Option<u64> {
        (self.is_sampling() && self.0.freq() != 0).then(|| self.period_or_frequency())
    }

    fn period_or_frequency(&self) -> u64 {
        // SAFETY: Both members of the union are `u64`.
        unsafe { self.0.__bindgen_anon_1.sample_period }
    }
}
