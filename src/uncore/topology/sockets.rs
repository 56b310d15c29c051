// SPDX-License-Identifier: GPL-2.0

//! Which die a PCI function or a UPI node ID belongs to. Each die's UBOX tells.

use crate::supported::pci::ubox::{CPUNODEID, GIDNIDMAP};
use crate::sys::{pci::Location, topology::Die};
use crate::uncore::hw::platform::Platform;
use kernel::prelude::*;

/// How a generation's UBOX shows in PCI.
#[derive(Clone, Copy)]
pub(in crate::uncore) struct Ubox {
    pub(in crate::uncore) device_id: u16,
    /// It is on the first of its socket's buses. Otherwise it is on the last that matters here, and
    /// the links are on that bus too.
    pub(in crate::uncore) comes_first: bool,
}

/// How many node IDs [`GIDNIDMAP`] has.
const SLOTS: u8 = 8;
const NODE_ID_BITS: u8 = 3;

/// What a die is called on UPI. Firmware chooses it, so it need not be the die's number.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct NodeId(pub(super) u8);

fn node_id(field: u32) -> NodeId {
    NodeId(field as u8 % (1 << NODE_ID_BITS))
}

#[derive(Clone, Copy)]
pub(super) struct Socket {
    pub(super) ubox: Location,
    pub(super) die: Option<Die>,
    /// `None` if it does not set the die apart.
    node: Option<NodeId>,
}

impl Socket {
    fn by_node_id(platform: &impl Platform, ubox: Location) -> Self {
        let node = platform.config(ubox, CPUNODEID).map(node_id);
        let die = platform.config(ubox, GIDNIDMAP).and_then(|map| {
            // Unused slots hold 0, so the first match is the true one.
            let slot =
                (0..SLOTS).find(|slot| Some(node_id(map >> (NODE_ID_BITS * slot))) == node)?;
            platform
                .die_in_slot(slot)
                .filter(|die| die.0 < platform.die_count())
        });
        Self { ubox, die, node }
    }
}

pub(super) struct Sockets {
    all: KVec<Socket>,
    pub(super) ubox_comes_first: bool,
}

impl Sockets {
    pub(super) fn read(platform: &impl Platform, ubox: &Ubox) -> Result<Self> {
        let mut all = KVec::new();
        for at in platform.find(ubox.device_id) {
            all.push(Socket::by_node_id(platform, at), GFP_KERNEL)?;
        }
        let clash = |all: &[Socket]| {
            all.iter().enumerate().any(|(index, one)| {
                let same = |other: &Socket| {
                    (one.die.is_some() && other.die == one.die)
                        || (one.node.is_some() && other.node == one.node)
                };
                all.iter().take(index).any(same)
            })
        };
        // Node controllers join groups of sockets, and each group numbers its nodes afresh.
        if platform.die_count() > SLOTS.into() || clash(&all) {
            for socket in &mut all {
                (socket.die, socket.node) = (platform.die_near(socket.ubox), None);
            }
            if clash(&all) {
                all.iter_mut().for_each(|socket| socket.die = None);
            }
        }
        Ok(Self {
            all,
            ubox_comes_first: ubox.comes_first,
        })
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Socket> {
        self.all.iter()
    }

    /// Each socket has a range of buses, with its UBOX at one end.
    pub(super) fn owner(&self, at: Location) -> Option<&Socket> {
        let distance = |socket: &&Socket| match self.ubox_comes_first {
            true => at.bus.checked_sub(socket.ubox.bus),
            false => socket.ubox.bus.checked_sub(at.bus),
        };
        self.iter()
            .filter(|socket| socket.ubox.segment == at.segment && distance(socket).is_some())
            .min_by_key(distance)
    }

    pub(super) fn die_at(&self, at: Location) -> Option<Die> {
        self.owner(at)?.die
    }

    pub(super) fn die_with(&self, node: NodeId) -> Option<Die> {
        self.iter().find(|socket| socket.node == Some(node))?.die
    }
}
