// SPDX-License-Identifier: GPL-2.0

//! Skylake-SP and Cascade Lake.

use super::{
    platform::Platform,
    wiring::{Link, LinkEnd, NodeId, Peer, Root, Stack, Wiring},
};
use crate::sys::{
    msr::Msr,
    pci::Location,
    topology::Die,
    x86::{Identity, Vendor},
};
use kernel::{bitfield, prelude::*};

pub(super) const LINKS: [Link; 3] = [Link(0), Link(1), Link(2)];
pub(super) const STACKS: [Stack; 6] = [Stack(0), Stack(1), Stack(2), Stack(3), Stack(4), Stack(5)];

/// It has six links, and its registers do not tell where they lead.
const COOPER_LAKE_STEPPING: u32 = 11;

const UBOX_ID: u16 = 0x2014;
const CPUNODEID: u16 = 0xc0;
/// The node ID in each of eight slots, three bits apiece.
const GIDNIDMAP: u16 = 0xd4;
const NODE_ID_BITS: u8 = 3;

const UPI_ID: u16 = 0x2058;
/// Link 0's device on the bus of [`UPI_STACK`]; the others follow.
const UPI_DEVICE: u8 = 0x0e;
const UPI_STACK: usize = 3;
const KTILP0: u16 = 0x94;
const KTIPCSTS: u16 = 0x120;

/// Each stack's root bus, a byte apiece.
const CPU_BUS_NUMBER: Msr = Msr::at::<0x300>();

bitfield! {
    struct CpuBusNumber(u64) {
        63:63 valid => bool;
    }
}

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

pub(super) fn matches(cpu: &Identity) -> bool {
    cpu.vendor == Vendor::Intel && (cpu.family, cpu.model) == (6, 0x55)
}

/// A device that has gone reads as all ones.
fn read(platform: &impl Platform, location: Location, offset: u16) -> Option<u32> {
    platform
        .config(location, offset)
        .filter(|&value| value != u32::MAX)
}

fn node_id(field: u32) -> NodeId {
    NodeId(field as u8 % (1 << NODE_ID_BITS))
}

/// A die's UBOX.
struct Ubox {
    die: Die,
    node: NodeId,
    segment: u32,
}

impl Ubox {
    fn read(platform: &impl Platform, location: Location) -> Option<Self> {
        let node = node_id(read(platform, location, CPUNODEID)?);
        let map = read(platform, location, GIDNIDMAP)?;
        // Unused slots hold 0, so the first match is the true one.
        let slot = (0..8).find(|slot| node_id(map >> (NODE_ID_BITS * slot)) == node)?;
        Some(Self {
            die: platform.die_in_slot(slot)?,
            node,
            segment: location.segment,
        })
    }
}

fn peer(platform: &impl Platform, uboxes: &[Ubox], location: Location) -> Option<Peer> {
    if !Ktipcsts::from_raw(read(platform, location, KTIPCSTS)?).ll_status_valid() {
        return None;
    }
    let far_end = Ktilp0::from_raw(read(platform, location, KTILP0)?);
    let node = NodeId(far_end.base_nodeid().get() as u8);
    Some(Peer {
        die: uboxes.iter().find(|ubox| ubox.node == node)?.die,
        link: *LINKS.get(far_end.sending_port().get() as usize)?,
    })
}

/// Whatever the registers leave in doubt is left out.
pub(super) fn read_wiring(platform: &impl Platform, cpu: &Identity) -> Result<Wiring> {
    let mut uboxes = KVec::<Ubox>::new();
    for ubox in platform
        .find(UBOX_ID)
        .filter_map(|location| Ubox::read(platform, location))
    {
        if uboxes.iter().all(|other| other.die != ubox.die) {
            uboxes.push(ubox, GFP_KERNEL)?;
        }
    }

    let mut wiring = Wiring::default();
    for &Ubox { die, segment, .. } in &uboxes {
        let valid = |&raw: &u64| raw != u64::MAX && CpuBusNumber::from_raw(raw).valid();
        let Some(buses) = platform
            .msr(die, CPU_BUS_NUMBER)
            .filter(valid)
            .map(u64::to_le_bytes)
        else {
            continue;
        };

        for (stack, bus) in STACKS.into_iter().zip(buses) {
            // Only the first stack can be on bus 0. For any other, 0 means that it is absent.
            if bus != 0 || stack == Stack(0) {
                wiring.roots.push(
                    Root {
                        die,
                        stack,
                        segment,
                        bus,
                    },
                    GFP_KERNEL,
                )?;
            }
        }
        for link in LINKS {
            let location = Location {
                segment,
                bus: buses[UPI_STACK],
                device: UPI_DEVICE + link.0,
                function: 0,
            };
            if platform.find(UPI_ID).any(|found| found == location) {
                let peer = peer(platform, &uboxes, location)
                    .filter(|_| cpu.stepping != COOPER_LAKE_STEPPING);
                wiring.links.push(LinkEnd { die, link, peer }, GFP_KERNEL)?;
            }
        }
    }
    Ok(wiring)
}

#[kunit_tests(rpmu_skx)]
mod tests {
    use super::*;

    const CPU: Identity = Identity {
        vendor: Vendor::Intel,
        family: 6,
        model: 0x55,
        stepping: 4,
        is_virtual: false,
    };

    /// A die in a PCI segment of its own.
    #[derive(Clone, Copy)]
    struct Socket {
        node: u32,
        buses: Option<u64>,
        /// KTIPCSTS and KTILP0 of each link that is there.
        links: [Option<(u32, u32)>; 3],
    }

    /// Two sockets in packages 0 and 2, whose node IDs are 5 and 0.
    struct Script([Socket; 2]);

    const BUSES: Option<u64> = Some(0x8000_0000_5d00_1700);
    const CROSSED: Script = Script([
        Socket {
            node: 5,
            buses: BUSES,
            links: [Some((0x10, 0x0_0200)), None, None],
        },
        Socket {
            node: 0,
            buses: BUSES,
            links: [None, None, Some((0x10, 0x5_0000))],
        },
    ]);

    impl Platform for Script {
        fn find(&self, device_id: u16) -> impl Iterator<Item = Location> {
            let slots = [
                (UBOX_ID, 0, 8),
                (UPI_ID, 0x5d, 0x0e),
                (UPI_ID, 0x5d, 0x0f),
                (UPI_ID, 0x5d, 0x10),
            ];
            (0..2)
                .flat_map(move |segment| {
                    slots.map(|(id, bus, device)| {
                        (
                            id,
                            Location {
                                segment,
                                bus,
                                device,
                                function: 0,
                            },
                        )
                    })
                })
                .filter(move |&(id, location)| {
                    id == device_id && self.config(location, 0).is_some()
                })
                .map(|(_, location)| location)
        }

        fn config(&self, location: Location, offset: u16) -> Option<u32> {
            let socket = &self.0[location.segment as usize];
            Some(match (location.device, offset) {
                (8, 0xc0) => socket.node,
                (8, _) => 0o075,
                (device, 0x120) => socket.links[usize::from(device) - 0x0e]?.0,
                (device, _) => socket.links[usize::from(device) - 0x0e]?.1,
            })
        }

        fn msr(&self, die: Die, _msr: Msr) -> Option<u64> {
            self.0[die.0 as usize].buses
        }

        fn die_in_slot(&self, slot: u8) -> Option<Die> {
            [Some(Die(0)), None, Some(Die(1))]
                .get(usize::from(slot))
                .copied()?
        }
    }

    /// Die, link, far die and far link.
    fn links_are(script: &Script, expected: &[(u32, u8, u32, u8)]) -> Result<bool> {
        let wiring = read_wiring(script, &CPU)?;
        let up = wiring
            .links
            .iter()
            .filter_map(|end| Some((end.die.0, end.link.0, end.peer?.die.0, end.peer?.link.0)));
        Ok(up.eq(expected.iter().copied()))
    }

    #[test]
    fn node_ids_and_packages_are_translated_to_dies() -> Result {
        assert!(links_are(&CROSSED, &[(0, 0, 1, 2), (1, 2, 0, 0)])?);
        Ok(())
    }

    #[test]
    fn stacks_keep_their_segment_and_absent_ones_are_left_out() -> Result {
        let wiring = read_wiring(&CROSSED, &CPU)?;
        let second = wiring.roots.iter().filter(|root| root.die == Die(1));
        assert!(second
            .map(|root| (root.stack.0, root.segment, root.bus))
            .eq([(0, 1, 0), (1, 1, 0x17), (3, 1, 0x5d)]));
        Ok(())
    }

    #[test]
    fn a_doubtful_link_has_no_peer() -> Result {
        // Untrained, gone, to a node that is not there, to a link that no die has.
        for junk in [(0, 0x0_0200), (!0, !0), (0x10, 0x3_0200), (0x10, 0x0_1f00)] {
            let mut script = CROSSED;
            script.0[0].links[0] = Some(junk);
            assert!(links_are(&script, &[(1, 2, 0, 0)])?);
        }
        Ok(())
    }

    #[test]
    fn a_die_without_bus_numbers_is_absent_but_still_a_peer() -> Result {
        for buses in [None, Some(0x5d00_1700), Some(!0)] {
            let mut script = CROSSED;
            script.0[1].buses = buses;
            assert!(links_are(&script, &[(0, 0, 1, 2)])?);
            assert!(read_wiring(&script, &CPU)?
                .roots
                .iter()
                .all(|root| root.die == Die(0)));
        }
        Ok(())
    }
}
