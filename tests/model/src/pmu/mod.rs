// SPDX-License-Identifier: GPL-2.0

//! The core PMU of one CPU: what AMD's and Intel's have in common.

mod amd;
mod intel;
#[cfg(test)]
mod tests;

use crate::activity::{Activity, Clock, Mode, Signal};
use crate::machine::{Machine, PmuSpec, Vendor};
use crate::Fault;
use std::collections::BTreeMap;

/// Counters have 48 bits.
const WRAP: u64 = 1 << 48;

/// Where the fixed counters start in the global registers.
const FIXED_SHIFT: usize = 32;

/// Bits of an event select register that both vendors have.
mod select {
    pub const USER: u64 = 1 << 16;
    pub const KERNEL: u64 = 1 << 17;
    pub const INTERRUPT: u64 = 1 << 20;
    pub const ENABLE: u64 = 1 << 22;
    /// Event, unit mask, edge, invert and count mask.
    pub const EVENT: u64 = 0xff84_ffff;
}

/// A register of the PMU, whatever its address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Register {
    Select(usize),
    Counter(usize),
    /// Writes keep 32 bits and extend their sign.
    NarrowCounter(usize),
    FixedCounter(usize),
    FixedControl,
    GlobalControl,
    Status,
    StatusClear,
    StatusSet,
    Capabilities,
    ForceAbort,
    /// In the PMU's address range, but not on this part.
    Absent,
}

/// What a running counter is doing.
struct Wiring {
    signal: Signal,
    /// By [`Mode`].
    modes: [bool; 2],
    interrupts: bool,
}

impl Wiring {
    fn from_select(select: u64, signal: Signal) -> Option<Self> {
        (select & select::ENABLE != 0).then_some(Self {
            signal,
            modes: [select & select::USER != 0, select & select::KERNEL != 0],
            interrupts: select & select::INTERRUPT != 0,
        })
    }
}

/// What happened during [`Pmu::advance`].
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Outcome {
    pub overflows: u32,
    pub interrupts: u32,
    pub violations: Vec<String>,
}

pub(crate) struct Pmu {
    vendor: Vendor,
    clock: Clock,
    pub spec: PmuSpec,
    /// Counter values, by bit in the global registers.
    values: [u64; 64],
    selects: [u64; FIXED_SHIFT],
    fixed_control: u64,
    global_control: u64,
    force_abort: u64,
    /// Counters that software has written and that have not counted since.
    loaded: u64,
    pub status: u64,
    /// Status bits that ignore their acknowledgement.
    pub stuck: u64,
    /// All that has been counted, by event code.
    pub counted: BTreeMap<u64, u64>,
}

impl Pmu {
    /// The PMU at power-on.
    pub fn new(machine: &Machine) -> Option<Self> {
        let spec = machine.pmu.clone()?;
        Some(Self {
            vendor: machine.cpu.vendor,
            clock: machine.clock(),
            values: [0; 64],
            selects: [0; FIXED_SHIFT],
            fixed_control: 0,
            // So that software which knows nothing of this register can count.
            global_control: (1 << spec.counters) - 1,
            force_abort: 0,
            loaded: 0,
            status: spec.status_at_reset,
            stuck: 0,
            counted: BTreeMap::new(),
            spec,
        })
    }

    pub fn has_status(&self) -> bool {
        self.spec.version >= 2
    }

    /// Whether delivering an interrupt masks the local APIC's entry for it.
    pub fn masks_lvtpc(&self) -> bool {
        self.vendor == Vendor::Intel
    }

    fn counter_bits(&self) -> u64 {
        ((1 << self.spec.counters) - 1) | (((1 << self.spec.fixed_counters) - 1) << FIXED_SHIFT)
    }

    pub fn register(&self, msr: u32) -> Option<Register> {
        let register = match self.vendor {
            Vendor::Amd => amd::register(&self.spec, msr),
            Vendor::Intel => intel::register(&self.spec, msr),
        }?;
        Some(match register {
            Register::Select(n) | Register::Counter(n) | Register::NarrowCounter(n)
                if n >= self.spec.counters =>
            {
                Register::Absent
            }
            Register::FixedCounter(n) if n >= self.spec.fixed_counters => Register::Absent,
            register => register,
        })
    }

    pub fn read(&self, register: Register) -> Result<u64, Fault> {
        Ok(match register {
            Register::Select(n) => self.selects[n],
            Register::Counter(n) | Register::NarrowCounter(n) => self.values[n],
            Register::FixedCounter(n) => self.values[FIXED_SHIFT + n],
            Register::FixedControl => self.fixed_control,
            Register::GlobalControl => self.global_control,
            Register::Status => self.status,
            Register::StatusClear | Register::StatusSet if self.vendor == Vendor::Intel => 0,
            Register::Capabilities => intel::capabilities(&self.spec),
            Register::ForceAbort => self.force_abort,
            Register::StatusClear | Register::StatusSet | Register::Absent => return Err(Fault),
        })
    }

    pub fn write(&mut self, register: Register, value: u64) -> Result<(), Fault> {
        let writable = match self.vendor {
            Vendor::Amd => amd::writable(self, register),
            Vendor::Intel => intel::writable(self, register),
        };
        if value & !writable.ok_or(Fault)? != 0 {
            return Err(Fault);
        }
        match register {
            Register::Select(n) => self.selects[n] = value,
            Register::Counter(n) => self.load(n, value),
            Register::NarrowCounter(n) => self.load(n, value as i32 as u64),
            Register::FixedCounter(n) => self.load(FIXED_SHIFT + n, value),
            Register::FixedControl => self.fixed_control = value,
            Register::GlobalControl => self.global_control = value,
            Register::StatusClear => self.status &= !value | self.stuck,
            Register::StatusSet => self.status |= value & self.counter_bits(),
            Register::ForceAbort => self.force_abort = value,
            Register::Status | Register::Capabilities | Register::Absent => return Err(Fault),
        }
        Ok(())
    }

    fn load(&mut self, bit: usize, value: u64) {
        self.values[bit] = value % WRAP;
        self.loaded |= 1 << bit;
    }

    pub fn rdpmc(&self, index: u32) -> Result<u64, Fault> {
        let (kind, n) = (index >> 16, index as usize & 0xffff);
        match kind {
            0 if n < self.spec.counters => {
                Ok(self.values[n] | self.upper_half(n).map_or(0, |odd| self.values[odd] << 48))
            }
            0x4000 if n < self.spec.fixed_counters => Ok(self.values[FIXED_SHIFT + n]),
            _ => Err(Fault),
        }
    }

    /// The counter that extends counter `bit` by 16 bits, if there is one.
    fn upper_half(&self, bit: usize) -> Option<usize> {
        (self.vendor == Vendor::Amd && amd::is_merged(self, bit)).then_some(bit + 1)
    }

    fn wiring(&self, bit: usize) -> Option<Wiring> {
        match self.vendor {
            Vendor::Amd => amd::wiring(self, bit),
            Vendor::Intel => intel::wiring(self, bit),
        }
    }

    /// A fixed counter has the code with which a general one would count the same.
    fn code(&self, bit: usize) -> u64 {
        match bit.checked_sub(FIXED_SHIFT) {
            Some(n) => [0xc0, 0x3c, 0x013c, 0x01a4][n],
            None => self.selects[bit] & select::EVENT,
        }
    }

    /// How many plain user-mode instructions make the first counter overflow. One that is further
    /// off than any period is only counting, and is left out.
    pub fn nearest_overflow(&self) -> Option<u64> {
        const LONGEST_PERIOD: u64 = 1 << 41;
        let distance = |bit| {
            let wiring = self
                .wiring(bit)
                .filter(|wiring| wiring.modes[Mode::User as usize])?;
            let events =
                Some(WRAP - self.values[bit]).filter(|&events| events <= LONGEST_PERIOD)?;
            wiring.signal.instructions_for(events)
        };
        self.globally_enabled()
            .filter_map(distance)
            .min()
            .filter(|&instructions| instructions <= LONGEST_PERIOD)
    }

    /// The counters that the global control register lets run.
    fn globally_enabled(&self) -> impl Iterator<Item = usize> {
        let frozen = self.vendor == Vendor::Intel && self.status & intel::CTR_FRZ != 0;
        let mut bits = if frozen {
            0
        } else {
            self.global_control & self.counter_bits()
        };
        std::iter::from_fn(move || {
            let bit = bits.trailing_zeros() as usize;
            bits &= bits.checked_sub(1)?;
            Some(bit)
        })
    }

    /// Counts what happened in `mode` between the totals `before` and `after`.
    pub fn advance(&mut self, mode: Mode, before: &Activity, after: &Activity) -> Outcome {
        let mut outcome = Outcome::default();
        for bit in self.globally_enabled() {
            let Some(wiring) = self
                .wiring(bit)
                .filter(|wiring| wiring.modes[mode as usize])
            else {
                continue;
            };
            if self.vendor == Vendor::Intel && self.loaded & (1 << bit) != 0 {
                outcome.violations.extend(intel::erratum(self, bit));
            }
            self.loaded &= !(1 << bit);

            let total = |activity| wiring.signal.total(activity, self.clock);
            let events = total(after).wrapping_sub(total(before)) % WRAP;
            let counted = self.counted.entry(self.code(bit)).or_default();
            *counted = counted.wrapping_add(events);
            let sum = self.values[bit] + events;
            self.values[bit] = sum % WRAP;
            if sum < WRAP {
                continue;
            }
            if let Some(odd) = self.upper_half(bit) {
                self.values[odd] = (self.values[odd] + 1) & 0xffff;
                if self.values[odd] != 0 {
                    continue;
                }
            }
            if self.has_status() {
                self.status |= 1 << bit;
            }
            outcome.overflows += 1;
            outcome.interrupts += u32::from(wiring.interrupts);
        }
        outcome
    }

    /// How many instructions can run in `mode` before a counter may wrap.
    pub fn headroom(&self, mode: Mode) -> u64 {
        self.globally_enabled()
            .filter_map(|bit| Some((bit, self.wiring(bit)?)))
            .filter(|(_, wiring)| wiring.modes[mode as usize])
            .map(|(bit, wiring)| {
                (WRAP - self.values[bit]).div_ceil(wiring.signal.max_rate(self.clock))
            })
            .min()
            .unwrap_or(u64::MAX)
    }
}
