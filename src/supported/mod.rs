// SPDX-License-Identifier: GPL-2.0

//! What the driver supports. Each fact stands here once.
//!
//! The `rpmu` command is built from `amd.rs`, `intel.rs`, `pci.rs`, `kernels` and `options` too,
//! and the manual shows them, so they use nothing of the kernel. The first two are tables and not
//! modules: whoever includes one defines the macro that reads its rows.

pub(crate) mod pci;

pub(crate) mod monitoring;
