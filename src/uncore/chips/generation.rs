// SPDX-License-Identifier: GPL-2.0

//! What sets one generation of Xeon apart from another, and what the files that describe them use.

pub(super) use crate::format::Field;
pub(super) use crate::supported::pci::discovery::{IIO, UPI};
pub(super) use crate::uncore::{
    hw::{
        box_type::*,
        pmon::{Protocol, Shape},
    },
    topology::{
        Anchor, Layout, RootBuses,
        TypeId::{self, Programmable},
        Types,
    },
};

pub(in crate::uncore) struct Generation {
    pub(in crate::uncore) name: &'static str,
    pub(in crate::uncore) layout: Layout,
    pub(in crate::uncore) protocol: Protocol,
}

// The other types of box that several generations have, by their numbers in a discovery table.
pub(super) const IRP: u16 = 2;
pub(super) const M2PCIE: u16 = 3;
pub(super) const PCU: u16 = 4;
pub(super) const UBOX: u16 = 5;
pub(super) const IMC: u16 = 6;
pub(super) const M2M: u16 = 7;
pub(super) const M3UPI: u16 = 9;

/// The unit mask with 24 more bits.
pub(super) const WIDE_FORMAT: &[Field] = &[
    EVENT,
    Field::of_bits("umask", &[(8, 15), (32, 55)]),
    EDGE,
    INV,
    THRESH,
];
pub(super) const IIO_THRESH: Field = Field::of_bits("thresh", &[(24, 35)]);

/// A field of the filter.
pub(super) const fn filter(name: &'static str, first: u32, last: u32) -> Field {
    Field::of_config1(name, bits(first, last))
}

pub(super) const fn bits(first: u32, last: u32) -> u64 {
    (u64::MAX << first) & (u64::MAX >> (u64::BITS - 1 - last))
}
