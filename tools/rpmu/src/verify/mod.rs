// SPDX-License-Identifier: GPL-2.0

//! `rpmu verify`

// Each of these uses only those above it.
mod outcome;

mod loops;

mod log;

mod counting;

mod company;

mod top_down;

mod sampling;

mod recording;

mod upi;

mod memory;

mod stacks;

mod report;

mod cost;

use crate::host::affinity::{allow_all, pin};
use crate::host::cores::{CorePmu, Driver};
use crate::host::{cpus, pmu::Pmu, system::System, wiring::Wiring, Sysfs};
use crate::{output, table};
use anyhow::{anyhow, ensure, Context, Result};
use cost::Costs;
use counting::PmuUnderTest;
use log::Log;
use outcome::{judge, Checked, Status};
use perf_event_open_sys::bindings::PERF_COUNT_HW_INSTRUCTIONS;
use report::{Host, Report};
use rpmu_abi::cpuid::HYPERVISOR;
use rpmu_abi::event::{Event, Target};
use std::process::ExitCode;
use std::time::Duration;

type Check = fn(&PmuUnderTest<'_>) -> Checked;

const CORE_CHECKS: [(&str, Check); 12] = [
    ("instructions", counting::instructions),
    ("branches", counting::branches),
    ("long count", counting::long_count),
    ("each counter", counting::each_counter),
    ("multiplexing", counting::multiplexing),
    ("rdpmc", counting::rdpmc),
    ("top-down", top_down::check),
    ("other cores", counting::other_cores),
    ("samples", sampling::samples),
    ("precise samples", recording::precise),
    ("branch stacks", recording::branch_stacks),
    ("late NMIs", sampling::races),
];

const SAMPLE_RATE: &str = "perf_event_max_sample_rate";

fn quiet_log(log: &Result<Log>) -> Checked {
    // For the last NMI.
    std::thread::sleep(Duration::from_millis(20));
    let complaints = log
        .as_ref()
        .map_err(|error| anyhow!("{error}"))?
        .complaints()?;
    match complaints.first() {
        Some(first) => judge(false, first.clone()),
        None => judge(true, "no unknown NMI and no warning".to_owned()),
    }
}

/// A failure counts only if nobody else had an event before it or after.
fn run_check(check: Check, tested: &PmuUnderTest<'_>) -> Checked {
    let is_alone = || pin(tested.pmu.cpus[0]).and_then(|()| company::ensure_none(tested));
    let before = is_alone();
    pin(tested.pmu.cpus[0])?;
    let outcome = check(tested)?;
    if outcome
        .as_ref()
        .is_some_and(|own| own.status == Status::Fail)
    {
        before.and_then(|()| is_alone())?;
    }
    Ok(outcome)
}

/// Has nothing to say, unless the checks could not reach some CPU.
fn all_cpus(system: &System, pmus: &[CorePmu]) -> Checked {
    let online = cpus::online(&system.sysfs)?;
    let is_missing = |cpu: &&u16| pmus.iter().all(|pmu| !pmu.cpus.contains(cpu));
    let missing = Vec::from_iter(online.iter().filter(is_missing).map(u16::to_string));
    ensure!(
        missing.is_empty(),
        "CPUs {} are outside this process's cpuset, or have no PMU",
        missing.join(",")
    );
    Ok(None)
}

fn check_cores(system: &System, pmus: &[CorePmu], report: &mut Report) {
    let log = Log::start();
    for pmu in pmus {
        for (name, check) in CORE_CHECKS {
            let checked = run_check(check, &PmuUnderTest { system, pmu, pmus });
            report.add(name, pmu.driver, Some(&pmu.name), checked);
        }
    }
    if let Some(pmu) = pmus.first() {
        report.add("all CPUs", pmu.driver, None, all_cpus(system, pmus));
        report.add("kernel log", pmu.driver, None, quiet_log(&log));
    }
}

type UncoreCheck = fn(&Sysfs, &Wiring) -> Checked;

/// Each with the PMUs that it is about.
const UNCORE_CHECKS: [(&str, &[&str], UncoreCheck); 4] = [
    ("UPI wiring", &["uncore_upi_"], |_, wiring| {
        upi::wiring(wiring)
    }),
    ("UPI traffic", &["uncore_upi_"], upi::traffic),
    (
        "memory traffic",
        &["uncore_imc_0", "amd_umc_0", "amd_df"],
        memory::traffic,
    ),
    ("PCIe ports", &["uncore_iio_"], stacks::map),
];

/// Whichever driver has those PMUs.
fn check_uncore(sysfs: &Sysfs, judged: Driver, report: &mut Report) -> Result<()> {
    let wiring = Wiring::read(sysfs);
    for (name, prefixes, check) in UNCORE_CHECKS {
        let mut pmus = Vec::new();
        for prefix in prefixes {
            pmus.extend(
                Pmu::all(sysfs, prefix)?
                    .into_iter()
                    .chain(Pmu::named(sysfs, prefix)),
            );
        }
        let driver = match pmus.first().map(Pmu::is_ours) {
            Some(true) if judged == Driver::Rpmu => Driver::Rpmu,
            Some(false) => Driver::BuiltIn,
            _ => continue,
        };
        let wiring = wiring.as_ref().map_err(|error| anyhow!("{error:#}"));
        report.add(
            name,
            driver,
            None,
            wiring.and_then(|wiring| check(sysfs, wiring)),
        );
    }
    Ok(())
}

/// The kernel lowers its limit when the built-in driver's NMIs are slow, as under any `perf record`.
fn keep_sample_rate(system: &System, before: Option<i32>) {
    if let Some(rate) = before.filter(|_| system.sysctl(SAMPLE_RATE).is_ok_and(|now| now < before))
    {
        let path = system.root.join("proc/sys/kernel").join(SAMPLE_RATE);
        if let Err(error) = std::fs::write(path, rate.to_string()) {
            output::warn(format_args!(
                "the kernel has lowered {SAMPLE_RATE} from {rate}, which cannot be undone: {error}"
            ));
        }
    }
}

fn print_costs(system: &System, host: Host, pmus: &[CorePmu], json: bool) -> Result<ExitCode> {
    let _alone = company::keep_others_out()?;
    let sample_rate = system.sysctl(SAMPLE_RATE)?;
    let costs = Costs::measure(system, host, pmus);
    keep_sample_rate(system, sample_rate);
    let text = match json {
        true => table::json(&costs?)?,
        false => costs?.text(),
    };
    output::print_and_exit_with(text, 0)
}

pub fn run(system: &System, json: bool, built_in_alone: bool, cost: bool) -> Result<ExitCode> {
    allow_all()?;
    let built_in = CorePmu::all(system, Driver::BuiltIn)?;
    let (ours, absence) = match built_in_alone {
        true => (Vec::new(), "the built-in driver is not there"),
        false => (
            CorePmu::all(system, Driver::Rpmu)?,
            "rpmu is not driving the core counters; rpmu doctor tells why",
        ),
    };
    let first = if built_in_alone { &built_in } else { &ours }
        .first()
        .context(absence)?;
    let host = Host {
        cpu: system.cpuid.identity().to_string(),
        cpu_name: system.cpuid.name(),
        stepping: system.cpuid.stepping(),
        is_virtual: system.cpuid.has(HYPERVISOR),
        kernel: system.release()?,
        version: env!("CARGO_PKG_VERSION"),
    };
    if cost {
        let all = Vec::from_iter(ours.into_iter().chain(built_in));
        return print_costs(system, host, &all, json);
    }
    let mut report = Report::new(first.driver, host);
    match company::keep_others_out() {
        Err(error) => report.add("every check", first.driver, None, Err(error)),
        Ok(_alone) => {
            // One reason, and not a table full of it.
            Event::open(
                first.generic(PERF_COUNT_HW_INSTRUCTIONS),
                Target::ThisThread,
                None,
            )
            .map_err(|error| first.explain(error))?;
            let sample_rate = system.sysctl(SAMPLE_RATE)?;
            check_cores(system, &ours, &mut report);
            check_cores(system, &built_in, &mut report);
            keep_sample_rate(system, sample_rate);
            crate::workload::allow_many_files()?;
            check_uncore(&system.sysfs, first.driver, &mut report)?;
        }
    }
    let text = if json {
        table::json(&report)?
    } else {
        report.text()
    };
    output::print_and_exit_with(text, report.verdict as u8)
}
