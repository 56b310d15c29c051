// SPDX-License-Identifier: GPL-2.0

//! Finds the root bus of each IIO stack.

use super::{
    sockets::{SadControlCfg, Socket, Sockets},
    wiring::{Root, RootBus, Wiring},
};
use crate::supported::pci::{mesh2iio, msm, pcu};
use crate::sys::compat::bitfield;
use crate::sys::{msr::Msr, pci::Location, topology::Die};
use crate::uncore::hw::platform::Platform;
use kernel::prelude::*;

/// The ID of each of some stacks, and the number of its PMU.
type Numbering = &'static [(u8, u8)];

/// What tells which root bus each stack has.
#[derive(Clone, Copy)]
pub(in crate::uncore) enum RootBuses {
    /// It is not known which stack each PMU watches.
    Unknown,
    /// An MSR of each die, with a byte for each stack.
    InMsr { msr: Msr, stacks: u8 },
    /// A function on each root bus tells its stack's ID. `pmus` has the PMU of each ID.
    OnEachBus { pmus: &'static [u8] },
    /// Each socket's MSM lists them by the stacks' IDs.
    InMsm(Numbering),
    /// The same, with a numbering for each of some variants of the die.
    InMsmByVariant(&'static [(u32, Numbering)]),
}

bitfield! {
    struct CpuBusNumber(u64) {
        63:63 valid => bool;
    }
}

bitfield! {
    struct Capid4(u32) {
        7:6 physical_chop;
    }
}

fn root(die: Die, pmu: u8, Location { segment, bus, .. }: Location) -> Root {
    Root {
        die,
        stack: pmu.into(),
        bus: RootBus { segment, bus },
    }
}

fn roots_in_msr(die: Die, ubox: Location, value: u64, stacks: u8) -> impl Iterator<Item = Root> {
    let is_valid = value != u64::MAX && CpuBusNumber::from_raw(value).valid();
    (0..stacks)
        .zip(value.to_le_bytes())
        // 0 stands for an absent stack, unless it is the first one's and the UBOX is there.
        .filter(move |&(pmu, bus)| is_valid && (bus != 0 || (pmu, ubox.bus) == (0, 0)))
        .map(move |(pmu, bus)| root(die, pmu, Location { bus, ..ubox }))
}

fn root_at(platform: &impl Platform, sockets: &Sockets, at: Location, pmus: &[u8]) -> Option<Root> {
    let id = SadControlCfg::from_raw(platform.config(at, mesh2iio::SAD_CONTROL_CFG)?).stack_id();
    Some(root(sockets.die_at(at)?, *pmus.get(id.get() as usize)?, at))
}

fn root_in_msm(
    platform: &impl Platform,
    sockets: &Sockets,
    at: Location,
    (id, pmu): (u8, u8),
) -> Option<Root> {
    let valid = platform.config(at, msm::CPUBUSNO_VALID)? & (1 << id) != 0;
    let four = platform.config(at, *msm::CPUBUSNO.get(usize::from(id / 4))?)?;
    let bus = Location {
        bus: four.to_le_bytes()[usize::from(id % 4)],
        ..at
    };
    // Where a socket's range of buses is known, one outside it is not to be believed.
    let is_own = |&die: &Die| sockets.anchor.is_tables() || sockets.die_at(bus) == Some(die);
    let die = sockets.die_at(at).filter(is_own).filter(|_| valid)?;
    Some(root(die, pmu, bus))
}

fn all_dies_are(platform: &impl Platform, variant: u32) -> bool {
    let variant_at = |at| {
        Some(
            Capid4::from_raw(platform.config(at, pcu::CAPID4)?)
                .physical_chop()
                .get(),
        )
    };
    let mut variants = platform.find(pcu::ID).map(variant_at).peekable();
    variants.peek().is_some() && variants.all(|found| found == Some(variant))
}

impl RootBuses {
    pub(super) fn find(
        self,
        platform: &impl Platform,
        sockets: &Sockets,
        wiring: &mut Wiring,
    ) -> Result {
        let mut add = |root| wiring.roots.push(root, GFP_KERNEL);
        match self {
            Self::InMsr { msr, stacks } => {
                for &Socket { die, at: ubox, .. } in sockets.iter() {
                    match die.and_then(|die| Some((die, platform.msr(die, msr)?))) {
                        Some((die, value)) => {
                            roots_in_msr(die, ubox, value, stacks).try_for_each(&mut add)?
                        }
                        None => wiring.incomplete = true,
                    }
                }
            }
            Self::OnEachBus { pmus } => platform
                .find(mesh2iio::ID)
                .filter_map(|at| root_at(platform, sockets, at, pmus))
                .try_for_each(add)?,
            Self::InMsm(pmus) => {
                for at in platform.find(msm::ID) {
                    pmus.iter()
                        .filter_map(|&ids| root_in_msm(platform, sockets, at, ids))
                        .try_for_each(&mut add)?;
                }
            }
            Self::InMsmByVariant(variants) => {
                let known = variants
                    .iter()
                    .find(|known| all_dies_are(platform, known.0));
                if let Some(&(_, pmus)) = known {
                    Self::InMsm(pmus).find(platform, sockets, wiring)?;
                }
            }
            Self::Unknown => {}
        }
        Ok(())
    }
}
