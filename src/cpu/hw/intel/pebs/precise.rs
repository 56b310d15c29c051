// SPDX-License-Identifier: GPL-2.0

//! One CPU's buffer of records.
//!
//! Outside a batch the first record interrupts, and the counter starts again from 0 after it. So a record
//! stands for an overflow like any other, and the event's count does not depend on what is in one.

use super::{
    offer::{Pebs, Wanted},
    record::{self, Format, Words},
};
use crate::counter::{Counter, CounterMask, LocalMask, Number};
use crate::cpu::hw::{
    events::Encoding,
    intel::{config::IntelConfig, regs::*},
    precise::{Coverage, Lookup, Loss, Overflows, Precise, Record},
    refusal::Refusal,
    registers::Registers,
};
use crate::sys::{
    local::Local,
    pebs::{configuration, Buffer, Interface},
    percpu::ThisCpu,
    perf::{Access, Attr, Instruction},
    x86,
};
use kernel::{cpu::CpuId, error::Result};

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
    /// For Haswell's records: the counters that they can be of, and the time-stamp counter as the batch began.
    suspects: Local<u64>,
    begun: Local<u64>,
}

impl Pebs {
    /// Takes the first record off `rest`. After one that is not sound, the next cannot be found.
    #[inline(always)]
    fn parse<'a>(&self, state: &State, rest: &mut &'a Words) -> Option<Record<'a>> {
        match self.format {
            Format::Adaptive => record::adaptive(rest),
            Format::Architectural => record::architectural(rest),
            Format::Skylake => record::skylake(rest),
            Format::Haswell => record::haswell(rest, state.suspects.get(), state.begun.get()),
        }
    }

    /// The same, for the counters that it names. With the match outside, nothing else of it is read.
    #[inline(always)]
    fn parse_counters(&self, state: &State, rest: &mut &Words) -> Option<u64> {
        match self.format {
            Format::Adaptive => Some(record::adaptive(rest)?.counters),
            Format::Architectural => record::architectural_counters(rest),
            _ => Some(self.parse(state, rest)?.counters),
        }
    }

    /// With the debug store, has all counters' records have these groups.
    #[inline(always)]
    fn choose(&self, cpu: &ThisCpu, state: &State, groups: u64) {
        if groups != state.groups.get() || state.bytes.get() == 0 {
            self.change_groups(cpu, state, groups);
        }
    }

    #[inline(never)]
    fn change_groups(&self, cpu: &ThisCpu, state: &State, groups: u64) {
        state.groups.set(groups);
        if !self.has_groups() {
            return state.bytes.set(self.fixed_bytes);
        }
        if !state.is_borrowed.get() {
            state.is_borrowed.set(true);
            state.found.set(cpu.rdmsr(DATA_CONFIG));
        }
        state.bytes.set(record::adaptive_bytes(groups));
        cpu.wrmsr(DATA_CONFIG, groups);
    }
}

impl Precise<IntelConfig> for Pebs {
    type Wanted = Wanted;
    type State = State;

    fn max_precision(&self) -> u8 {
        self.highest_precision()
    }

    fn has_xmm(&self) -> bool {
        self.has_groups()
    }

    fn encode(
        &self,
        event: &mut Encoding<IntelConfig>,
        attr: &Attr,
        branches: u32,
    ) -> Result<(Wanted, Coverage), Refusal> {
        self.make_precise(event, attr, branches)
    }

    fn admit<'a>(
        &self,
        wanted: &Wanted,
        mut others: impl Iterator<Item = &'a IntelConfig>,
    ) -> Result<(), Refusal> {
        match wanted.companion {
            Some(code) if !others.any(|other| other.select().code() == code) => {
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
                // The same counters are likely to be wanted in them again.
                let kept = match state.buffer.enabled() {
                    0 if !own.counts() => 0,
                    0 => u64::MAX << 32,
                    _ => u64::MAX,
                };
                self.choose(cpu, state, own.into_raw() | (state.groups.get() & kept));
                if wanted.times_loads {
                    state.buffer.time_loads(counter.bit());
                }
                state.bytes.get()
            }
        };
        state.buffer.enable(cpu, counter.bit(), layout);
    }

    fn snap(&self, cpu: &ThisCpu, state: &State, counters: CounterMask) {
        if self.interface == Interface::Architectural {
            let allow = |counter: Counter| configuration::allow_snapshots(cpu, counter.bit());
            return (counters & self.configured).iter().for_each(allow);
        }
        let groups = state.groups.get() | DataConfig::counts_of(counters);
        self.choose(cpu, state, groups);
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
            let outdated = state.outdated.take().bits();
            state.suspects.set(enabled | outdated);
            while is_sound && !rest.is_empty() {
                match self.parse_counters(state, &mut rest) {
                    Some(named) if named & self.counters.bits() != 0 => {
                        written |= named & self.counters.bits();
                    }
                    _ => is_sound = false,
                }
            }
            length = filled.unwrap_or(0);
            state.fresh.set(written & !outdated);
            // These are going to be loaded again, and a record that one of them owes would undo that.
            let reloaded = if is_sound {
                written & outdated & status.bits()
            } else {
                enabled
            };
            if reloaded != 0 {
                state.buffer.disarm(cpu, reloaded);
            }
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
        while let Some(record) = self.parse(state, &mut rest) {
            if record.counters & state.fresh.get() & bit != 0 {
                return Lookup::Found(
                    self.instruction(&record, wanted),
                    record.branches,
                    record.counts,
                );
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

    #[inline(always)]
    fn tells_apart(&self, counters: CounterMask) -> bool {
        self.format != Format::Haswell || counters.len() == 1
    }

    fn collect(&self, cpu: &ThisCpu, state: &State, bytes: u64) {
        if self.format == Format::Haswell {
            state.suspects.set(state.buffer.enabled());
            state.begun.set(x86::tsc());
        }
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
        while let Some(record) = self.parse(state, &mut rest) {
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
                    // For any other event, the word is reserved.
                    false if self.format.is_before_groups() && !wanted.times_loads => (0, 0),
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
            is_by_names: self.format.is_before_groups(),
            has_counts: false,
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
            .reset(cpu, self.interface, self.configured.bits());
        state.bytes.set(0);
        state.outdated.take();
    }

    fn doubt(&self, state: &State) {
        state.buffer.doubt();
        state.bytes.set(0);
    }

    /// The built-in driver remembers what it last wrote to [`DATA_CONFIG`], and drops each record of
    /// another size. On a CPU that has just come online, it may have written that anew already.
    fn put_back(&self, cpu: &ThisCpu, state: &State, still_ours: bool) {
        if state.is_borrowed.get() && cpu.rdmsr(DATA_CONFIG) == state.groups.get() {
            cpu.wrmsr(DATA_CONFIG, state.found.get());
        }
        state.is_borrowed.set(false);
        state.buffer.wipe(cpu);
        state.buffer.put_back(cpu);
        if still_ours {
            state
                .buffer
                .put_configurations_back(cpu, self.configured.bits());
        }
    }
}
