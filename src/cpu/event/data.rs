// SPDX-License-Identifier: GPL-2.0

//! The driver's own part of an event.

use super::period::Period;
use crate::counter::Counter;
use crate::cpu::hw::Encoding;
use crate::sys::{local::LocalByte, perf};

/// An event whose vendor has a configuration of type `C`.
pub(in crate::cpu) type Event<C> = perf::Event<Data<C>>;

pub(in crate::cpu) struct Data<C> {
    pub(in crate::cpu) encoding: Encoding<C>,
    /// Means nothing for an event that only counts.
    pub(in crate::cpu) period: Period,
    /// Means nothing unless the event is added.
    pub(in crate::cpu) counter: LocalByte<Counter>,
}

impl<C> Data<C> {
    pub(super) fn new(encoding: Encoding<C>) -> Self {
        Self {
            encoding,
            // The first start takes the true period from perf.
            period: Period::new(1),
            counter: LocalByte::default(),
        }
    }
}
