// SPDX-License-Identifier: GPL-2.0

//! What a vendor supplies of its precise samples.

use super::{events::Encoding, refusal::Refusal};
use crate::counter::{Counter, CounterMask};
use crate::sys::{
    local::Local,
    percpu::ThisCpu,
    perf::{Attr, Instruction},
};
use core::convert::Infallible;
use kernel::{cpu::CpuId, error::Result};

/// One record, as the hardware has written it.
#[derive(Default)]
pub(in crate::cpu) struct Record<'a> {
    pub(in crate::cpu) ip: u64,
    /// The counters that have overflowed, by their status bits.
    pub(in crate::cpu) counters: u64,
    /// The time-stamp counter.
    pub(in crate::cpu) tsc: u64,
    pub(in crate::cpu) retire_latency: u16,
    /// The data's address, its source, the latencies, and what is known of a transaction.
    pub(in crate::cpu) memory: Option<[&'a Local<u64>; 4]>,
    pub(in crate::cpu) registers: Option<&'a [Local<u64>; 18]>,
    pub(in crate::cpu) xmm: Option<&'a [Local<u64>; 32]>,
    pub(in crate::cpu) branches: &'a [Local<u64>],
    pub(in crate::cpu) counts: Counts<'a>,
}

/// What some counters held at a record's instruction: a word with their status bits, another word, and then
/// their values. Empty if the record has none.
#[derive(Clone, Copy, Default)]
pub(in crate::cpu) struct Counts<'a>(pub(super) &'a [Local<u64>]);

impl<'a> Counts<'a> {
    pub(in crate::cpu) fn iter(self) -> impl Iterator<Item = (Counter, u64)> + 'a {
        let counters = CounterMask::from_bits(self.0.first().map_or(0, Local::get));
        let values = self.0.get(2..).unwrap_or(&[]);
        counters.iter().zip(values.iter().map(Local::get))
    }
}

/// How much of what an event asks for its records have.
#[derive(Clone, Copy, Default)]
pub(in crate::cpu) struct Coverage {
    pub(in crate::cpu) has_branches: bool,
    /// Those of its group, if they are [asked for](Precise::snap).
    pub(in crate::cpu) has_counts: bool,
    /// All that the fullest record of any CPU would have for it.
    pub(in crate::cpu) has_all: bool,
}

/// What a batch has lacked.
#[derive(Default)]
pub(in crate::cpu) struct Loss {
    /// About how many records could not be read, from a bad one on.
    pub(in crate::cpu) unread: u64,
    /// Whether the buffer may have had no room for some.
    pub(in crate::cpu) was_full: bool,
}

/// What a status register stands for.
pub(in crate::cpu) struct Overflows {
    pub(in crate::cpu) counters: CounterMask,
    /// A record was short, torn, of an unknown layout or of no counter.
    pub(in crate::cpu) has_bad_record: bool,
}

/// What an interrupt has for a precise event whose counter has overflowed.
pub(in crate::cpu) enum Lookup<'a> {
    /// Its record, and the branches and the counts in that.
    Found(Instruction<'a>, &'a [Local<u64>], Counts<'a>),
    /// None of its own, so the counter must overflow again.
    Missing,
    /// None that can be used.
    Lost,
}

/// Hardware that writes a record to a buffer when a counter overflows. `C` is what is programmed
/// for such a counter. Every method that takes a [`ThisCpu`] may be called from the NMI handler.
pub(in crate::cpu) trait Precise<C>: Send + Sync {
    /// What an event wants of its records.
    type Wanted: Send + Sync + 'static;
    /// What the vendor remembers of each CPU's buffer.
    type State: Default + Send + Sync;

    /// The highest `precise_ip` that it can give.
    fn max_precision(&self) -> u8;

    /// Whether its records can have the XMM registers.
    fn has_xmm(&self) -> bool;

    /// Makes an event that an ordinary overflow could sample into a precise one, whose samples have
    /// so many `branches`.
    fn encode(
        &self,
        event: &mut Encoding<C>,
        attr: &Attr,
        branches: u32,
    ) -> Result<(Self::Wanted, Coverage), Refusal>;

    /// Refuses an event that needs something of the `others` in its group.
    fn admit<'a>(
        &self,
        wanted: &Self::Wanted,
        others: impl Iterator<Item = &'a C>,
    ) -> Result<(), Refusal>
    where
        C: 'a;

    /// Gives a CPU its buffer, unless it has one. May sleep.
    fn allocate(&self, state: &Self::State, cpu: CpuId) -> Result;

    /// Has a counter write records. It has been loaded, and is about to be started.
    fn start(&self, cpu: &ThisCpu, state: &Self::State, counter: Counter, wanted: &Self::Wanted);

    /// Has the records that [have counts](Coverage::has_counts) hold at least those of these running
    /// `counters`. None is counting.
    fn snap(&self, cpu: &ThisCpu, state: &Self::State, counters: CounterMask);

    /// Undoes [`Self::start`], for a counter that has just been stopped. One that has overflowed
    /// and has yet to write its record never will.
    fn stop(&self, cpu: &ThisCpu, state: &Self::State, counter: Counter);

    /// That counter has been found to have overflowed. Its record is not to pass for that of the
    /// next event there.
    fn disown_record(&self, state: &Self::State, counter: Counter);

    /// The same for every record that is in the buffer.
    fn disown_all(&self, cpu: &ThisCpu, state: &Self::State);

    /// The counters that write records.
    fn counters(&self, state: &Self::State) -> CounterMask;

    /// Empties the buffer if its bit is in `status`, and puts the counters that have written to it in
    /// that bit's place.
    fn take_records(&self, cpu: &ThisCpu, state: &Self::State, status: CounterMask) -> Overflows;

    /// What the last [`Self::take_records`] has for one of those.
    fn record_of<'a>(
        &self,
        state: &'a Self::State,
        counter: Counter,
        wanted: &Self::Wanted,
    ) -> Lookup<'a>;

    /// The bit by which the buffer interrupts.
    fn status_bit(&self) -> CounterMask;

    /// Whether a record has been written since the buffer was last emptied.
    fn has_records(&self, cpu: &ThisCpu, state: &Self::State) -> bool;

    /// Has a counter that writes records begin a `period` after each, or go on from 0 if that is 0.
    fn set_reload(
        &self,
        cpu: &ThisCpu,
        state: &Self::State,
        counter: (Counter, &Self::Wanted),
        period: u64,
    );

    /// Whether each record is sure to tell which of those counters it is of.
    fn tells_apart(&self, counters: CounterMask) -> bool;

    /// Has an empty buffer interrupt only once it has so many `bytes`, or is nearly full.
    fn collect(&self, cpu: &ThisCpu, state: &Self::State, bytes: u64);

    /// Undoes [`Self::collect`], and gives each record to `each`. No counter may be counting.
    fn drain(&self, cpu: &ThisCpu, state: &Self::State, each: impl FnMut(&Record<'_>)) -> Loss;

    /// What an event is to see of a record.
    fn instruction<'a>(&self, record: &Record<'a>, wanted: &Self::Wanted) -> Instruction<'a>;

    /// Has no counter write a record, whatever has happened to the registers.
    fn reset(&self, cpu: &ThisCpu, state: &Self::State);

    /// A guest's exit may have loaded the built-in driver's values into the registers that describe the
    /// buffer and its records. No counter is writing any.
    fn doubt(&self, state: &Self::State);

    /// Restores the registers whose values the built-in driver remembers. That may have the counters
    /// already, unless they are `still_ours`.
    fn put_back(&self, cpu: &ThisCpu, state: &Self::State, still_ours: bool);
}

/// For a vendor whose counters write no records. There is no value of this type, and so the code
/// for precise events is compiled away.
pub(in crate::cpu) enum NoRecords {}

impl<C> Precise<C> for NoRecords {
    type Wanted = Infallible;
    type State = ();

    fn max_precision(&self) -> u8 {
        match *self {}
    }

    fn has_xmm(&self) -> bool {
        match *self {}
    }

    fn encode(
        &self,
        _: &mut Encoding<C>,
        _: &Attr,
        _: u32,
    ) -> Result<(Infallible, Coverage), Refusal> {
        match *self {}
    }

    fn admit<'a>(&self, _: &Infallible, _: impl Iterator<Item = &'a C>) -> Result<(), Refusal>
    where
        C: 'a,
    {
        match *self {}
    }

    fn allocate(&self, (): &(), _: CpuId) -> Result {
        match *self {}
    }

    fn start(&self, _: &ThisCpu, (): &(), _: Counter, _: &Infallible) {
        match *self {}
    }

    fn snap(&self, _: &ThisCpu, (): &(), _: CounterMask) {
        match *self {}
    }

    fn stop(&self, _: &ThisCpu, (): &(), _: Counter) {
        match *self {}
    }

    fn disown_record(&self, (): &(), _: Counter) {
        match *self {}
    }

    fn disown_all(&self, _: &ThisCpu, (): &()) {
        match *self {}
    }

    fn counters(&self, (): &()) -> CounterMask {
        match *self {}
    }

    fn take_records(&self, _: &ThisCpu, (): &(), _: CounterMask) -> Overflows {
        match *self {}
    }

    fn record_of<'a>(&self, (): &'a (), _: Counter, _: &Infallible) -> Lookup<'a> {
        match *self {}
    }

    fn status_bit(&self) -> CounterMask {
        match *self {}
    }

    fn has_records(&self, _: &ThisCpu, (): &()) -> bool {
        match *self {}
    }

    fn set_reload(&self, _: &ThisCpu, (): &(), _: (Counter, &Infallible), _: u64) {
        match *self {}
    }

    fn tells_apart(&self, _: CounterMask) -> bool {
        match *self {}
    }

    fn collect(&self, _: &ThisCpu, (): &(), _: u64) {
        match *self {}
    }

    fn drain(&self, _: &ThisCpu, (): &(), _: impl FnMut(&Record<'_>)) -> Loss {
        match *self {}
    }

    fn instruction<'a>(&self, _: &Record<'a>, _: &Infallible) -> Instruction<'a> {
        match *self {}
    }

    fn reset(&self, _: &ThisCpu, (): &()) {
        match *self {}
    }

    fn doubt(&self, (): &()) {
        match *self {}
    }

    fn put_back(&self, _: &ThisCpu, (): &(), _: bool) {
        match *self {}
    }
}
