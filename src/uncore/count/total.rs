// SPDX-License-Identifier: GPL-2.0

//! What an event counts, and the 64-bit total that it reads.

use crate::counter::Counter;
use crate::sys::local::{Local, LocalByte};

/// What an event asks of its box.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::uncore) struct Setting {
    pub(in crate::uncore) config: u64,
    /// The bits of the box's filter that bear on it.
    pub(in crate::uncore) filter_bits: u64,
    /// What those must be.
    pub(in crate::uncore) filter: u64,
}

impl Setting {
    /// Whether one filter can serve both.
    pub(in crate::uncore) fn agrees_with(self, other: Self) -> bool {
        (self.filter ^ other.filter) & self.filter_bits & other.filter_bits == 0
    }
}

/// How much a total has counted since the box was made.
#[derive(Clone, Copy)]
pub(in crate::uncore) struct Reading {
    pub(in crate::uncore) events: u64,
    /// How often its counter was found not to be counting its event.
    pub(in crate::uncore) gaps: u64,
}

/// In [`Total::last`]: the counter did not answer.
pub(super) const UNREAD: u64 = u64::MAX;

/// What an event reads. It stays the event's own when the event moves to another counter.
#[derive(Default)]
pub(super) struct Total {
    /// Events that count the same share a total. `perf iostat` opens each of its groups once for
    /// every socket, and would otherwise have them take turns.
    pub(super) users: Local<u32>,
    /// The offset of its counter.
    pub(super) register: Local<u32>,
    /// The same of its select.
    pub(super) select_register: Local<u32>,
    pub(super) counter: LocalByte<Counter>,
    /// A box that has never answered is absent, as a third of Ice Lake's channels are, and has no gaps.
    pub(super) has_answered: Local<bool>,
    config: Local<u64>,
    pub(super) filter_bits: Local<u64>,
    filter: Local<u64>,
    /// What its select read just after it was written. Not every bit need read back.
    pub(super) select: Local<u64>,
    /// The jiffy in which its select and its box were last found as they should be.
    pub(super) checked: Local<u64>,
    /// What the counter read when `events` was brought up to date.
    pub(super) last: Local<u64>,
    pub(super) events: Local<u64>,
    pub(super) gaps: Local<u64>,
}

impl Total {
    pub(super) fn is_used(&self) -> bool {
        self.users.get() != 0
    }

    pub(super) fn setting(&self) -> Setting {
        Setting {
            config: self.config.get(),
            filter_bits: self.filter_bits.get(),
            filter: self.filter.get(),
        }
    }

    /// Gives it its first user.
    pub(super) fn open(&self, setting: Setting) {
        self.config.set(setting.config);
        self.filter_bits.set(setting.filter_bits);
        self.filter.set(setting.filter);
        self.users.set(1);
    }

    pub(super) fn reading(&self) -> Reading {
        Reading {
            events: self.events.get(),
            gaps: self.gaps.get(),
        }
    }
}
