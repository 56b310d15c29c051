// SPDX-License-Identifier: GPL-2.0

//! What sets one generation of Xeon apart from another.

use crate::assign::Constraint;
use crate::counter::CounterMask;
use crate::format::Field;
use crate::uncore::{
    hw::{free_running::FreeRunning, pmon::Protocol},
    topology::Layout,
};

pub(in crate::uncore) const EVENT: Field = Field::of_bits("event", &[(0, 7)]);
pub(in crate::uncore) const UMASK: Field = Field::of_bits("umask", &[(8, 15)]);
pub(super) const EDGE: Field = Field::of_bits("edge", &[(18, 18)]);
pub(super) const INV: Field = Field::of_bits("inv", &[(23, 23)]);
pub(super) const UPI_THRESH: Field = Field::of_bits("thresh", &[(24, 31)]);
pub(super) const IIO_THRESH: Field = Field::of_bits("thresh", &[(24, 35)]);

pub(super) const LOW_TWO: Constraint = Constraint::one_of(CounterMask::new(0b0011, 0));
pub(super) const HIGH_TWO: Constraint = Constraint::one_of(CounterMask::new(0b1100, 0));

pub(in crate::uncore) struct Generation {
    pub(in crate::uncore) name: &'static str,
    pub(in crate::uncore) layout: Layout,
    pub(in crate::uncore) protocol: Protocol,
    pub(in crate::uncore) upi: BoxType,
    pub(in crate::uncore) iio: BoxType,
    pub(in crate::uncore) free_running: FreeRunning,
}

/// What the boxes of one type can count.
#[derive(Clone, Copy)]
pub(in crate::uncore) struct BoxType {
    pub(in crate::uncore) format: &'static [Field],
    /// The event codes that not every counter can count.
    pub(in crate::uncore) constraints: &'static [(&'static [u8], Constraint)],
}
