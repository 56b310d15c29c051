// SPDX-License-Identifier: GPL-2.0

//! What the counters and the recorders need while KVM has guests.

// Each of these uses only those above it.
mod watch;

mod filter;

mod entry;

pub(super) use filter::GuestFilter;
