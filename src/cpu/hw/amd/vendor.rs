// SPDX-License-Identifier: GPL-2.0

//! AMD's PMU, as the rest of the driver sees it.

use super::{counters::AmdCounters, lbr::AmdLbr, part::Amd};
use crate::cpu::hw::{
    precise::NoRecords,
    probe::{Environment, Unsupported},
    refusal::Refusal,
    registers::Registers,
    vendor::Vendor,
};

impl Vendor for Amd {
    type Counters = AmdCounters;
    type Lbr = AmdLbr;
    type Precise = NoRecords;

    fn probe(
        cpu: &impl Registers,
        environment: &Environment,
        _kind: usize,
    ) -> Result<Self, Unsupported> {
        Self::new(cpu, environment)
    }

    fn is_listed(&self) -> bool {
        self.listed.is_some()
    }

    fn name(&self) -> &'static str {
        self.kind().name
    }

    fn counters(&self) -> &AmdCounters {
        &self.counters
    }

    fn lbr(&self) -> Option<&AmdLbr> {
        self.lbr.as_ref()
    }

    /// The kernel's IBS driver takes the precise samples that AMD has.
    fn precise(&self) -> Result<&NoRecords, Refusal> {
        Err(Refusal::NoPreciseSamples)
    }
}
