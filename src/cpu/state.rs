// SPDX-License-Identifier: GPL-2.0

//! Each CPU's state, and the steps by which an event is started, read and stopped on one.
//!
//! Each kind of core has a [`Cpus`] of its own. perf also disables and enables its PMU on the CPUs of
//! other kinds, where it has no event and so touches no register.

use super::{
    defer::{
        Deferral,
        State::{Busy, Ready},
    },
    event::{
        throttle::{Budget, Limits},
        Data, Event,
    },
    hw::{
        bank::{self, Bank},
        lbr::{self, SavedStack},
        Reading, Registers, Vendor,
    },
    siblings::Cores,
    stats::Stats,
};
use crate::assign::MAX_EVENTS;
use crate::counter::{Counter, CounterMask, LocalMask, COUNTERS};
use crate::notice::Notice;
use crate::sys::{
    local::Local,
    percpu::ThisCpu,
    perf::{LocalSlots, Scheduled, Slots},
    smp::{self, CpuSet},
    task::Store,
};
use kernel::{cpu::CpuId, prelude::*, sync::Arc};

/// One CPU's state, beside its events.
#[derive(Default)]
pub(super) struct State<S> {
    /// In a hybrid, whether the CPU is of another kind, or has yet to come online.
    pub(super) is_foreign: Local<bool>,
    /// Whether it has been reset since the owner took the counters.
    pub(super) is_taken: Local<bool>,
    bank: bank::State<S>,
    /// The counters that events have, running or not.
    pub(super) used: LocalMask,
    /// The slot of the event on each of those.
    pub(super) slots: SlotNumbers,
    /// Whether perf is reading a whole group.
    pub(super) is_reading_group: Local<bool>,
    pub(super) deferral: Deferral,
    pub(super) budget: Budget,
    pub(super) stats: Stats,
    /// How many added events have branches or precise samples.
    pub(super) recording_events: Local<u8>,
    /// Whether there are any, or have been since perf last enabled the PMU.
    pub(super) is_recording: Local<bool>,
    /// How many take their branches from the registers, and how many record all of this CPU's.
    pub(super) snapshot_users: Local<u8>,
    pub(super) whole_cpu_users: Local<u8>,
    /// The precise counters that have been stopped for a guest.
    pub(super) paused: LocalMask,
    pub(super) lbr: lbr::State,
}

pub(super) struct SlotNumbers([Local<u8>; COUNTERS]);

impl Default for SlotNumbers {
    fn default() -> Self {
        Self([const { Local::new(0) }; COUNTERS])
    }
}

impl SlotNumbers {
    pub(super) fn of(&self, counter: Counter) -> &Local<u8> {
        &self.0[counter.index()]
    }
}

/// Where tasks keep their call stacks, if the CPU records any.
pub(super) type Stacks = Option<Arc<Store<SavedStack>>>;

pub(super) type CpuSlots<V> =
    Slots<Data<<V as Vendor>::Config>, State<<V as Vendor>::State>, MAX_EVENTS>;

/// The counters and events of every CPU of one kind.
#[pin_data]
pub(super) struct Cpus<V: Vendor> {
    pub(super) hw: V,
    pub(super) limits: Limits,
    pub(super) slots: CpuSlots<V>,
    /// The CPUs that [are taken](State::is_taken).
    pub(super) taken: CpuSet,
    pub(super) stacks: Stacks,
    /// There if some events leak to the other thread.
    pub(super) cores: Option<Cores>,
    /// Whether some task has been allowed `rdpmc`. Its children inherit that, unseen by the driver.
    pub(super) is_exposed: Local<bool>,
    #[pin]
    pub(super) stuck: Notice,
    #[pin]
    pub(super) throttled: Notice,
}

fn print_stuck() {
    pr_warn!("an overflow status bit does not clear; the hardware or hypervisor is at fault\n");
}

fn print_throttled() {
    pr_notice!(
        "sampling has reached max_cpu_percent or max_sample_rate; periods are stretched while it \
         does\n"
    );
}

impl<V: Vendor> Cpus<V> {
    pub(super) fn new(hw: V, limits: Limits, stacks: Stacks) -> Result<impl PinInit<Self>> {
        let (slots, taken) = (Slots::new()?, CpuSet::new()?);
        let cores = hw.layout().leaks_to_sibling.then(Cores::new).transpose()?;
        Ok(pin_init!(Self {
            hw,
            limits,
            slots,
            taken,
            stacks,
            cores,
            is_exposed: Local::new(false),
            stuck <- Notice::once(print_stuck),
            throttled <- Notice::once(print_throttled),
        }))
    }

    pub(super) fn this<'a>(&'a self, this_cpu: &'a ThisCpu) -> Cpu<'a, V> {
        Cpu {
            all: self,
            this_cpu,
            local: self.slots.local(this_cpu),
        }
    }

    /// Gives `cpu`, or each CPU that may be of this kind, the memory that precise events need.
    pub(super) fn allocate_records(&self, cpu: Option<CpuId>) -> Result {
        let allocate = |cpu| match self.slots.state_of(cpu) {
            Some(state) => self.hw.allocate_records(&state.bank.vendor, cpu),
            None => Ok(()),
        };
        if let Some(cpu) = cpu {
            return allocate(cpu);
        }
        (0..kernel::cpu::nr_cpu_ids())
            .filter_map(CpuId::from_u32)
            .filter(|&cpu| self.has(cpu) || !smp::is_online(cpu))
            .try_for_each(allocate)
    }

    pub(super) fn has(&self, cpu: CpuId) -> bool {
        let state = self.slots.state_of(cpu);
        state.is_some_and(|state| !state.is_foreign.get())
    }
}

/// This CPU. Whatever changes an event must do so in [`Cpu::exclusive`].
pub(super) struct Cpu<'a, V: Vendor> {
    pub(super) all: &'a Cpus<V>,
    pub(super) this_cpu: &'a ThisCpu,
    pub(super) local: LocalSlots<'a, Data<V::Config>, State<V::State>, MAX_EVENTS>,
}

impl<'a, V: Vendor> Cpu<'a, V> {
    pub(super) fn state(&self) -> &'a State<V::State> {
        self.local.state()
    }

    pub(super) fn bank(&self) -> Bank<'a, V, ThisCpu> {
        Bank {
            hw: &self.all.hw,
            cpu: self.this_cpu,
            state: &self.state().bank,
        }
    }

    /// Resets the hardware, whatever has happened to it. All counters are then disabled.
    pub(super) fn reset(&self) {
        self.bank().reset();
        self.state().lbr.forget();
        self.state().budget.open(self.this_cpu.now());
    }

    pub(super) fn set_taken(&self, is_taken: bool) {
        self.state().is_taken.set(is_taken);
        self.all.taken.set(self.this_cpu, is_taken);
    }

    /// The events on some running counters.
    pub(super) fn events(
        &self,
        counters: CounterMask,
    ) -> impl Iterator<Item = (Counter, Scheduled<'a, Data<V::Config>>)> + '_ {
        counters
            .iter()
            .filter_map(|counter| Some((counter, self.event_on(counter)?)))
    }

    /// The event on a counter that is in use. The second of a pair can give any event, or none.
    #[inline(always)]
    pub(super) fn event_on(&self, counter: Counter) -> Option<Scheduled<'a, Data<V::Config>>> {
        self.local
            .event(self.state().slots.of(counter).get().into())
    }

    /// Runs `operation` without the NMI handler touching any event, and then makes up the samples
    /// that have been put off.
    #[inline(always)]
    pub(super) fn exclusive<T>(&self, operation: impl FnOnce() -> T) -> T {
        let deferral = &self.state().deferral;
        // A probe or another PMU's NMI handler may have come in here. The outer call tidies up.
        let before = deferral.state();
        deferral.set(Busy);
        let result = operation();
        deferral.set(before);
        if before == Ready {
            self.make_up();
        }
        result
    }

    /// Loads the counters that are waiting for it, unless all are disabled.
    #[inline(always)]
    pub(super) fn make_up(&self) {
        // Passing `self` would have every operation put it on the stack.
        #[cold]
        #[inline(never)]
        fn until_none_waits<V: Vendor>(all: &Cpus<V>, this_cpu: &ThisCpu) {
            let cpu = all.this(this_cpu);
            let deferral = &cpu.state().deferral;
            // A counter that counts the kernel can overflow again before this ends, so each round
            // leaves it more room.
            let mut at_least = 0u64;
            while !deferral.waiting().is_empty() && !cpu.bank().is_disabled() {
                deferral.set(Busy);
                Cpu::reload_waiting(all, this_cpu, at_least);
                deferral.set(Ready);
                at_least = at_least.saturating_mul(8).max(256);
            }
        }

        if !self.state().deferral.waiting().is_empty() {
            until_none_waits(self.all, self.this_cpu);
        }
    }

    #[cold]
    #[inline(never)]
    fn reload_waiting(all: &Cpus<V>, this_cpu: &ThisCpu, at_least: u64) {
        let cpu = all.this(this_cpu);
        let waiting = cpu.state().deferral.take_waiting();
        for (counter, event) in cpu.events(waiting & cpu.bank().running()) {
            cpu.refresh(counter, &event);
            cpu.reload(counter, &event, at_least);
        }
    }

    /// Lets all counters count again. Those that are waiting are loaded first, so that they miss
    /// nothing of what the rest of their group counts.
    #[inline(always)]
    pub(super) fn enable_all(&self) {
        if !self.state().deferral.waiting().is_empty() {
            Self::reload_waiting(self.all, self.this_cpu, 0);
        }
        self.bank().enable_all();
    }

    /// Brings the event up to a new `value` of its counter.
    fn update(&self, event: &Event<V::Config>, value: u64) {
        let data = event.data();
        let events = value.wrapping_sub(event.prev_count().get()) & data.counter_bits;
        event.prev_count().set(value & data.page_bits);
        event.count().add(events);
        data.period.advance(events);
    }

    /// Brings a running event up to date.
    #[inline(always)]
    pub(super) fn refresh(&self, counter: Counter, event: &Event<V::Config>) {
        self.update(
            event,
            self.bank().read(counter, event.data().encoding.reading),
        );
    }

    /// How far from overflow to load the event's counter.
    fn distance(event: &Event<V::Config>, at_least: u64) -> u64 {
        let Data {
            period, encoding, ..
        } = event.data();
        let at_least = if event.sample_period() == 0 {
            u64::MAX
        } else {
            at_least
        };
        period.distance(&encoding.periods, at_least)
    }

    /// Loads the counter of a running event that is up to date.
    #[inline(always)]
    pub(super) fn reload(&self, counter: Counter, event: &Event<V::Config>, at_least: u64) {
        let distance = Self::distance(event, at_least);
        let data = event.data();
        let value = self.bank().load(counter, &data.encoding, distance);
        event.prev_count().set(value & data.page_bits);
        if event.offers_rdpmc() {
            event.update_user_page(self.this_cpu);
        }
    }

    /// Loads and starts the event's counter, for what is left of its period.
    #[inline(always)]
    pub(super) fn program(&self, event: &Event<V::Config>) {
        let Data {
            counter,
            encoding,
            page_bits,
            ..
        } = event.data();
        let distance = Self::distance(event, 0);
        event
            .prev_count()
            .set(self.bank().start(counter.get(), encoding, distance) & page_bits);
        event.set_running(true);
        event.update_user_page(self.this_cpu);
    }

    /// Starts an event that has a counter and is stopped.
    #[inline(always)]
    pub(super) fn start(&self, event: &Event<V::Config>) {
        let period = &event.data().period;
        // perf may have changed what is left meanwhile, but a sample that is due stays due.
        if !period.is_due() {
            period.set_left(event.period_left().get());
            if period.is_due() {
                event.last_period().set(period.begin(event.sample_period()));
            }
        }
        self.program(event);
    }

    #[inline(always)]
    pub(super) fn stop(&self, event: &Event<V::Config>) {
        if !event.is_running() {
            return;
        }
        let Data {
            counter,
            encoding,
            period,
            ..
        } = event.data();
        self.update(event, self.bank().stop(counter.get(), encoding));
        event.set_running(false);
        event.period_left().set(period.left());
        if self.all.is_exposed.get() {
            Self::wipe(
                self.all,
                self.this_cpu,
                encoding.constraint.occupied(counter.get()),
            );
        }
    }

    /// Leaves nothing of other events in the counters that are not running.
    pub(super) fn wipe_idle_counters(&self) {
        let running = self.events(self.bank().running());
        let idle = running.fold(self.all.hw.layout().counters, |idle, (counter, event)| {
            idle - event.data().encoding.constraint.occupied(counter)
        });
        Self::wipe(self.all, self.this_cpu, idle);
    }

    #[cold]
    #[inline(never)]
    fn wipe(all: &Cpus<V>, this_cpu: &ThisCpu, counters: CounterMask) {
        counters
            .iter()
            .for_each(|counter| all.hw.wipe(this_cpu, counter));
    }

    /// Brings an event up to date for a reader, if it is running.
    #[inline(always)]
    pub(super) fn read(&self, event: &Event<V::Config>) {
        let data = event.data();
        if data.encoding.reading != Reading::Direct {
            return Self::read_whole_or_share(self.all, self.this_cpu, event);
        }
        self.exclusive(|| {
            if event.is_running() {
                let value = self.bank().read(data.counter.get(), Reading::Direct);
                self.update(event, value);
            }
        });
    }

    #[cold]
    #[inline(never)]
    fn read_whole_or_share(all: &Cpus<V>, this_cpu: &ThisCpu, event: &Event<V::Config>) {
        let (cpu, counter) = (all.this(this_cpu), event.data().counter.get());
        cpu.exclusive(|| match event.data().encoding.reading {
            _ if !event.is_running() => {}
            Reading::ShareOf(whole) => {
                // A group's read begins with the leader, and the shares are to add up to that.
                if !cpu.state().is_reading_group.get() {
                    cpu.read_whole(whole);
                }
                cpu.refresh(counter, event);
            }
            _ => cpu.read_whole(counter),
        });
    }

    fn read_whole(&self, whole: Counter) {
        self.bank().frozen(|| {
            for (counter, event) in self.events(self.bank().running() & whole.into()) {
                self.refresh(counter, &event);
                self.reload(counter, &event, 0);
            }
        });
    }
}
