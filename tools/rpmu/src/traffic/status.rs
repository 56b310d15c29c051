// SPDX-License-Identifier: GPL-2.0

//! How far a row's figures can be trusted.

/// From the best to the worst. A row has the worst that applies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Status {
    Ok,
    Assumed,
    Unmapped,
    Ambiguous,
    Silent,
    Imprecise,
    Multiplexed,
    Interrupted,
    Partial,
    Suspect,
    Starved,
    Disturbed,
    Hidden,
    Offline,
    Down,
}

impl Status {
    /// For a row that no CPU counts, on a socket that `is_online` or not.
    pub fn of_absent(is_online: bool) -> Self {
        if is_online {
            Self::Hidden
        } else {
            Self::Offline
        }
    }

    /// Its name, and what that means.
    pub fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Ok => ("ok", ""),
            Self::Assumed => ("assumed", "a figure rests on a factor or a map that the sources disagree about, and that this host has not settled"),
            Self::Silent => ("silent", "a channel's clock stands still, so it is empty or its counters do not answer"),
            Self::Unmapped => ("unmapped", "the driver does not say what is connected, so 0 may mean that nothing is"),
            Self::Ambiguous => ("ambiguous", "several PMUs claim this bus, so 0 may mean that the stack is absent"),
            Self::Imprecise => ("imprecise", "reading the counters took too long for so short an interval, so a rate may be over 2% off"),
            Self::Multiplexed => ("multiplexed", "there were more events than counters, and they took turns, so these are estimates"),
            Self::Interrupted => ("interrupted", "the counting CPU went offline and another took over, so these are estimates"),
            Self::Partial => ("partial", "some of what goes into this row could not be measured"),
            Self::Suspect => ("suspect", "intel_uncore is known to count this wrongly; rpmu doctor tells how to replace it"),
            Self::Starved => ("starved", "other perf events had the counters all of the time"),
            Self::Disturbed => ("disturbed", "something else reset, froze or reprogrammed the counters, or they stopped answering"),
            Self::Hidden => ("hidden", "the driver has no counters for it, so there may be traffic that cannot be seen"),
            Self::Offline => ("offline", "the socket has no CPU online that can read the counters"),
            Self::Down => ("down", "the link is down or absent"),
        }
    }

    pub fn name(self) -> &'static str {
        self.words().0
    }
}
