// SPDX-License-Identifier: GPL-2.0

//! What sets one generation of Xeon apart from another.

use super::{
    icx, links,
    platform::Platform,
    seating::Counters,
    skx,
    sockets::Sockets,
    spr,
    wiring::{Stack, Wiring},
};
use crate::sys::{
    msr::Msr,
    x86::{Identity, Vendor},
};
use kernel::prelude::*;

/// A field of `config`: its name, and the first and last bit of each of its parts.
pub(super) type Field = (&'static str, &'static [(u8, u8)]);

pub(super) const EVENT: Field = ("event", &[(0, 7)]);
pub(super) const UMASK: Field = ("umask", &[(8, 15)]);
pub(super) const EDGE: Field = ("edge", &[(18, 18)]);
pub(super) const INV: Field = ("inv", &[(23, 23)]);
pub(super) const UPI_THRESH: Field = ("thresh", &[(24, 31)]);
pub(super) const IIO_THRESH: Field = ("thresh", &[(24, 35)]);

pub(super) struct Generation {
    pub(super) name: &'static str,
    pub(super) family: Family,
    pub(super) ubox_id: u16,
    /// The UBOX is on the first of its socket's buses. Otherwise it is on the last that matters
    /// here, and the links are on that bus too.
    pub(super) ubox_comes_first: bool,
    pub(super) protocol: Protocol,
    pub(super) upi: Upi,
    pub(super) iio: Iio,
    pub(super) free_running: FreeRunning,
}

/// How the stacks are found.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Family {
    Skx,
    Icx,
    Spr,
}

/// How a block of counters is controlled.
#[derive(Clone, Copy)]
pub(super) struct Protocol {
    /// In the block's control register.
    pub(super) freeze: u32,
    /// Likewise: clears the selects and the counters.
    pub(super) reset: u32,
    /// In a select.
    pub(super) enable: u64,
    /// The write that ends a freeze of the whole die.
    pub(super) thaw: (Msr, u64),
}

#[derive(Clone, Copy)]
pub(super) struct Upi {
    pub(super) device_id: u16,
    /// Link 0's. The others follow.
    pub(super) first_device: u8,
    pub(super) function: u8,
    pub(super) links: u8,
    /// Its registers tell whether a link is up, and where it leads.
    pub(super) tells_state: bool,
    /// The offset of the control register.
    pub(super) control: u16,
    /// The offset of the first counter.
    pub(super) counter: u16,
    pub(super) format: &'static [Field],
}

#[derive(Clone, Copy)]
pub(super) struct Iio {
    pub(super) format: &'static [Field],
    /// The events that not every counter can count.
    pub(super) constraints: &'static [(&'static [u8], Counters)],
    /// It is known which stack each PMU watches.
    pub(super) is_mapped: bool,
}

#[derive(Clone, Copy)]
pub(super) struct FreeRunning {
    pub(super) width: u32,
    /// The address of the counter with a umask.
    pub(super) address: fn(Stack, u8) -> Option<u32>,
    pub(super) events: &'static [Ports],
    /// MiB for each count of a bandwidth event.
    pub(super) scale: &'static str,
}

/// A free-running event for each port of a stack.
pub(super) struct Ports {
    /// The port's number follows.
    pub(super) name: &'static str,
    pub(super) count: u8,
    pub(super) first_umask: u8,
    pub(super) umask_step: u8,
    pub(super) is_bandwidth: bool,
}

impl Ports {
    pub(super) const fn bandwidth(name: &'static str, count: u8, first_umask: u8) -> Self {
        Self {
            name,
            count,
            first_umask,
            umask_step: 1,
            is_bandwidth: true,
        }
    }
}

impl Generation {
    pub(super) fn of(cpu: &Identity) -> Option<&'static Self> {
        // A hypervisor shows its host's model number, but not its host's uncore.
        if cpu.vendor != Vendor::Intel || cpu.family != 6 || cpu.is_virtual {
            return None;
        }
        Some(match (cpu.model, cpu.stepping) {
            (0x55, 11) => &skx::COOPER_LAKE,
            (0x55, _) => &skx::SKYLAKE,
            (0x6a, _) => &icx::ICE_LAKE,
            (0x6c, _) => &icx::ICE_LAKE_D,
            (0x8f, _) => &spr::SAPPHIRE_RAPIDS,
            (0xcf, _) => &spr::EMERALD_RAPIDS,
            _ => return None,
        })
    }

    /// Reads what the machine has. It writes no register.
    pub(super) fn survey(&self, platform: &impl Platform) -> Result<Wiring> {
        let sockets = Sockets::read(platform, self)?;
        // A hypervisor that hides itself has the stacks' MSRs read 0, but shows no UBOX.
        if sockets.iter().next().is_none() {
            pr_notice!("no uncore PMUs: PCI shows no UBOX\n");
            return Err(ENODEV);
        }
        let mut wiring = Wiring {
            links: links::find(platform, self, &sockets)?,
            incomplete: sockets.iter().any(|socket| socket.die.is_none()),
            ..Default::default()
        };
        match self.family {
            Family::Skx => skx::find_stacks(platform, &sockets, &mut wiring),
            Family::Icx => icx::find_stacks(platform, &sockets, &mut wiring),
            Family::Spr => spr::find_stacks(platform, &sockets, &mut wiring),
        }?;
        wiring.roots.retain(|_| self.iio.is_mapped);
        wiring.settle()?;
        Ok(wiring)
    }
}
