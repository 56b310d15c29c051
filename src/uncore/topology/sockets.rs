// SPDX-License-Identifier: GPL-2.0

//! Which die a PCI function or a UPI node ID belongs to.

use crate::supported::pci::{
    discovery,
    mesh2iio::{self, SAD_CONTROL_CFG},
    msm,
    ubox::{CPUNODEID, GIDNIDMAP},
};
use crate::sys::compat::bitfield;
use crate::sys::{pci::Location, topology::Die};
use crate::uncore::hw::platform::Platform;
use kernel::prelude::*;

/// The functions that tell which die a bus belongs to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::uncore) enum Anchor {
    /// A UBOX with this device ID, on the first of its die's buses.
    UboxFirst(u16),
    /// The same on the last that matters here. The links are on that bus too.
    UboxLast(u16),
    /// No UBOX is known. Each discovery table and each list of buses is traced to its die by itself,
    /// and a die may have several. The tables' functions have this device ID.
    Tables(u16),
}

impl Anchor {
    pub(super) fn is_tables(self) -> bool {
        matches!(self, Self::Tables(_))
    }

    /// The device ID of the functions that have discovery tables.
    pub(super) fn table_function(self) -> u16 {
        match self {
            Self::Tables(device_id) => device_id,
            _ => discovery::ID,
        }
    }
}

bitfield! {
    pub(super) struct SadControlCfg(u32) {
        6:4 stack_id;
        3:0 socket_id;
    }
}

/// How many node IDs [`GIDNIDMAP`] has.
const SLOTS: u8 = 8;
const NODE_ID_BITS: u8 = 3;

/// What a die is called on UPI. Firmware chooses it, so it need not be the die's number. Where node
/// controllers join groups of sockets, each group numbers its nodes afresh.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct NodeId(pub(super) u8);

fn node_id(field: u32) -> NodeId {
    NodeId(field as u8 % (1 << NODE_ID_BITS))
}

/// The die that a UBOX's node map gives for a node ID.
fn die_in_map(platform: &impl Platform, map: u32, node: NodeId) -> Option<Die> {
    // Unused slots hold 0, so the first match is the true one.
    let slot = (0..SLOTS).find(|slot| node_id(map >> (NODE_ID_BITS * slot)) == node)?;
    platform
        .die_in_slot(slot)
        .filter(|die| die.0 < platform.die_count())
}

#[derive(Clone, Copy)]
pub(super) struct Socket {
    /// Its [`Anchor`].
    pub(super) at: Location,
    pub(super) die: Option<Die>,
    /// Its node ID and its node map, if those have told its die.
    node: Option<(NodeId, u32)>,
}

impl Socket {
    fn by_node_id(platform: &impl Platform, at: Location) -> Self {
        let node = platform.config(at, CPUNODEID).map(node_id);
        let node = node.zip(platform.config(at, GIDNIDMAP));
        let die = node.and_then(|(node, map)| die_in_map(platform, map, node));
        Self { at, die, node }
    }

    /// By NUMA affinity, or else by what the root of its stack says.
    fn by_bus(platform: &impl Platform, at: Location) -> Self {
        let by_root = || {
            let root = Location {
                device: 0,
                function: 0,
                ..at
            };
            platform.device_id(root).filter(|&id| id == mesh2iio::ID)?;
            let ids = SadControlCfg::from_raw(platform.config(root, SAD_CONTROL_CFG)?);
            platform.only_die_of(ids.socket_id().get() as u8)
        };
        let only = (platform.die_count() == 1).then_some(Die(0));
        let die = only
            .or_else(|| platform.first_die_near(at))
            .or_else(by_root);
        Self {
            at,
            die,
            node: None,
        }
    }
}

/// Whether two have one die.
fn clash(all: &[Socket]) -> bool {
    all.iter().enumerate().any(|(index, one)| {
        one.die.is_some() && all.iter().take(index).any(|other| other.die == one.die)
    })
}

pub(super) struct Sockets {
    all: KVec<Socket>,
    pub(super) anchor: Anchor,
}

impl Sockets {
    pub(super) fn read(platform: &impl Platform, anchor: Anchor) -> Result<Self> {
        let mut all = KVec::new();
        let (Anchor::UboxFirst(device_id)
        | Anchor::UboxLast(device_id)
        | Anchor::Tables(device_id)) = anchor;
        if anchor.is_tables() {
            for at in [device_id, msm::ID]
                .into_iter()
                .flat_map(|id| platform.find(id))
            {
                all.push(Socket::by_bus(platform, at), GFP_KERNEL)?;
            }
            return Ok(Self { all, anchor });
        }
        for at in platform.find(device_id) {
            all.push(Socket::by_node_id(platform, at), GFP_KERNEL)?;
        }
        if platform.die_count() > SLOTS.into() || clash(&all) {
            for socket in &mut all {
                (socket.die, socket.node) = (platform.die_near(socket.at), None);
            }
            if clash(&all) {
                all.iter_mut().for_each(|socket| socket.die = None);
            }
        }
        Ok(Self { all, anchor })
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Socket> {
        self.all.iter()
    }

    /// A socket with a UBOX has a range of buses, with that at one end.
    pub(super) fn owner(&self, at: Location) -> Option<&Socket> {
        let distance = |socket: &&Socket| match self.anchor {
            Anchor::UboxFirst(_) => at.bus.checked_sub(socket.at.bus),
            Anchor::UboxLast(_) => socket.at.bus.checked_sub(at.bus),
            Anchor::Tables(_) => (socket.at == at).then_some(0),
        };
        self.iter()
            .filter(|socket| socket.at.segment == at.segment && distance(socket).is_some())
            .min_by_key(distance)
    }

    pub(super) fn die_at(&self, at: Location) -> Option<Die> {
        self.owner(at)?.die
    }

    /// The die that a socket knows by a node ID, if that die knows itself and the socket likewise.
    pub(super) fn die_with(
        &self,
        platform: &impl Platform,
        near: &Socket,
        node: NodeId,
    ) -> Option<Die> {
        let (near_node, near_map) = near.node?;
        let die = die_in_map(platform, near_map, node)?;
        let (far_node, far_map) = self.iter().find(|far| far.die == Some(die))?.node?;
        (far_node == node && die_in_map(platform, far_map, near_node) == near.die).then_some(die)
    }
}
