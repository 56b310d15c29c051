// SPDX-License-Identifier: GPL-2.0

//! What a vendor supplies of its counters.

use super::registers::Registers;
use crate::counter::{Counter, CounterMask};
use crate::sys::{msr::Msr, percpu::ThisCpu};

/// The bit of both vendors' status register that holds the branch records after an interrupt.
pub(in crate::cpu) const BRANCHES_FROZEN: CounterMask = CounterMask::from_bits(1 << 58);

/// The size of a PMU.
#[derive(Clone, Copy)]
pub(in crate::cpu) struct Layout {
    pub(in crate::cpu) counters: CounterMask,
    /// How many of a value's 64 bits a counter lacks, from 1 to 32.
    pub(super) unused_bits: u32,
    /// Whether some events [leak](Config::leaks) to a second thread that the cores may have.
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

    pub(in crate::cpu) fn sign_extend(&self, value: u64) -> u64 {
        let unused = self.unused_bits;
        (value.wrapping_shl(unused) as i64).wrapping_shr(unused) as u64
    }
}

/// The two registers of a general counter, at the addresses by which they are reserved.
#[derive(Clone, Copy)]
pub(in crate::cpu) struct GeneralRegisters {
    pub(in crate::cpu) counter: Msr,
    pub(in crate::cpu) select: Msr,
}

/// How an event's count comes from the hardware.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::cpu) enum Reading {
    /// From its counter, which is loaded with its top bit set.
    Direct,
    /// The same, but the hardware loads it again whenever one of some counters overflows.
    Reloaded,
    /// From its counter, of which others are shares. Those are precise only to a part of the whole,
    /// so it is loaded again after each read.
    Whole,
    /// As a share of the whole on that counter, which must be its group's leader. Its own counter
    /// is a 64-bit total that the vendor keeps, and that moves on when the whole is read.
    ShareOf(Counter),
}

/// When the select of a counter that has stopped is cleared.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::cpu) enum Tidy {
    /// Once it is in the way, as is usual.
    Lazily,
    /// Now and at each stop, since the CPU is going offline and may miss the next.
    Eagerly,
    /// Now, and what the built-in driver remembers is restored too.
    ForNextOwner,
}

/// What a vendor programs for an event. All that others may know of it is here.
pub(in crate::cpu) trait Config: Send + Sync + 'static {
    fn reading(&self) -> Reading {
        Reading::Direct
    }

    /// Whether the event adds to the other thread's counter of the same number.
    fn leaks(&self) -> bool {
        false
    }
}

/// The counters of one kind of core. Every method that takes registers may be called from the NMI
/// handler.
///
/// While all counters are enabled, one that is stopped must have its enable bit clear. KVM sets every
/// bit of the global control register unasked.
pub(in crate::cpu) trait Counters: Send + Sync {
    type Config: Config;
    /// What the vendor remembers of each CPU's registers.
    type State: Default + Send + Sync;

    /// Whether the hardware masks LVTPC each time that it delivers a counter's interrupt.
    const MASKS_LVTPC: bool;

    /// Whether the hardware can tell a guest's events from the host's by itself.
    const FILTERS_GUESTS: bool;

    fn layout(&self) -> &Layout;

    /// Whether there are global control and status registers.
    fn has_global_registers(&self) -> bool;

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

    /// Has a running counter that is [reloaded](Reading::Reloaded) begin a `period` whenever one of the
    /// `causes` overflows, until it is stopped.
    fn set_reload(
        &self,
        _cpu: &ThisCpu,
        _counter: (Counter, &Self::Config),
        _causes: CounterMask,
        _period: u32,
    ) {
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

    /// Undoes [`Self::start`].
    fn stop(
        &self,
        cpu: &impl Registers,
        state: &Self::State,
        counter: Counter,
        config: &Self::Config,
        all_enabled: bool,
    );

    /// The value of a counter that has just been stopped.
    fn last_read(
        &self,
        cpu: &impl Registers,
        state: &Self::State,
        counter: Counter,
        config: &Self::Config,
    ) -> u64 {
        self.read(cpu, state, counter, config.reading())
    }

    /// Lets the `running` counters count. If there is none, all stay disabled.
    fn enable_all(&self, cpu: &impl Registers, state: &Self::State, running: CounterMask);

    /// The CPU enters a KVM guest, or leaves it. For hardware that does not
    /// [tell them apart](Self::FILTERS_GUESTS); the `running` counters count if `all_enabled`.
    fn set_in_guest(
        &self,
        _cpu: &impl Registers,
        _state: &Self::State,
        _in_guest: bool,
        (_running, _all_enabled): (CounterMask, bool),
    ) {
    }

    /// If Intel PT has interrupted, runs `serve` with the counters stopped, and returns its result. They
    /// go on as before, whatever that does to the global control register.
    fn for_trace(&self, _cpu: &impl Registers, _serve: impl FnOnce() -> u32) -> u32 {
        0
    }

    /// Sees to the counters that [`Self::enable_all`] leaves selected because none is running.
    fn tidy(&self, _cpu: &impl Registers, _state: &Self::State, _when: Tidy) {}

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

    /// The counters whose overflow can be taken back, status bit and all, after it has interrupted.
    fn checkpointed(&self, _state: &Self::State) -> CounterMask {
        CounterMask::EMPTY
    }

    /// Clears these counters' status bits and no others.
    fn acknowledge(&self, cpu: &impl Registers, counters: CounterMask);
}
