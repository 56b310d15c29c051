// SPDX-License-Identifier: GPL-2.0

//! The core PMU of one CPU: what AMD's and Intel's have in common.

mod amd;
mod data_source;
mod design;
mod effects;
mod extra;
mod foreign;
pub(crate) mod ibs;
mod intel;
mod lbr;
mod metrics;
pub(crate) mod pebs;
mod precise;
mod record;
mod reload;
mod room;
#[cfg(test)]
mod tests;
mod trace;
mod tsx;

use crate::activity::{Activity, Category, Clock, Mode, Signal};
use crate::machine::{Machine, PmuSpec};
use crate::siblings::Usage;
use crate::Fault;
use design::Design;
use std::collections::BTreeMap;

/// Counters have 48 bits.
const WRAP: u64 = 1 << 48;

/// Where the fixed counters start in the global registers.
const FIXED_SHIFT: usize = 32;

/// The bit of the fixed counter for slots.
const SLOTS_COUNTER: usize = FIXED_SHIFT + 3;

/// The numbers of the bits that are set.
fn bits(mask: u64) -> impl Iterator<Item = usize> {
    (0..64).filter(move |bit| (mask >> bit) & 1 != 0)
}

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
    Metrics,
    /// By the counter's status bit, as is the next.
    ReloadCauses(usize),
    ReloadValue(usize),
    /// By its place in [`extra::ADDRESSES`].
    Extra(usize),
    Lbr(lbr::Register),
    Pebs(pebs::Register),
    Ibs(usize),
    Trace(trace::Register),
    /// In the PMU's address range, but not on this part.
    Absent,
    /// One that only another kind of PMU has. Software may try whether it is there.
    Foreign,
}

impl Register {
    pub fn is_branch_record(self) -> bool {
        matches!(self, Self::Lbr(own) if own != lbr::Register::DebugControl)
    }

    /// Whether the counters can be used without it.
    pub fn is_optional(self) -> bool {
        self.is_branch_record()
            || matches!(self, Self::Extra(_) | Self::Metrics | Self::ForceAbort)
            || matches!(self, Self::Pebs(own) if own != pebs::Register::MiscEnable)
    }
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
    /// The codes that have been asked for, and that the simulation lacks.
    pub unmodelled: Vec<u64>,
}

pub(crate) struct Pmu {
    /// `None` on AMD and Hygon.
    design: Option<Design>,
    family: u8,
    model: u8,
    clock: Clock,
    has_sibling: bool,
    /// As its CPU is.
    pub is_synthetic: bool,
    pub spec: PmuSpec,
    /// Counter values, by bit in the global registers.
    values: [u64; 64],
    selects: [u64; FIXED_SHIFT],
    fixed_control: u64,
    global_control: u64,
    extra: [extra::Extra; extra::ADDRESSES.len()],
    metrics: metrics::Metrics,
    reloads: reload::Reloads,
    /// What the first counters have counted since the last branch was recorded.
    since_branch: [i64; 4],
    tsx: tsx::Tsx,
    pub svm: amd::Svm,
    lbr: Option<lbr::Lbr>,
    pub pebs: Option<pebs::Pebs>,
    pub ibs: Option<ibs::Ibs>,
    trace: Option<trace::Trace>,
    /// Counters that software has written and that have not counted since.
    loaded: u64,
    pub status: u64,
    /// Status bits that ignore their acknowledgement.
    pub stuck: u64,
    /// All that has been counted, by event code and the value of its extra register.
    pub counted: BTreeMap<(u64, u64), u64>,
    /// How much of that the counters have lost as they wrote a PEBS record.
    pub forgotten: BTreeMap<(u64, u64), u64>,
}

impl Pmu {
    /// The PMU at power-on.
    pub fn new(machine: &Machine, cpu: usize) -> Option<Self> {
        let spec = machine.pmu_of(cpu)?.clone();
        let design = machine
            .is_intel()
            .then(|| Design::of(machine.cpu.family, machine.cpu.model, &spec));
        Some(Self {
            design,
            family: machine.cpu.family,
            model: machine.cpu.model,
            clock: machine.clock(),
            has_sibling: machine.cpu.smt,
            is_synthetic: true,
            values: [0; 64],
            selects: [0; FIXED_SHIFT],
            fixed_control: 0,
            // So that software which knows nothing of this register can count.
            global_control: spec.general().into(),
            extra: design.map(extra::of).unwrap_or_default(),
            metrics: Default::default(),
            reloads: Default::default(),
            since_branch: [0; 4],
            tsx: tsx::Tsx::new(machine, cpu),
            svm: amd::Svm::new(machine),
            lbr: lbr::Lbr::new(&spec, machine.is_intel()),
            pebs: pebs::Pebs::new(&spec),
            ibs: spec.ibs.then(Default::default),
            trace: trace::Trace::new(machine),
            loaded: 0,
            status: spec.status_at_reset,
            stuck: 0,
            counted: BTreeMap::new(),
            forgotten: BTreeMap::new(),
            spec,
        })
    }

    fn is_intel(&self) -> bool {
        self.design.is_some()
    }

    pub fn has_status(&self) -> bool {
        self.spec.version >= 2
    }

    /// Whether delivering an interrupt masks the local APIC's entry for it.
    pub fn masks_lvtpc(&self) -> bool {
        self.is_intel()
    }

    fn counter_bits(&self) -> u64 {
        self.spec.counter_bits()
    }

    pub fn register(&self, msr: u32) -> Option<Register> {
        let lbr = self.lbr.as_ref().and_then(|lbr| lbr.register(msr));
        let pebs = self.pebs.as_ref().and_then(|pebs| pebs.register(msr));
        let ibs = self.ibs.as_ref().and(ibs::Ibs::register(msr));
        let trace = self.trace.as_ref().and(trace::Trace::register(msr));
        let recorder = [
            lbr.map(Register::Lbr),
            pebs.map(Register::Pebs),
            ibs.map(Register::Ibs),
            trace.map(Register::Trace),
        ];
        if let Some(register) = recorder.into_iter().flatten().next() {
            return Some(register);
        }
        let register = match self.is_intel() {
            false => amd::register(&self.spec, msr),
            true => intel::register(self, msr),
        };
        let Some(register) = register else {
            return foreign::is_foreign(self, msr).then_some(Register::Foreign);
        };
        Some(match register {
            Register::Select(n) | Register::Counter(n) | Register::NarrowCounter(n)
                if !self.spec.has_general(n) =>
            {
                Register::Absent
            }
            Register::FixedCounter(n) if !self.spec.has_fixed(n) => Register::Absent,
            Register::Extra(n) if self.extra[n].bits == 0 => Register::Absent,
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
            // AMD's too: KVM reads them on the host to see whether they exist.
            Register::StatusClear | Register::StatusSet => 0,
            Register::Capabilities => intel::capabilities(self),
            Register::ForceAbort => self.tsx.force_abort,
            Register::Metrics => self.metrics.read(),
            Register::ReloadCauses(bit) => self.reloads.causes[bit],
            Register::ReloadValue(bit) => self.reloads.values[bit],
            Register::Extra(n) => self.extra[n].value,
            Register::Lbr(own) => self.lbr.as_ref().ok_or(Fault)?.read(own)?,
            Register::Pebs(own) => self.pebs.as_ref().ok_or(Fault)?.read(own),
            Register::Ibs(own) => self.ibs.as_ref().ok_or(Fault)?.read(own),
            Register::Trace(own) => self.trace.as_ref().ok_or(Fault)?.read(own),
            Register::Absent | Register::Foreign => return Err(Fault),
        })
    }

    pub fn write(&mut self, register: Register, value: u64) -> Result<(), Fault> {
        let writable = match self.is_intel() {
            // These know their own bits.
            _ if matches!(
                register,
                Register::Lbr(_) | Register::Pebs(_) | Register::Ibs(_) | Register::Trace(_)
            ) =>
            {
                Some(u64::MAX)
            }
            false => amd::writable(self, register),
            true => intel::writable(self, register),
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
            Register::ForceAbort => {
                self.tsx.exposed |= self.spec.tsx_force_abort && value < self.tsx.force_abort;
                self.tsx.force_abort = value;
            }
            Register::Metrics => self.metrics.write(value, self.values[SLOTS_COUNTER]),
            Register::ReloadCauses(bit) => self.reloads.causes[bit] = value,
            Register::ReloadValue(bit) => self.reloads.values[bit] = value,
            Register::Extra(n) => self.extra[n].value = value,
            Register::Lbr(own) => self.lbr.as_mut().ok_or(Fault)?.write(own, value)?,
            Register::Pebs(own) => self.pebs.as_mut().ok_or(Fault)?.write(own, value)?,
            Register::Ibs(own) => self.ibs.as_mut().ok_or(Fault)?.write(own, value),
            Register::Trace(own) => self.trace.as_mut().ok_or(Fault)?.write(own, value)?,
            Register::Status | Register::Capabilities | Register::Absent | Register::Foreign => {
                return Err(Fault)
            }
        }
        Ok(())
    }

    fn load(&mut self, bit: usize, value: u64) {
        self.values[bit] = value % WRAP;
        self.loaded |= 1 << bit;
        if bit == tsx::CORRUPTED_COUNTER {
            self.tsx.exposed = self.spec.tsx_force_abort && self.tsx.force_abort == 0;
        }
    }

    pub fn rdpmc(&self, index: u32) -> Result<u64, Fault> {
        let (kind, n) = (index >> 16, index as usize & 0xffff);
        match kind {
            0 if self.spec.has_general(n) => {
                Ok(self.values[n] | self.upper_half(n).map_or(0, |odd| self.values[odd] << 48))
            }
            0x2000 if n == 0 && self.spec.has_metrics() => Ok(self.metrics.read()),
            0x4000 if self.spec.has_fixed(n) => Ok(self.values[FIXED_SHIFT + n]),
            _ => Err(Fault),
        }
    }

    /// The instruction, with what it hides and clears.
    pub fn run_rdpmc(&mut self, mode: Mode, index: u32) -> Result<u64, Fault> {
        let (value, n) = (self.rdpmc(index)?, index as usize & 0xffff);
        let (is_metrics, fixed) = (index >> 16 == 0x2000, |n| self.fixed_control >> (4 * n));
        let hiding = match index >> 16 {
            0 => self.selects[n] & intel::USER_DISABLE,
            _ => fixed(if is_metrics { 3 } else { n }) & intel::FIXED_USER_DISABLE,
        };
        if mode == Mode::User && self.spec.rdpmc_user_disable && hiding != 0 {
            return Ok(0);
        }
        if is_metrics && self.spec.metrics_clear && self.fixed_control & intel::METRICS_CLEAR != 0 {
            (self.values[SLOTS_COUNTER], self.metrics) = Default::default();
        }
        Ok(value)
    }

    /// The counter that extends counter `bit` by 16 bits, if there is one.
    fn upper_half(&self, bit: usize) -> Option<usize> {
        (!self.is_intel() && amd::is_merged(self, bit)).then_some(bit + 1)
    }

    fn wiring(&self, bit: usize) -> Option<Wiring> {
        match self.design {
            None => amd::wiring(self, bit),
            Some(design) => intel::wiring(self, design, bit),
        }
    }

    /// A fixed counter has the code with which a general one would count the same.
    fn code(&self, bit: usize) -> u64 {
        match bit.checked_sub(FIXED_SHIFT) {
            Some(n) => intel::FIXED_CODES[n],
            None if self.is_intel() => self.selects[bit] & intel::EVENT,
            None => self.selects[bit] & select::EVENT,
        }
    }

    /// The same as perf's `config`, which on AMD has four more bits.
    fn raw_code(&self, bit: usize) -> u64 {
        self.code(bit)
            | if self.is_intel() {
                0
            } else {
                self.selects[bit] & amd::EVENT_HIGH
            }
    }

    /// What is in the extra register of a counter's event, if that has one.
    fn extra_value(&self, bit: usize) -> Option<u64> {
        let code = *self.selects.get(bit)? as u16;
        let register = self
            .extra
            .iter()
            .find(|extra| extra.events.contains(&code))?;
        Some(register.value)
    }

    /// What the other thread must keep clear of. `None` unless events leak to it.
    pub fn usage(&self) -> Option<Usage> {
        self.spec.leaks_to_sibling.then(|| {
            let mut usage = Usage::default();
            for bit in self.globally_enabled().filter(|&bit| bit < FIXED_SHIFT) {
                let counting = u64::from(self.selects[bit] & select::ENABLE != 0) << bit;
                usage.counting |= counting;
                if matches!(self.selects[bit] as u8, 0xd0..=0xd3) {
                    usage.leaking |= counting;
                }
            }
            usage
        })
    }

    /// A counter's key in the truth.
    fn event_of(&self, bit: usize) -> (u64, u64) {
        (self.code(bit), self.extra_value(bit).unwrap_or(0))
    }

    fn add_to_truth(&mut self, key: (u64, u64), events: u64) {
        let counted = self.counted.entry(key).or_default();
        *counted = counted.wrapping_add(events);
    }

    /// Counts the metrics of some `slots` that their counter has yet to add. Returns whether they
    /// overflow.
    fn advance_metrics(&mut self, slots: u64, before: &Activity, after: &Activity) -> bool {
        if self.global_control & metrics::BIT == 0 {
            return false;
        }
        let (is_synthetic, width) = (self.is_synthetic, self.width());
        let so_far = |category: Category, all: &Activity| match is_synthetic {
            true => category.sixteenths(all),
            false => {
                16 * u128::from(
                    effects::slots(category, width).total(all.instructions, &all.outcomes),
                )
            }
        };
        self.metrics
            .advance(|category| so_far(category, after) - so_far(category, before));
        for category in Category::ALL {
            let total = |activity| (so_far(category, activity) / 16) as u64;
            let code = 0x8000 | ((category as u64) << 8);
            self.add_to_truth((code, 0), total(after).wrapping_sub(total(before)));
        }
        let so_far = self.values[SLOTS_COUNTER];
        so_far < metrics::CAPACITY && so_far + slots >= metrics::CAPACITY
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
        let frozen = self.is_intel() && self.status & intel::CTR_FRZ != 0;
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
        let (mut outcome, mut overflowed) = (Outcome::default(), 0);
        if let Some(trace) = &mut self.trace {
            trace.advance(mode, after.branches.wrapping_sub(before.branches));
        }
        for bit in self.globally_enabled() {
            let Some(wiring) = self
                .wiring(bit)
                .filter(|wiring| wiring.modes[mode as usize])
            else {
                continue;
            };
            if self.is_intel() && self.loaded & (1 << bit) != 0 {
                outcome.violations.extend(intel::erratum(self, bit));
            }
            self.loaded &= !(1 << bit);
            if wiring.signal == Signal::Unmodelled {
                outcome.unmodelled.push(self.raw_code(bit));
            }

            let total = |activity| wiring.signal.total(activity, self.clock);
            let events = total(after).wrapping_sub(total(before)) % WRAP;
            self.add_to_truth(self.event_of(bit), events);
            if self.counts_between_branches(bit) {
                self.since_branch[bit] += events as i64;
            }
            if bit == SLOTS_COUNTER && self.advance_metrics(events, before, after) {
                self.status |= metrics::BIT;
                outcome.overflows += 1;
                outcome.interrupts += u32::from(wiring.interrupts);
            }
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
            overflowed |= 1 << bit;
            if self.has_status() && !self.reloads_itself(bit) {
                self.status |= 1 << bit;
                self.arm(bit);
            }
            outcome.overflows += 1;
            outcome.interrupts += u32::from(wiring.interrupts);
        }
        if overflowed != 0 {
            self.reload_after(overflowed);
        }
        outcome
    }

    /// Moves Intel PT's output on, and returns whether that interrupts. `read` gives physical memory.
    pub fn put_out_trace(&mut self, read: impl FnMut(u64) -> u64) -> bool {
        let interrupts = self.trace.as_mut().is_some_and(|trace| trace.put_out(read));
        self.status |= u64::from(interrupts) * trace::STATUS_BIT;
        interrupts
    }
}
