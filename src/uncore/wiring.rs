// SPDX-License-Identifier: GPL-2.0

//! What the uncore has, and how its dies are connected to each other and to PCI.

use super::pmon::MsrBlock;
use crate::sys::{pci::Location, topology::Die};
use kernel::prelude::*;

/// The number of a UPI link on its die.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Link(pub(super) u8);

/// The number of an IIO stack's PMU on its die. The stack's own ID can differ.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Stack(pub(super) u8);

/// The far end of a link.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Peer {
    pub(super) die: Die,
    pub(super) link: Link,
}

/// One end of a link that is up.
pub(super) struct LinkEnd {
    pub(super) die: Option<Die>,
    pub(super) link: Link,
    pub(super) location: Location,
    pub(super) peer: Option<Peer>,
}

/// The counters of a stack. The stack itself may be absent.
pub(super) struct StackCounters {
    pub(super) die: Option<Die>,
    pub(super) stack: Stack,
    pub(super) block: MsrBlock,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct RootBus {
    pub(super) segment: u32,
    pub(super) bus: u8,
}

/// Where a stack is in PCI.
pub(super) struct Root {
    pub(super) die: Die,
    pub(super) stack: Stack,
    pub(super) bus: RootBus,
}

/// What the registers leave in doubt is left out, or has no die.
#[derive(Default)]
pub(super) struct Wiring {
    pub(super) links: KVec<LinkEnd>,
    pub(super) stacks: KVec<StackCounters>,
    pub(super) roots: KVec<Root>,
    /// More may be found when another die has a CPU online.
    pub(super) incomplete: bool,
}

/// A die, and the number of a link or stack on it.
type Claim = (Option<Die>, u8);

const LINK: fn(&LinkEnd) -> Claim = |end| (end.die, end.link.0);
const COUNTERS: fn(&StackCounters) -> Claim = |found| (found.die, found.stack.0);
const ROOT: fn(&Root) -> Claim = |root| (Some(root.die), root.stack.0);

/// Sorts items by what they lay claim to. Where several claim the same, any of them may be wrong,
/// and so all are taken out.
fn settle<T>(items: &mut KVec<T>, claim: fn(&T) -> Claim) -> Result {
    // They come socket by socket, so none has far to go.
    for mut at in 1..items.len() {
        while at > 0 && claim(&items[at]) < claim(&items[at - 1]) {
            items.swap(at, at - 1);
            at -= 1;
        }
    }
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
    pub(super) fn settle(&mut self) -> Result {
        settle(&mut self.links, LINK)?;
        settle(&mut self.stacks, COUNTERS)?;
        settle(&mut self.roots, ROOT)
    }

    pub(super) fn link(&self, die: Die, link: Link) -> Option<&LinkEnd> {
        find(&self.links, LINK, die, link.0)
    }

    pub(super) fn block(&self, die: Die, stack: Stack) -> Option<MsrBlock> {
        Some(find(&self.stacks, COUNTERS, die, stack.0)?.block)
    }

    pub(super) fn root(&self, die: Die, stack: Stack) -> Option<RootBus> {
        Some(find(&self.roots, ROOT, die, stack.0)?.bus)
    }

    /// Gives every die the same stacks, laid out round their control registers as they are before
    /// Sapphire Rapids.
    pub(super) fn add_fixed_stacks(&mut self, dies: u32, controls: &[u32]) -> Result {
        for die in (0..dies).map(|die| Some(Die(die))) {
            for (stack, &control) in (0..).map(Stack).zip(controls) {
                let block = MsrBlock::new(control, 8, 1).ok_or(EINVAL)?;
                self.stacks
                    .push(StackCounters { die, stack, block }, GFP_KERNEL)?;
            }
        }
        Ok(())
    }
}
