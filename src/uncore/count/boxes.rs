// SPDX-License-Identifier: GPL-2.0

//! One box on one die: counters that do not interrupt, polled into totals that do not wrap.
//!
//! A CPU holds the box from the first event that it adds until it deletes the last. Only that CPU
//! touches the box, with interrupts off, so there is no lock.
//!
//! Nothing keeps other tools off the registers. So a read also looks whether the counter is still set
//! up and running, unless one has in the same jiffy.

use super::{
    dies::Dies,
    total::{Reading, Setting, Total, UNREAD},
};
use crate::assign::{Assignment, Constraint};
use crate::counter::{Counter, CounterMask};
use crate::sys::{
    local::Local,
    pci::Function,
    percpu::ThisCpu,
    timer::{jiffies, Periodic, Timer},
    topology::Die,
};
use crate::uncore::{
    hw::{
        box_type::BoxType,
        pmon::{Global, Pmon, Protocol},
        space::{Address, Space},
    },
    topology::Found,
};
use kernel::{
    cpu::CpuId,
    prelude::*,
    sync::{
        atomic::{Acquire, Atomic, Relaxed, Release},
        Arc,
    },
    time::Delta,
};

/// Counts per millisecond. A programmable counter can add up to its threshold's 12 bits at each
/// tick of 1 GHz. A free-running one counts at most 16 GB/s in dwords.
const TOP_RATE: u64 = 4096 * 1_000_000;
const TOP_FREE_RUNNING_RATE: u64 = 4_000_000;
const POLLS_PER_WRAP: u64 = 4;
const LONGEST_POLL_MS: u64 = 60_000;

/// A counter that has stood still does not by chance gain this much between two accesses.
const BURST: u64 = 8;

const NOBODY: u32 = u32::MAX;
/// In [`Total::checked`] and [`PolledBox::checked`].
const NEVER: u64 = 0;

/// A PMON box, or a box of free-running counters.
pub(in crate::uncore) struct PolledBox {
    space: Space,
    global: Global,
    found: Found,
    box_type: &'static BoxType,
    protocol: &'static Protocol,
    dies: Arc<Dies>,
    die: Die,
    /// The bits that a counter has.
    mask: u64,
    holder: Atomic<u32>,
    /// Inside an operation, which a BPF program can interrupt to read an event.
    busy: Local<bool>,
    /// By this driver.
    is_frozen: Local<bool>,
    /// The die's [`Dies::freezes`], as far as the totals have gaps for them.
    die_freezes: Local<u64>,
    /// The jiffy in which a read has last found it in order.
    checked: Local<u64>,
    totals: KVec<Total>,
}

impl PolledBox {
    /// `None` if its registers are out of reach. None of them is touched.
    pub(in crate::uncore) fn new(
        found: &Found,
        box_type: &'static BoxType,
        protocol: &'static Protocol,
        dies: &Arc<Dies>,
    ) -> Result<Option<Arc<Timer<Self>>>> {
        let programmable = found
            .shape
            .map(|shape| (shape.all_counters().len() as u8, shape.width));
        let size = programmable.or(box_type.free_running().map(|free| (free.count, free.width)));
        let last = box_type
            .free_running()
            .map_or(0, |free| free.last(found.id.number));
        let (Some((count, width)), Some(die), Some(space)) =
            (size, found.die, Space::open(found.address, last))
        else {
            return Ok(None);
        };
        let mut totals = KVec::with_capacity(count.into(), GFP_KERNEL)?;
        for _ in 0..count {
            totals.push_within_capacity(Total::default())?;
        }
        let this = Self {
            space,
            global: Global::open(found.global),
            found: *found,
            box_type,
            protocol,
            dies: dies.clone(),
            die,
            mask: (1 << width) - 1,
            holder: Atomic::new(NOBODY),
            busy: Local::new(false),
            is_frozen: Local::new(false),
            die_freezes: Local::new(0),
            checked: Local::new(NEVER),
            totals,
        };
        Arc::pin_init(Timer::new(this), GFP_KERNEL).map(Some)
    }

    /// `None` for free-running counters.
    fn pmon(&self) -> Option<Pmon<'_>> {
        Some(Pmon {
            space: &self.space,
            shape: self.found.shape.as_ref()?,
            protocol: self.protocol,
            global: &self.global,
        })
    }

    pub(in crate::uncore) fn function(&self) -> Option<&Function> {
        self.space.function()
    }

    /// Whether it is a box that has been found again, perhaps on another die.
    pub(in crate::uncore) fn is(&self, found: &Found) -> bool {
        let is_global = matches!(found.address, Address::Config(..) | Address::Memory(_));
        is_global && found.address == self.found.address
    }

    pub(in crate::uncore) fn can_select(&self, config: u64) -> bool {
        self.pmon().is_none_or(|pmon| pmon.can_select(config))
    }

    /// The counters that can count an event. `None` for free-running counters.
    pub(in crate::uncore) fn constraint(&self, config: u64) -> Option<Constraint> {
        Some(
            self.box_type
                .constraint(self.found.shape.as_ref()?.all_counters(), config),
        )
    }

    /// The offset of the free-running counter that an event reads.
    pub(in crate::uncore) fn free_running_register(&self, config: u64) -> Option<u16> {
        let counters = self.box_type.free_running()?;
        (counters.register)(self.found.id.number, config.to_le_bytes()[1])
    }

    fn is_held(&self, _cpu: &ThisCpu) -> bool {
        self.holder.load(Relaxed) == CpuId::current().as_u32()
    }

    fn used(&self) -> impl Iterator<Item = &Total> {
        self.totals.iter().filter(|total| total.is_used())
    }

    /// Runs `action` unless it would interrupt another.
    #[inline(always)]
    pub(in crate::uncore) fn exclusive<T>(&self, action: impl FnOnce() -> T) -> Option<T> {
        if self.busy.get() {
            return None;
        }
        self.busy.set(true);
        let result = action();
        self.busy.set(false);
        Some(result)
    }

    #[inline(always)]
    fn sample(&self, cpu: &ThisCpu, total: &Total) -> Option<u64> {
        self.space
            .read_counter(cpu, total.register.get() as u16, total.last.get())
    }

    /// Has a total count from now on.
    #[inline(never)]
    fn program(&self, cpu: &ThisCpu, total: &Total) {
        if let Some(pmon) = self.pmon() {
            let (counter, setting) = (total.counter.get(), total.setting());
            if setting.filter_bits != 0 {
                pmon.write_filter(cpu, self.filter());
            }
            pmon.write_select(cpu, counter, pmon.select_for(counter, setting.config));
            let (select, register) = pmon.shape.registers(counter);
            total
                .select
                .set(pmon.read_select(cpu, select).unwrap_or(UNREAD));
            total.select_register.set(select.into());
            total.register.set(register.into());
        }
        total.checked.set(NEVER);
        self.checked.set(NEVER);
        total.last.set(self.sample(cpu, total).unwrap_or(UNREAD));
        if total.last.get() != UNREAD {
            total.has_answered.set(true);
        }
    }

    /// Ends another tool's freeze of the whole die, which all of its boxes then learn of.
    fn end_die_freeze(&self, cpu: &ThisCpu, pmon: Pmon<'_>) {
        if pmon.is_all_frozen(cpu) == Some(true) {
            pmon.unfreeze_all(cpu);
            self.dies
                .freezes(self.die)
                .inspect(|freezes| freezes.add(1));
        }
    }

    /// Where no register shows such a freeze, a counter that stands still until it is ended does.
    fn end_hidden_freeze(&self, cpu: &ThisCpu, pmon: Pmon<'_>, total: &Total) {
        pmon.unfreeze_all(cpu);
        if self
            .sample(cpu, total)
            .is_some_and(|now| now >= total.last.get().saturating_add(BURST))
        {
            self.dies
                .freezes(self.die)
                .inspect(|freezes| freezes.add(1));
        }
    }

    /// Whether the die has been frozen since this was last asked.
    fn take_die_freezes(&self) -> bool {
        let freezes = self.dies.freezes(self.die).map_or(0, Local::get);
        let is_news = freezes != self.die_freezes.get();
        self.die_freezes.set(freezes);
        is_news
    }

    /// Ends any freeze by another tool, and gives each total a gap for it.
    fn end_freezes(&self, cpu: &ThisCpu, pmon: Pmon<'_>) {
        self.end_die_freeze(cpu, pmon);
        let is_frozen = pmon.is_frozen(cpu);
        if is_frozen {
            pmon.set_frozen(cpu, false);
        }
        if self.take_die_freezes() || is_frozen {
            self.used()
                .filter(|total| total.has_answered.get())
                .for_each(|total| total.gaps.add(1));
        }
    }

    /// Whether the selects of some `totals`, and the filter, are as they were programmed.
    #[inline(always)]
    fn are_set_up<'a>(
        &self,
        cpu: &ThisCpu,
        pmon: Pmon<'_>,
        totals: impl Iterator<Item = &'a Total>,
    ) -> bool {
        let mut filter_bits = 0;
        let selects = totals.map(|total| {
            filter_bits |= total.filter_bits.get();
            (total.select_register.get() as u16, total.select.get())
        });
        pmon.has_selects(cpu, selects) && (filter_bits == 0 || self.has_filter(cpu, filter_bits))
    }

    /// What the filter must hold for all totals.
    fn filter(&self) -> u64 {
        self.used().fold(0, |all, one| all | one.setting().filter)
    }

    #[cold]
    #[inline(never)]
    fn has_filter(&self, cpu: &ThisCpu, bits: u64) -> bool {
        let found = self.pmon().and_then(|pmon| pmon.read_filter(cpu));
        found.is_some_and(|found| (found ^ self.filter()) & bits == 0)
    }

    /// Whether nobody has frozen the box, and all of its counters are set up. That then holds for this jiffy,
    /// so a group's events pay for it once.
    #[inline(never)]
    fn check(&self, cpu: &ThisCpu, space: &Space) -> bool {
        let now = jiffies();
        if let Some(pmon) = self.pmon() {
            // As an argument it is known not to change, and is looked at once.
            let pmon = Pmon { space, ..pmon };
            if pmon.is_all_frozen(cpu) == Some(true)
                || pmon.is_frozen(cpu)
                || self.dies.freezes(self.die).map_or(0, Local::get) != self.die_freezes.get()
                || !self.are_set_up(cpu, pmon, self.used())
            {
                return false;
            }
        }
        self.checked.set(now);
        true
    }

    /// Whether a counter that has gone from `last` to where it is has counted its own event.
    #[inline(never)]
    fn is_intact(&self, cpu: &ThisCpu, total: &Total, last: u64) -> bool {
        total.checked.set(jiffies());
        let Some(pmon) = self.pmon() else {
            return true;
        };
        let now = total.last.get();
        if !self.is_frozen.get() {
            if now == last && self.protocol.all_frozen.is_none() {
                self.end_hidden_freeze(cpu, pmon, total);
            }
            self.end_freezes(cpu, pmon);
        }
        // One that has gone down by less than half of its range has been reset, and has not wrapped.
        let is_reset = now < last && now.wrapping_sub(last) & self.mask > self.mask / 2;
        !is_reset && self.are_set_up(cpu, pmon, [total].into_iter())
    }

    /// What a counter has counted since it was last read, unless someone else has meddled.
    #[inline(always)]
    fn advance(&self, cpu: &ThisCpu, total: &Total) -> Option<u64> {
        let last = Some(total.last.get()).filter(|&last| last != UNREAD)?;
        let now = self.sample(cpu, total)?;
        total.last.set(now);
        let is_trusted = now >= last && total.checked.get() == jiffies();
        (is_trusted || self.is_intact(cpu, total, last))
            .then_some(now.wrapping_sub(last) & self.mask)
    }

    #[inline(never)]
    fn mend(&self, cpu: &ThisCpu, total: &Total) {
        self.program(cpu, total);
        total.gaps.add(total.has_answered.get().into());
    }

    #[inline(always)]
    fn refresh(&self, cpu: &ThisCpu, total: &Total) {
        match self.advance(cpu, total) {
            Some(events) => total.events.add_alone(events),
            None => self.mend(cpu, total),
        }
    }

    /// Brings a total up to date. Call it inside [`Self::exclusive`].
    #[inline(always)]
    pub(in crate::uncore) fn read(&self, cpu: &ThisCpu, total: usize) -> Option<Reading> {
        let total = self.totals.get(total)?;
        self.refresh(cpu, total);
        Some(total.reading())
    }

    /// The same if nothing calls for a closer look: the box has been found in order in this jiffy, and the
    /// counter has gone up or may stand still. Otherwise `None`, with the total as it was.
    #[inline(always)]
    pub(in crate::uncore) fn read_if_trusted(
        &self,
        cpu: &ThisCpu,
        total: usize,
    ) -> Option<Reading> {
        if self.checked.get() != jiffies() && !self.check(cpu, &self.space) {
            return None;
        }
        let total = self.totals.get(total)?;
        let now = self.sample(cpu, total)?;
        let events = now.checked_sub(total.last.get())?;
        if events == 0 && self.protocol.all_frozen.is_none() && total.checked.get() != jiffies() {
            return None;
        }
        total.events.add_alone(events & self.mask);
        total.last.set(now);
        Some(total.reading())
    }

    /// A total as it was when it was last brought up to date.
    pub(in crate::uncore) fn peek(&self, total: usize) -> Option<Reading> {
        self.totals.get(total).map(Total::reading)
    }

    /// A counter for an event, if need be by moving others.
    fn assign(&self, cpu: &ThisCpu, pmon: Pmon<'_>, config: u64) -> Option<Counter> {
        let constraint = |config| self.box_type.constraint(pmon.shape.all_counters(), config);
        let used: CounterMask = self.used().map(|total| total.counter.get()).collect();
        if let Some(counter) = constraint(config).free_counter(used) {
            return Some(counter);
        }
        let others = self.used().map(|total| total.setting().config);
        let assignment =
            Assignment::find(Iterator::chain([config].into_iter(), others).map(constraint))?;
        let room = assignment.counters().next()?;
        let moves = || {
            let all = self.used().zip(assignment.counters().skip(1));
            all.filter(|&(total, to)| total.counter.get() != to)
        };
        // The box is frozen, so the events that move miss nothing.
        for (total, _) in moves() {
            self.refresh(cpu, total);
            pmon.write_select(cpu, total.counter.get(), 0);
        }
        for (total, to) in moves() {
            total.counter.set(to);
            self.program(cpu, total);
        }
        Some(room)
    }

    fn open_total(&self, cpu: &ThisCpu, setting: Setting) -> Option<usize> {
        let totals = || self.totals.iter().enumerate();
        if let Some((index, total)) =
            totals().find(|(_, total)| total.is_used() && total.setting() == setting)
        {
            self.refresh(cpu, total);
            total.users.set(total.users.get().saturating_add(1));
            return Some(index);
        }
        if !self
            .used()
            .all(|other| other.setting().agrees_with(setting))
        {
            return None;
        }
        let (index, total) = totals().find(|(_, total)| !total.is_used())?;
        match self.pmon() {
            Some(pmon) => total.counter.set(self.assign(cpu, pmon, setting.config)?),
            None => total
                .register
                .set(self.free_running_register(setting.config)?.into()),
        }
        total.open(setting);
        self.program(cpu, total);
        Some(index)
    }

    /// Freezes all of the box's counters, so that a group's cover the same time.
    pub(in crate::uncore) fn set_frozen(&self, cpu: &ThisCpu, frozen: bool) {
        let Some(pmon) = self.pmon().filter(|_| self.is_held(cpu)) else {
            return;
        };
        if frozen && !self.is_frozen.get() {
            // Afterwards another tool's freeze would pass for this one. And events may be about to
            // be read for the last time.
            self.end_freezes(cpu, pmon);
            self.used().for_each(|total| total.checked.set(NEVER));
            self.checked.set(NEVER);
            self.is_frozen.set(true);
        }
        pmon.set_frozen(cpu, frozen);
        self.is_frozen.set(frozen);
    }

    /// Leaves the box clear and frozen.
    fn reset(&self, cpu: &ThisCpu) {
        if let Some(pmon) = self.pmon() {
            self.end_die_freeze(cpu, pmon);
            self.take_die_freezes();
            self.is_frozen.set(true);
            pmon.reset(cpu);
        }
    }

    /// Sets the counters up again after they have lost power.
    pub(in crate::uncore) fn restore(&self, cpu: &ThisCpu) {
        if self.is_held(cpu) {
            self.exclusive(|| {
                self.reset(cpu);
                self.used().for_each(|total| self.program(cpu, total));
                self.set_frozen(cpu, false);
            });
        }
    }
}

/// Gives an event a total that is up to date. perf has the PMU disabled.
///
/// Fails if there is no counter, if the filter is set otherwise, or if the die's events are still on
/// their way from another CPU.
pub(in crate::uncore) fn attach(
    this: &Timer<PolledBox>,
    cpu: &ThisCpu,
    setting: Setting,
) -> Option<usize> {
    if !this.is_held(cpu) {
        this.holder
            .cmpxchg(NOBODY, CpuId::current().as_u32(), Acquire)
            .ok()?;
        this.reset(cpu);
        this.start(cpu);
    }
    this.exclusive(|| this.open_total(cpu, setting))?
}

/// Undoes [`attach`].
pub(in crate::uncore) fn detach(this: &Timer<PolledBox>, cpu: &ThisCpu, total: usize) {
    let Some(total) = this.totals.get(total) else {
        return;
    };
    total.users.set(total.users.get().saturating_sub(1));
    if let Some(pmon) = this.pmon().filter(|_| !total.is_used()) {
        pmon.write_select(cpu, total.counter.get(), 0);
    }
    if this.used().next().is_none() {
        this.set_frozen(cpu, false);
        this.stop(cpu);
        this.holder.store(NOBODY, Release);
    }
}

impl Periodic for PolledBox {
    fn period(&self) -> Delta {
        let rate = self.pmon().map_or(TOP_FREE_RUNNING_RATE, |_| TOP_RATE);
        let wrap_ms = self.mask / rate;
        Delta::from_millis((wrap_ms / POLLS_PER_WRAP).min(LONGEST_POLL_MS) as i64)
    }

    fn tick(&self, cpu: &ThisCpu) {
        if self.is_held(cpu) {
            self.exclusive(|| self.used().for_each(|total| self.refresh(cpu, total)));
        }
    }
}
