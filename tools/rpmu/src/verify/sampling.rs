// SPDX-License-Identifier: GPL-2.0

//! The checks of overflows and their NMIs.

use super::counting::PmuUnderTest;
use super::loops::{spin, spin_code, SPIN_INSTRUCTIONS};
use super::outcome::{judge, Checked};
use crate::host::{cores::Driver, decimal, system::System};
use anyhow::{Context, Result};
use perf_event_open_sys::bindings::{
    self as perf, PERF_COUNT_HW_BRANCH_INSTRUCTIONS as BRANCHES,
    PERF_COUNT_HW_INSTRUCTIONS as INSTRUCTIONS,
};
use rpmu_abi::event::Attr;
use rpmu_abi::ring::Ring;
use std::time::Duration;

pub fn every(period: u64, mut attr: Attr) -> Attr {
    attr.__bindgen_anon_1.sample_period = period;
    attr.sample_type |= u64::from(perf::PERF_SAMPLE_IP | perf::PERF_SAMPLE_PERIOD);
    attr
}

/// A sample for each period, first with a context switch between any two and then with none.
pub fn samples(tested: &PmuUnderTest<'_>) -> Checked {
    const PERIOD: u64 = 3_000_017;
    const TURNS: u64 = PERIOD / SPIN_INSTRUCTIONS;
    let event = tested.open(every(PERIOD, tested.pmu.generic(INSTRUCTIONS)), None)?;
    let mut ring = Ring::new(&event, 3).context("cannot map a buffer for samples")?;
    event.during(|| {
        for _ in 0..70 {
            spin(TURNS * 5 / 7);
            std::thread::sleep(Duration::from_millis(1));
        }
        spin(50 * TURNS + TURNS / 2);
    })?;
    let (count, samples) = (event.read()?.count, ring.take()?);
    // A throttled event has longer periods, of which the last may not have ended.
    let periods = || samples.iter().map(|sample| sample.period / PERIOD);
    let (covered, due) = (periods().fold(0, u64::saturating_add), count / PERIOD);
    let unfinished = periods().max().unwrap_or(0).saturating_mul(2).min(due / 4);
    let in_loop = samples
        .iter()
        .filter(|sample| spin_code().contains(&sample.ip))
        .count();
    judge(
        due >= 50
            && (due - unfinished..=due).contains(&covered)
            && 10 * in_loop >= 9 * samples.len(),
        format!(
            "{} for {due} periods, {in_loop} of them in the loop that ran",
            samples.len()
        ),
    )
}

/// How many NMIs all CPUs have taken.
fn nmis(system: &System) -> Result<u64> {
    let text = std::fs::read_to_string(system.root.join("proc/interrupts"));
    let text = text.context("cannot read /proc/interrupts")?;
    let counts = text
        .lines()
        .find_map(|line| line.trim_start().strip_prefix("NMI:"));
    Ok(counts
        .context("/proc/interrupts has no NMIs")?
        .split_whitespace()
        .map_while(decimal::<u64>)
        .sum())
}

/// How many overflows rpmu has found, if this is rpmu and debugfs tells.
fn overflows(tested: &PmuUnderTest<'_>) -> Option<u64> {
    let stats =
        std::fs::read_to_string(tested.system.sysfs.path("kernel/debug/rpmu/stats")).ok()?;
    let count = stats
        .lines()
        .find_map(|line| line.strip_prefix("overflows "));
    decimal(count?).filter(|_| tested.pmu.driver == Driver::Rpmu)
}

/// Counters overflow together, and just before they stop. That is when a driver disowns an NMI,
/// which the check of the log then shows.
pub fn races(tested: &PmuUnderTest<'_>) -> Checked {
    const PERIOD: u64 = 20_011;
    let (before, found_before, mut events) = (nmis(tested.system)?, overflows(tested), 0);
    let mut random = fastrand::Rng::with_seed(0);
    for round in 0..400 {
        // New events each time, since a throttle would lengthen the periods of old ones.
        let mut group = Vec::new();
        for _ in 0..=round % tested.general_counters().clamp(1, 3) {
            let attr = every(PERIOD + random.u64(..100), tested.pmu.generic(BRANCHES));
            group.push(tested.open(attr, group.first())?);
        }
        events += group.len() as u64;
        group[0].during(|| spin(PERIOD + 100))?;
        // The built-in driver disowns any NMI that comes after its last event has closed.
        spin(PERIOD);
    }
    let taken = nmis(tested.system)?.wrapping_sub(before);
    let found = overflows(tested)
        .zip(found_before)
        .map_or(0, |(now, before)| now.wrapping_sub(before));
    // Each event overflows once, and again in the rare case that its sample was deferred. A status bit
    // that is not acknowledged is found again and again.
    if found > events + events / 10 {
        return judge(
            false,
            format!("the driver has found {found} overflows of {events}"),
        );
    }
    judge(
        taken >= 200,
        format!("{taken} NMIs from 400 groups that overflow as they stop"),
    )
}
