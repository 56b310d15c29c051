// SPDX-License-Identifier: GPL-2.0

//! Precise event-based sampling: which counters can do it, and one CPU's buffer.
//!
//! Outside a batch the first record interrupts, and the counter starts again from 0 after it. So a record
//! stands for an overflow like any other, and the event's count does not depend on what is in one.

use super::{
    config::IntelConfig,
    cores::kind::{rule_for, Kind, Sampling},
    cores::sources::Accesses,
    record,
    regs::*,
};
use crate::assign::Constraint;
use crate::counter::{Counter, CounterMask, LocalMask, Number};
use crate::cpu::hw::{
    events::Encoding,
    precise::{Lookup, Loss, Overflows, Precise, Record},
    probe::Environment,
    refusal::Refusal,
    registers::Registers,
    trial,
};
use crate::sys::{
    local::Local,
    pebs::{Buffer, Interface},
    percpu::ThisCpu,
    perf::{Access, Attr, Instruction},
};
use kernel::{cpu::CpuId, error::Result};

/// The fixed counter for instructions, which samples them without bias.
const INSTRUCTIONS: CounterMask = CounterMask::new(0, 1);

/// What an event wants of its records.
pub(in crate::cpu) struct Wanted {
    groups: DataConfig,
    accesses: Option<Accesses>,
    /// The code of an event that must be in its group.
    companion: Option<u16>,
}

/// What the driver remembers of one CPU.
#[derive(Default)]
pub(in crate::cpu) struct State {
    buffer: Buffer,
    /// What [`DATA_CONFIG`] holds, and the size of a record with that, or of the last architectural one
    /// in a batch. 0 if it is not known.
    groups: Local<u64>,
    bytes: Local<u64>,
    /// What it held before, if the driver has written it since it took the counters.
    is_borrowed: Local<bool>,
    found: Local<u64>,
    /// Counters that have been stopped after an overflow. A record of theirs may be another event's.
    outdated: LocalMask,
    /// Of the last interrupt: how many words were sound, the counters whose records count, and
    /// those that may have lost one.
    length: Local<u32>,
    fresh: Local<u64>,
    lost: Local<u64>,
}

/// One kind of core's PEBS.
pub(in crate::cpu) struct Pebs {
    interface: Interface,
    sampling: &'static Sampling,
    /// As in [`Kind`].
    load_latency: Option<u16>,
    counters: CounterMask,
    /// The counters that sample without bias, where CPUID tells.
    unbiased: Option<CounterMask>,
    has_retire_latency: bool,
    /// In the debug store, the number of the first fixed counter's word to be loaded from.
    first_fixed_reload: u32,
    counter_bits: u64,
}

impl Pebs {
    /// On a CPU of another kind, unless `is_here`, all `counters` are presumed to have it.
    pub(super) fn find(
        cpu: &impl Registers,
        (kind, environment): (&'static Kind, &Environment),
        capabilities: PerfCapabilities,
        (counters, width, is_here): (CounterMask, u32, bool),
    ) -> Result<Self, Refusal> {
        let sampling = kind.sampling.as_ref().ok_or(Refusal::NoPreciseSamples)?;
        let plain = Self {
            interface: Interface::DebugStore,
            sampling,
            load_latency: kind.load_latency,
            counters,
            unbiased: None,
            has_retire_latency: capabilities.pebs_timing(),
            first_fixed_reload: if capabilities.pebs_format().get() < 5 {
                8
            } else {
                32
            },
            counter_bits: u64::MAX.wrapping_shr(u64::BITS.wrapping_sub(width)),
        };
        match capabilities.pebs_format().get() {
            4..=6
                if environment.has_pebs
                    && capabilities.pebs_baseline()
                    && trial::is_there(cpu, environment, DATA_CONFIG) =>
            {
                match environment.isolates_page_tables {
                    true => Err(Refusal::Isolation),
                    false => Ok(plain),
                }
            }
            0xf if PerfMonSubleaves::from_raw(cpu.cpuid(0x23)[0]).pebs().get() == 0b11 => {
                let [general, unbiased, fixed, unbiased_fixed] = cpu.cpuid_count(0x23, 5);
                let groups = u64::from(cpu.cpuid_count(0x23, 4)[1]) << 32;
                let own = CounterMask::new(general, fixed);
                (groups & FragmentHeader::GROUPS == FragmentHeader::GROUPS)
                    .then_some(Self {
                        interface: Interface::Architectural,
                        counters: if is_here { counters & own } else { counters },
                        unbiased: is_here.then_some(CounterMask::new(unbiased, unbiased_fixed)),
                        has_retire_latency: true,
                        ..plain
                    })
                    .ok_or(Refusal::NoPreciseSamples)
            }
            _ => Err(Refusal::NoPreciseSamples),
        }
    }

    /// Those of an event's `counters` that can sample it as `attr` asks.
    fn narrow(&self, counters: CounterMask, code: u16, attr: &Attr) -> CounterMask {
        let sampling = self.sampling;
        let general = rule_for(sampling.constraints, code).unwrap_or(u32::MAX);
        let mut counters = counters & self.counters & CounterMask::new(general, u32::MAX);
        // On a P-core, the fixed counter tells no latency.
        if self.has_retire_latency && sampling.has_untimed_fixed && attr.samples_weight() {
            counters = counters - INSTRUCTIONS;
        }
        match self.unbiased {
            _ if attr.precision() < 3 => counters,
            Some(unbiased) => counters & unbiased,
            None if sampling.has_untimed_fixed && !(counters & INSTRUCTIONS).is_empty() => {
                INSTRUCTIONS
            }
            None => counters & CounterMask::new(sampling.unbiased, sampling.unbiased_fixed),
        }
    }
}

impl Precise<IntelConfig> for Pebs {
    type Wanted = Wanted;
    type State = State;

    fn max_precision(&self) -> u8 {
        2 + u8::from(self.unbiased.is_some() || self.sampling.unbiased != 0)
    }

    fn encode(
        &self,
        event: &mut Encoding<IntelConfig>,
        attr: &Attr,
        branches: u32,
    ) -> Result<Wanted, Refusal> {
        let (select, precision) = (event.config.select, attr.precision());
        let code = select.code();
        let counters = self.narrow(event.constraint.counters(), code, attr);
        if precision > self.max_precision() {
            return Err(Refusal::TooPrecise);
        } else if !attr.is_sampling() {
            return Err(Refusal::PreciseCount);
        } else if select.in_tx() || select.in_tx_cp() {
            return Err(Refusal::PreciseTransaction);
        } else if counters.is_empty() {
            return Err(Refusal::NoPreciseCounter);
        }
        // The buffer interrupts in the counter's place. With the debug store, a select must ask for
        // the groups of `DATA_CONFIG`.
        event.config.select = select
            .with_int(false)
            .with_adaptive(self.interface == Interface::DebugStore);
        event.constraint = Constraint::one_of(counters);
        if precision == 3 {
            event.periods.min = event
                .periods
                .min
                .max(self.sampling.shortest_unbiased_period);
        }
        let has_source_of_loads = attr.samples_data_source() && Some(code) == self.load_latency;
        Ok(Wanted {
            groups: DataConfig::from_raw(0)
                .with_memory(attr.samples_access())
                .with_registers(attr.samples_registers())
                .with_xmm(attr.names_xmm()[0])
                .with_branches(branches != 0)
                .with_last_branch(branches.saturating_sub(1) as u8),
            accesses: rule_for(self.sampling.accesses, code),
            companion: self
                .sampling
                .loads_companion
                .filter(|_| has_source_of_loads),
        })
    }

    fn admit<'a>(
        &self,
        wanted: &Wanted,
        mut others: impl Iterator<Item = &'a IntelConfig>,
    ) -> Result<(), Refusal> {
        match wanted.companion {
            Some(code) if !others.any(|other| other.select.code() == code) => {
                Err(Refusal::LoneMemoryLoads)
            }
            _ => Ok(()),
        }
    }

    fn allocate(&self, state: &State, cpu: CpuId) -> Result {
        state.buffer.allocate(cpu, self.interface)
    }

    #[inline(never)]
    fn start(&self, cpu: &ThisCpu, state: &State, counter: Counter, wanted: &Wanted) {
        let own = wanted.groups;
        let layout = match self.interface {
            Interface::Architectural => FragmentHeader::asking_for(own),
            // All counters' records have the same groups.
            Interface::DebugStore => {
                let others = if state.buffer.enabled() == 0 {
                    0
                } else {
                    state.groups.get()
                };
                let groups = own.into_raw() | others;
                if groups != state.groups.get() || state.bytes.get() == 0 {
                    if !state.is_borrowed.get() {
                        state.is_borrowed.set(true);
                        state.found.set(cpu.rdmsr(DATA_CONFIG));
                    }
                    state.groups.set(groups);
                    state
                        .bytes
                        .set(record::adaptive_bytes(DataConfig::from_raw(groups)));
                    cpu.wrmsr(DATA_CONFIG, groups);
                }
                state.bytes.get()
            }
        };
        state.buffer.enable(cpu, counter.bit(), layout);
    }

    #[inline(never)]
    fn stop(&self, cpu: &ThisCpu, state: &State, counter: Counter) {
        state.buffer.disable(cpu, counter.bit());
    }

    fn disown_record(&self, state: &State, counter: Counter) {
        state.outdated.insert(counter.into());
    }

    #[inline(never)]
    fn disown_all(&self, cpu: &ThisCpu, state: &State) {
        if state.buffer.has_records(cpu) {
            state.outdated.insert(self.counters(state));
        }
    }

    #[inline(always)]
    fn counters(&self, state: &State) -> CounterMask {
        CounterMask::from_bits(state.buffer.enabled())
    }

    #[inline(always)]
    fn take_records(&self, cpu: &ThisCpu, state: &State, status: CounterMask) -> Overflows {
        let (own, enabled) = (self.status_bit(), state.buffer.enabled());
        // Such a counter's own bit only says that its record is yet to come.
        let others = status - own - CounterMask::from_bits(enabled);
        let (mut written, mut length, mut is_sound) = (0, 0, true);
        if !(status & own).is_empty() {
            let filled = state.buffer.take(cpu);
            let filled = filled.filter(|own| !own.is_full).map(|own| own.length);
            let mut rest = state.buffer.records(filled.unwrap_or(0));
            is_sound = filled.is_some();
            while is_sound && !rest.is_empty() {
                match record::parse(&mut rest, self.interface) {
                    Some(record) if record.counters & self.counters.bits() != 0 => {
                        written |= record.counters & self.counters.bits();
                    }
                    _ => is_sound = false,
                }
            }
            length = filled.unwrap_or(0);
            state.fresh.set(written & !state.outdated.take().bits());
            // With nothing else to show, the bit counts as a spurious overflow.
            if written == 0 && (is_sound || enabled == 0) {
                written = own.bits();
            }
        }
        state.length.set(length as u32);
        state.lost.set(if is_sound { 0 } else { enabled });
        Overflows {
            counters: others | CounterMask::from_bits(written | state.lost.get()),
            has_bad_record: !is_sound,
        }
    }

    #[inline(always)]
    fn record_of<'a>(&self, state: &'a State, counter: Counter, wanted: &Wanted) -> Lookup<'a> {
        let bit = CounterMask::from(counter).bits();
        let mut rest = state.buffer.records(state.length.get() as usize);
        while let Some(record) = record::parse(&mut rest, self.interface) {
            if record.counters & state.fresh.get() & bit != 0 {
                return Lookup::Found(self.instruction(&record, wanted), record.branches);
            }
        }
        match state.lost.get() & bit {
            0 => Lookup::Missing,
            _ => Lookup::Lost,
        }
    }

    #[inline(always)]
    fn status_bit(&self) -> CounterMask {
        CounterMask::from_bits(match self.interface {
            Interface::DebugStore => GlobalStatus::PEBS_THRESHOLD_MASK,
            Interface::Architectural => GlobalStatus::ARCH_PEBS_THRESHOLD_MASK,
        })
    }

    #[inline(always)]
    fn has_records(&self, cpu: &ThisCpu, state: &State) -> bool {
        state.buffer.has_records(cpu)
    }

    #[inline(always)]
    fn set_reload(
        &self,
        cpu: &ThisCpu,
        state: &State,
        (counter, wanted): (Counter, &Wanted),
        period: u64,
    ) {
        let layout = match (self.interface, counter.number()) {
            (Interface::Architectural, _) => FragmentHeader::asking_for(wanted.groups),
            (_, Number::General(number)) => number.into(),
            (_, Number::Fixed(number)) => number.wrapping_add(self.first_fixed_reload).into(),
        };
        let value = period.wrapping_neg() & self.counter_bits;
        state.buffer.set_reload(cpu, counter.bit(), layout, value);
    }

    fn collect(&self, cpu: &ThisCpu, state: &State, bytes: u64) {
        state.buffer.set_threshold(cpu, bytes);
    }

    #[inline(always)]
    fn drain(&self, cpu: &ThisCpu, state: &State, mut each: impl FnMut(&Record<'_>)) -> Loss {
        let filled = state.buffer.take(cpu);
        if self.interface == Interface::DebugStore {
            state.buffer.set_threshold(cpu, state.bytes.get());
        }
        state.outdated.take();
        let Some(filled) = filled else {
            return Loss {
                unread: 1,
                was_full: true,
            };
        };
        let mut rest = state.buffer.records(filled.length);
        let (mut left, mut size) = (rest.len(), state.bytes.get() as usize / 8);
        while let Some(record) = record::parse(&mut rest, self.interface) {
            if record.counters & self.counters.bits() == 0 {
                break;
            }
            (left, size) = (rest.len(), left.wrapping_sub(rest.len()));
            each(&record);
        }
        if self.interface == Interface::Architectural {
            state.bytes.set((size as u64).wrapping_mul(8));
        }
        let whole = left.saturating_sub(1).checked_div(size).unwrap_or(0) as u64;
        Loss {
            unread: whole.wrapping_add((left != 0).into()),
            was_full: filled.is_full,
        }
    }

    #[inline(always)]
    fn instruction<'a>(&self, record: &Record<'a>, wanted: &Wanted) -> Instruction<'a> {
        /// Of the word for a transaction: it was one, and how it has ended.
        const FLAGS: u64 = 0xff << 32;
        const IS_RTM: u64 = 1 << 33;

        let access = record.memory.filter(|_| wanted.groups.memory()).map(
            #[inline(always)]
            |words| {
                let [address, source, latencies, transaction] = words.map(Local::get);
                let (latency, instruction_latency) = match self.sampling.times_instructions {
                    true => (u32::from((latencies >> 32) as u16), latencies as u16),
                    false => (latencies as u32, 0),
                };
                // `xabort` leaves its code in the accumulator, and bit 0 set.
                let status = record
                    .registers
                    .filter(|_| transaction & IS_RTM != 0)
                    .map_or(0, |all| all[2].get());
                let code = if status & 1 != 0 {
                    (status >> 24 & 0xff) << 32
                } else {
                    0
                };
                Access {
                    address,
                    source: self.sampling.sources.decode(wanted.accesses, source),
                    // An abort has the cycles of its transaction instead.
                    latency: if latency == 0 {
                        transaction as u32
                    } else {
                        latency
                    },
                    instruction_latency,
                    transaction: ((transaction & FLAGS) >> 32) | code,
                }
            },
        );
        Instruction {
            ip: record.ip,
            registers: record.registers.filter(|_| wanted.groups.registers()),
            xmm: record.xmm,
            access,
            retire_latency: if self.has_retire_latency {
                record.retire_latency
            } else {
                0
            },
        }
    }

    fn reset(&self, cpu: &ThisCpu, state: &State) {
        state
            .buffer
            .reset(cpu, self.interface, self.counters.bits());
        state.bytes.set(0);
        state.outdated.take();
    }

    fn doubt(&self, state: &State) {
        state.buffer.doubt();
        state.bytes.set(0);
    }

    /// The built-in driver remembers what it last wrote to [`DATA_CONFIG`], and drops each record of
    /// another size. On a CPU that has just come online, it may have written that anew already.
    fn put_back(&self, cpu: &ThisCpu, state: &State) {
        if state.is_borrowed.get() && cpu.rdmsr(DATA_CONFIG) == state.groups.get() {
            cpu.wrmsr(DATA_CONFIG, state.found.get());
        }
        state.is_borrowed.set(false);
        if self.interface == Interface::Architectural {
            state.buffer.put_back(cpu);
        }
    }
}
