// SPDX-License-Identifier: GPL-2.0

//! `rpmu iostat`

mod counters;
mod list;
mod meter;
mod plan;
mod report;
mod workload;

use crate::cli::{Format, Iostat, Measure};
use crate::host::{wiring::Wiring, Sysfs};
use anyhow::Result;
use meter::Meter;
use report::Report;
use std::process::ExitCode;
use std::time::{Duration, Instant};
use workload::Workload;

pub fn run(sysfs: &Sysfs, command: Iostat) -> Result<ExitCode> {
    let wiring = Wiring::read(sysfs)?;
    match command {
        Iostat::List(output) => {
            crate::print(list::render(&wiring, output.format())?)?;
            Ok(ExitCode::SUCCESS)
        }
        Iostat::Upi(options) => measure(&plan::UPI, plan::links(sysfs, &wiring)?, &options),
        Iostat::Iio {
            ports,
            measure: options,
        } => measure(&plan::IIO, plan::ports(&wiring, &ports)?, &options),
    }
}

fn measure(
    kind: &'static plan::Kind,
    mut meters: Vec<Meter>,
    options: &Measure,
) -> Result<ExitCode> {
    let format = options.output.format();
    let interval = options.interval.map(|ms| Duration::from_millis(ms.into()));
    let mut report = Report::new(kind, format, interval.is_some());
    let mut workload = Workload::prepare()?;

    meters.iter_mut().try_for_each(Meter::start)?;
    let start = Instant::now();
    // JSON and CSV must have standard output to themselves.
    if let Err(status) = workload.start(&options.command, format != Format::Text) {
        return Ok(status);
    }

    let (mut last, mut deadline) = (start, interval.map(|interval| start + interval));
    loop {
        let status = workload.wait(deadline)?;
        let now = Instant::now();
        let samples: Result<Vec<_>> = meters.iter_mut().map(Meter::sample).collect();
        let printed = samples.and_then(|samples| report.print(&samples, now - start, now - last));
        match (printed, status) {
            (Ok(()), Some(status)) => return Ok(status),
            (Ok(()), None) => {}
            // The command is the user's, and is not to be cut short or left behind.
            (Err(error), _) if options.command.is_empty() => return Err(error),
            (Err(error), _) => return finish_after(&error, status, &mut workload),
        }
        last = now;
        // An interval that has been missed is not made up for.
        deadline = deadline.zip(interval).map(|(deadline, interval)| {
            Some(deadline + interval)
                .filter(|&next| next > Instant::now())
                .unwrap_or_else(|| Instant::now() + interval)
        });
    }
}

fn finish_after(
    error: &anyhow::Error,
    status: Option<ExitCode>,
    workload: &mut Workload,
) -> Result<ExitCode> {
    let failed = !crate::is_broken_pipe(error);
    if failed {
        crate::warn(format_args!("{error:#}"));
    }
    let status = if status.is_some() {
        status
    } else {
        workload.wait(None)?
    };
    Ok(status.filter(|_| !failed).unwrap_or(ExitCode::FAILURE))
}
