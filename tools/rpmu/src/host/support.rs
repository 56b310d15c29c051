// SPDX-License-Identifier: GPL-2.0

//! What the driver supports, from its own tables.

use rpmu_abi::cpuid::{Cpuid, Identity, Vendor, HYBRID};

#[path = "../../../../src/supported/pci.rs"]
pub mod pci;

/// The kernels that the module builds for, oldest first.
pub fn kernel_series() -> Vec<&'static str> {
    include_str!("../../../../src/supported/kernels")
        .split_whitespace()
        .collect()
}

/// What the kernel must have been built with, such as `CONFIG_RUST`.
pub fn kernel_options() -> impl Iterator<Item = &'static str> {
    include_str!("../../../../src/supported/options").split_whitespace()
}

macro_rules! amd {
    ($($family:literal [$($models:pat),*] => $kind:ident;)*) => {
        /// The kind of core, as in `ZEN4`.
        pub fn amd_core(family: u32, model: u32) -> Option<&'static str> {
            match (family, model) {
                $(($family, $($models)|*) => Some(stringify!($kind)),)*
                _ => None,
            }
        }
    };
}
include!("../../../../src/supported/amd.rs");

struct Row {
    family: u32,
    model: u32,
    /// The file that describes each of its kinds of core.
    kinds: &'static [&'static str],
    /// One, or none.
    uncore: &'static [Uncore],
}

macro_rules! intel {
    ($($name:ident $family:literal $model:literal $(stepping $stepping:literal)?
        => $($core:ident $(:: $variant:ident)?)|+ $(, $uncore:ident::$generation:ident)?;)*) => {
        const INTEL: &[Row] = &[$(Row {
            family: $family,
            model: $model,
            kinds: &[$(stringify!($core)),+],
            uncore: &[$(uncore!($uncore))?],
        }),*];
    };
}
macro_rules! uncore {
    (skx) => {
        Uncore::Skx
    };
    (icx) => {
        Uncore::Icx
    };
    (spr) => {
        Uncore::Spr
    };
    (gnr) => {
        Uncore::Gnr
    };
    (dmr) => {
        Uncore::Dmr
    };
}
include!("../../../../src/supported/intel.rs");

fn intel(family: u32, model: u32) -> Option<&'static Row> {
    INTEL
        .iter()
        .find(|row| (row.family, row.model) == (family, model))
}

/// The kind of core, or the name of a hybrid's kinds, if the driver lists the CPU.
pub fn core(cpuid: &Cpuid) -> Option<String> {
    let cpu = cpuid.identity();
    match cpu.vendor {
        Vendor::Amd | Vendor::Hygon => amd_core(cpu.family, cpu.model).map(str::to_lowercase),
        Vendor::Intel if cpuid.has(HYBRID) && !has_kinds(cpu) => None,
        Vendor::Intel => intel(cpu.family, cpu.model).map(|row| row.kinds[0].to_owned()),
        Vendor::Other => None,
    }
}

/// Whether the driver has a PMU for each kind of core on this model.
pub fn has_kinds(cpu: Identity) -> bool {
    cpu.vendor == Vendor::Intel
        && intel(cpu.family, cpu.model).is_some_and(|row| row.kinds.len() > 1)
}

/// A generation of Xeon uncore.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Uncore {
    Skx,
    Icx,
    Spr,
    Gnr,
    Dmr,
}

impl Uncore {
    /// The slot of the root port whose traffic is a stack's first part. Intel's PCM is the source.
    pub fn first_root_port(self) -> Option<u8> {
        match self {
            Self::Skx => Some(0),
            Self::Icx | Self::Gnr => Some(2),
            Self::Spr => Some(1),
            Self::Dmr => None,
        }
    }
}

pub fn uncore(cpu: Identity) -> Option<Uncore> {
    intel_uncore(cpu.family, cpu.model).filter(|_| cpu.vendor == Vendor::Intel)
}

pub fn intel_uncore(family: u32, model: u32) -> Option<Uncore> {
    intel(family, model)?.uncore.first().copied()
}
