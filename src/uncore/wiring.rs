// SPDX-License-Identifier: GPL-2.0

//! How a machine's dies are connected to each other and to PCI.

use crate::sys::topology::Die;
use kernel::prelude::*;

/// The number of a UPI link on its die.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Link(pub(super) u8);

/// The number of an IIO stack's PMU on its die.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Stack(pub(super) u8);

/// What a die is called on UPI. Firmware chooses it, so it need not be the die's number.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct NodeId(pub(super) u8);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Peer {
    pub(super) die: Die,
    pub(super) link: Link,
}

/// One end of a link.
pub(super) struct LinkEnd {
    pub(super) die: Die,
    pub(super) link: Link,
    /// `None` unless the link is up and its far end is known.
    pub(super) peer: Option<Peer>,
}

/// The root bus of a stack.
pub(super) struct Root {
    pub(super) die: Die,
    pub(super) stack: Stack,
    pub(super) segment: u32,
    pub(super) bus: u8,
}

#[derive(Default)]
pub(super) struct Wiring {
    pub(super) links: KVec<LinkEnd>,
    pub(super) roots: KVec<Root>,
}
