// SPDX-License-Identifier: GPL-2.0

//! Finds the UPI links, and where each leads.
//!
//! They are looked for by their PCI ID on every generation, because the discovery table of some
//! Sapphire Rapids parts names functions that are not there.

use super::{
    generation::Generation,
    platform::Platform,
    sockets::{NodeId, Sockets},
    wiring::{Link, LinkEnd, Peer},
};
use crate::sys::pci::Location;
use kernel::{bitfield, prelude::*};

const KTILP0: u16 = 0x94;
pub(super) const KTIPCSTS: u16 = 0x120;

bitfield! {
    struct Ktilp0(u32) {
        19:16 base_nodeid;
        12:8 sending_port;
    }
}

bitfield! {
    struct Ktipcsts(u32) {
        4:4 ll_status_valid => bool;
    }
}

/// Whether a link is up, by what its [`KTIPCSTS`] reads.
pub(super) fn is_up(generation: &Generation, status: Option<u32>) -> bool {
    status.is_some_and(|status| {
        status != u32::MAX
            && (!generation.upi.tells_state || Ktipcsts::from_raw(status).ll_status_valid())
    })
}

fn link(generation: &Generation, number: u8) -> Option<Link> {
    (number < generation.upi.links).then_some(Link(number))
}

fn peer(
    platform: &impl Platform,
    generation: &Generation,
    sockets: &Sockets,
    at: Location,
) -> Option<Peer> {
    let far_end = Ktilp0::from_raw(
        platform
            .config(at, KTILP0)
            .filter(|_| generation.upi.tells_state)?,
    );
    let die = sockets.die_with(NodeId(far_end.base_nodeid().get() as u8))?;
    let link = link(generation, far_end.sending_port().get() as u8)?;
    (Some(die) != sockets.die_at(at)).then_some(Peer { die, link })
}

pub(super) fn find(
    platform: &impl Platform,
    generation: &Generation,
    sockets: &Sockets,
) -> Result<KVec<LinkEnd>> {
    let upi = &generation.upi;
    let end_at = |at: Location| {
        let link = link(generation, at.device.checked_sub(upi.first_device)?)?;
        let socket = sockets.owner(at)?;
        let in_place = at.function == upi.function
            && (generation.ubox_comes_first || at.bus == socket.ubox.bus);
        (in_place && is_up(generation, platform.config(at, KTIPCSTS))).then(|| LinkEnd {
            die: socket.die,
            link,
            location: at,
            peer: peer(platform, generation, sockets, at),
        })
    };
    let mut ends = KVec::new();
    for end in platform.find(upi.device_id).filter_map(end_at) {
        ends.push(end, GFP_KERNEL)?;
    }
    Ok(ends)
}
