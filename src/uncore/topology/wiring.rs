// SPDX-License-Identifier: GPL-2.0

//! What the uncore has, and how its dies are connected to each other and to PCI.

use crate::supported::pci::discovery::{IIO, UPI};
use crate::sys::{pci::Location, sort, topology::Die};
use crate::uncore::hw::{pmon::Shape, space::Address, upi::Link};
use kernel::prelude::*;

/// A type of box. It has the number that a discovery table gives it, even on a generation that has
/// no table.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::uncore) enum TypeId {
    Programmable(u16),
    /// The free-running counters that go with such boxes.
    FreeRunning(u16),
}

impl TypeId {
    pub(in crate::uncore) const CHA: Self = Self::Programmable(0);
    pub(in crate::uncore) const STACK: Self = Self::Programmable(IIO);
    pub(in crate::uncore) const LINK: Self = Self::Programmable(UPI);
}

/// What tells a box from the others on its die. Each has a PMU.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::uncore) struct BoxId {
    pub(in crate::uncore) type_id: TypeId,
    pub(in crate::uncore) number: u16,
}

/// A box. What it watches may be absent.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::uncore) struct Found {
    pub(in crate::uncore) id: BoxId,
    pub(in crate::uncore) die: Option<Die>,
    pub(in crate::uncore) address: Address,
    /// `None` for free-running counters.
    pub(in crate::uncore) shape: Option<Shape>,
    /// The global control register that can freeze it.
    pub(in crate::uncore) global: Option<Address>,
}

/// The far end of a link.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::uncore) struct Peer {
    pub(in crate::uncore) die: Die,
    pub(in crate::uncore) link: Link,
}

/// One end of a link.
#[derive(PartialEq, Eq)]
pub(in crate::uncore) struct LinkEnd {
    pub(in crate::uncore) die: Option<Die>,
    pub(in crate::uncore) link: Link,
    pub(in crate::uncore) location: Location,
    pub(in crate::uncore) peer: Option<Peer>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::uncore) struct RootBus {
    pub(in crate::uncore) segment: u32,
    pub(in crate::uncore) bus: u8,
}

/// Where a stack is in PCI.
#[derive(PartialEq, Eq)]
pub(in crate::uncore) struct Root {
    pub(in crate::uncore) die: Die,
    /// The number of its IIO box. The stack's own ID can differ.
    pub(in crate::uncore) stack: u16,
    pub(in crate::uncore) bus: RootBus,
}

/// The entries of discovery tables that have been passed over.
#[derive(Default)]
pub(in crate::uncore) struct Rejects {
    pub(in crate::uncore) count: usize,
    /// `None` stands for a whole table.
    pub(in crate::uncore) first: Option<BoxId>,
}

impl Rejects {
    pub(super) fn add(&mut self, id: Option<BoxId>) {
        if self.count == 0 {
            self.first = id;
        }
        self.count += 1;
    }
}

/// What the registers leave in doubt is left out, or has no die.
#[derive(Default)]
pub(in crate::uncore) struct Wiring {
    /// By their IDs, and then by die.
    pub(in crate::uncore) boxes: KVec<Found>,
    pub(in crate::uncore) links: KVec<LinkEnd>,
    pub(in crate::uncore) roots: KVec<Root>,
    pub(in crate::uncore) rejects: Rejects,
    /// More may be found when another die has a CPU online.
    pub(in crate::uncore) incomplete: bool,
}

/// Something that each die has only one of, and the die.
type Claim<T> = (T, Option<Die>);

pub(super) const BOX: fn(&Found) -> Claim<BoxId> = |found| (found.id, found.die);
const LINK: fn(&LinkEnd) -> Claim<u16> = |end| (end.link.0.into(), end.die);
const ROOT: fn(&Root) -> Claim<u16> = |root| (root.stack, Some(root.die));

/// Sorts items by what they lay claim to. Where different ones claim the same, any of them may be
/// wrong, and so all are taken out. Returns those claims.
pub(super) fn settle<T: PartialEq, K: Ord>(
    items: &mut KVec<T>,
    claim: fn(&T) -> Claim<K>,
) -> Result<KVec<Claim<K>>> {
    sort::by_key(items, claim);
    let mut disputed = KVec::new();
    for same in items.chunk_by(|a, b| claim(a) == claim(b)) {
        if claim(&same[0]).1.is_some() && same.iter().any(|item| *item != same[0]) {
            disputed.push(claim(&same[0]), GFP_KERNEL)?;
        }
    }
    items.retain(|item| disputed.binary_search(&claim(item)).is_err());
    Ok(disputed)
}

fn find<T, K: Ord>(items: &[T], claim: fn(&T) -> Claim<K>, what: K, die: Die) -> Option<&T> {
    items.get(items.binary_search_by_key(&(what, Some(die)), claim).ok()?)
}

impl Wiring {
    /// Makes it ready to be searched. What belongs to a socket whose UBOX is hidden seems to be its
    /// neighbour's, and this is where that shows.
    pub(super) fn settle(&mut self) -> Result {
        settle(&mut self.boxes, BOX)?;
        settle(&mut self.links, LINK)?;
        settle(&mut self.roots, ROOT).map(drop)
    }

    pub(in crate::uncore) fn find_box(&self, id: BoxId, die: Die) -> Option<&Found> {
        find(&self.boxes, BOX, id, die)
    }

    pub(in crate::uncore) fn peer(&self, link: u16, die: Die) -> Option<Peer> {
        find(&self.links, LINK, link, die)?.peer
    }

    pub(in crate::uncore) fn root(&self, stack: u16, die: Die) -> Option<RootBus> {
        Some(find(&self.roots, ROOT, stack, die)?.bus)
    }
}
