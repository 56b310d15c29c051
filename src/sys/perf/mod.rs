// SPDX-License-Identifier: GPL-2.0

//! Performance monitoring units.
//!
//! A driver implements [`Driver`], puts itself in an [`Unregistered`] PMU and holds a
//! [`Registration`].

// Each of these uses only those above it.
mod branch;

pub(crate) mod memory;

mod fields;

mod instruction;

mod attr;

mod event;

mod request;

mod slots;

mod internals;

mod driver;

mod registration;

pub(crate) use attr::{Attr, Cache, EventType, Generic};
pub(crate) use branch::{
    Branch, BranchFlags, BranchRequest, BranchStack, BranchType, MAX_BRANCHES,
};
pub(crate) use driver::{Driver, Pmu};
pub(crate) use event::Event;
pub(crate) use instruction::{Access, Instruction};
pub(crate) use internals::barrier::wait_for_openers;
pub(crate) use internals::batch::{Batch, Clock};
pub(crate) use internals::built_in::{BuiltIn, Substitute};
pub(crate) use internals::displacement::Displacement;
pub(crate) use internals::hooks;
pub(crate) use internals::rdpmc::zero_used_counters;
pub(crate) use internals::rescheduling::reschedule;
pub(crate) use internals::settings::Setting;
pub(crate) use internals::subsystem::{SoftwarePmu, Subsystem};
pub(crate) use registration::{Registration, Role, Unregistered};
pub(crate) use request::{allow_cpu, Request};
pub(crate) use slots::{Added, LocalSlots, Scheduled, Slots};
