// SPDX-License-Identifier: GPL-2.0

//! Finds the UPI links, and where each leads.
//!
//! They are looked for by their PCI ID on every generation, because the discovery table of some
//! Sapphire Rapids parts names functions that are not there.

use super::{
    sockets::{NodeId, Sockets},
    wiring::{LinkEnd, Peer},
};
use crate::supported::pci::upi::KTILP0;
use crate::sys::pci::Location;
use crate::uncore::hw::{platform::Platform, upi::Upi};
use kernel::{bitfield, prelude::*};

bitfield! {
    struct Ktilp0(u32) {
        19:16 base_nodeid;
        12:8 sending_port;
    }
}

fn peer(platform: &impl Platform, upi: &Upi, sockets: &Sockets, at: Location) -> Option<Peer> {
    let far_end = Ktilp0::from_raw(platform.config(at, KTILP0).filter(|_| upi.tells_state)?);
    let die = sockets.die_with(NodeId(far_end.base_nodeid().get() as u8))?;
    let link = upi.link(far_end.sending_port().get() as u8)?;
    (Some(die) != sockets.die_at(at)).then_some(Peer { die, link })
}

pub(super) fn find(
    platform: &impl Platform,
    upi: &Upi,
    sockets: &Sockets,
) -> Result<KVec<LinkEnd>> {
    let functions = &upi.functions;
    let end_at = |at: Location| {
        let link = upi.link(at.device.checked_sub(functions.first_device)?)?;
        let socket = sockets.owner(at)?;
        let in_place = at.function == functions.function
            && (sockets.ubox_comes_first || at.bus == socket.ubox.bus);
        (in_place && upi.is_up(|offset| platform.config(at, offset))).then(|| LinkEnd {
            die: socket.die,
            link,
            location: at,
            peer: peer(platform, upi, sockets, at),
        })
    };
    let mut ends = KVec::new();
    for end in platform.find(functions.device_id).filter_map(end_at) {
        ends.push(end, GFP_KERNEL)?;
    }
    Ok(ends)
}
