// SPDX-License-Identifier: GPL-2.0

//! Intel's PMU, as the rest of the driver sees it.

use super::{counters::IntelCounters, lbr::IntelLbr, part::Intel, pebs::Pebs, product::Product};
use crate::cpu::hw::{
    probe::{Environment, Unsupported},
    refusal::Refusal,
    registers::Registers,
    toggle::Toggle,
    vendor::Vendor,
};

impl Vendor for Intel {
    type Counters = IntelCounters;
    type Lbr = IntelLbr;
    type Precise = Pebs;

    fn kind_count(cpu: &impl Registers, environment: &Environment) -> usize {
        Product::find(cpu, &environment.identity).kinds.len().max(1)
    }

    fn kind_of(cpu: &impl Registers, environment: &Environment) -> usize {
        Product::find(cpu, &environment.identity).kind_of(cpu)
    }

    fn probe(
        cpu: &impl Registers,
        environment: &Environment,
        kind: usize,
    ) -> Result<Self, Unsupported> {
        Self::new(cpu, environment, kind)
    }

    fn fits(&self, cpu: &impl Registers) -> bool {
        self.is_fit_for(cpu)
    }

    fn is_hybrid(&self) -> bool {
        self.product.is_hybrid
    }

    fn is_listed(&self) -> bool {
        self.listed.is_some()
    }

    fn name(&self) -> &'static str {
        self.kind().name
    }

    fn toggles(&self) -> impl Iterator<Item = &Toggle> {
        self.allow_tsx_force_abort
            .iter()
            .chain(&self.counters.freeze_on_smi)
    }

    fn counters(&self) -> &IntelCounters {
        &self.counters
    }

    fn lbr(&self) -> Option<&IntelLbr> {
        self.lbr.as_ref()
    }

    fn precise(&self) -> Result<&Pebs, Refusal> {
        self.pebs.as_ref().map_err(|&why| why)
    }
}
