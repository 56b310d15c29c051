// SPDX-License-Identifier: GPL-2.0

//! AMD's instruction-based sampling of operations. Fetch sampling has its registers, and never
//! samples.

use crate::activity::Activity;
use crate::stream::{latency_and_source, Core, Instruction};

const FIRST_MSR: u32 = 0xc001_1030;

/// Registers, from that one on.
const CONTROL: usize = 3;
const RIP: usize = 4;
const DATA3: usize = 7;
const LINEAR: usize = 8;
const PHYSICAL: usize = 9;
const LVT_OFFSET: usize = 10;

const ENABLED: u64 = 1 << 17;
const VALID: u64 = 1 << 18;
const COUNTS_OPERATIONS: u64 = 1 << 19;
const COUNT: u64 = 0x7ff_ffff;

/// What CPUID says it can do: all that Zen 1 to 3 can.
pub(crate) const CAPABILITIES: u32 = 0x3ff;

#[derive(Default)]
pub(crate) struct Ibs([u64; 13]);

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
            _ => self.0[register],
        }
    }

    pub fn write(&mut self, register: usize, value: u64) {
        self.0[register] = value;
    }

    pub fn is_on(&self) -> bool {
        self.0[CONTROL] & ENABLED != 0
    }

    /// How much there is to count before the next sample. `None` unless it is counting.
    fn left(&self) -> Option<u64> {
        let control = self.0[CONTROL];
        let period = ((control & 0xffff) << 4) | (control & (0x7f << 20));
        (control & (ENABLED | VALID) == ENABLED && period != 0)
            .then(|| period.saturating_sub((control >> 32) & COUNT))
    }

    /// Each instruction is one operation.
    pub fn advance(&mut self, activity: &Activity) {
        let events = match self.0[CONTROL] & COUNTS_OPERATIONS {
            0 => activity.cycles(),
            _ => activity.instructions,
        };
        self.0[CONTROL] += self.left().map_or(0, |left| left.min(events)) << 32;
    }

    /// How many instructions can run before one may be sampled.
    pub fn headroom(&self) -> u64 {
        self.left().map_or(u64::MAX, |left| left.div_ceil(4))
    }

    /// Samples an instruction that has been counted, if it is due. Returns whether it has.
    pub fn step(&mut self, instruction: &Instruction, core: &impl Core) -> bool {
        if self.left() != Some(0) {
            return false;
        }
        let Instruction { loads, stores, .. } = *instruction;
        let data = (loads || stores)
            .then(|| core.data_address(instruction.address, !loads))
            .flatten();
        let physical = data.and_then(|linear| core.translate(linear));
        self.0[CONTROL] = (self.0[CONTROL] & !(COUNT << 32)) | VALID;
        self.0[RIP] = instruction.address;
        (self.0[LINEAR], self.0[PHYSICAL]) = (data.unwrap_or(0), physical.unwrap_or(0));
        // Every access misses the first-level cache.
        self.0[DATA3] = data.map_or(0, |linear| {
            let access = if loads { 1 } else { 2 };
            let addresses = (1 << 17) | (u64::from(physical.is_some()) << 18);
            access | (1 << 7) | addresses | (latency_and_source(linear).0 << 32)
        });
        true
    }
}
