// SPDX-License-Identifier: GPL-2.0

//! One CPU's reads from memory, by the task that was running.
//!
//! The two counters are read into a ring at each context switch, and so no task has an event of its own. A task that
//! keeps its CPU is seen when a counter overflows.

use super::events::Events;
use super::names::{halves, Names, Process};
use anyhow::{Context, Result};
use perf_event_open_sys::bindings as perf;
use rpmu_abi::event::{self, Attr, Event, Target};
use rpmu_abi::ring::{Record, Ring};
use std::collections::HashMap;
use std::io;

/// 16 MiB, which a core reads at most a thousand times a second.
const PERIOD: u64 = 1 << 18;

/// 256 KiB, within what any user may lock. The reader is woken at a quarter of it.
const RING_ORDER: u8 = 6;
const WAKEUP_BYTES: u32 = 1024 << RING_ORDER;

/// The ID of a task that has been reaped, and has yet to leave its CPU.
const REAPED: u32 = u32::MAX;

/// A process and its cgroup, or no task at all.
pub type Whose = Option<(Process, u64)>;

pub struct Watch {
    pub leader: Event,
    _counters: [Event; 2],
    ring: Ring,
    /// As of the last record: the context switches, and the local and remote lines.
    last: [u64; 3],
    /// Who has the CPU, if a sample since the last switch has told.
    running: Option<Whose>,
    last_to_exit: u32,
    /// Whether the next sample follows some that are lost.
    has_gap: bool,
    pub has_lost_records: bool,
    pub lines: HashMap<Whose, [u64; 2]>,
    /// The time enabled and running at the last [`Self::share`].
    times: [u64; 2],
}

fn sampling(mut attr: Attr, period: u64, by_cgroup: bool) -> Attr {
    let cgroup = u32::from(by_cgroup) * perf::PERF_SAMPLE_CGROUP;
    attr.__bindgen_anon_1.sample_period = period;
    attr.sample_type = (perf::PERF_SAMPLE_TID | perf::PERF_SAMPLE_READ | cgroup).into();
    attr.read_format |= u64::from(perf::PERF_FORMAT_GROUP);
    attr
}

/// What [`Watch::read`] has found.
pub struct Totals {
    counts: [u64; 3],
    times: [u64; 2],
}

impl Watch {
    /// Starts the `events` of the PMU with this type.
    pub fn open(pmu_type: u32, cpu: u16, events: Events, by_cgroup: bool) -> io::Result<Self> {
        let switches = event::attr(
            perf::PERF_TYPE_SOFTWARE,
            perf::PERF_COUNT_SW_CONTEXT_SWITCHES.into(),
        );
        let mut attr = sampling(switches, 1, by_cgroup);
        attr.set_comm(1);
        attr.set_task(1);
        attr.set_cgroup(by_cgroup.into());
        attr.set_watermark(1);
        attr.__bindgen_anon_2.wakeup_watermark = WAKEUP_BYTES;
        let leader = Event::open(attr, Target::Cpu(cpu), None)?;
        let ring = Ring::new(&leader, RING_ORDER)?;
        let [local, remote] = events.codes.map(|(config, config1)| {
            let mut attr = sampling(event::attr(pmu_type, config), PERIOD, by_cgroup);
            attr.__bindgen_anon_3.config1 = config1;
            let counter = Event::open(attr, Target::Cpu(cpu), Some(&leader))?;
            counter.set_output(&leader).map(|()| counter)
        });
        let counters = [local?, remote?];
        leader.enable()?;
        Ok(Self {
            leader,
            _counters: counters,
            ring,
            last: [0; 3],
            running: None,
            last_to_exit: 0,
            has_gap: false,
            has_lost_records: false,
            lines: HashMap::new(),
            times: [0; 2],
        })
    }

    pub fn take_records(&mut self) -> Result<Vec<Record>> {
        self.ring
            .take_all()
            .context("cannot read a ring of samples")
    }

    /// The lines up to some `counts`. A read can be ahead of a later record of the same task.
    fn advance(&mut self, counts: [u64; 3]) -> [u64; 2] {
        let lines = [1, 2].map(|n| counts[n].saturating_sub(self.last[n]));
        self.last = [0, 1, 2].map(|n| counts[n].max(self.last[n]));
        lines
    }

    fn credit(&mut self, whose: Whose, lines: [u64; 2]) {
        if lines != [0; 2] {
            let sums = self.lines.entry(whose).or_default();
            *sums = [sums[0] + lines[0], sums[1] + lines[1]];
        }
    }

    /// Goes through its own records, in their order.
    pub fn follow(&mut self, records: &[Record], names: &mut Names) {
        for record in records {
            let sample = match record {
                Record::Sample(sample) => sample,
                Record::Other(perf::PERF_RECORD_EXIT, words) => {
                    self.last_to_exit = words.first().map_or(0, |&pids| halves(pids)[0]);
                    continue;
                }
                Record::Other(record_type, _) => {
                    self.has_gap |= *record_type == perf::PERF_RECORD_LOST;
                    continue;
                }
            };
            let Ok(counts) = <[u64; 3]>::try_from(&sample.counts[..]) else {
                continue;
            };
            let is_switch = counts[0] != self.last[0];
            let lines = self.advance(counts);
            let pid = if sample.pid == REAPED {
                self.last_to_exit
            } else {
                sample.pid
            };
            // 0 is the idle task, or one outside this PID namespace.
            let whose = (pid != 0 && lines != [0; 2]).then(|| (names.identify(pid), sample.cgroup));
            self.credit(whose.filter(|_| !self.has_gap), lines);
            self.has_lost_records |= std::mem::take(&mut self.has_gap);
            self.running = (!is_switch).then_some(whose.or(self.running.flatten()));
        }
    }

    /// `None` once the group has broken up, as it does when its CPU goes offline.
    pub fn read(&self) -> Result<Option<Totals>> {
        let readings = self.leader.read_group(3).context("cannot read a counter")?;
        Ok(<[_; 3]>::try_from(readings).ok().map(|all| Totals {
            counts: all.map(|reading| reading.count),
            times: [all[0].enabled_ns, all[0].running_ns],
        }))
    }

    /// Brings it up to `totals`, whose records it has followed since. Returns the share of the time since the last
    /// call for which it has counted.
    pub fn share(&mut self, totals: &Totals) -> f64 {
        // Otherwise the lines wait for the next sample.
        if let Some(whose) = self.running.filter(|_| totals.counts[0] == self.last[0]) {
            let lines = self.advance(totals.counts);
            self.credit(whose, lines);
        }
        let before = std::mem::replace(&mut self.times, totals.times);
        match [0, 1].map(|n| totals.times[n].saturating_sub(before[n])) {
            [enabled, running] if running < enabled => running as f64 / enabled as f64,
            _ => 1.0,
        }
    }
}
