// SPDX-License-Identifier: GPL-2.0

//! Which events may be batched, and the probes that end a batch where perf does not.

use super::{
    event::{
        readers::{Reader, Readers},
        Batching, Data, Event,
    },
    hw::{Config, Reading, Vendor},
    hybrid::Kinds,
    owner::Owner,
    state::Cpu,
};
use crate::sys::{
    percpu::ThisCpu,
    perf::Request,
    task::Task,
    tracepoint::{OnDemand, TaskEnds, TaskHandler, TaskSteps},
};
use kernel::{prelude::*, sync::Arc};

/// A reader that wants to be woken sooner wants each sample at once.
const FEWEST_WAKEUP_BYTES: u32 = 4096;

struct Handler<V: Vendor> {
    owner: Arc<Owner<Kinds<V>>>,
    readers: Arc<Readers>,
}

impl<V: Vendor> Handler<V> {
    #[inline(always)]
    fn on(&self, this_cpu: &ThisCpu, action: impl FnOnce(&Cpu<'_, V>)) {
        if let Some(cpu) = self.owner.machine().taken(this_cpu) {
            action(&cpu);
        }
    }

    fn renew_batch(&self, this_cpu: &ThisCpu) {
        self.on(this_cpu, |cpu| cpu.exclusive(|| cpu.renew_batch()));
    }
}

impl<V: Vendor> TaskHandler for Handler<V> {
    fn switch_tasks(&self, this_cpu: &ThisCpu, new: &Task) {
        self.on(this_cpu, |cpu| {
            let (state, recorder) = (cpu.state(), cpu.recorder());
            state.is_exiting.set(new.is_exiting());
            if !recorder.is_batching() {
                recorder.disown_records();
            } else if state.has_lasting_batch.get() && (recorder.has_records() || new.is_exiting())
            {
                self.renew_batch(this_cpu);
            }
        });
    }

    fn arrive(&self) {
        self.readers.welcome(|this_cpu| self.renew_batch(this_cpu));
    }

    /// From here on the task can lose its numbers, so its samples do not wait.
    fn exit(&self, this_cpu: &ThisCpu) {
        self.on(this_cpu, |cpu| cpu.state().is_exiting.set(true));
        self.renew_batch(this_cpu);
    }

    fn change_mappings(&self, this_cpu: &ThisCpu) {
        self.on(this_cpu, |cpu| {
            if cpu.recorder().is_batching() && cpu.recorder().has_records() {
                self.renew_batch(this_cpu);
            }
        });
    }
}

#[pin_data]
pub(super) struct Drains<V: Vendor> {
    /// For a whole CPU's events. perf itself ends a batch as it takes a task's events off.
    #[pin]
    ends: OnDemand<TaskEnds<Handler<V>>>,
    #[pin]
    steps: OnDemand<TaskSteps<Handler<V>>>,
    readers: Arc<Readers>,
}

impl<V: Vendor> Drains<V> {
    /// `None` on a machine that takes no precise samples.
    #[inline(never)]
    pub(super) fn new(owner: &Arc<Owner<Kinds<V>>>) -> Result<Option<Arc<Self>>> {
        let kinds = &owner.machine().all;
        if kinds.iter().all(|cpus| cpus.hw.precise().is_err()) {
            return Ok(None);
        }
        let readers = Arc::pin_init(Readers::new(), GFP_KERNEL)?;
        let handler = || Handler {
            owner: owner.clone(),
            readers: readers.clone(),
        };
        let (ends, steps) = (TaskEnds(handler()), TaskSteps(handler()));
        let drains = pin_init!(Self {
            ends <- OnDemand::new(ends),
            steps <- OnDemand::new(steps),
            readers,
        });
        Arc::pin_init(drains, GFP_KERNEL).map(Some)
    }

    /// For a new precise event that has been accepted: its [`Data::hears_of_ends`] and [`Data::batching`].
    #[inline(never)]
    pub(super) fn open(
        &self,
        request: &Request<'_, Data<V>>,
        data: &Data<V>,
    ) -> (bool, Option<Arc<Batching>>) {
        // Even without batches, a late record is not to pass for the next task's. The lock of a group nests
        // inside those that the first probe needs.
        let hears_of_ends = !request.is_per_task() && self.ends.add_or_join(request.stands_alone());
        let batching = match request.is_inherited() {
            true => request.parent().and_then(|own| own.data().batching.clone()),
            false if !data.recording.is_all_in_a_record() => None,
            false if data.encoding.config.reading() == Reading::Reloaded => None,
            false if request.is_per_task() || hears_of_ends => self.set_up_batching(request),
            false => None,
        };
        (hears_of_ends, batching)
    }

    fn set_up_batching(&self, request: &Request<'_, Data<V>>) -> Option<Arc<Batching>> {
        let (attr, is_own) = (request.attr(), request.follows_caller());
        let wakeup_bytes = attr.wakeup_bytes().unwrap_or(u32::MAX);
        // With a frequency, a thread that looks at its own ring has the built-in driver's samples at once.
        let can_wait = request.samples_can_wait()
            && wakeup_bytes >= FEWEST_WAKEUP_BYTES
            && !(is_own && attr.frequency().is_some());
        let reader = match is_own {
            _ if !can_wait => return None,
            true => None,
            false => Some(Reader::add_caller(&self.readers)?),
        };
        let batching = Batching {
            reader,
            has_whole_cpu: !request.is_per_task(),
            wakeup_bytes,
        };
        let batching = Arc::new(batching, GFP_KERNEL).ok();
        batching.filter(|_| self.steps.add_or_join(request.stands_alone()))
    }

    /// Undoes [`Self::open`].
    pub(super) fn close(&self, event: &Event<V>) {
        let data = event.data();
        if data.batching.is_some() && !event.is_inherited() {
            self.steps.remove();
        }
        if data.hears_of_ends {
            self.ends.remove();
        }
    }
}
