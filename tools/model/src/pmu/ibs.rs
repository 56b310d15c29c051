// SPDX-License-Identifier: GPL-2.0

//! AMD's instruction-based sampling of operations. Fetch sampling has its registers, and never
//! samples.

use super::data_source;
use crate::activity::Activity;
use crate::effect::Effect;
use crate::stream::{Core, Incident, Instruction};

const FIRST_MSR: u32 = 0xc001_1030;

/// Registers, from that one on.
const CONTROL: usize = 3;
const RIP: usize = 4;
const DATA: usize = 5;
const DATA2: usize = 6;
const DATA3: usize = 7;
const LINEAR: usize = 8;
const PHYSICAL: usize = 9;
const LVT_OFFSET: usize = 10;

const ENABLED: u64 = 1 << 17;
const VALID: u64 = 1 << 18;
const COUNTS_OPERATIONS: u64 = 1 << 19;
const COUNT: u64 = 0x7ff_ffff;

/// In the first data register.
const MISPREDICTED_BRANCH: u64 = 0b11 << 36;

/// What CPUID says it can do: all that Zen 1 to 3 can.
pub(crate) const CAPABILITIES: u32 = 0x3ff;

/// An instruction that is being sampled.
#[derive(Clone, Copy)]
struct Tagged {
    address: u64,
    /// The address of its access, and whether that is a store.
    data: Option<(u64, bool)>,
    is_mispredicted: bool,
}

#[derive(Default)]
pub(crate) struct Ibs {
    registers: [u64; 13],
    tagged: Option<Tagged>,
}

impl Ibs {
    pub fn register(msr: u32) -> Option<usize> {
        msr.checked_sub(FIRST_MSR)
            .map(|n| n as usize)
            .filter(|&n| n < 13)
    }

    pub fn read(&self, register: usize) -> u64 {
        match register {
            // Firmware has given it the APIC's first extended entry.
            LVT_OFFSET => 1 << 8,
            _ => self.registers[register],
        }
    }

    pub fn write(&mut self, register: usize, value: u64) {
        self.registers[register] = value;
    }

    pub fn is_on(&self) -> bool {
        self.registers[CONTROL] & ENABLED != 0
    }

    /// How much there is to count before the next sample. `None` unless it is counting.
    fn left(&self) -> Option<u64> {
        let control = self.registers[CONTROL];
        let period = ((control & 0xffff) << 4) | (control & (0x7f << 20));
        (control & (ENABLED | VALID) == ENABLED && period != 0)
            .then(|| period.saturating_sub((control >> 32) & COUNT))
    }

    /// Each instruction is one operation.
    pub fn advance(&mut self, activity: &Activity) {
        let events = match self.registers[CONTROL] & COUNTS_OPERATIONS {
            0 => activity.cycles,
            _ => activity.instructions,
        };
        self.registers[CONTROL] += self.left().map_or(0, |left| left.min(events)) << 32;
    }

    /// The cycles that are left, if those are what it counts.
    fn cycles_left(&self) -> Option<u64> {
        self.left()
            .filter(|_| self.registers[CONTROL] & COUNTS_OPERATIONS == 0)
    }

    /// How many instructions can run before one may be sampled.
    pub fn headroom(&self, is_synthetic: bool) -> u64 {
        match self.left() {
            None => u64::MAX,
            Some(left) => left.div_ceil(if is_synthetic { 4 } else { 1 }),
        }
    }

    /// The same in the cycles that misses cost.
    pub fn patience(&self) -> u64 {
        self.cycles_left()
            .map_or(u64::MAX, |left| Effect::cycles().room(left)[1])
    }

    /// Whether an instruction has been chosen, and waits for [`Self::finish`].
    pub fn is_tagged(&self) -> bool {
        self.tagged.is_some()
    }

    /// Chooses the instruction that has just run, if the period has ended while it stalled.
    pub fn blame(&mut self, incident: &Incident) {
        if self.cycles_left() == Some(0) {
            self.tagged = Some(Tagged {
                address: incident.address,
                data: incident.access.map(|own| (own.linear, own.is_store)),
                is_mispredicted: incident.access.is_none(),
            });
        }
    }

    /// Chooses an instruction that has been counted, if one is due. Returns whether its sample is ready,
    /// as a synthetic one is before the instruction runs.
    pub fn step(
        &mut self,
        instruction: &Instruction,
        core: &impl Core,
        is_synthetic: bool,
    ) -> bool {
        if self.left() != Some(0) {
            return false;
        }
        let Instruction {
            address,
            loads,
            stores,
            ..
        } = *instruction;
        let data = (loads || stores)
            .then(|| core.data_address(address, !loads))
            .flatten();
        let tagged = Tagged {
            address,
            data: data.map(|linear| (linear, !loads)),
            is_mispredicted: false,
        };
        if is_synthetic {
            // Every access misses the first-level cache.
            self.report(tagged, core, |linear, _| {
                (0, (1 << 7) | (data_source::synthetic(linear).0 << 32))
            });
        } else {
            self.tagged = Some(tagged);
        }
        is_synthetic
    }

    /// The chosen instruction has run, if there is one. Returns whether a sample is ready.
    pub fn finish(&mut self, core: &impl Core) -> bool {
        let tagged = self.tagged.take().filter(|_| self.left() == Some(0));
        let source = |_, is_store| data_source::of_ibs(core.last_source(is_store));
        tagged
            .map(|tagged| self.report(tagged, core, source))
            .is_some()
    }

    /// `source` gives the second and third data registers for an access.
    fn report(
        &mut self,
        tagged: Tagged,
        core: &impl Core,
        source: impl Fn(u64, bool) -> (u64, u64),
    ) {
        let registers = &mut self.registers;
        registers[CONTROL] = (registers[CONTROL] & !(COUNT << 32)) | VALID;
        registers[RIP] = tagged.address;
        registers[DATA] = u64::from(tagged.is_mispredicted) * MISPREDICTED_BRANCH;
        registers[DATA2..=PHYSICAL].fill(0);
        if let Some((linear, is_store)) = tagged.data {
            let (physical, (second, third)) = (core.translate(linear), source(linear, is_store));
            let addresses = (1 << 17) | (u64::from(physical.is_some()) << 18);
            registers[DATA2] = second;
            registers[DATA3] = third | (1 << u8::from(is_store)) | addresses;
            (registers[LINEAR], registers[PHYSICAL]) = (linear, physical.unwrap_or(0));
        }
    }
}
