// SPDX-License-Identifier: GPL-2.0

//! What the vendors' events count of the simulation. The comments have the names in perf's lists.

mod amd;
mod atom;
mod intel;
mod responses;
#[cfg(test)]
mod tests;

use super::{design::Design, Pmu};
use crate::activity::{Category, Signal};
use crate::effect::{from, Effect};

/// The slots that top-down analysis puts down to a category, on a core of so many in each cycle.
pub(super) fn slots(category: Category, width: u8) -> Effect {
    let cycles = match category {
        Category::Retiring => return Effect::OPERATIONS,
        Category::HeavyOperations => Effect::NEVER,
        Category::BadSpeculation | Category::BranchMispredicts => Effect::mispredicts().stalls(),
        Category::FrontendBound | Category::FetchLatency => Effect::fetches(from::L1_MISS).stalls(),
        Category::BackendBound => Effect::backend_bound(width),
        Category::MemoryBound => Effect::data(from::L1_MISS).stalls(),
    };
    cycles.times(width)
}

impl Pmu {
    /// How many issue slots a cycle has.
    pub(super) fn width(&self) -> u8 {
        let of_amd = if self.family >= 0x1a { 8 } else { 6 };
        self.design.map_or(of_amd, Design::width)
    }

    /// What the counter `bit` is connected to, if its `code` would be the `synthetic` signal.
    pub(super) fn signal(&self, bit: usize, code: u64, synthetic: Signal) -> Signal {
        if self.is_synthetic || synthetic.is_exact() {
            return synthetic;
        }
        let effect = match (self.design, self.extra_value(bit)) {
            (None, _) => amd::effect(code, self.width()),
            (Some(design), Some(value)) => responses::effect(design, code, value),
            (Some(design), None) if design.is_atom() => atom::effect(design, code),
            (Some(design), None) => intel::effect(design, code),
        };
        effect.map_or(Signal::Unmodelled, Signal::Effect)
    }
}
