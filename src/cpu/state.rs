// SPDX-License-Identifier: GPL-2.0

//! Each CPU's state, and the steps by which an event is started and stopped on one.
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
        Config, CounterState, Counters, PreciseState, Reading, Registers, Vendor,
    },
    recording::{self, Recorder, Stacks},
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
};
use kernel::{cpu::CpuId, prelude::*};

/// One CPU's state, beside its events. `C` and `P` are the vendor's parts.
#[derive(Default)]
pub(super) struct State<C, P> {
    /// In a hybrid, whether the CPU is of another kind, or has yet to come online.
    pub(super) is_foreign: Local<bool>,
    /// Whether it has been reset since the owner took the counters.
    pub(super) is_taken: Local<bool>,
    /// Whether that is so, and it is known that events may be added.
    pub(super) is_open: Local<bool>,
    bank: bank::State<C>,
    /// The counters that events have, running or not.
    pub(super) used: LocalMask,
    /// Those that any has had since the owner took them.
    pub(super) counted: LocalMask,
    /// The slot of the event on each of those.
    pub(super) slots: SlotNumbers,
    /// Whether perf is reading a whole group.
    pub(super) is_reading_group: Local<bool>,
    /// Whether the task that is running has begun to exit, as far as the probes have told.
    pub(super) is_exiting: Local<bool>,
    /// Whether the batch has an event that stays when tasks are switched.
    pub(super) has_lasting_batch: Local<bool>,
    pub(super) deferral: Deferral,
    pub(super) budget: Budget,
    pub(super) stats: Stats,
    pub(super) recording: recording::State<P>,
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

type StateOf<V> = State<CounterState<V>, PreciseState<V>>;

/// The counters and events of every CPU of one kind.
#[pin_data]
pub(super) struct Cpus<V: Vendor> {
    pub(super) hw: V,
    pub(super) limits: Limits,
    pub(super) slots: Slots<Data<V>, StateOf<V>, MAX_EVENTS>,
    /// The CPUs that [are taken](State::is_taken).
    pub(super) taken: CpuSet,
    /// Whether no event may be added, since the counters are not ours or are being given up.
    pub(super) is_closed: Local<bool>,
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
        let cores = hw
            .counters()
            .layout()
            .leaks_to_sibling
            .then(Cores::new)
            .transpose()?;
        Ok(pin_init!(Self {
            hw,
            limits,
            slots,
            taken,
            is_closed: Local::new(true),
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
    pub(super) fn allocate_buffers(&self, cpu: Option<CpuId>) -> Result {
        let precise = self.hw.precise()?;
        let allocate = |cpu| match self.slots.state_of(cpu) {
            Some(state) => state.recording.allocate(precise, cpu),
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

    pub(super) fn is_taken(&self, cpu: CpuId) -> bool {
        let state = self.slots.state_of(cpu);
        state.is_some_and(|state| state.is_taken.get())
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
    pub(super) local: LocalSlots<'a, Data<V>, StateOf<V>, MAX_EVENTS>,
}

impl<'a, V: Vendor> Cpu<'a, V> {
    pub(super) fn state(&self) -> &'a StateOf<V> {
        self.local.state()
    }

    pub(super) fn bank(&self) -> Bank<'a, V::Counters, ThisCpu> {
        Bank {
            hw: self.all.hw.counters(),
            cpu: self.this_cpu,
            state: &self.state().bank,
        }
    }

    pub(super) fn recorder(&self) -> Recorder<'a, V> {
        Recorder {
            hw: &self.all.hw,
            this_cpu: self.this_cpu,
            state: &self.state().recording,
        }
    }

    /// The events on some running counters.
    pub(super) fn events(
        &self,
        counters: CounterMask,
    ) -> impl Iterator<Item = (Counter, Scheduled<'a, Data<V>>)> + '_ {
        counters
            .iter()
            .filter_map(|counter| Some((counter, self.event_on(counter)?)))
    }

    /// The event on a counter that is in use. The second of a pair can give any event, or none.
    #[inline(always)]
    pub(super) fn event_on(&self, counter: Counter) -> Option<Scheduled<'a, Data<V>>> {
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
    /// nothing of what the rest of their group counts. If the hardware may be recording, `last` runs after
    /// that.
    #[inline(always)]
    pub(super) fn enable(&self, last: impl FnOnce(&Cpu<'_, V>)) {
        #[cold]
        #[inline(never)]
        fn while_recording<V: Vendor>(
            all: &Cpus<V>,
            this_cpu: &ThisCpu,
            last: impl FnOnce(&Cpu<'_, V>),
        ) {
            let cpu = all.this(this_cpu);
            cpu.recorder().settle_at_once();
            last(&cpu);
        }

        if !self.state().deferral.waiting().is_empty() {
            Self::reload_waiting(self.all, self.this_cpu, 0);
        }
        if self.recorder().is_active() {
            while_recording(self.all, self.this_cpu, last);
        }
        self.bank().enable_all();
    }

    /// Brings the event up to a new `value` of its counter.
    pub(super) fn update(&self, event: &Event<V>, value: u64) {
        let data = event.data();
        let events = value.wrapping_sub(event.prev_count().get()) & data.counter_bits;
        event.prev_count().set(value);
        event.count().add(events);
        data.period.advance(events);
    }

    /// The same for a counter that the hardware may have loaded again, and so begun a new period. What it had
    /// counted until then is lost.
    pub(super) fn update_reloaded(&self, event: &Event<V>, value: u64) {
        #[cold]
        #[inline(never)]
        fn update<V: Vendor>(event: &Event<V>, value: i64) {
            let (data, before) = (event.data(), event.prev_count().get() as i64);
            let since = match value < before {
                true => i64::from(data.reloaded.get()).wrapping_neg().min(value),
                false => before,
            };
            event.prev_count().set(value as u64);
            event.count().add(value.abs_diff(since));
            if !data.period.is_due() {
                data.period.set_left(value.wrapping_neg());
            }
        }

        update(event, value as i64);
    }

    /// Whichever of those two an event needs.
    #[inline(always)]
    fn follow(&self, event: &Event<V>, value: u64) {
        match event.data().encoding.config.reading() {
            Reading::Reloaded => self.update_reloaded(event, value),
            _ => self.update(event, value),
        }
    }

    /// Brings a running event up to date.
    #[inline(always)]
    pub(super) fn refresh(&self, counter: Counter, event: &Event<V>) {
        self.follow(
            event,
            self.bank()
                .read(counter, event.data().encoding.config.reading()),
        );
    }

    /// How far from overflow to load the event's counter.
    fn distance(event: &Event<V>, at_least: u64) -> u64 {
        let Data {
            period, encoding, ..
        } = event.data();
        match event.sample_period() {
            0 => encoding.periods.carrying_on_from(event.prev_count().get()),
            _ => period.distance(&encoding.periods, at_least),
        }
    }

    /// Loads the counter of a running event that is up to date.
    #[inline(always)]
    pub(super) fn reload(&self, counter: Counter, event: &Event<V>, at_least: u64) {
        let distance = Self::distance(event, at_least);
        let data = event.data();
        let value = self.bank().load(counter, &data.encoding, distance);
        event.prev_count().set(value);
        if event.offers_rdpmc() {
            event.update_user_page(self.this_cpu);
        }
    }

    /// Loads and starts the event's counter, for what is left of its period.
    #[inline(always)]
    pub(super) fn program(&self, event: &Event<V>) {
        let Data {
            counter,
            encoding,
            recording,
            ..
        } = event.data();
        let (counter, distance) = (counter.get(), Self::distance(event, 0));
        let arm = || self.recorder().arm(counter, recording);
        let value = self.bank().start(counter, encoding, distance, arm);
        event.prev_count().set(value);
        event.set_running(true);
        event.update_user_page(self.this_cpu);
    }

    /// Starts an event that has a counter and is stopped.
    #[inline(always)]
    pub(super) fn start(&self, event: &Event<V>) {
        let period = &event.data().period;
        // perf may have changed what is left meanwhile, but a sample that is due stays due.
        if !period.is_due() {
            period.set_left(event.period_left().get());
            if period.is_due() {
                // An event whose period is begun anew before each end has no sample at which the throttle could ease.
                if period.floor.is_set() {
                    period.floor.ease(self.this_cpu.now());
                }
                event.last_period().set(period.begin(event.sample_period()));
            }
        }
        self.program(event);
    }

    #[inline(always)]
    pub(super) fn stop(&self, event: &Event<V>) {
        if !event.is_running() {
            return;
        }
        let Data {
            counter,
            encoding,
            recording,
            period,
            ..
        } = event.data();
        let (counter, recorder) = (counter.get(), self.recorder());
        let value = self
            .bank()
            .stop(counter, encoding, || recorder.disarm(counter, recording));
        if value as i64 >= 0 {
            recorder.disown_record(counter, recording);
        }
        self.follow(event, value);
        event.set_running(false);
        event.period_left().set(period.left());
        if self.all.is_exposed.get() {
            Self::wipe(
                self.all,
                self.this_cpu,
                encoding.constraint.occupied(counter),
            );
        }
    }

    /// Leaves nothing of other events in the counters that are not running.
    pub(super) fn wipe_idle_counters(&self) {
        let running = self.events(self.bank().running());
        let idle = running.fold(
            self.all.hw.counters().layout().counters,
            |idle, (counter, event)| idle - event.data().encoding.constraint.occupied(counter),
        );
        Self::wipe(self.all, self.this_cpu, idle);
    }

    #[cold]
    #[inline(never)]
    pub(super) fn wipe(all: &Cpus<V>, this_cpu: &ThisCpu, counters: CounterMask) {
        counters
            .iter()
            .for_each(|counter| all.hw.counters().wipe(this_cpu, counter));
    }
}
