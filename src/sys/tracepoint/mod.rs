// SPDX-License-Identifier: GPL-2.0

//! Probes on the tracepoints that tell what perf tells only the built-in driver, or nobody.

// Each of these uses only those above it.
mod probe;

mod guests;

mod on_demand;

mod tasks;

pub(crate) use guests::Guests;
pub(crate) use on_demand::OnDemand;
pub(crate) use probe::Handler;
pub(crate) use tasks::{TaskEnds, TaskHandler, TaskSteps, TaskSwitches};
