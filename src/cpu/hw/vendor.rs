// SPDX-License-Identifier: GPL-2.0

//! What a vendor supplies: a description of each kind of core, which leads to its parts.

use super::{
    counters::Counters,
    events::Events,
    lbr::Lbr,
    precise::Precise,
    probe::{Environment, Unsupported},
    refusal::Refusal,
    registers::Registers,
    toggle::Toggle,
};

/// One vendor's PMU, on one kind of core. Its parts are driven apart, each with a state of its own.
pub(in crate::cpu) trait Vendor: Events + Sized + Send + Sync + 'static {
    type Counters: Counters<Config = Self::Config>;
    type Lbr: Lbr;
    type Precise: Precise<Self::Config>;

    /// How many kinds of core this model of CPU can have. Those of a hybrid are numbered Core, Atom
    /// and low-power Atom.
    fn kind_count(_cpu: &impl Registers, _environment: &Environment) -> usize {
        1
    }

    /// The number of this CPU's kind.
    fn kind_of(_cpu: &impl Registers, _environment: &Environment) -> usize {
        0
    }

    /// Finds out what the PMU of one kind has. On a CPU of another kind, that is presumed.
    fn probe(
        cpu: &impl Registers,
        environment: &Environment,
        kind: usize,
    ) -> Result<Self, Unsupported>;

    /// Whether this CPU is of the kind, and has all that was found or presumed.
    fn fits(&self, _cpu: &impl Registers) -> bool {
        true
    }

    /// Whether the CPU says that it is a hybrid. A model of several kinds is also sold with one.
    fn is_hybrid(&self) -> bool {
        false
    }

    /// Whether the driver's table has this model of CPU.
    fn is_listed(&self) -> bool;

    /// The name of the kind of core.
    fn name(&self) -> &'static str;

    fn toggles(&self) -> impl Iterator<Item = &Toggle> {
        core::iter::empty()
    }

    fn counters(&self) -> &Self::Counters;

    /// The branch records, if this CPU has any.
    fn lbr(&self) -> Option<&Self::Lbr>;

    /// What takes precise samples, or why nothing does.
    fn precise(&self) -> Result<&Self::Precise, Refusal>;
}

/// What a vendor remembers of each CPU's counters.
pub(in crate::cpu) type CounterState<V> = <<V as Vendor>::Counters as Counters>::State;

/// The same of its buffer of records.
pub(in crate::cpu) type PreciseState<V> =
    <<V as Vendor>::Precise as Precise<<V as Events>::Config>>::State;

/// What a precise event wants of its records.
pub(in crate::cpu) type Wanted<V> =
    <<V as Vendor>::Precise as Precise<<V as Events>::Config>>::Wanted;
