// SPDX-License-Identifier: GPL-2.0

//! How the counters, the branch records and PEBS work together.

use super::pebs::{Sampled, Written};
use super::record::{Contents, Record};
use super::{bits, data_source, design::Design, lbr, Pmu, FIXED_SHIFT, WRAP};
use crate::activity::{Activity, Mode};
use crate::effect::Effect;
use crate::stream::{Branch, BranchKind, Core, Incident, Instruction};

/// In a select, and in a fixed counter's four bits: its records have all the configured groups.
pub(super) const ADAPTIVE: u64 = 1 << 34;
pub(super) const FIXED_ADAPTIVE: u64 = 1 << 32;

/// In a select: each branch record counts its events since the last, up to three.
pub(super) const BETWEEN_BRANCHES: u64 = 1 << 35;

impl Pmu {
    /// Whether anything is on that must see single instructions or branches.
    pub fn is_recording(&self) -> bool {
        self.lbr.as_ref().is_some_and(|lbr| lbr.is_on())
            || self.pebs.as_ref().is_some_and(|pebs| pebs.enabled() != 0)
            || self.ibs.as_ref().is_some_and(|ibs| ibs.is_on())
    }

    /// Whether branches that stay in `mode` are being recorded.
    pub fn follows_branches(&self, mode: Mode) -> bool {
        let lbr = self.lbr.as_ref().filter(|_| self.status & lbr::FROZEN == 0);
        lbr.is_some_and(|lbr| lbr.is_on() && lbr.follows(mode))
    }

    pub(super) fn counts_between_branches(&self, bit: usize) -> bool {
        bit < self.since_branch.len()
            && self.selects[bit] & BETWEEN_BRANCHES != 0
            && self.is_intel()
    }

    /// What a counter will add for the `uncounted` activity, on top of the `totals`. Both are by mode.
    fn still_to_count(&self, bit: usize, totals: &[Activity; 2], uncounted: &[Activity; 2]) -> i64 {
        let Some(wiring) = self
            .wiring(bit)
            .filter(|_| (self.global_control >> bit) & 1 != 0)
        else {
            return 0;
        };
        let events = |mode: usize| {
            let mut after = totals[mode];
            after += uncounted[mode];
            wiring.signal.total(&after, self.clock) - wiring.signal.total(&totals[mode], self.clock)
        };
        (0..2)
            .filter(|&mode| wiring.modes[mode])
            .map(events)
            .sum::<u64>() as i64
    }

    pub fn record_branch(
        &mut self,
        branch: &Branch,
        totals: &[Activity; 2],
        uncounted: &[Activity; 2],
    ) {
        let cycles = totals.iter().chain(uncounted).map(|own| own.cycles).sum();
        let mut branch = *branch;
        if self.is_synthetic {
            branch.is_mispredicted = branch.kind == BranchKind::IndirectJump;
        }
        let (mut counts, mut afterwards) = (0, [0; 4]);
        for bit in (0..afterwards.len()).filter(|&bit| self.counts_between_branches(bit)) {
            afterwards[bit] = -self.still_to_count(bit, totals, uncounted);
            counts |= (self.since_branch[bit] - afterwards[bit]).clamp(0, 3) << (2 * bit);
        }
        let lbr = self.lbr.as_mut().filter(|_| self.status & lbr::FROZEN == 0);
        if lbr.is_some_and(|lbr| lbr.record(&branch, cycles, counts as u64)) {
            self.since_branch = afterwards;
        }
    }

    /// A counter has overflowed. Before Ice Lake only the events of retirement can be sampled, and load
    /// latency only with a second enable bit. Any other then neither writes a record nor interrupts.
    pub(super) fn arm(&mut self, bit: usize) {
        let (code, is_limited) = (self.code(bit) as u16, self.spec.has_fixed_records());
        let Some(pebs) = &mut self.pebs else { return };
        let is_sampled = match code {
            0x01cd => pebs.times_loads(bit),
            _ => matches!(code as u8, 0xc0..=0xd4),
        };
        if is_sampled || !is_limited {
            pebs.armed |= pebs.enabled() & (1 << bit);
        }
    }

    /// The counters' interrupt reaches the APIC.
    pub fn freeze_branches(&mut self) {
        self.status |= self.lbr.as_mut().map_or(0, |lbr| lbr.freeze());
    }

    pub fn debug_exception(&mut self) {
        self.lbr.iter_mut().for_each(lbr::Lbr::debug_exception);
    }

    /// The armed counters that are counting in `mode`.
    fn armed_in(&self, mode: Mode) -> impl Iterator<Item = usize> + '_ {
        let armed = self.pebs.as_ref().map_or(0, |pebs| pebs.armed);
        self.globally_enabled()
            .filter(move |bit| (armed >> bit) & 1 != 0)
            .filter(move |&bit| self.wiring(bit).is_some_and(|own| own.modes[mode as usize]))
    }

    pub fn owes_record(&self) -> bool {
        self.pebs
            .as_ref()
            .is_some_and(|pebs| pebs.sampled.is_some())
            || self.ibs.as_ref().is_some_and(|ibs| ibs.is_tagged())
    }

    fn effect_on(&self, bit: usize) -> Option<Effect> {
        self.effect_of(self.wiring(bit)?.signal)
    }

    /// The armed counters that an instruction in `mode` can count on even if it does not miss.
    fn armed_for_any(&self, mode: Mode) -> impl Iterator<Item = usize> + '_ {
        self.armed_in(mode)
            .filter(|&bit| !self.effect_on(bit).is_some_and(Effect::is_rare))
    }

    /// Whether PEBS must see the next instruction in `mode`.
    pub(super) fn is_sampling(&self, mode: Mode) -> bool {
        self.pebs.as_ref().is_some_and(|pebs| {
            pebs.sampled.is_some() || (pebs.armed != 0 && self.armed_for_any(mode).next().is_some())
        })
    }

    /// For an event of memory accesses, whether they are stores.
    fn counts_stores(&self, bit: usize) -> Option<bool> {
        match self.code(bit) as u16 {
            0x02cd | 0x06d0 | 0x12d0 | 0x22d0 | 0x42d0 | 0x82d0 => Some(true),
            0x01cd => Some(false),
            code => matches!(code as u8, 0xd0..=0xd4).then_some(false),
        }
    }

    /// Samples an instruction for the armed counters whose event it can cause.
    pub fn begin_record(&mut self, instruction: &Instruction, core: &impl Core) {
        const BRANCHES: u8 = 0xc4;
        let can_cause = |&bit: &usize| match self.counts_stores(bit) {
            None => instruction.branches || self.code(bit) as u8 != BRANCHES,
            Some(true) => instruction.stores,
            Some(false) => instruction.loads,
        };
        let own = Vec::from_iter(self.armed_for_any(instruction.mode()).filter(can_cause));
        let address = instruction.address;
        self.sample(&own, address, |is_store| {
            core.data_address(address, is_store)
        });
    }

    /// Samples the instruction that has just run, for the armed counters that its miss counts on.
    pub fn blame(&mut self, incident: &Incident) {
        let is_counted = |&bit: &usize| {
            self.effect_on(bit)
                .is_some_and(|own| own.is_caused_by(&incident.outcomes))
        };
        let own = Vec::from_iter(self.armed_in(Mode::at(incident.address)).filter(is_counted));
        self.sample(&own, incident.address, |_| Some(incident.access?.linear));
        self.ibs.iter_mut().for_each(|ibs| ibs.blame(incident));
    }

    /// `data` gives the address that the instruction stores to, or else loads from.
    fn sample(&mut self, counters: &[usize], address: u64, data: impl FnOnce(bool) -> Option<u64>) {
        let is_store = counters.iter().find_map(|&bit| self.counts_stores(bit));
        if let Some(pebs) = self.pebs.as_mut().filter(|_| !counters.is_empty()) {
            let counters: u64 = counters.iter().map(|bit| 1 << bit).sum();
            pebs.armed &= !counters;
            pebs.sampled = Some(Sampled {
                counters,
                address,
                data_address: is_store.and_then(data).unwrap_or(0),
                is_store: is_store == Some(true),
            });
        }
    }

    /// The cycles that a sampled access has taken, and the bits that tell where its data was.
    fn latency_and_source(&self, sampled: Sampled, core: &impl Core) -> (u64, u64) {
        let counter = bits(sampled.counters).find(|&bit| self.counts_stores(bit).is_some());
        let Some((design, bit)) = self.design.zip(counter).filter(|_| !self.is_synthetic) else {
            return data_source::synthetic(sampled.data_address);
        };
        let source = core.last_source(sampled.is_store);
        (
            source.latency(),
            data_source::of_pebs(design, self.code(bit) as u16, sampled.is_store, source),
        )
    }

    fn adaptive_counters(&self) -> u64 {
        let is_adaptive = |&bit: &usize| match bit.checked_sub(FIXED_SHIFT) {
            Some(n) => self.fixed_control & (FIXED_ADAPTIVE << (4 * n)) != 0,
            None => self.selects[bit] & ADAPTIVE != 0,
        };
        let adaptive = bits(self.counter_bits()).filter(is_adaptive);
        adaptive.map(|bit| 1 << bit).sum()
    }

    fn contents(&self, sampled: Sampled, registers: Vec<u64>, core: &impl Core) -> Contents {
        let (latency, source) = self.latency_and_source(sampled, core);
        // From Golden Cove and Gracemont on, the instruction's own latency is there too.
        let latency = match self.design {
            Some(Design::Haswell | Design::Skylake | Design::SunnyCove | Design::Tremont) => {
                latency
            }
            _ => (latency << 32) | (latency + 5),
        };
        Contents {
            address: sampled.address,
            counters: sampled.counters,
            status: self.status,
            tsc: core.tsc(),
            retire_latency: if self.has_retire_latency() { 7 } else { 0 },
            memory: match sampled.data_address {
                0 => [0; 3],
                address => [address, source, latency],
            },
            registers,
            xmm: core.xmm(),
            branches: self.lbr.iter().flat_map(|lbr| lbr.newest_first()).collect(),
            values: (self.values, self.metrics.read()),
        }
    }

    pub(super) fn has_retire_latency(&self) -> bool {
        use Design::*;
        self.pebs.is_some()
            && matches!(
                self.design,
                Some(RedwoodCove | LionCove | PantherCove | Crestmont | Skymont | ArcticWolf)
            )
    }

    /// Writes the record of the instruction before the one at `next`, if that was sampled. Returns
    /// whether the buffer interrupts, or `None` if it is not mapped.
    ///
    /// What a counter has counted since its overflow is lost.
    pub fn finish_record(&mut self, next: u64, core: &impl Core) -> Option<bool> {
        let Some(pebs) = self.pebs.as_mut() else {
            return Some(false);
        };
        let enabled = pebs.enabled();
        let Some(sampled) = pebs
            .sampled
            .take()
            .filter(|own| own.counters & enabled != 0)
        else {
            return Some(false);
        };
        let mut registers = core.registers().to_vec();
        registers.insert(1, next);
        let groups = self
            .pebs
            .as_ref()?
            .groups(sampled.counters, self.adaptive_counters());
        let record = Record::new(groups, &self.contents(sampled, registers, core));
        let pebs = self.pebs.as_mut()?;
        let status = match pebs.store(core, record)? {
            Written::NoRoom => return Some(false),
            Written::BelowThreshold => 0,
            Written::AtThreshold(bit) => bit,
        };
        for bit in bits(sampled.counters) {
            let reset = self.pebs.as_ref()?.reset_value(core, bit)? % WRAP;
            let lost = std::mem::replace(&mut self.values[bit], reset);
            // A period that a driver has loaded meanwhile is its own mistake.
            if lost < WRAP / 2 {
                *self.forgotten.entry(self.event_of(bit)).or_default() += lost;
            }
        }
        self.status = (self.status & !sampled.counters) | status;
        Some(status != 0)
    }
}
