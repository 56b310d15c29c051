// SPDX-License-Identifier: GPL-2.0

//! What the suites share.

pub mod bpf;
pub mod cgroup;
pub mod chip;
pub mod collect;
pub mod command;
pub mod cost;
pub mod course;
pub mod driver;
pub mod event;
pub mod exporter;
pub mod features;
pub mod kvm;
pub mod log;
pub mod model;
pub mod os;
pub mod pmu;

pub mod ring;
pub mod signal;
pub mod stall;
pub mod stress;
pub mod take_over;
pub mod topdown;
pub mod trace;
pub mod uncore;
pub mod wiring;
pub mod workload;

/// What nearly every suite uses.
pub mod prelude {
    pub use super::chip::{self, Chip};
    pub use super::driver::{self, Stats};
    pub use super::event::{Event, Options};
    pub use super::features;
    pub use super::log::Log;
    pub use super::pmu::{both, on_each_kind, Pmu};
    pub use super::stall::rerun_if_stalled;
    pub use super::workload::{self, spin};
    pub use super::{model, os};
    pub use crate::harness::{note, require};
    pub use libc::{EBUSY, EINVAL, ENODEV, ENOENT, EOPNOTSUPP};
    pub use perf_event_open_sys::bindings as perf;
    pub use rpmu_abi::cpuid::{self, Cpuid};
    pub use rpmu_control::{Flow, Later, Op, Tally, Trace};
}
