// SPDX-License-Identifier: GPL-2.0

//! Safe wrappers of what the kernel crate lacks. All of the module's `unsafe` code is here.

mod bindings;
#[cfg(RPMU_BEFORE_7_2)]
mod bitfield;
pub(crate) mod compat;
pub(crate) mod cpuhp;
pub(crate) mod irq_work;
pub(crate) mod local;
pub(crate) mod mmio;
pub(crate) mod msr;
pub(crate) mod nmi;
pub(crate) mod pci;
pub(crate) mod pebs;
pub(crate) mod percpu;
pub(crate) mod perf;
pub(crate) mod poller;
pub(crate) mod pt_regs;
pub(crate) mod smp;
pub(crate) mod sort;
pub(crate) mod syscore;
pub(crate) mod sysfs;
pub(crate) mod task;
pub(crate) mod timer;
pub(crate) mod topology;
pub(crate) mod tracepoint;
pub(crate) mod veto;
pub(crate) mod x86;
