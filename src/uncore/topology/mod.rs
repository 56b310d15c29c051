// SPDX-License-Identifier: GPL-2.0

//! Reads what a machine's uncore has, and how it is wired. No register is written.

// Each of these uses only those above it.
mod wiring;

mod sockets;

mod links;

mod discovery;

mod stacks;

pub(super) use sockets::Ubox;
pub(super) use stacks::{Boxes, RootBuses};
pub(super) use wiring::{Peer, RootBus, Wiring};

use super::hw::{platform::Platform, upi::Upi};
use kernel::prelude::*;
use sockets::Sockets;

/// Where a generation has the registers that describe it.
#[derive(Clone, Copy)]
pub(super) struct Layout {
    pub(super) ubox: Ubox,
    pub(super) upi: Upi,
    pub(super) boxes: Boxes,
    pub(super) root_buses: RootBuses,
}

impl Layout {
    /// Fails with `ENODEV` if the uncore is hidden.
    pub(super) fn survey(&self, platform: &impl Platform) -> Result<Wiring> {
        let sockets = Sockets::read(platform, &self.ubox)?;
        // A hypervisor that hides itself has the stacks' MSRs read 0, but shows no UBOX.
        if sockets.iter().next().is_none() {
            pr_notice!("no uncore PMUs: PCI shows no UBOX\n");
            return Err(ENODEV);
        }
        let mut wiring = Wiring {
            links: links::find(platform, &self.upi, &sockets)?,
            incomplete: sockets.iter().any(|socket| socket.die.is_none()),
            ..Default::default()
        };
        self.boxes.find(platform, &sockets, &mut wiring)?;
        self.root_buses.find(platform, &sockets, &mut wiring)?;
        wiring.settle()?;
        Ok(wiring)
    }
}
