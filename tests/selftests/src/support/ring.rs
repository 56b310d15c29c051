// SPDX-License-Identifier: GPL-2.0

//! An event's mapping, whose failures fail the test.

use rpmu_abi::{event::Event, ring};

pub use rpmu_abi::{ring::rdpmc, ring::Record, sample::Sample};

pub struct Ring(ring::Ring);

impl Ring {
    /// With a buffer of 2 to the power of `order` pages.
    pub fn new(event: &Event, order: u8) -> Self {
        Self(ring::Ring::new(event, order).unwrap())
    }

    /// The records of every type that have come since the last call.
    pub fn take_all(&mut self) -> Vec<Record> {
        self.0.take_all().unwrap()
    }

    /// The samples that have come since the last call.
    pub fn take(&mut self) -> Vec<Sample> {
        self.0.take().unwrap()
    }

    /// The period of each new sample.
    pub fn periods(&mut self) -> Vec<u64> {
        self.take().iter().map(|sample| sample.period).collect()
    }

    /// The operand for [`rdpmc`], or `None` if the page does not offer the instruction.
    pub fn rdpmc_operand(&self) -> Option<u32> {
        self.0.rdpmc_operand()
    }

    /// The event's count by [`rdpmc`].
    pub fn rdpmc(&self) -> Option<u64> {
        self.0.rdpmc()
    }
}
