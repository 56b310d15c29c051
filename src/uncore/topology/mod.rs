// SPDX-License-Identifier: GPL-2.0

//! Reads what a machine's uncore has, and how it is wired. No register is written.

// Each of these uses only those above it.
mod wiring;

mod sockets;

mod links;

mod discovery;

mod boxes;

mod stacks;

pub(super) use sockets::Anchor;
pub(super) use stacks::RootBuses;
pub(super) use wiring::{BoxId, Found, Peer, RootBus, TypeId, Wiring};

use super::hw::{
    box_type::{BoxType, Discovered, Place},
    platform::Platform,
    upi::Upi,
};
use crate::sys::{msr::Msr, topology::Die};
use kernel::prelude::*;
use sockets::Sockets;

/// Types of box. Free-running counters come after the boxes that they go with.
pub(super) type Types = &'static [(TypeId, BoxType)];

/// What a generation has, and where the registers are that describe it.
#[derive(Clone, Copy)]
pub(super) struct Layout {
    pub(super) anchor: Anchor,
    /// In parts, so that generations can share them. The first row for a type applies.
    pub(super) types: &'static [Types],
    /// `None` if the discovery table lists the links.
    pub(super) upi: Option<Upi>,
    pub(super) root_buses: RootBuses,
    /// The global control register of the boxes that no discovery table lists.
    pub(super) global: Option<Msr>,
    /// The device ID of the function that tells where the memory controllers are.
    pub(super) controllers: Option<u16>,
    /// An MSR that tells how many CHAs there are, unless it reads 0. Some tables list more.
    pub(super) cha_count: Option<Msr>,
    /// An MSR with the physical address of a further discovery table, which each die has.
    pub(super) die_table: Option<Msr>,
}

impl Layout {
    fn rows(&self) -> impl Iterator<Item = &'static (TypeId, BoxType)> {
        self.types.iter().copied().flatten()
    }

    pub(super) fn box_type(&self, type_id: TypeId) -> &'static BoxType {
        self.rows()
            .find(|row| row.0 == type_id)
            .map_or(&BoxType::UNLISTED, |row| &row.1)
    }

    pub(super) fn has_tables(&self) -> bool {
        self.rows()
            .any(|row| matches!(row.1.place, Place::Discovered(_)))
    }

    fn discover(&self, platform: &impl Platform, sockets: &Sockets, wiring: &mut Wiring) -> Result {
        let mut dies = (0..platform.die_count()).map(Die);
        let chas = self
            .cha_count
            .and_then(|msr| dies.find_map(|die| platform.msr(die, msr)));
        let known = |id: BoxId| -> Option<Discovered> {
            let is_extra_cha = id.type_id == TypeId::CHA
                && chas.is_some_and(|count| count != 0 && u64::from(id.number) >= count);
            match self.box_type(id.type_id).place {
                Place::Discovered(known) if !is_extra_cha => Some(known),
                _ => None,
            }
        };
        discovery::add_boxes(platform, sockets, self.die_table, known, wiring)
    }

    /// Fails with `ENODEV` if the uncore is hidden.
    pub(super) fn survey(&self, platform: &impl Platform) -> Result<Wiring> {
        let sockets = &Sockets::read(platform, self.anchor)?;
        // A hypervisor that hides itself has the uncore's MSRs read 0, but shows no such function.
        if sockets.iter().next().is_none() {
            let missing = if self.anchor.is_tables() {
                "discovery table"
            } else {
                "UBOX"
            };
            pr_notice!("no uncore PMUs: PCI shows no {missing}\n");
            return Err(ENODEV);
        }
        let mut wiring = Wiring {
            incomplete: sockets.iter().any(|socket| socket.die.is_none()),
            ..Default::default()
        };
        if let Some(upi) = &self.upi {
            wiring.links = links::find(platform, upi, sockets)?;
        }
        if self.has_tables() {
            self.discover(platform, sockets, &mut wiring)?;
        }
        let search = boxes::Search {
            platform,
            sockets,
            global: self.global,
            controllers: self.controllers,
        };
        for (index, (type_id, box_type)) in self.rows().enumerate() {
            if self.rows().position(|row| row.0 == *type_id) == Some(index) {
                search.add(*type_id, &box_type.place, &mut wiring)?;
            }
        }
        self.root_buses.find(platform, sockets, &mut wiring)?;
        wiring.settle()?;
        Ok(wiring)
    }
}
