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

/// Takes out all of the items that lay claim to the same thing, since any of them may be wrong.
pub(super) fn drop_rivals<T, K: PartialEq>(items: &mut KVec<T>, claim: impl Fn(&T) -> Option<K>) {
    let mut index = 0;
    while let Some(item) = items.get(index) {
        let wanted = claim(item);
        if wanted.is_some() && items.iter().filter(|item| claim(item) == wanted).count() > 1 {
            items.retain(|item| claim(item) != wanted);
        } else {
            index += 1;
        }
    }
}

impl Wiring {
    pub(super) fn link(&self, die: Die, link: Link) -> Option<&LinkEnd> {
        self.links
            .iter()
            .find(|end| (end.die, end.link) == (Some(die), link))
    }

    pub(super) fn block(&self, die: Die, stack: Stack) -> Option<MsrBlock> {
        Some(
            self.stacks
                .iter()
                .find(|found| (found.die, found.stack) == (Some(die), stack))?
                .block,
        )
    }

    pub(super) fn root(&self, die: Die, stack: Stack) -> Option<RootBus> {
        Some(
            self.roots
                .iter()
                .find(|root| (root.die, root.stack) == (die, stack))?
                .bus,
        )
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
