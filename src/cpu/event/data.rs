// SPDX-License-Identifier: GPL-2.0

//! The driver's own part of an event.

use super::{period::Period, readers::Reader};
use crate::counter::Counter;
use crate::cpu::{
    hw::{Config, Encoding, Reading, Vendor},
    recording::Recording,
};
use crate::sys::{
    local::{Local, LocalByte},
    perf,
};
use kernel::sync::Arc;

/// An event of the vendor `V`.
pub(in crate::cpu) type Event<V> = perf::Event<Data<V>>;

/// What an event has if its samples may be taken in batches. Its children share it.
pub(in crate::cpu) struct Batching {
    /// `None` for an event of the thread that has opened it.
    pub(in crate::cpu) reader: Option<Reader>,
    /// Whether it stays on its CPU when tasks are switched.
    pub(in crate::cpu) has_whole_cpu: bool,
    /// After how many bytes in its ring the reader wants to be woken.
    pub(in crate::cpu) wakeup_bytes: u32,
}

pub(in crate::cpu) struct Data<V: Vendor> {
    pub(in crate::cpu) encoding: Encoding<V::Config>,
    pub(in crate::cpu) recording: Recording<V>,
    pub(in crate::cpu) batching: Option<Arc<Batching>>,
    /// The period that the hardware begins by itself: in a batch after each record, or whenever it reloads the
    /// counter for its group.
    pub(in crate::cpu) reloaded: Local<u32>,
    /// Whether it keeps the probes on that tell when a task's turn ends.
    pub(in crate::cpu) hears_of_ends: bool,
    /// Means nothing for an event that only counts.
    pub(in crate::cpu) period: Period,
    /// Means nothing unless the event is added.
    pub(in crate::cpu) counter: LocalByte<Counter>,
    /// The bits that its counter has.
    pub(in crate::cpu) counter_bits: u64,
    /// Whether it must be started again when virtualization is turned on or off.
    pub(in crate::cpu) is_watched: bool,
    /// Whether the owner has taken the counters for it. If not, its constraint allows none.
    pub(in crate::cpu) has_lease: bool,
}

impl<V: Vendor> Data<V> {
    /// For a PMU whose real counters have the bits `mask`.
    pub(super) fn new(encoding: Encoding<V::Config>, recording: Recording<V>, mask: u64) -> Self {
        Self {
            counter_bits: if let Reading::ShareOf(_) = encoding.config.reading() {
                u64::MAX
            } else {
                mask
            },
            encoding,
            recording,
            batching: None,
            reloaded: Local::new(0),
            hears_of_ends: false,
            // The first start takes the true period from perf.
            period: Period::new(1),
            counter: LocalByte::default(),
            is_watched: false,
            has_lease: true,
        }
    }

    /// For an event that is to open without the counters, and never to get one.
    pub(in crate::cpu) fn without_lease(mut self) -> Self {
        (self.has_lease, self.encoding.constraint) = (false, Default::default());
        self
    }
}
