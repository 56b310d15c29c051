// SPDX-License-Identifier: GPL-2.0

//! Every place that reaches past what perf exports to a module.
//!
//! The kernel promises none of this, not even within a stable series. Documentation/internals.rst
//! lists each assumption, with the test that notices when it fails.

// Each of these uses only those above it.
pub(super) mod counts;

mod steering;

mod sample;

mod frequency;

pub(super) mod overflow;

pub(super) mod batch;

pub(super) mod rdpmc;

pub(super) mod rescheduling;

pub(super) mod barrier;

mod listing;

pub(super) mod holders;

pub(super) mod settings;

pub(super) mod built_in;

mod built_in_nmi;

mod twins;

pub(super) mod subsystem;

pub(crate) mod hooks;

pub(super) mod strays;

pub(super) mod removal;

pub(super) mod displacement;
