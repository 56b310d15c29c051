// SPDX-License-Identifier: GPL-2.0

//! What a vendor supplies of its events: which there are, and how one is counted.

use super::{counters::Config, refusal::Refusal};
use crate::assign::Constraint;
use crate::counter::{Counter, CounterMask, LocalMask};
use crate::format::Field;
use crate::sys::perf::{Attr, Cache, Generic};
use kernel::alloc::{AllocError, KVec};

/// How far from overflow an event's counter may be loaded.
#[derive(Clone, Copy)]
pub(in crate::cpu) struct PeriodRange {
    pub(in crate::cpu) min: u64,
    pub(in crate::cpu) max: u64,
    /// Low bits of that distance which must be 0.
    pub(in crate::cpu) zeros: u64,
}

impl PeriodRange {
    /// How far from overflow to load a counter that only counts, and last had this `value`. Until it has
    /// overflowed it goes on from there, since some programs subtract two bare reads of it.
    #[inline(always)]
    pub(in crate::cpu) fn carrying_on_from(&self, value: u64) -> u64 {
        match value.wrapping_neg() {
            left if self.min <= left && left <= self.max => left & !self.zeros,
            _ => self.max & !self.zeros,
        }
    }

    /// For a counter of which so many bits can be written, and that has no erratum.
    pub(in crate::cpu) const fn of_width(width: u32) -> Self {
        Self {
            // Some parts do not interrupt for a counter that is loaded with -1.
            min: 2,
            // Below half the range, so that the counter's top bit is set until it overflows.
            max: (1 << (width - 1)) - 1,
            zeros: 0,
        }
    }

    /// Refuses a period that an erratum forbids. Period 1 is as good as 2 wherever 2 is allowed.
    pub(in crate::cpu) fn check(&self, period: u64) -> Result<(), Refusal> {
        if period.max(2) < self.min {
            return Err(Refusal::ShortPeriod);
        }
        Ok(())
    }
}

/// An event in the PMU's own format.
#[derive(Clone, Copy)]
pub(in crate::cpu) struct Code {
    pub(in crate::cpu) config: u64,
    pub(in crate::cpu) config1: u64,
}

impl From<u64> for Code {
    fn from(config: u64) -> Self {
        Self { config, config1: 0 }
    }
}

/// An event that has a name in sysfs, beside the generic ones.
#[derive(Clone, Copy)]
pub(in crate::cpu) struct Named {
    pub(in crate::cpu) name: &'static str,
    pub(in crate::cpu) code: Code,
    /// What the perf tool is to multiply its count by.
    pub(in crate::cpu) scale: Option<u8>,
}

impl Named {
    pub(super) const fn new(name: &'static str, config: u64) -> Self {
        Self {
            name,
            code: Code { config, config1: 0 },
            scale: None,
        }
    }
}

/// An event's [`Constraint`]. A later member of its group can narrow it.
#[derive(Default)]
pub(in crate::cpu) struct Allowed {
    counters: LocalMask,
    is_pair: bool,
}

impl From<Constraint> for Allowed {
    fn from(constraint: Constraint) -> Self {
        Self {
            counters: constraint.counters().into(),
            is_pair: constraint.is_pair(),
        }
    }
}

impl Allowed {
    /// The same, with other counters.
    pub(in crate::cpu) fn of(&self, counters: CounterMask) -> Constraint {
        match self.is_pair {
            true => Constraint::pair(counters),
            false => Constraint::one_of(counters),
        }
    }

    pub(in crate::cpu) fn get(&self) -> Constraint {
        self.of(self.counters())
    }

    pub(in crate::cpu) fn counters(&self) -> CounterMask {
        self.counters.get()
    }

    /// As [`Constraint::occupied`].
    pub(in crate::cpu) fn occupied(&self, counter: Counter) -> CounterMask {
        self.of(CounterMask::EMPTY).occupied(counter)
    }

    /// Leaves only those of its counters that are among `these`, from the event's next `add` on.
    pub(in crate::cpu) fn narrow(&self, these: CounterMask) {
        self.counters.remove(self.counters() - these);
    }
}

/// How an event is counted.
pub(in crate::cpu) struct Encoding<C> {
    pub(in crate::cpu) config: C,
    pub(in crate::cpu) constraint: Allowed,
    pub(in crate::cpu) periods: PeriodRange,
    /// Whether the counter runs in the kernel.
    pub(in crate::cpu) counts_kernel: bool,
    /// Whether it would count during the NMI handler.
    pub(in crate::cpu) counts_handler: bool,
}

/// The events of one kind of core. No method touches a register, and any may sleep.
pub(in crate::cpu) trait Events {
    type Config: Config;

    /// The fields of `config` and `config1`, beginning with the event select.
    fn format(&self) -> impl Iterator<Item = Field>;

    /// perf's generic hardware events that this CPU can count, and their `config`.
    fn generic_events(&self) -> impl Iterator<Item = (Generic, u64)>;

    /// perf's generic cache events that this CPU can count.
    fn cache_events(&self) -> impl Iterator<Item = (Cache, Code)>;

    /// Those that make no sense on this CPU, though they do on others.
    fn meaningless_cache_events(&self) -> &[Cache];

    /// The events that sysfs names besides the generic ones. Some are encoded differently while a core has
    /// two threads online, which is `smt`.
    fn named_events(&self, _smt: bool) -> Result<KVec<Named>, AllocError> {
        Ok(KVec::new())
    }

    /// The type and `config` with which another PMU is to sample an event, if it is.
    fn forward(&self, _attr: &Attr) -> Option<(u32, u64)> {
        None
    }

    /// The bits of `config` that its format has.
    fn config_bits(&self) -> u64 {
        Field::config_bits(self.format())
    }

    /// The branches and the precision that `attr` asks for are seen to afterwards.
    fn encode(&self, attr: &Attr) -> Result<Encoding<Self::Config>, Refusal>;

    /// The counters whose overflow can have the hardware load others again.
    fn reloading_counters(&self) -> CounterMask {
        CounterMask::EMPTY
    }

    /// Has a [reloaded](super::counters::Reading::Reloaded) event's own overflow reload it, and not interrupt.
    fn reload_itself(&self, _config: &mut Self::Config) {}

    /// Has `rdpmc` in user mode read nothing of the event, and returns whether the hardware can.
    fn hide_from_rdpmc(&self, _config: &mut Self::Config) -> bool {
        false
    }

    /// Refuses an event that needs a right of the caller, or something of its group's `leader`.
    fn admit(&self, _config: &Self::Config, _leader: Option<&Self::Config>) -> Result<(), Refusal> {
        Ok(())
    }
}
