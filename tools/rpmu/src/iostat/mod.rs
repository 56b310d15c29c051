// SPDX-License-Identifier: GPL-2.0

//! `rpmu iostat`

mod list;
mod report;

use crate::cli::{Format, Iostat, Measure, Order};
use crate::host::{devices::lspci_names, wiring::Wiring, Sysfs};
use crate::output::{is_broken_pipe, print, warn};
use crate::prometheus::Metrics;
use crate::replace;
use crate::traffic::row::{Row, Sample, Table};
use crate::traffic::tasks::{By, Tasks};
use crate::traffic::topic::{About, Topic};
use crate::traffic::{iio, memory, pcie, status::Status, upi, view, xgmi, Meters, Report, Session};
use crate::workload::{Signals, Workload};
use anyhow::{ensure, Result};
use report::Page;
use std::cell::OnceCell;
use std::collections::HashSet;
use std::process::ExitCode;
use std::time::Duration;

pub fn run(sysfs: &Sysfs, command: Iostat) -> Result<ExitCode> {
    let wiring = match command {
        Iostat::Memory(_) | Iostat::Xgmi(_) => Wiring::of_server(sysfs)?,
        Iostat::Processes(_) | Iostat::Cgroups(_) => Wiring::read(sysfs)?,
        _ => Wiring::of_xeon(sysfs)?,
    };
    match command {
        Iostat::Memory(options) => measure(sysfs, &wiring, &options, &memory::table),
        Iostat::Xgmi(options) => measure(sysfs, &wiring, &options, &xgmi::table),
        // A series for each process would never end.
        Iostat::Processes(options) if options.prometheus => {
            measure_tasks(sysfs, &wiring, &options, By::Command)
        }
        Iostat::Processes(options) => measure_tasks(sysfs, &wiring, &options, By::Process),
        Iostat::Cgroups(options) => measure_tasks(sysfs, &wiring, &options, By::Cgroup),
        Iostat::List(output) => {
            print(list::render(&wiring, output.format())?)?;
            Ok(ExitCode::SUCCESS)
        }
        Iostat::Upi {
            links,
            measure: options,
        } => {
            wiring.need_links()?;
            for link in &links {
                ensure!(
                    wiring.upi.iter().any(|pmu| pmu.number == *link),
                    "no link {link} is visible; rpmu iostat list shows the links"
                );
            }
            let is_wanted = |row: &Row| {
                links.is_empty()
                    || row
                        .subject
                        .link()
                        .is_some_and(|link| links.contains(&link.end.link))
            };
            measure(sysfs, &wiring, &options, &|wiring, meters| {
                let mut table = upi::table(wiring, meters)?;
                table.rows.retain(is_wanted);
                Ok(table)
            })
        }
        Iostat::Iio {
            ports,
            measure: options,
        } => measure(sysfs, &wiring, &options, &|wiring, meters| {
            iio::table(wiring, meters, &ports)
        }),
        Iostat::Pcie {
            ports,
            measure: options,
        } => {
            let names = lspci_names(sysfs);
            measure(sysfs, &wiring, &options, &|wiring, meters| {
                pcie::table(wiring, meters, &ports, &names)
            })
        }
    }
}

fn measure_tasks(sysfs: &Sysfs, wiring: &Wiring, options: &Measure, by: By) -> Result<ExitCode> {
    ensure!(
        options.sockets.is_empty() && !options.totals,
        "a task moves between sockets, so --socket and --totals do not apply"
    );
    // Not before the signals are held, since it starts a thread.
    let started = OnceCell::new();
    measure(sysfs, wiring, options, &|wiring, meters| {
        let tasks = match started.get() {
            Some(tasks) => tasks,
            None => {
                let tasks = Tasks::start(sysfs, wiring, &[by])?;
                started.get_or_init(|| tasks)
            }
        };
        tasks.table(by, wiring, meters)
    })
}

/// Prints one report after another.
struct Printer<'a> {
    options: &'a Measure,
    is_first: bool,
    explained: HashSet<Status>,
    metrics: Metrics,
}

impl Printer<'_> {
    /// The rows to show, and then the totals.
    fn arrange(&self, topic: &Topic, mut rows: Vec<Sample>) -> [Vec<Sample>; 2] {
        let options = self.options;
        let is_wanted = |socket| options.sockets.is_empty() || options.sockets.contains(&socket);
        rows.retain(|row| row.subject.socket().is_none_or(is_wanted));
        let is_unranked =
            !rows.is_empty() && rows.iter().all(|row| row.utilisation(topic).is_none());
        if self.is_first && options.sort == Some(Order::Utilisation) && is_unranked {
            warn("no row has a utilisation, so they are sorted by traffic");
        }
        let (mut totals, mut rows): (Vec<_>, Vec<_>) =
            rows.into_iter().partition(|row| row.subject.is_total());
        if options.totals && totals.is_empty() {
            totals = view::totals(&rows, topic);
        }
        rows.retain(|row| !(options.hide_idle && view::is_idle(row, topic)));
        for rows in [&mut rows, &mut totals] {
            if options.sort.is_some() {
                view::sort(rows, |row| row.traffic(topic));
            }
            if options.sort == Some(Order::Utilisation) {
                view::sort(rows, |row| row.utilisation(topic));
            }
        }
        [rows, totals]
    }

    fn print(&mut self, report: Report) -> Result<()> {
        let options = self.options;
        if options.prometheus {
            self.metrics.add(&report);
        }
        for (topic, samples) in report.tables {
            let [rows, totals] = self.arrange(topic, samples);
            let page = Page {
                topic,
                rows: &rows,
                totals: (options.totals || topic.about == About::Channels).then_some(&totals),
                time: report.time.as_secs_f64(),
                seconds: report.length.as_secs_f64(),
                is_live: options.interval.is_some(),
            };
            let text = match options.output.format() {
                _ if options.prometheus => self.metrics.render(topic, page.all()),
                Format::Text => page.text(),
                Format::Csv => page.csv(self.is_first)?,
                Format::Json => page.json()?,
            };
            match &options.file {
                Some(file) => replace::write(file, &text)?,
                None => print(text)?,
            }
            self.is_first = false;
            for row in page.all() {
                if self.explained.insert(row.status) {
                    let (name, meaning) = row.status.words();
                    warn(format_args!("{name}: {meaning}"));
                }
            }
        }
        Ok(())
    }
}

fn check(wiring: &Wiring, options: &Measure) -> Result<()> {
    let sockets = &wiring.placement.sockets;
    for socket in &options.sockets {
        ensure!(
            usize::from(*socket) < sockets.count,
            "there is no socket {socket}; the last is {}",
            sockets.count.saturating_sub(1)
        );
    }
    ensure!(
        !options.prometheus || options.interval.is_none() || options.file.is_some(),
        "Prometheus takes one report at a time, so with --interval give --output FILE"
    );
    options.file.as_deref().map(replace::check).transpose()?;
    if sockets.in_doubt {
        warn(
            "while a socket has no CPU online, it cannot be told which CPUs are in the later ones",
        );
    }
    Ok(())
}

fn measure(
    sysfs: &Sysfs,
    wiring: &Wiring,
    options: &Measure,
    table: &dyn Fn(&Wiring, &mut Meters<'_>) -> Result<Table>,
) -> Result<ExitCode> {
    check(wiring, options)?;
    let interval = options.interval.map(|ms| Duration::from_millis(ms.into()));
    let mut printer = Printer {
        options,
        metrics: Metrics::default(),
        is_first: true,
        explained: HashSet::from([Status::Ok]),
    };
    let planner = |wiring: &Wiring, meters: &mut Meters<'_>| Ok(vec![table(wiring, meters)?]);
    let signals = Signals::hold()?;
    let mut session = Session::start(sysfs, wiring, &planner)?;
    // What programs read must have standard output to itself.
    let is_for_programs =
        options.output.format() != Format::Text || (options.prometheus && options.file.is_none());
    let workload = match signals.start(&options.command, is_for_programs) {
        Ok(workload) => workload,
        Err(status) => return Ok(status),
    };

    let mut status = None;
    let mut until_the_end = || -> Result<ExitCode> {
        loop {
            status = workload.wait(
                interval
                    .map(|interval| session.next(interval))
                    .transpose()?,
            )?;
            if status.is_some() {
                session.pad(interval.unwrap_or_default());
            }
            printer.print(session.report(interval.is_some() || options.prometheus)?)?;
            if let Some(status) = status {
                return Ok(status);
            }
        }
    };
    match until_the_end() {
        // The command is the user's, and is not to be cut short or left behind.
        Err(error) if !options.command.is_empty() => finish_after(&error, status, &workload),
        result => result,
    }
}

fn finish_after(
    error: &anyhow::Error,
    status: Option<ExitCode>,
    workload: &Workload,
) -> Result<ExitCode> {
    let failed = !is_broken_pipe(error);
    if failed {
        warn(format_args!("{error:#}"));
    }
    let status = if status.is_some() {
        status
    } else {
        workload.wait(None)?
    };
    Ok(status.filter(|_| !failed).unwrap_or(ExitCode::FAILURE))
}
