// SPDX-License-Identifier: GPL-2.0

//! The generations of Xeon, a file of data for each.

// Each of these uses only those above it.
mod generation;

mod skx;

mod icx;

mod spr;

mod gnr;

mod dmr;

pub(super) use generation::Generation;

use crate::sys::x86::{Identity, VendorId};

macro_rules! intel {
    ($($name:ident $family:literal $model:literal $(stepping $stepping:literal)?
        => $($core:ident $(:: $variant:ident)?)|+ $(, $uncore:path)?;)*) => {
        fn listed(cpu: &Identity) -> Option<&'static Generation> {
            $(
                if (cpu.family, cpu.model) == ($family, $model) $(&& cpu.stepping == $stepping)? {
                    return None$(.or(Some(&$uncore)))?;
                }
            )*
            None
        }
    };
}
include!("../../supported/intel.rs");

/// The uncore of a CPU, if the driver knows it.
pub(super) fn find(cpu: &Identity) -> Option<&'static Generation> {
    // A hypervisor shows its host's model number, but not its host's uncore.
    listed(cpu).filter(|_| cpu.vendor == VendorId::Intel && !cpu.is_virtual)
}
