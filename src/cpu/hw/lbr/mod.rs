// SPDX-License-Identifier: GPL-2.0

//! Last branch records, as far as both vendors' are alike.

// Each of these uses only those above it.
mod classify;

mod filter;

mod design;

mod unit;

pub(super) use design::Freezing;
pub(in crate::cpu) use design::{Lbr, RawStack, COUNT_BITS};
pub(in crate::cpu) use filter::{Filter, Selection};
pub(in crate::cpu) use unit::{SavedStack, State, Unit};
