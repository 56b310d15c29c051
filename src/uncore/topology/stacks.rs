// SPDX-License-Identifier: GPL-2.0

//! Finds the IIO stacks: the PMON box of each, and its root bus in PCI.

use super::{
    discovery,
    sockets::{Socket, Sockets},
    wiring::{Root, RootBus, StackBox, Wiring},
};
use crate::supported::pci::{self, mesh2iio, msm, pcu};
use crate::sys::{msr::Msr, pci::Location, topology::Die};
use crate::uncore::hw::{free_running::Stack, platform::Platform, pmon::MsrBox};
use kernel::{bitfield, prelude::*};

/// Where the stacks' boxes are.
#[derive(Clone, Copy)]
pub(in crate::uncore) enum Boxes {
    /// Every die has the same, with these control registers.
    At(&'static [u32]),
    /// Each die's discovery table says.
    Discovered,
}

impl Boxes {
    pub(super) fn find(
        self,
        platform: &impl Platform,
        sockets: &Sockets,
        wiring: &mut Wiring,
    ) -> Result {
        // From the control register, where no table says.
        const FIRST_SELECT: u8 = 8;
        const FIRST_COUNTER: u8 = 1;

        let mut add = |die, stack, msrs| {
            wiring
                .stacks
                .push(StackBox { die, stack, msrs }, GFP_KERNEL)
        };
        match self {
            Self::At(controls) => {
                for die in (0..platform.die_count()).map(Die) {
                    for (stack, &control) in (0..).map(Stack).zip(controls) {
                        let msrs = MsrBox::new(control, FIRST_SELECT, FIRST_COUNTER);
                        add(Some(die), stack, msrs.ok_or(EINVAL)?)?;
                    }
                }
            }
            Self::Discovered => {
                for at in platform.find(pci::discovery::ID) {
                    for (stack, msrs) in discovery::stacks(platform, at).into_iter().flatten() {
                        add(sockets.die_at(at), stack, msrs)?;
                    }
                }
            }
        }
        Ok(())
    }
}

/// What tells which root bus each stack has.
#[derive(Clone, Copy)]
pub(in crate::uncore) enum RootBuses {
    /// It is not known which stack each PMU watches.
    Unknown,
    /// An MSR of each die, with a byte for each stack.
    InMsr { msr: Msr, stacks: u8 },
    /// A function on each root bus tells its stack's ID. `pmus` has the PMU of each ID.
    OnEachBus { pmus: &'static [u8] },
    /// Each socket's MSM lists them by the stacks' IDs. `pmus` pairs each ID with its PMU, and
    /// holds for one variant of the die.
    InMsm {
        variant: u32,
        pmus: &'static [(u8, u8)],
    },
}

bitfield! {
    struct CpuBusNumber(u64) {
        63:63 valid => bool;
    }
}

bitfield! {
    struct SadControlCfg(u32) {
        6:4 stack_id;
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
        stack: Stack(pmu),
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
    // A bus outside the socket's own range is not to be believed.
    let die = sockets
        .die_at(at)
        .filter(|&die| valid && sockets.die_at(bus) == Some(die))?;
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
                for &Socket { die, ubox, .. } in sockets.iter() {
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
            Self::InMsm { variant, pmus } if all_dies_are(platform, variant) => {
                for at in platform.find(msm::ID) {
                    pmus.iter()
                        .filter_map(|&ids| root_in_msm(platform, sockets, at, ids))
                        .try_for_each(&mut add)?;
                }
            }
            Self::InMsm { .. } | Self::Unknown => {}
        }
        Ok(())
    }
}
