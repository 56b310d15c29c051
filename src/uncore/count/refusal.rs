// SPDX-License-Identifier: GPL-2.0

//! Why an event is not opened. Each reason has the error number `EINVAL`, as with `intel_uncore`.

#[derive(Clone, Copy)]
pub(in crate::uncore) enum Refusal {
    Sampling,
    UnknownBits,
    NoCpu,
    NoBox,
    NoCounter,
    MixedFilters,
}

impl Refusal {
    /// The error's name, and the reason.
    pub(in crate::uncore) fn text(self) -> &'static str {
        match self {
            Self::Sampling => "EINVAL: an uncore event cannot be sampled",
            Self::UnknownBits => "EINVAL: the event has bits that its box lacks",
            Self::NoCpu => "EINVAL: an uncore event is for a CPU's die, and not for a task",
            Self::NoBox => "EINVAL: the CPU's die lacks the box",
            Self::NoCounter => {
                "EINVAL: the box has no counter for the event, or too few for its group"
            }
            Self::MixedFilters => {
                "EINVAL: the events of the group need different values in their box's filter"
            }
        }
    }
}
