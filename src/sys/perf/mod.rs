// SPDX-License-Identifier: GPL-2.0

//! Performance monitoring units.
//!
//! A driver implements [`Driver`], puts itself in an [`Unregistered`] PMU and holds a
//! [`Registration`].

// Each of these uses only those above it.
mod branch;

pub(crate) mod memory;

mod details;

mod attr;

mod event;

mod request;

mod slots;

mod frequency;

mod overflow;

mod rdpmc;

mod built_in;

mod subsystem;

mod strays;

mod driver;

mod registration;

pub(crate) use attr::{Attr, Cache, EventType, Generic};
pub(crate) use branch::{
    Branch, BranchFlags, BranchRequest, BranchStack, BranchType, MAX_BRANCHES,
};
pub(crate) use built_in::{wait_for_built_in, BuiltInToggle};
pub(crate) use details::{Access, Instruction};
pub(crate) use driver::{Driver, Pmu};
pub(crate) use event::Event;
pub(crate) use registration::{Registration, Role, Unregistered};
pub(crate) use request::{allow_cpu, Request};
pub(crate) use slots::{Added, LocalSlots, Scheduled, Slots};
pub(crate) use subsystem::{SoftwarePmu, Subsystem};
