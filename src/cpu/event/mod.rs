// SPDX-License-Identifier: GPL-2.0

//! What concerns one event, whichever CPU it is on.

// Each of these uses only those above it.
pub(super) mod throttle;

mod period;

pub(super) mod readers;

mod data;

mod ties;

pub(super) mod request;

pub(super) mod names;

pub(super) use data::{Batching, Data, Event};
