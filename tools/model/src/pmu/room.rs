// SPDX-License-Identifier: GPL-2.0

//! How long a CPU can run before the model must look at its PMU.

use super::{ibs::Ibs, Pmu, WRAP};
use crate::activity::{Mode, Signal};
use crate::effect::Effect;

impl Pmu {
    /// What a signal takes from the simulation, if there is one.
    pub(super) fn effect_of(&self, signal: Signal) -> Option<Effect> {
        signal.effect().filter(|_| !self.is_synthetic)
    }

    /// The counters that run in `mode`.
    fn running(&self, mode: Mode) -> impl Iterator<Item = (usize, Signal)> + '_ {
        self.globally_enabled().filter_map(move |bit| {
            let wiring = self.wiring(bit).filter(|own| own.modes[mode as usize])?;
            Some((bit, wiring.signal))
        })
    }

    /// How many instructions can run in `mode` before a counter may wrap, or one may be sampled.
    pub fn headroom(&self, mode: Mode) -> u64 {
        if self.is_sampling(mode) {
            return 0;
        }
        let of_counter = |(bit, signal): (usize, Signal)| {
            let left = WRAP - self.values[bit];
            let otherwise = || left.div_ceil(signal.max_rate(self.clock));
            self.effect_of(signal)
                .map_or_else(otherwise, |own| own.room(left)[0])
        };
        self.running(mode)
            .map(of_counter)
            .chain(self.ibs.as_ref().map(|ibs| ibs.headroom(self.is_synthetic)))
            .chain(self.trace.as_ref().map(|trace| trace.headroom(mode)))
            .min()
            .unwrap_or(u64::MAX)
    }

    /// The same in the cycles that misses cost.
    pub fn patience(&self, mode: Mode) -> u64 {
        let armed = self.pebs.as_ref().map_or(0, |pebs| pebs.armed);
        let of_counter = |(bit, signal): (usize, Signal)| {
            let left = if (armed >> bit) & 1 == 0 {
                WRAP - self.values[bit]
            } else {
                0
            };
            Some(self.effect_of(signal)?.room(left)[1])
        };
        self.running(mode)
            .filter_map(of_counter)
            .chain(self.ibs.as_ref().map(Ibs::patience))
            .min()
            .unwrap_or(u64::MAX)
    }

    pub fn needs_simulation(&self) -> bool {
        let needs_it =
            |(_, signal): (usize, Signal)| signal.effect().is_some_and(Effect::needs_simulation);
        !self.is_synthetic
            && (self.is_recording()
                || Mode::ALL
                    .iter()
                    .any(|&mode| self.running(mode).any(needs_it)))
    }
}
