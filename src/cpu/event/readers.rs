// SPDX-License-Identifier: GPL-2.0

//! The threads that have opened events of other tasks, and the CPUs that have samples for each.
//!
//! Such a thread, as the perf tool is, reads all of its rings in rounds. It takes it that no round brings a
//! sample that is older than the newest of the round before the last. So whenever it gets a CPU, it first
//! waits for its batches to be drained.

use crate::sys::{
    local::{self, Local},
    percpu::{PerCpu, ThisCpu},
    smp, task,
};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{aref::ARef, Arc, Mutex},
};

/// The events of any more threads are not batched.
const MOST_READERS: usize = u32::BITS as usize;

#[pin_data]
pub(in crate::cpu) struct Readers {
    /// The [identity](task::Task::identity) of each.
    threads: [Local<u64>; MOST_READERS],
    /// How many of those a task switch must look at.
    length: Local<u8>,
    /// How many events each has.
    #[pin]
    events: Mutex<[u32; MOST_READERS]>,
    /// A bit for each that the CPU may have a batch for.
    owed: PerCpu<Local<u32>>,
}

impl Readers {
    pub(in crate::cpu) fn new() -> impl PinInit<Self, Error> {
        try_pin_init!(Self {
            threads: Default::default(),
            length: Local::new(0),
            events <- new_mutex!([0; MOST_READERS]),
            owed: PerCpu::new()?,
        })
    }

    fn set_length(&self, events: &[u32; MOST_READERS]) {
        let last = events.iter().rposition(|&count| count != 0);
        self.length.set(last.map_or(0, |last| last as u8 + 1));
    }

    /// If the current task is a reader, has each CPU that may have a batch for it `drain` that.
    #[inline(always)]
    pub(in crate::cpu) fn welcome(&self, drain: impl Fn(&ThisCpu) + Sync) {
        let mut threads = self.threads.iter().take(self.length.get().into());
        let is_current = |own: &Local<u64>| own.get() == task::Task::current_identity();
        let Some(number) = threads.position(is_current) else {
            return;
        };
        // A CPU that begins a batch either is seen here, or sees that the reader is running.
        local::full_barrier();
        let owes = |owed: &Local<u32>| owed.get() >> number & 1 != 0;
        smp::on_some_cpus(
            |cpu| self.owed.of(cpu).is_some_and(owes),
            |this_cpu| {
                self.owed.get(this_cpu).set(0);
                drain(this_cpu);
            },
        );
    }
}

pub(in crate::cpu) struct Reader {
    all: Arc<Readers>,
    thread: ARef<kernel::task::Task>,
    number: u8,
}

impl Reader {
    /// The calling thread, for one more event. `None` if there are too many.
    pub(in crate::cpu) fn add_caller(all: &Arc<Readers>) -> Option<Self> {
        let (mut events, caller) = (all.events.lock(), task::Task::current_identity());
        let known = all.threads.iter().position(|own| own.get() == caller);
        let number = known.or_else(|| events.iter().position(|&count| count == 0))?;
        events[number] += 1;
        all.threads[number].set(caller);
        all.set_length(&events);
        Some(Self {
            all: all.clone(),
            thread: (&**current!()).into(),
            number: number as u8,
        })
    }

    /// Notes that this CPU may have a batch for the reader, and returns whether that is running now.
    #[inline(always)]
    pub(in crate::cpu) fn owe(&self, this_cpu: &ThisCpu) -> bool {
        let owed = self.all.owed.get(this_cpu);
        let bit = 1u32.wrapping_shl(self.number.into());
        if owed.get() & bit == 0 {
            owed.set(owed.get() | bit);
            local::full_barrier();
        }
        task::is_running(&self.thread)
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        let mut events = self.all.events.lock();
        events[usize::from(self.number)] -= 1;
        self.all.set_length(&events);
    }
}
