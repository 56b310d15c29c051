// SPDX-License-Identifier: GPL-2.0

//! Events that have the hardware record more than a count: branches, or a precise sample.
//!
//! A [`Recording`] is what one event asks for, and a [`Recorder`] does it on one CPU. A *record* is
//! what a precise counter writes at its overflow. Nothing outside looks into any of the three.

// Each of these uses only those above it.
mod event;

mod stacks;

mod recorder;

mod details;

mod batch;

mod tracing;

mod probes;

pub(super) use details::Ended;
pub(super) use event::Recording;
pub(super) use probes::Probes;
pub(super) use recorder::{Recorder, State};
pub(super) use stacks::Stacks;
