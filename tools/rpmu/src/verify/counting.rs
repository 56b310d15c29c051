// SPDX-License-Identifier: GPL-2.0

//! The checks of counting.

use super::loops::{spin, sprint, SPIN_INSTRUCTIONS, SPRINT_INSTRUCTIONS};
use super::outcome::{is_about, judge, leave_out, Checked};
use crate::host::affinity::pin;
use crate::host::cores::CorePmu;
use crate::host::system::System;
use anyhow::{ensure, Context, Result};
use perf_event_open_sys::bindings::{
    PERF_COUNT_HW_BRANCH_INSTRUCTIONS as BRANCHES, PERF_COUNT_HW_CPU_CYCLES as CYCLES,
    PERF_COUNT_HW_INSTRUCTIONS as INSTRUCTIONS, PERF_COUNT_HW_REF_CPU_CYCLES as REF_CYCLES,
};
use rpmu_abi::event::{Attr, Event, Target};
use rpmu_abi::ring::Ring;
use std::time::Duration;

/// The number of the fixed counter for cycles.
const FIXED_CYCLES: usize = 1;

/// What a check of a core PMU is given. The thread is on the first CPU of `pmu`.
pub struct PmuUnderTest<'a> {
    pub system: &'a System,
    pub pmu: &'a CorePmu,
    /// All of its driver's.
    pub pmus: &'a [CorePmu],
}

impl PmuUnderTest<'_> {
    pub fn open(&self, attr: Attr, leader: Option<&Event>) -> Result<Event> {
        Event::open(attr, Target::ThisThread, leader).map_err(|error| self.pmu.explain(error))
    }

    fn has_fixed(&self, number: usize) -> bool {
        (self.pmu.counters.1 >> number) & 1 != 0
    }

    /// The NMI watchdog counts cycles: on their fixed counter, or else on a general one.
    fn has_watchdog(&self) -> bool {
        self.system.has_counting_watchdog()
    }

    /// How many general counters can count branches in user mode.
    pub fn general_counters(&self) -> u64 {
        let taken = self.has_watchdog() && !self.has_fixed(FIXED_CYCLES);
        let all = u64::from(self.pmu.counters.0.count_ones()) - u64::from(taken);
        match self.pmu.file("caps/pmu_name").as_deref() {
            // Its upper four cannot leave the kernel out.
            Some("broadwell") => all.min(4),
            _ => {
                all - u64::from(
                    self.pmu
                        .file("allow_tsx_force_abort")
                        .is_some_and(|on| on == "0"),
                )
            }
        }
    }
}

/// What an event counts over [`spin`]. The code around the loop is the same for any `turns`.
#[inline(never)]
fn over_spin(event: &Event, turns: u64) -> Result<u64> {
    let before = event.read()?.count;
    event.during(|| spin(turns))?;
    Ok(event.read()?.count.wrapping_sub(before))
}

/// Interrupts only ever add to a count, so the least of many short runs is exact.
fn exact(tested: &PmuUnderTest<'_>, id: u32, in_each_turn: u64) -> Checked {
    const TURNS: u64 = 100_000;
    let (event, truth) = (
        tested.open(tested.pmu.generic(id), None)?,
        TURNS * in_each_turn,
    );
    let (mut short, mut long) = (u64::MAX, u64::MAX);
    for run in 1..=500 {
        short = short.min(over_spin(&event, 1)?);
        long = long.min(over_spin(&event, 1 + TURNS)?);
        if run >= 10 && long.wrapping_sub(short) == truth {
            break;
        }
    }
    let count = long.saturating_sub(short);
    judge(count == truth, format!("counted {count} of {truth}"))
}

pub fn instructions(tested: &PmuUnderTest<'_>) -> Checked {
    exact(tested, INSTRUCTIONS, SPIN_INSTRUCTIONS)
}

/// No fixed counter takes these.
pub fn branches(tested: &PmuUnderTest<'_>) -> Checked {
    exact(tested, BRANCHES, 1)
}

/// More than 32 bits' worth between two reads.
pub fn long_count(tested: &PmuUnderTest<'_>) -> Checked {
    const TRUTH: u64 = 5_120_000_000;
    let own = tested.open(tested.pmu.generic(INSTRUCTIONS), None)?;
    // A task's counter is read at each context switch, and a CPU's is not. Only root has the second.
    let mut attr = tested.pmu.generic(INSTRUCTIONS);
    attr.set_pinned(1);
    let whole_cpu = Event::open(attr, Target::Cpu(tested.pmu.cpus[0]), None).ok();
    whole_cpu.iter().try_for_each(Event::enable)?;
    own.during(|| sprint(TRUTH / SPRINT_INSTRUCTIONS))?;
    let own = own.read()?;
    ensure!(
        own.running_ns == own.enabled_ns,
        "other events hold the counters"
    );
    let of_cpu = whole_cpu.map_or(Ok(own), |event| event.read())?;
    let count = own.count.min(of_cpu.count);
    judge(
        is_about(count, TRUTH),
        format!("counted {count} of {TRUTH} instructions"),
    )
}

/// One group that fills the counters, on each CPU in turn.
pub fn each_counter(tested: &PmuUnderTest<'_>) -> Checked {
    const TURNS: u64 = 1_000_000;
    let (pmu, general) = (tested.pmu, tested.general_counters());
    let fixed = [INSTRUCTIONS, CYCLES, REF_CYCLES].into_iter().enumerate();
    let is_free = |n| tested.has_fixed(n) && !(n == FIXED_CYCLES && tested.has_watchdog());
    let fixed = fixed.filter_map(|(n, id)| is_free(n).then_some(id));
    let ids: Vec<_> = (0..general).map(|_| BRANCHES).chain(fixed).collect();

    let mut group = vec![tested.open(pmu.generic(BRANCHES), None)?];
    for &id in ids.iter().skip(1) {
        match tested.open(pmu.generic(id), group.first()) {
            Ok(event) => group.push(event),
            Err(error) => {
                return judge(
                    false,
                    format!(
                        "only {} of {} counters take an event: {error}",
                        group.len(),
                        ids.len()
                    ),
                )
            }
        }
    }
    let mut before = vec![0; group.len()];
    for &cpu in &pmu.cpus {
        pin(cpu)?;
        group[0].during(|| spin(TURNS))?;
        for ((event, &id), before) in group.iter().zip(&ids).zip(&mut before) {
            let reading = event.read()?;
            ensure!(
                reading.running_ns == reading.enabled_ns,
                "other events hold counters of CPU {cpu}"
            );
            let count = reading
                .count
                .wrapping_sub(std::mem::replace(before, reading.count));
            let (name, is_right) = match id {
                BRANCHES => ("branches", is_about(count, TURNS)),
                INSTRUCTIONS => ("instructions", is_about(count, TURNS * SPIN_INSTRUCTIONS)),
                _ => ("cycles", (TURNS / 100..TURNS * 1000).contains(&count)),
            };
            if !is_right {
                return judge(
                    false,
                    format!(
                        "a counter of CPU {cpu} has {count} {name} for {TURNS} turns of a loop"
                    ),
                );
            }
        }
    }
    let (fixed, cpus) = (ids.len() as u64 - general, pmu.cpus.len());
    judge(
        true,
        format!("{general} general and {fixed} fixed agree, on {cpus} of {cpus} CPUs"),
    )
}

/// However the events take turns, each counter sees every branch. So their sum is known.
pub fn multiplexing(tested: &PmuUnderTest<'_>) -> Checked {
    const TURNS: u64 = 20_000_000;
    let counters = tested.general_counters();
    let open = |_| tested.open(tested.pmu.generic(BRANCHES), None);
    let events = (0..2 * counters + 1)
        .map(open)
        .collect::<Result<Vec<_>>>()?;
    events.iter().try_for_each(Event::enable)?;
    let (mut branches, mut waiting, mut sum) = (0, events.len(), 0);
    while waiting != 0 && branches < 500 * TURNS {
        spin(TURNS);
        branches += TURNS;
        let counts = events
            .iter()
            .map(|event| Ok(event.read()?.count))
            .collect::<Result<Vec<_>>>()?;
        waiting = counts.iter().filter(|&&count| count < TURNS / 10).count();
        sum = counts.into_iter().fold(0, u64::saturating_add);
    }
    let (events, truth) = (events.len(), counters * branches);
    match waiting {
        0 => judge(
            is_about(sum, truth),
            format!(
                "{events} events on {counters} counters have {:.2}% of the branches",
                100.0 * sum as f64 / truth as f64
            ),
        ),
        _ => judge(
            false,
            format!("{waiting} of {events} events hardly get a counter"),
        ),
    }
}

/// A task's own reads agree with the kernel's, through a context switch too.
pub fn rdpmc(tested: &PmuUnderTest<'_>) -> Checked {
    const TURNS: u64 = 1_000_000;
    let event = tested.open(tested.pmu.generic(INSTRUCTIONS), None)?;
    let page = Ring::new(&event, 0).context("cannot map the event's page")?;
    event.enable()?;
    for round in 0..10 {
        spin(TURNS);
        std::thread::sleep(Duration::from_millis(round % 2));
        let (before, own, after) = (event.read()?, page.rdpmc(), event.read()?);
        ensure!(
            after.running_ns == after.enabled_ns,
            "other events hold the counters"
        );
        let Some(own) = own else {
            return leave_out("the event's page does not offer it");
        };
        if !(before.count..=after.count).contains(&own) {
            return judge(
                false,
                format!("read {own} between {} and {}", before.count, after.count),
            );
        }
    }
    judge(
        true,
        "10 of 10 reads lie between two of the kernel's".to_owned(),
    )
}

/// On a hybrid, an event stands still while its task is on another kind of core.
pub fn other_cores(tested: &PmuUnderTest<'_>) -> Checked {
    const TURNS: u64 = 1_000_000;
    if tested.pmus.len() < 2 {
        return Ok(None);
    }
    let event = tested.open(tested.pmu.generic(BRANCHES), None)?;
    event.enable()?;
    for pmu in tested.pmus {
        pin(pmu.cpus[0])?;
        spin(TURNS);
    }
    let (count, all) = (event.read()?.count, TURNS * tested.pmus.len() as u64);
    judge(
        is_about(count, TURNS),
        format!("counted {count} of {all} branches; {TURNS} ran on these cores"),
    )
}
