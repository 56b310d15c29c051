// SPDX-License-Identifier: GPL-2.0

//! What decides whether a CPU's counters can be driven, and the reasons why not.

use crate::sys::{perf::Setting, x86::Identity};
use kernel::prelude::*;

/// Where rpmu stands to the kernel's own driver. The last two are drop-in mode.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::cpu) enum Mode {
    /// Each has its PMUs, and they take turns at the counters.
    Beside,
    /// That driver has come up, and rpmu has the place of its PMUs.
    TakenOver,
    /// That driver has not come up.
    Alone,
}

/// What a vendor's probe must know beside the registers.
pub(in crate::cpu) struct Environment {
    pub(in crate::cpu) identity: Identity,
    pub(in crate::cpu) mode: Mode,
    /// Whether a core can run two threads.
    pub(in crate::cpu) smt: bool,
    /// Whether the user admits an unlisted model that CPUID does not vouch for.
    pub(in crate::cpu) unlisted_cpu: bool,
    /// Whether a counter may be used at the cost of making transactions abort.
    pub(in crate::cpu) allow_tsx_force_abort: bool,
    /// The built-in driver's setting of the same, which must be on too.
    pub(in crate::cpu) built_in_tsx_toggle: Option<Setting>,
    /// Whether the kernel has found a debug store that PEBS can write to.
    pub(in crate::cpu) has_pebs: bool,
    /// Tries a register of architectural PEBS.
    pub(in crate::cpu) try_architectural_pebs: fn() -> bool,
    /// The type of the kernel's PMU `ibs_op`.
    pub(in crate::cpu) ibs_type: Option<u32>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::cpu) enum Unsupported {
    Vendor,
    NoCounters,
    TooOld,
    Unlisted,
    OddWidth,
    Unreservable,
    Faults,
    Deaf,
}

impl Unsupported {
    /// Logs the reason, and gives the error to fail with.
    pub(in crate::cpu) fn report(self, identity: &Identity) -> Error {
        let reason = match self {
            Self::Vendor => "only AMD, Hygon and Intel are supported",
            Self::NoCounters => "CPUID lists no performance counters",
            Self::TooOld => "it is older than AMD Zen or Intel's architectural perfmon version 2",
            Self::Unlisted => {
                "the model is not on the driver's list, and is older than perfmon 5; \
                 unlisted_cpu=1 counts architectural events on it"
            }
            Self::OddWidth => "CPUID gives the counters fewer than 32 bits, or more than 63",
            Self::Unreservable => {
                "perfmon 6 counters cannot be reserved against the built-in driver; rpmu take-over \
                 puts rpmu in its place"
            }
            Self::Faults => "the counter registers fault",
            Self::Deaf => "a counter does not keep what is written to it",
        };
        let cure = match self {
            Self::Vendor | Self::Unlisted | Self::Unreservable => "",
            _ if identity.is_virtual => {
                "; have the hypervisor pass on its host's CPU and PMU (QEMU: -cpu host,pmu=on)"
            }
            Self::TooOld => "",
            _ => "; if this is a virtual machine that hides its hypervisor, turn its PMU on",
        };
        pr_warn!("no core PMU on {}: {}{}\n", identity, reason, cure);
        ENODEV
    }
}
