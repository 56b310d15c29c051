// SPDX-License-Identifier: GPL-2.0

//! The checks of what the hardware records: precise samples and branch stacks.

use super::counting::PmuUnderTest;
use super::loops::{spin, spin_branch, spin_code};
use super::outcome::{judge, leave_out, Checked};
use super::sampling::every;
use anyhow::{Context, Result};
use perf_event_open_sys::bindings::{self as perf, PERF_COUNT_HW_BRANCH_INSTRUCTIONS as BRANCHES};
use rpmu_abi::{
    event::{self, Attr},
    ring::Ring,
    sample::Sample,
};
use std::time::Duration;

const PERIOD: u64 = 100_003;
const PERIODS: u64 = 20;
const AMD_CYCLES: u64 = 0x76;
/// Before Ice Lake, the generic event for branches is not precise.
const PRECISE_BRANCHES: u64 = 0x04c4;

/// The samples that fall into the loop, which runs with context switches in between.
fn in_the_loop(tested: &PmuUnderTest<'_>, attr: Attr) -> Result<Vec<Sample>> {
    let mut attr = every(PERIOD, attr);
    // Otherwise the built-in driver would collect many for one interrupt.
    attr.__bindgen_anon_2.wakeup_events = 1;
    let event = tested.open(attr, None)?;
    let mut ring = Ring::new(&event, 6).context("cannot map a buffer for samples")?;
    event.during(|| {
        for _ in 0..PERIODS {
            spin(PERIOD + PERIOD / 50);
            std::thread::sleep(Duration::from_millis(1));
        }
    })?;
    let mut samples = ring.take()?;
    samples.retain(|sample| spin_code().contains(&sample.ip));
    Ok(samples)
}

fn judge_samples(
    samples: &[Sample],
    tenths: usize,
    what: &str,
    is_right: impl Fn(&Sample) -> bool,
) -> Checked {
    let (right, all) = (
        samples.iter().filter(|own| is_right(own)).count(),
        samples.len(),
    );
    judge(
        right as u64 >= PERIODS / 2 && 10 * right >= tenths * all,
        format!("{right} of {all} {what}"),
    )
}

pub fn precise(tested: &PmuUnderTest<'_>) -> Checked {
    if tested.system.has_pmu("ibs_op") {
        // IBS takes any instruction, and cannot leave a mode out. perf would not pass a generic event on
        // to it that names its PMU.
        let mut attr = event::attr(tested.pmu.pmu_type, AMD_CYCLES);
        attr.set_precise_ip(2);
        return judge_samples(
            &in_the_loop(tested, attr)?,
            10,
            "from IBS are exact",
            |own| own.is_exact,
        );
    } else if tested
        .pmu
        .file("caps/max_precise")
        .is_none_or(|level| level == "0")
    {
        return leave_out("the driver offers none on this core");
    }
    let mut attr = match tested.pmu.file("caps/pmu_name").as_deref() {
        Some("haswell" | "broadwell" | "skylake") => {
            event::attr(tested.pmu.pmu_type, PRECISE_BRANCHES)
        }
        _ => tested.pmu.generic(BRANCHES),
    };
    attr.set_precise_ip(2);
    let is_exact = |sample: &Sample| sample.is_exact && sample.ip == spin_branch();
    judge_samples(
        &in_the_loop(tested, attr)?,
        10,
        "name the loop's branch",
        is_exact,
    )
}

pub fn branch_stacks(tested: &PmuUnderTest<'_>) -> Checked {
    let Some(depth) = tested
        .pmu
        .file("caps/branches")
        .and_then(|text| text.parse::<usize>().ok())
        .filter(|&depth| depth != 0)
    else {
        return leave_out("the driver offers none on this core");
    };
    let mut attr = tested.pmu.generic(BRANCHES);
    attr.sample_type = perf::PERF_SAMPLE_BRANCH_STACK.into();
    attr.branch_sample_type = (perf::PERF_SAMPLE_BRANCH_ANY | perf::PERF_SAMPLE_BRANCH_USER).into();
    // An interrupt can take two entries.
    let is_full = |sample: &Sample| {
        let turns = sample
            .branches
            .iter()
            .filter(|own| spin_code().contains(&own.from) && own.to == spin_code().start);
        turns.count() + 2 >= depth
    };
    judge_samples(
        &in_the_loop(tested, attr)?,
        8,
        &format!("have the loop's last {depth} turns"),
        is_full,
    )
}
