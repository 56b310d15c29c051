// SPDX-License-Identifier: GPL-2.0

//! Intel's precise event-based sampling: which instruction is sampled, and where its record goes.
//!
//! An overflow arms its counter. The first instruction from then on that could cause the event is
//! sampled, and its record is written before the next one runs. Whether an instruction misses is known
//! only afterwards, so a miss that makes a counter overflow is sampled itself.

use super::bits;
use super::record::{Groups, Record};
use crate::machine::PmuSpec;
use crate::stream::{Core, Pointer};
use crate::Fault;
use rpmu_control::Spoil;

/// In the global status register: the buffer has reached its threshold.
pub(super) const THRESHOLD: u64 = 1 << 62;
pub(super) const ARCHITECTURAL_THRESHOLD: u64 = 1 << 54;

/// Quadwords of the debug store area.
const INDEX: u64 = 5;
const MAXIMUM: u64 = 6;
const INTERRUPT_AT: u64 = 7;
const FIRST_RESET: u64 = 8;

/// In the architectural index register, whose two offsets are in units of 16 bytes.
const OFFSET: u64 = 0x7f_ffff;
const FULL: u64 = 1 << 31;
const INTERRUPTS: u64 = 1 << 32;
/// In an architectural counter's configuration.
const ENABLED: u64 = 1 << 63;
const RELOAD: u64 = 0xffff_ffff;
/// Its value may be in others' records.
const IN_SNAPSHOTS: u64 = 1 << 35;
/// What that can ask for, which CPUID tells: counters, branches, XMM and general registers, and memory.
pub(crate) const ARCHITECTURAL_GROUPS: u64 = (0xf << 35) | (3 << 40) | (1 << 49) | (3 << 61);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Register {
    MiscEnable,
    Area,
    Enable,
    DataConfig,
    Base,
    Index,
    /// By the counter's status bit.
    CounterConfig(usize),
}

/// An instruction that is being sampled.
#[derive(Clone, Copy)]
pub(super) struct Sampled {
    pub counters: u64,
    pub address: u64,
    pub data_address: u64,
    /// Whether that is written.
    pub is_store: bool,
}

pub(crate) struct Pebs {
    format: u8,
    is_adaptive: bool,
    /// The counters' status bits.
    counters: u64,
    area: u64,
    enabled: u64,
    data_config: u64,
    base: u64,
    index: u64,
    configs: [u64; 64],
    pub(super) armed: u64,
    pub(super) sampled: Option<Sampled>,
    /// What a test wants wrong with the next record.
    pub spoil: Option<Spoil>,
}

/// What has come of writing a record.
pub(super) enum Written {
    BelowThreshold,
    /// With this status bit.
    AtThreshold(u64),
    NoRoom,
}

impl Pebs {
    pub fn new(spec: &PmuSpec) -> Option<Self> {
        (spec.pebs_format != 0).then(|| Self {
            format: spec.pebs_format,
            is_adaptive: spec.has_adaptive_records(),
            counters: match spec.general() {
                general if spec.has_fixed_records() => u64::from(general) & 0xf,
                general if spec.basic_pebs => general.into(),
                _ => spec.counter_bits(),
            },
            area: 0,
            enabled: 0,
            data_config: 0,
            base: 0,
            index: 0,
            configs: [0; 64],
            armed: 0,
            sampled: None,
            spoil: None,
        })
    }

    pub fn is_architectural(&self) -> bool {
        self.format == PmuSpec::ARCHITECTURAL_PEBS
    }

    pub fn register(&self, msr: u32) -> Option<Register> {
        Some(match (self.is_architectural(), msr) {
            (_, 0x1a0) => Register::MiscEnable,
            (false, 0x3f1) => Register::Enable,
            (false, 0x3f2) if self.is_adaptive => Register::DataConfig,
            (false, 0x600) => Register::Area,
            (true, 0x3f4) => Register::Base,
            (true, 0x3f5) => Register::Index,
            (true, 0x1900..=0x19bf) if msr % 4 == 3 => {
                let bit = (msr as usize - 0x1900) / 4;
                ((self.counters >> bit) & 1 != 0).then_some(Register::CounterConfig(bit))?
            }
            _ => return None,
        })
    }

    pub fn read(&self, register: Register) -> u64 {
        match register {
            // Fast strings, and no branch trace store.
            Register::MiscEnable => 1 | (1 << 11),
            Register::Area => self.area,
            Register::Enable => self.enabled,
            Register::DataConfig => self.data_config,
            Register::Base => self.base,
            Register::Index => self.index,
            Register::CounterConfig(bit) => self.configs[bit],
        }
    }

    pub fn write(&mut self, register: Register, value: u64) -> Result<(), Fault> {
        let within = |bits: u64| (value & !bits == 0).then_some(value).ok_or(Fault);
        match register {
            Register::MiscEnable => {}
            Register::Area => self.area = value,
            Register::Enable if self.format < 4 => {
                self.enabled = within(self.counters | (self.counters << 32))?;
            }
            Register::Enable => self.enabled = within(self.counters)?,
            Register::DataConfig if self.format >= 6 => {
                self.data_config = within(0x00ff_ffff_ff00_003f)?;
            }
            Register::DataConfig => self.data_config = within(0xff00_000f)?,
            Register::Base => self.base = within(0x000f_ffff_ffff_f00f)?,
            Register::Index => self.index = value,
            Register::CounterConfig(bit) => {
                self.configs[bit] = within(ENABLED | ARCHITECTURAL_GROUPS | RELOAD)?;
                self.enabled = (self.enabled & !(1 << bit)) | ((value >> 63) << bit);
            }
        }
        self.armed &= self.enabled;
        Ok(())
    }

    /// The counters whose overflow writes a record.
    pub fn enabled(&self) -> u64 {
        self.enabled & self.counters
    }

    /// Whether a general counter has the second enable bit, before Ice Lake.
    pub(super) fn times_loads(&self, bit: usize) -> bool {
        bit < 32 && (self.enabled >> (32 + bit)) & 1 != 0
    }

    /// What an architectural counter's configuration has it loaded with.
    pub(super) fn reload_of(&self, bit: usize) -> Option<u64> {
        self.is_architectural()
            .then_some(self.configs[bit] as i32 as u64)
    }

    /// What a record of these counters has beside its basic group. `adaptive` are the counters
    /// whose select asks for more.
    pub(super) fn groups(&self, counters: u64, adaptive: u64) -> Groups {
        match self.is_architectural() {
            true => Groups::Architectural {
                config: bits(counters).fold(0, |all, bit| all | self.configs[bit]),
                snapped: bits(self.counters)
                    .filter(|&bit| self.configs[bit] & IN_SNAPSHOTS != 0)
                    .map(|bit| 1 << bit)
                    .sum(),
            },
            false if self.format < 4 => Groups::Fixed(self.format),
            false if counters & adaptive == 0 => Groups::Adaptive(0),
            false => Groups::Adaptive(self.data_config),
        }
    }

    /// What a counter is loaded with after its record.
    pub(super) fn reset_value(&self, core: &impl Core, bit: usize) -> Option<u64> {
        if self.is_architectural() {
            return self.reload_of(bit);
        }
        let slot = match bit.checked_sub(32) {
            Some(fixed) if self.format == 4 => 8 + fixed,
            _ => bit,
        };
        core.read(self.area + 8 * (FIRST_RESET + slot as u64))
    }

    /// `None` if the memory is not mapped.
    pub(super) fn store(&mut self, core: &impl Core, record: Record) -> Option<Written> {
        let (words, length) = record.spoiled(self.spoil.take());
        let size = 8 * words.len() as u64;
        if self.is_architectural() {
            let start = ((self.index >> 4) & OFFSET) << 4;
            if start + size > 4096 << (self.base & 0xf) {
                self.index |= FULL;
                return Some(Written::NoRoom);
            }
            core.write(Pointer::Physical((self.base & !0xfff) + start), &words)?;
            let end = ((start + length) >> 4) & OFFSET;
            self.index = (self.index & !(OFFSET << 4)) | (end << 4);
            let is_due = self.index & INTERRUPTS != 0 && end >= (self.index >> 36) & OFFSET;
            return Some(match is_due {
                true => Written::AtThreshold(ARCHITECTURAL_THRESHOLD),
                false => Written::BelowThreshold,
            });
        }
        let field = |number: u64| core.read(self.area.wrapping_add(8 * number));
        let start = field(INDEX)?;
        if start.checked_add(size)? > field(MAXIMUM)? {
            return Some(Written::NoRoom);
        }
        core.write(Pointer::Linear(start), &words)?;
        let end = start.wrapping_add(length);
        core.write(Pointer::Linear(self.area + 8 * INDEX), &[end])?;
        Some(match start + size >= field(INTERRUPT_AT)? {
            true => Written::AtThreshold(THRESHOLD),
            false => Written::BelowThreshold,
        })
    }
}
