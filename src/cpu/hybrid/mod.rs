// SPDX-License-Identifier: GPL-2.0

//! The kinds of core of a machine, and what is done because it has several.
//!
//! Any other machine is driven as a hybrid of one kind.

// Each of these uses only those above it.
mod kinds;

mod naming;

pub(super) mod routing;

pub(super) use kinds::Kinds;
pub(super) use naming::Naming;
