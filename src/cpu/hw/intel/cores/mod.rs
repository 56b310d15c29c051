// SPDX-License-Identifier: GPL-2.0

//! A file of data for each kind of core, and the rows of `src/supported/intel.rs` that name them.

// Each of these uses only those above it.
pub(super) mod sources;

pub(super) mod kind;

mod haswell;

mod broadwell;

mod skylake;

mod icelake;

mod sapphire_rapids;

mod granite_rapids;

mod tremont;

mod gracemont;

mod crestmont;

mod darkmont;

mod alder_lake;

mod meteor_lake;

mod lunar_lake;

mod arrow_lake;

mod panther_lake;

mod diamond_rapids;

mod nova_lake;

macro_rules! kind {
    ($core:ident) => {
        $core::KIND
    };
    ($core:ident :: $variant:ident) => {
        $core::$variant
    };
}

macro_rules! intel {
    ($($name:ident $family:literal $model:literal $(stepping $stepping:literal)?
        => $($core:ident $(:: $variant:ident)?)|+ $(, $uncore:path)?;)*) => {
        /// The family and model of each listed CPU, and its kinds of core.
        pub(super) const LISTED: &[(u32, u32, &[&kind::Kind])] =
            &[$(($family, $model, &[$(&kind!($core $(:: $variant)?)),+])),*];
    };
}
include!("../../../../supported/intel.rs");
