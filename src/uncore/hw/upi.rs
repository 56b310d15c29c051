// SPDX-License-Identifier: GPL-2.0

//! The PCI function at one end of a UPI link.

use crate::supported::pci::upi::{Functions, KTIPCSTS};
use kernel::bitfield;

/// The number of a UPI link on its die.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::uncore) struct Link(pub(in crate::uncore) u8);

bitfield! {
    struct Ktipcsts(u32) {
        4:4 ll_status_valid => bool;
    }
}

/// Where a generation has its links, and their registers.
#[derive(Clone, Copy)]
pub(in crate::uncore) struct Upi {
    pub(in crate::uncore) functions: Functions,
    /// Its registers tell whether a link is up, and where it leads.
    pub(in crate::uncore) tells_state: bool,
    /// The offset of the box's control register.
    pub(in crate::uncore) control: u16,
    /// The offset of the first select.
    pub(in crate::uncore) select: u16,
    /// The offset of the first counter.
    pub(in crate::uncore) counter: u16,
}

impl Upi {
    /// The link with this number, if a die can have it.
    pub(in crate::uncore) fn link(&self, number: u8) -> Option<Link> {
        (number < self.functions.links).then_some(Link(number))
    }

    /// Whether the link is up whose function `read` reads.
    pub(in crate::uncore) fn is_up(&self, read: impl FnOnce(u16) -> Option<u32>) -> bool {
        read(KTIPCSTS).is_some_and(|status| {
            status != u32::MAX
                && (!self.tells_state || Ktipcsts::from_raw(status).ll_status_valid())
        })
    }
}
