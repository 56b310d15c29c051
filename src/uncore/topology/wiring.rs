// SPDX-License-Identifier: GPL-2.0

//! What the uncore has, and how its dies are connected to each other and to PCI.

use crate::sys::{pci::Location, sort, topology::Die};
use crate::uncore::hw::{free_running::Stack, pmon::MsrBox, upi::Link};
use kernel::prelude::*;

/// The far end of a link.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::uncore) struct Peer {
    pub(in crate::uncore) die: Die,
    pub(in crate::uncore) link: Link,
}

/// One end of a link that is up.
pub(in crate::uncore) struct LinkEnd {
    pub(in crate::uncore) die: Option<Die>,
    pub(in crate::uncore) link: Link,
    pub(in crate::uncore) location: Location,
    pub(in crate::uncore) peer: Option<Peer>,
}

/// The PMON box of a stack. The stack itself may be absent.
pub(in crate::uncore) struct StackBox {
    pub(in crate::uncore) die: Option<Die>,
    pub(in crate::uncore) stack: Stack,
    pub(in crate::uncore) msrs: MsrBox,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::uncore) struct RootBus {
    pub(in crate::uncore) segment: u32,
    pub(in crate::uncore) bus: u8,
}

/// Where a stack is in PCI.
pub(in crate::uncore) struct Root {
    pub(in crate::uncore) die: Die,
    pub(in crate::uncore) stack: Stack,
    pub(in crate::uncore) bus: RootBus,
}

/// What the registers leave in doubt is left out, or has no die.
#[derive(Default)]
pub(in crate::uncore) struct Wiring {
    pub(in crate::uncore) links: KVec<LinkEnd>,
    pub(in crate::uncore) stacks: KVec<StackBox>,
    pub(in crate::uncore) roots: KVec<Root>,
    /// More may be found when another die has a CPU online.
    pub(in crate::uncore) incomplete: bool,
}

/// A die, and the number of a link or stack on it.
type Claim = (Option<Die>, u8);

const LINK: fn(&LinkEnd) -> Claim = |end| (end.die, end.link.0);
const STACK: fn(&StackBox) -> Claim = |found| (found.die, found.stack.0);
const ROOT: fn(&Root) -> Claim = |root| (Some(root.die), root.stack.0);

/// Sorts items by what they lay claim to. Where several claim the same, any of them may be wrong,
/// and so all are taken out.
fn settle<T>(items: &mut KVec<T>, claim: fn(&T) -> Claim) -> Result {
    sort::by_key(items, claim);
    let mut rivals = KVec::new();
    for same in items
        .chunk_by(|a, b| claim(a) == claim(b))
        .filter(|same| same.len() > 1)
    {
        rivals.push(claim(&same[0]), GFP_KERNEL)?;
    }
    items.retain(|item| claim(item).0.is_none() || rivals.binary_search(&claim(item)).is_err());
    Ok(())
}

fn find<T>(items: &[T], claim: fn(&T) -> Claim, die: Die, number: u8) -> Option<&T> {
    items.get(
        items
            .binary_search_by_key(&(Some(die), number), claim)
            .ok()?,
    )
}

impl Wiring {
    /// Makes it ready to be searched. What belongs to a socket whose UBOX is hidden seems to be its
    /// neighbour's, and this is where that shows.
    pub(in crate::uncore) fn settle(&mut self) -> Result {
        settle(&mut self.links, LINK)?;
        settle(&mut self.stacks, STACK)?;
        settle(&mut self.roots, ROOT)
    }

    pub(in crate::uncore) fn link(&self, die: Die, link: Link) -> Option<&LinkEnd> {
        find(&self.links, LINK, die, link.0)
    }

    pub(in crate::uncore) fn stack_box(&self, die: Die, stack: Stack) -> Option<MsrBox> {
        Some(find(&self.stacks, STACK, die, stack.0)?.msrs)
    }

    pub(in crate::uncore) fn root(&self, die: Die, stack: Stack) -> Option<RootBus> {
        Some(find(&self.roots, ROOT, die, stack.0)?.bus)
    }
}
