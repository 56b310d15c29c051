// SPDX-License-Identifier: GPL-2.0

//! The reservation of the general counters, by which drivers keep off each other's.

use super::hw::GeneralRegisters;
use crate::sys::{msr::Reservation, perf::BuiltIn};
use kernel::prelude::*;

/// Filled in place, since to move it would be a tenth of what rpmu adds to an event's life.
#[derive(Default)]
pub(super) struct Reserved {
    is_held: bool,
    /// No CPU has more general counters.
    each: [Option<Reservation>; 16],
}

impl Reserved {
    /// Reserves all of the `registers` and runs `then`, or else leaves none reserved.
    pub(super) fn acquire(
        &mut self,
        registers: impl Iterator<Item = GeneralRegisters>,
        then: impl FnOnce() -> Result,
    ) -> Result {
        self.is_held = true;
        let mut places = self.each.iter_mut().zip(registers);
        places
            .try_for_each(|(place, GeneralRegisters { counter, select })| {
                Reservation::new(counter, select).map(|own| *place = Some(own))
            })
            .and_then(|()| then())
            .inspect_err(|_| self.release())
    }

    pub(super) fn is_held(&self) -> bool {
        self.is_held
    }

    pub(super) fn release(&mut self) {
        self.is_held = false;
        self.each.iter_mut().map_while(Option::take).for_each(drop);
    }
}

/// Says who has the counters, after [`Reserved::acquire`] has failed.
pub(super) fn print_holders(built_in: Option<BuiltIn>) {
    const CURE: &str = "after rpmu take-over, all can share them";
    match built_in
        .map(|own| own.holders())
        .filter(|own| !own.is_empty())
    {
        Some(holders) => pr_notice!("the counters are in use by {}; {}\n", holders, CURE),
        None => pr_notice!("the counters are in use by BTS or another driver\n"),
    }
}
