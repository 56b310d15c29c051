// SPDX-License-Identifier: GPL-2.0

//! What a vendor supplies.

use super::{
    lbr::{Filter, Lbr},
    probe::{Environment, Unsupported},
    refusal::Refusal,
    registers::Registers,
    toggle::Toggle,
};
use crate::assign::Constraint;
use crate::counter::{Counter, CounterMask};
use crate::format::Field;
use crate::sys::{
    local::Local,
    msr::Msr,
    perf::{Attr, Cache, Generic, Instruction},
};
use kernel::{cpu::CpuId, error::Result};

/// The bit of both vendors' status register that holds the branch records after an interrupt.
pub(in crate::cpu) const BRANCHES_FROZEN: CounterMask = CounterMask::from_bits(1 << 58);

/// The size of a PMU.
#[derive(Clone, Copy)]
pub(in crate::cpu) struct Layout {
    pub(in crate::cpu) counters: CounterMask,
    /// How many of a value's 64 bits a counter lacks, from 1 to 32.
    pub(super) unused_bits: u32,
    /// Whether some events [leak](Encoding::leaks) to a second thread that the cores may have.
    pub(in crate::cpu) leaks_to_sibling: bool,
}

impl Layout {
    pub(in crate::cpu) fn width(&self) -> u32 {
        u64::BITS - self.unused_bits
    }

    /// The bits that a counter has.
    pub(in crate::cpu) fn mask(&self) -> u64 {
        u64::MAX.wrapping_shr(self.unused_bits)
    }

    pub(super) fn sign_extend(&self, value: u64) -> u64 {
        let unused = self.unused_bits;
        (value.wrapping_shl(unused) as i64).wrapping_shr(unused) as u64
    }
}

/// How far from overflow an event's counter may be loaded.
#[derive(Clone, Copy)]
pub(in crate::cpu) struct PeriodRange {
    pub(in crate::cpu) min: u64,
    pub(in crate::cpu) max: u64,
    /// Low bits of that distance which must be 0.
    pub(in crate::cpu) zeros: u64,
}

impl PeriodRange {
    /// For a counter of which so many bits can be written, and that has no erratum.
    pub(in crate::cpu) const fn of_width(width: u32) -> Self {
        Self {
            // Some parts do not interrupt for a counter that is loaded with -1.
            min: 2,
            // Below half the range, so that the counter's top bit is set until it overflows.
            max: (1 << (width - 1)) - 1,
            zeros: 0,
        }
    }

    /// Refuses a period that an erratum forbids. Period 1 is as good as 2 wherever 2 is allowed.
    pub(in crate::cpu) fn check(&self, period: u64) -> Result<(), Refusal> {
        if period.max(2) < self.min {
            return Err(Refusal::ShortPeriod);
        }
        Ok(())
    }
}

/// An event in the PMU's own format.
#[derive(Clone, Copy)]
pub(in crate::cpu) struct Code {
    pub(in crate::cpu) config: u64,
    pub(in crate::cpu) config1: u64,
}

impl From<u64> for Code {
    fn from(config: u64) -> Self {
        Self { config, config1: 0 }
    }
}

/// An event that has a name in sysfs, beside the generic ones.
#[derive(Clone, Copy)]
pub(in crate::cpu) struct Named {
    pub(in crate::cpu) name: &'static str,
    pub(in crate::cpu) code: Code,
    /// What the perf tool is to multiply its count by.
    pub(in crate::cpu) scale: Option<u8>,
}

impl Named {
    pub(super) const fn new(name: &'static str, config: u64) -> Self {
        Self {
            name,
            code: Code { config, config1: 0 },
            scale: None,
        }
    }
}

/// How an event's count comes from the hardware.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::cpu) enum Reading {
    /// From its counter, which is loaded with its top bit set.
    Direct,
    /// From its counter, of which others are shares. Those are precise only to a part of the whole,
    /// so it is loaded again after each read.
    Whole,
    /// As a share of the whole on that counter, which must be its group's leader. Its own counter
    /// is a 64-bit total that the vendor keeps, and that moves on when the whole is read.
    ShareOf(Counter),
}

/// What a vendor makes of an event's attributes.
pub(in crate::cpu) struct Encoding<C> {
    /// What the vendor programs for the event. Only the vendor looks inside.
    pub(in crate::cpu) config: C,
    pub(in crate::cpu) constraint: Constraint,
    pub(in crate::cpu) periods: PeriodRange,
    /// Whether the counter runs in the kernel, and so would count the NMI handler.
    pub(in crate::cpu) counts_kernel: bool,
    /// Whether it counts the core's other thread too, which may be running anyone's task.
    pub(in crate::cpu) counts_sibling: bool,
    /// Whether it adds to the other thread's counter of the same number.
    pub(in crate::cpu) leaks: bool,
    pub(in crate::cpu) reading: Reading,
    /// The branches that its samples have.
    pub(in crate::cpu) branches: Option<Filter>,
    /// Whether its samples come from [records](Vendor::record_of).
    pub(in crate::cpu) is_precise: bool,
}

/// What a status register stands for.
pub(in crate::cpu) struct Overflows {
    pub(in crate::cpu) counters: CounterMask,
    /// A record was short, torn or of an unknown layout.
    pub(in crate::cpu) has_bad_record: bool,
}

/// What an interrupt has for a precise event whose counter has overflowed.
pub(in crate::cpu) enum Lookup<'a> {
    /// Its record, and the branches in that.
    Found(Instruction<'a>, &'a [Local<u64>]),
    /// None of its own, so the counter must overflow again.
    Missing,
    /// None that can be used.
    Lost,
}

impl<C> Encoding<C> {
    /// For an event that is special in no way.
    pub(super) fn new(
        config: C,
        constraint: Constraint,
        periods: PeriodRange,
        counts_kernel: bool,
    ) -> Self {
        Self {
            config,
            constraint,
            periods,
            counts_kernel,
            counts_sibling: false,
            leaks: false,
            reading: Reading::Direct,
            branches: None,
            is_precise: false,
        }
    }
}

/// The two registers of a general counter, at the addresses by which they are reserved.
#[derive(Clone, Copy)]
pub(in crate::cpu) struct GeneralRegisters {
    pub(in crate::cpu) counter: Msr,
    pub(in crate::cpu) select: Msr,
}

/// One vendor's PMU, on one kind of core. Every method that takes registers may be called from the
/// NMI handler.
///
/// While all counters are enabled, one that is stopped must have its enable bit clear. KVM and the
/// built-in driver's NMI handler set every bit of the global control register unasked.
pub(in crate::cpu) trait Vendor: Sized + Send + Sync + 'static {
    /// See [`Encoding::config`].
    type Config: Send + Sync + 'static;
    /// What the vendor remembers of each CPU's registers.
    type State: Default + Send + Sync;

    type Lbr: Lbr;

    /// Whether the hardware masks LVTPC each time that it delivers a counter's interrupt.
    const MASKS_LVTPC: bool;

    /// Whether the hardware can tell a guest's events from the host's by itself.
    const FILTERS_GUESTS: bool;

    /// How many kinds of core this model of CPU can have. Those of a hybrid are numbered Core, Atom
    /// and low-power Atom.
    fn kind_count(_cpu: &impl Registers, _environment: &Environment) -> usize {
        1
    }

    /// The number of this CPU's kind.
    fn kind_of(_cpu: &impl Registers, _environment: &Environment) -> usize {
        0
    }

    /// Finds out what the PMU of one kind has. On a CPU of another kind, that is presumed.
    fn probe(
        cpu: &impl Registers,
        environment: &Environment,
        kind: usize,
    ) -> Result<Self, Unsupported>;

    /// Whether this CPU is of the kind, and has all that was found or presumed.
    fn fits(&self, _cpu: &impl Registers) -> bool {
        true
    }

    /// Whether the CPU says that it is a hybrid. A model of several kinds is also sold with one.
    fn is_hybrid(&self) -> bool {
        false
    }

    /// Whether the driver's table has this model of CPU.
    fn is_listed(&self) -> bool;

    /// The name of the kind of core.
    fn name(&self) -> &'static str;

    fn layout(&self) -> &Layout;

    /// Whether there are global control and status registers.
    fn has_global_registers(&self) -> bool;

    /// The fields of `config` and `config1`, beginning with the event select.
    fn format(&self) -> impl Iterator<Item = Field>;

    /// perf's generic hardware events that this CPU can count, and their `config`.
    fn generic_events(&self) -> impl Iterator<Item = (Generic, u64)>;

    /// perf's generic cache events that this CPU can count.
    fn cache_events(&self) -> impl Iterator<Item = (Cache, Code)>;

    /// Those that make no sense on this CPU, though they do on others.
    fn meaningless_cache_events(&self) -> &[Cache];

    fn named_events(&self) -> impl Iterator<Item = Named> {
        core::iter::empty()
    }

    fn toggles(&self) -> impl Iterator<Item = &Toggle> {
        core::iter::empty()
    }

    /// The branch records, if this CPU has any.
    fn lbr(&self) -> Option<&Self::Lbr>;

    /// The highest `precise_ip` that the counters themselves can give.
    fn max_precision(&self) -> u8 {
        0
    }

    /// The type and `config` with which another PMU is to sample an event, if it is.
    fn forward(&self, _attr: &Attr) -> Option<(u32, u64)> {
        None
    }

    /// Refuses an event that needs something of the `others` in its group.
    fn check_group<'a>(
        &self,
        _config: &Self::Config,
        _others: impl Iterator<Item = &'a Self::Config>,
    ) -> Result<(), Refusal> {
        Ok(())
    }

    /// Gives a CPU the memory that precise events need. May sleep.
    fn allocate_records(&self, _state: &Self::State, _cpu: CpuId) -> Result {
        Ok(())
    }

    /// Touches no register. May sleep.
    fn encode(&self, attr: &Attr) -> Result<Encoding<Self::Config>, Refusal>;

    fn general_registers(&self) -> impl Iterator<Item = GeneralRegisters>;

    /// The register that starts the fixed counters, if there are any, and the bits in it that do.
    fn fixed_control(&self) -> Option<(Msr, u64)>;

    fn rdpmc_index(&self, counter: Counter) -> u32;

    /// Takes what an event needs of this CPU beside a counter, if that is to be had. Touches no
    /// register.
    fn claim(&self, _state: &Self::State, _config: &Self::Config) -> bool {
        true
    }

    /// Undoes [`Self::claim`].
    fn release(&self, _state: &Self::State, _config: &Self::Config) {}

    /// A counter's value, sign-extended.
    fn read(
        &self,
        cpu: &impl Registers,
        state: &Self::State,
        counter: Counter,
        reading: Reading,
    ) -> u64;

    /// Sets a running counter that has just been read, to `value` if it is read
    /// [directly](Reading::Direct). Returns what [`Self::read`] would now give.
    fn load(
        &self,
        cpu: &impl Registers,
        state: &Self::State,
        counter: Counter,
        config: &Self::Config,
        value: u64,
    ) -> u64;

    /// The same for a counter that is about to be started.
    fn first_load(
        &self,
        cpu: &impl Registers,
        state: &Self::State,
        counter: Counter,
        config: &Self::Config,
        value: u64,
    ) -> u64 {
        self.load(cpu, state, counter, config, value)
    }

    /// Leaves nothing for `rdpmc` to see in a counter that is not running.
    fn wipe(&self, cpu: &impl Registers, counter: Counter);

    /// Has a counter count: at once if `all_enabled`, and otherwise from [`Self::enable_all`] on.
    fn start(
        &self,
        cpu: &impl Registers,
        state: &Self::State,
        counter: Counter,
        config: &Self::Config,
        all_enabled: bool,
    );

    /// Undoes [`Self::start`], and returns the counter's last value.
    fn stop(
        &self,
        cpu: &impl Registers,
        state: &Self::State,
        counter: Counter,
        config: &Self::Config,
        all_enabled: bool,
    ) -> u64;

    /// Lets the `running` counters count. If there is none, all stay disabled.
    fn enable_all(&self, cpu: &impl Registers, state: &Self::State, running: CounterMask);

    /// Deselects the counters that [`Self::enable_all`] has left selected because none was running.
    fn tidy(&self, _cpu: &impl Registers, _state: &Self::State) {}

    /// Restores the registers whose values the built-in driver remembers. That may have the counters
    /// already.
    fn put_back(&self, _cpu: &impl Registers, _state: &Self::State) {}

    /// Keeps the `running` counters from counting. An overflow that has happened still interrupts.
    fn disable_all(&self, cpu: &impl Registers, state: &Self::State, running: CounterMask);

    /// Leaves all counters disabled and stopped, whatever firmware or another driver has done.
    fn reset(&self, cpu: &impl Registers, state: &Self::State);

    /// The counters that have overflowed since they were last acknowledged. Needs
    /// [`Self::has_global_registers`], as does [`Self::acknowledge`].
    ///
    /// A buffer of records has a bit too, as if it were a counter. So has [`BRANCHES_FROZEN`], but only
    /// `with_freeze`.
    fn status(&self, cpu: &impl Registers, with_freeze: bool) -> CounterMask;

    /// Empties the buffer if its bit is in `status`, and puts the counters that have written to it in
    /// that bit's place.
    fn take_records(
        &self,
        _cpu: &impl Registers,
        _state: &Self::State,
        status: CounterMask,
    ) -> Overflows {
        Overflows {
            counters: status,
            has_bad_record: false,
        }
    }

    /// The running counters that write records.
    fn precise_counters(&self, _state: &Self::State) -> CounterMask {
        CounterMask::EMPTY
    }

    /// What the last [`Self::take_records`] has for one of those.
    fn record_of<'a>(
        &self,
        _state: &'a Self::State,
        _counter: Counter,
        _config: &Self::Config,
    ) -> Lookup<'a> {
        Lookup::Lost
    }

    /// The counters whose overflow can be taken back, status bit and all, after it has interrupted.
    fn checkpointed(&self, _state: &Self::State) -> CounterMask {
        CounterMask::EMPTY
    }

    /// Clears these counters' status bits and no others.
    fn acknowledge(&self, cpu: &impl Registers, counters: CounterMask);
}
