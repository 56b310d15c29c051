// SPDX-License-Identifier: GPL-2.0

//! Why an event is not opened. Each reason has the error number that the built-in driver gives,
//! since the perf tool falls back or explains itself by that.

use crate::sys::compat;
use kernel::error::{code, Error};

macro_rules! error {
    (EOPNOTSUPP) => {
        compat::eopnotsupp()
    };
    (ENODATA) => {
        compat::enodata()
    };
    ($name:ident) => {
        code::$name
    };
}

macro_rules! refusals {
    ($($name:ident, $error:ident, $text:literal;)*) => {
        #[derive(Clone, Copy, PartialEq, Eq)]
        pub(in crate::cpu) enum Refusal {
            $($name,)*
        }

        impl Refusal {
            /// The error's name, and the reason.
            pub(in crate::cpu) fn text(self) -> &'static str {
                match self {
                    $(Self::$name => concat!(stringify!($error), ": ", $text),)*
                }
            }
        }

        impl From<Refusal> for Error {
            fn from(refusal: Refusal) -> Self {
                match refusal {
                    $(Refusal::$name => error!($error),)*
                }
            }
        }
    };
}

refusals! {
    UndefinedGeneric, EINVAL, "perf defines no such generic event";
    AbsentGeneric, ENOENT, "this CPU has no event for that generic one";
    MeaninglessCache, EINVAL, "that cache has no such operation";
    UnknownBits, EINVAL, "config has a bit outside the fields in format/";
    UnusedConfig, EINVAL, "config1 or a later one is set, and the event has no use for it";
    ReservedExtraBits, EINVAL, "config1, such as offcore_rsp, has a bit that the CPU reserves";
    AbsentExtraRegister, ENXIO, "the hypervisor does not offer the event's extra register";
    NoPreciseSamples, EOPNOTSUPP, "precise samples need PEBS or IBS, which this CPU lacks or its hypervisor hides";
    ImpreciseEvent, EOPNOTSUPP, "before Ice Lake, only cycles and the events of retirement can be sampled precisely";
    TooPrecise, EOPNOTSUPP, "this CPU does not sample that precisely";
    NotInIbs, ENOENT, "IBS samples only cycles and retired operations, 0x76 and 0xc1";
    PreciseCount, EINVAL, "a precise event must have a period or a frequency";
    NoPreciseCounter, EINVAL, "no counter of this CPU samples that event so precisely";
    PreciseTransaction, EOPNOTSUPP, "in_tx and in_tx_cp do not work with precise samples";
    LoneMemoryLoads, ENODATA, "the data source of mem-loads needs mem-loads-aux before it in its group";
    XmmRegisters, EINVAL, "only the interrupt's registers of a precise sample can have XMM ones";
    GuestsUnseen, EOPNOTSUPP, "KVM's tracepoints could not be hooked, and its guests would pass for the host";
    GuestRecording, EOPNOTSUPP, "an event for guests alone can have neither precise samples nor branches";
    Traced, EBUSY, "Intel PT is in use, and branches cannot be recorded meanwhile";
    BranchStack, EOPNOTSUPP, "this CPU records no branches, or its hypervisor hides that";
    BranchFilter, EOPNOTSUPP, "this CPU's branch records have no call stack and no transactions";
    BranchCounters, EINVAL, "this CPU's branch records have no counters";
    FilteredBranchCounter, EINVAL, "an event that is counted between branches takes no field but event and umask";
    CountsWithoutBranches, EINVAL, "counters in branch records need a leader with branches, their flags, and no call stack";
    ReloadPeriod, EINVAL, "acr_mask needs a fixed period below 2147483648, and a precision below 3";
    NoReloadCounter, EINVAL, "acr_mask involves an event whose counters cannot reload or be reloaded";
    FilteredCallStack, EINVAL, "a call stack takes no other filter by type of branch";
    MixedBranchFilters, EINVAL, "the events of a group must ask for the same branches";
    BranchesWithoutLeader, EOPNOTSUPP, "in a group for a whole CPU, the leader must ask for branches too";
    NoCounter, EOPNOTSUPP, "no counter of this CPU counts that event";
    Unlisted, EOPNOTSUPP, "on a model that is not listed, only architectural events are counted";
    Merge, EOPNOTSUPP, "the merge event would change another event's counter";
    AnyThreadInTransaction, EOPNOTSUPP, "in_tx and in_tx_cp do not go with any";
    CheckpointedPeriod, EOPNOTSUPP, "with in_tx_cp, a period must be at least 2147483647";
    CheckpointedCounter, EINVAL, "in_tx_cp needs counter 2, which cannot count that event";
    FilteredTopdown, EINVAL, "slots and the top-down metrics take no field but event and umask";
    SampledMetric, EINVAL, "a top-down metric cannot be sampled";
    MetricWithoutSlots, EINVAL, "a top-down metric needs a group that slots leads, not sampling";
    ShortPeriod, EINVAL, "an erratum of this CPU forbids so short a period";
    AnyThreadDenied, EACCES, "any needs the right to observe a whole CPU";
    TooFewCounters, EINVAL, "the group needs more counters than its events can use";
    TooFewExtraRegisters, EINVAL, "the group has too many values of config1 for the extra registers";
    OtherKind, ENOENT, "that CPU is of another kind than the PMU, whose file cpus lists its own";
    MixedKinds, EINVAL, "a group cannot mix the events of two PMUs, such as two kinds of core";
    Busy, EBUSY, "the counters are in use by the built-in driver; after rpmu take-over all can share them";
}
