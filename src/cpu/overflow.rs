// SPDX-License-Identifier: GPL-2.0

//! The path of an overflow, from the NMI to the sample. Nothing here locks, allocates, prints or
//! can panic.

use super::{
    defer::State::{self, Busy, Ready, Sampling},
    event::{throttle::Moment, Data, Event},
    hw::{bank::Found, Config, Counters, Lookup, Reading, Registers, Vendor},
    recording::Ended,
    state::{Cpu, Cpus},
    stats::Stat,
};
use crate::counter::{Counter, CounterMask};
use crate::sys::{nmi::Nmi, percpu::ThisCpu, perf::Scheduled, pt_regs::PtRegs, x86};

impl<'a, V: Vendor> Cpu<'a, V> {
    /// Serves every overflow, and returns how many causes the NMI had. Each hardware overflow is
    /// one, whether or not it leads to a sample.
    #[inline(always)]
    pub(super) fn handle_overflows(&self, nmi: &Nmi) -> u32 {
        #[inline(never)]
        fn while_recording<V: Vendor>(all: &Cpus<V>, this_cpu: &ThisCpu, nmi: &Nmi) -> u32 {
            let cpu = all.this(this_cpu);
            let is_ready = cpu.state().deferral.state() == Ready;
            cpu.recorder().in_nmi(
                is_ready,
                #[inline(always)]
                || cpu.handle::<true>(nmi),
            )
        }

        match self.recorder().is_active() {
            true => while_recording(self.all, self.this_cpu, nmi),
            false => self.handle::<false>(nmi),
        }
    }

    /// Events that only count or take plain samples pay nothing for those that have the hardware
    /// record: there is one copy of this with `RECORDING`, and one without.
    #[inline(always)]
    fn handle<const RECORDING: bool>(&self, nmi: &Nmi) -> u32 {
        let (bank, state) = (self.bank(), self.state());
        if bank.is_lent_to_guest() {
            return 0;
        }
        if state.deferral.state() != Ready {
            if RECORDING && self.recorder().is_batching() {
                nmi.request_follow_up(self.this_cpu);
            }
            return Self::put_all_off(self.all, self.this_cpu);
        }
        let may_batch = RECORDING && !bank.is_disabled();
        let found = bank.frozen(|| {
            let mut drained = CounterMask::EMPTY;
            if RECORDING && self.recorder().is_batching() {
                drained = self.recorder().batch_bit();
                state.deferral.set(Busy);
                self.end_batch();
                state.deferral.set(Ready);
            }
            let moment = self.moment();
            let found = bank.collect(
                (state.deferral.waiting(), moment.now),
                RECORDING,
                #[inline(always)]
                |status| {
                    if RECORDING {
                        self.recorder().take_records(status, true, &state.stats)
                    } else {
                        status
                    }
                },
                |overflowed| {
                    self.serve::<RECORDING>(self.running_of(overflowed - drained), nmi, &moment)
                },
            );
            if found.overflows != 0 {
                self.charge(&moment, found.overflows);
            }
            if may_batch {
                self.begin_batch();
            }
            found
        });
        self.account_for(found)
    }

    /// The same for an NMI that has interrupted the driver, which may be half way through enabling
    /// the counters or charging the budget. An overflow is charged when it is made up.
    #[cold]
    #[inline(never)]
    fn put_all_off(all: &Cpus<V>, this_cpu: &ThisCpu) -> u32 {
        let cpu = all.this(this_cpu);
        let (bank, deferral) = (cpu.bank(), &cpu.state().deferral);
        let found = bank.collect(
            (deferral.waiting(), this_cpu.now()),
            cpu.recorder().is_active(),
            |status| {
                cpu.recorder()
                    .take_records(status, false, &cpu.state().stats)
            },
            |overflowed| cpu.put_off(cpu.running_of(overflowed - cpu.recorder().batch_bit())),
        );
        // The counters have run on, so a record may have gone as the buffer was emptied.
        if !cpu.recorder().is_batching() {
            deferral.put_off(cpu.recorder().precise_counters());
        }
        cpu.account_for(found)
    }

    /// Has the `built_in` driver's handler serve any interrupt of Intel PT, and returns how many causes
    /// that had. It acknowledges every overflow that it finds, so it must find none.
    #[inline(always)]
    pub(super) fn serve_trace(&self, built_in: impl FnOnce() -> u32) -> u32 {
        if self.bank().is_lent_to_guest() {
            return 0;
        }
        let causes = self.all.hw.counters().for_trace(self.this_cpu, || {
            Self::put_all_off(self.all, self.this_cpu).wrapping_add(built_in())
        });
        if causes != 0 && self.state().deferral.state() == Ready {
            self.exclusive(|| self.renew_batch());
        }
        causes
    }

    /// Returns 1 for an NMI that trails the last event, and otherwise 0.
    pub(super) fn handle_late_nmi(&self) -> u32 {
        self.account_for(Found {
            late: !self.bank().is_lent_to_guest() && self.bank().claim_late_nmi(),
            ..Found::default()
        })
    }

    /// Adds an NMI to the statistics, and returns how many causes it had.
    #[inline(always)]
    fn account_for(&self, found: Found) -> u32 {
        let (stats, mut causes) = (&self.state().stats, found.overflows);
        stats.add_in_nmi(Stat::Overflows, found.overflows);
        if found.stuck {
            self.all.stuck.give();
        }
        if found.late {
            stats.add_in_nmi(Stat::Late, 1);
            causes = causes.wrapping_add(1);
        }
        if causes != 0 {
            stats.add_in_nmi(Stat::Nmis, 1);
            x86::count_pmi(self.this_cpu);
        }
        causes
    }

    /// Takes the samples for which an NMI found the task's registers not saved yet, and those of a batch
    /// that it had to leave.
    pub(super) fn follow_up(&self, entry: &PtRegs) {
        let deferral = &self.state().deferral;
        deferral.set(Busy);
        self.renew_batch();
        deferral.set(Sampling);
        let moment = self.moment();
        self.recorder().note_switch_over();
        self.recorder().take_snapshot();
        for (counter, event) in self.events(self.bank().running()) {
            let Data {
                encoding,
                recording,
                period,
                ..
            } = event.data();
            if !encoding.counts_kernel
                && !recording.is_precise()
                && event.is_running()
                && period.is_due()
            {
                let sample = |period| self.sample::<true>(&event, (period, moment.now, entry));
                self.serve_event(counter, &event, (&moment, Sampling), sample);
            }
        }
        self.charge(&moment, 0);
        deferral.set(Ready);
        self.make_up();
    }

    #[inline(always)]
    fn moment(&self) -> Moment {
        let now = self.this_cpu.now();
        Moment {
            now,
            is_spent: self.state().budget.is_spent(&self.all.limits, now),
        }
    }

    #[inline(always)]
    fn charge(&self, since: &Moment, overflows: u32) {
        let time = self.this_cpu.now().wrapping_sub(since.now);
        self.state().budget.charge(time, overflows);
    }

    /// Those of some overflowed counters that are running. The others' overflows are spurious.
    #[inline(always)]
    fn running_of(&self, overflowed: CounterMask) -> CounterMask {
        let running = overflowed & self.bank().running();
        if running != overflowed {
            self.state()
                .stats
                .add_in_nmi(Stat::Spurious, (overflowed - running).len());
        }
        running
    }

    /// Serves each counter, or puts its sample off for one of the reasons in [`super::defer`].
    #[inline(always)]
    fn serve<const RECORDING: bool>(&self, counters: CounterMask, nmi: &Nmi, moment: &Moment) {
        for (counter, event) in self.events(counters) {
            if event.is_pmu_disabled(self.this_cpu) {
                self.put_off(counter.into());
            // An earlier sample may have stopped it, which has brought it up to date.
            } else if !event.is_running() {
                continue;
            } else if RECORDING && self.is_between_tasks(&event, nmi) {
                self.put_off(counter.into());
                nmi.request_follow_up(self.this_cpu);
            } else if RECORDING
                && event.data().recording.is_tied()
                && Self::serve_tied(self.all, self.this_cpu, (counter, &event), nmi, moment)
            {
                continue;
            } else if RECORDING && event.data().recording.is_precise() {
                self.serve_precise(counter, &event, nmi, moment);
            } else if let Some(regs) = self.registers_for(&event, nmi) {
                let sample = |period| self.sample::<RECORDING>(&event, (period, moment.now, regs));
                self.serve_event(counter, &event, (moment, Ready), sample);
            } else {
                self.leave_to_follow_up(counter, &event, nmi);
            }
        }
    }

    /// Whether the event's sample would have one task's number and the next one's branches.
    #[inline(always)]
    fn is_between_tasks(&self, event: &Event<V>, nmi: &Nmi) -> bool {
        !nmi.is_user() && event.data().recording.uses_probe && self.recorder().is_switching()
    }

    #[inline(always)]
    fn sample<const RECORDING: bool>(
        &self,
        event: &Scheduled<'_, Data<V>>,
        ended: Ended<'_>,
    ) -> bool {
        let (period, now, regs) = ended;
        let recording = &event.data().recording;
        match RECORDING && !recording.is_empty() {
            true => self
                .recorder()
                .sample_with_branches((event, recording), ended),
            false => event.overflow(period, now, regs),
        }
    }

    /// The record has all that the sample needs, wherever the NMI has come.
    #[inline(always)]
    fn serve_precise(
        &self,
        counter: Counter,
        event: &Scheduled<'_, Data<V>>,
        nmi: &Nmi,
        moment: &Moment,
    ) {
        let (recorder, recording) = (self.recorder(), &event.data().recording);
        let found = match recorder.record_of(counter, recording) {
            Lookup::Found(instruction, branches, _) => Some((instruction, branches)),
            Lookup::Missing => return self.leave_due(counter, event),
            // To try again could be to try for ever.
            Lookup::Lost => None,
        };
        self.serve_event(counter, event, (moment, Ready), |period| {
            found.is_some_and(|found| {
                recorder.sample_with_record((event, recording), (period, moment.now, nmi), found)
            })
        });
    }

    /// Does what an event needs for its [ties](super::groups), and returns whether that has served it.
    #[cold]
    #[inline(never)]
    fn serve_tied(
        all: &Cpus<V>,
        this_cpu: &ThisCpu,
        (counter, event): (Counter, &Scheduled<'_, Data<V>>),
        nmi: &Nmi,
        moment: &Moment,
    ) -> bool {
        let cpu = all.this(this_cpu);
        let (recorder, data, deferral) = (cpu.recorder(), event.data(), &cpu.state().deferral);
        let is_snapped = !data.recording.ties.snapped.get().is_empty();
        let record = recorder.record_of(counter, &data.recording);
        deferral.set(Busy);
        // A record can leave the counter in its next period.
        if matches!(record, Lookup::Found(..))
            && (is_snapped || data.encoding.config.reading() == Reading::Reloaded)
        {
            cpu.reach_overflow(event);
        }
        cpu.retie_reload(counter, event);
        let Lookup::Found(mut instruction, branches, counts) = record else {
            deferral.set(Ready);
            return false;
        };
        match is_snapped {
            true => cpu.catch_up((counter, event), counts),
            false => cpu.refresh(counter, event),
        }
        let ended = cpu.end_period(event, moment);
        // With a snapshot the sample comes first, since its own count is to be as of the record too.
        if !is_snapped {
            cpu.reload(counter, event, 0);
        }
        deferral.set(Ready);
        instruction.has_counts = is_snapped;
        cpu.account_for_sample(event, ended, |period| {
            let (event, ended) = ((event, &data.recording), (period, moment.now, &**nmi));
            recorder.sample_with_record(event, ended, (instruction, branches))
        });
        if is_snapped && event.is_running() {
            cpu.leave_due(counter, event);
        }
        true
    }

    /// Reloads an overflowed counter with its sample still due.
    #[inline(always)]
    fn leave_due(&self, counter: Counter, event: &Event<V>) {
        let deferral = &self.state().deferral;
        deferral.set(Busy);
        self.refresh(counter, event);
        self.reload(counter, event, 0);
        deferral.set(Ready);
    }

    /// The registers that an event's sample is to show, if they can be had yet.
    #[inline(always)]
    fn registers_for<'r>(&self, event: &Event<V>, nmi: &'r Nmi) -> Option<&'r PtRegs>
    where
        'a: 'r,
    {
        if nmi.is_user() || event.data().encoding.counts_kernel {
            return Some(nmi);
        }
        // The NMI has skidded into the kernel. The overflow was where the task left user mode.
        nmi.at_kernel_entry(self.this_cpu)
    }

    fn put_off(&self, counters: CounterMask) {
        self.state().deferral.put_off(counters);
        self.state()
            .stats
            .add_in_nmi(Stat::Deferred, counters.len());
    }

    /// The counter would make its sample up only in user mode, and could skid into the next entry
    /// again, so the follow-up comes first.
    #[inline(always)]
    fn leave_to_follow_up(&self, counter: Counter, event: &Event<V>, nmi: &Nmi) {
        self.leave_due(counter, event);
        if event.sample_period() != 0 && event.data().period.is_due() {
            self.state().stats.add_in_nmi(Stat::Deferred, 1);
            nmi.request_follow_up(self.this_cpu);
        }
    }

    /// Reloads an overflowed counter, and then has `sample` take any that is due, in the state
    /// `afterwards`. That is given the period, and returns whether it could.
    #[inline(always)]
    fn serve_event(
        &self,
        counter: Counter,
        event: &Event<V>,
        (moment, afterwards): (&Moment, State),
        sample: impl FnOnce(u64) -> bool,
    ) {
        let state = self.state();
        // A probe on the register accesses must not read an event that is half reloaded.
        state.deferral.set(Busy);
        self.refresh(counter, event);
        let ended = self.end_period(event, moment);
        self.reload(counter, event, 0);
        state.deferral.set(afterwards);
        self.account_for_sample(event, ended, sample);
    }

    /// Has `sample` take that of a period, if one has `ended`.
    #[inline(always)]
    fn account_for_sample(
        &self,
        event: &Event<V>,
        ended: Option<u64>,
        sample: impl FnOnce(u64) -> bool,
    ) {
        let Some(period) = ended else { return };
        if sample(period) {
            self.state().stats.count(Stat::Samples);
        } else {
            self.state().stats.count(Stat::Dropped);
            event.add_lost_samples(1);
        }
    }

    /// If the event's period has ended, begins the next and returns the length of the old one.
    #[inline(always)]
    fn end_period(&self, event: &Event<V>, moment: &Moment) -> Option<u64> {
        let (period, wanted) = (&event.data().period, event.sample_period());
        if wanted == 0 || !period.is_due() {
            return None;
        }
        let ended = event.last_period().get();
        // With a frequency, perf varies the period anyway and expects no number of samples.
        if let Some(lost) = period.passed_over(ended).filter(|_| !event.has_frequency()) {
            event.add_lost_samples(lost);
            self.all.throttled.give();
        }
        if period
            .floor
            .adjust(wanted, (&self.state().budget, &self.all.limits), moment)
        {
            self.state().stats.count(Stat::Throttles);
        }
        event.last_period().set(period.begin(wanted));
        Some(ended)
    }
}
