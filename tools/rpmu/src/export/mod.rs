// SPDX-License-Identifier: GPL-2.0

//! `rpmu export`

mod http;

use crate::cli::{
    Export,
    TableName::{self, *},
};
use crate::host::{wiring::Wiring, Sysfs};
use crate::output::warn;
use crate::prometheus::Metrics;
use crate::traffic::{tables::Tables, tasks::By, Meters, Report, Session};
use crate::workload::Signals;
use anyhow::{bail, Context, Result};
use hyper::body::Bytes;
use std::net::TcpListener;
use std::process::ExitCode;
use std::sync::mpsc::RecvTimeoutError;
use std::time::{Duration, Instant};

/// The counters are read for each scrape, but no more often than the first. The second is for those that a driver
/// would let wrap, and for CPUs that come and go.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(250);
const LONGEST_INTERVAL: Duration = Duration::from_secs(16);

/// The table of stacks has the same bytes as that of ports, and needs the same counters. With both, they would take
/// turns at every tick, and be estimates.
const USUAL_TABLES: [TableName; 6] = [Upi, Xgmi, Memory, Pcie, Processes, Cgroups];

struct Exporter<'a> {
    session: Session<'a>,
    metrics: Metrics,
    report: Report,
    read_at: Instant,
    /// Of that report, once it has been asked for.
    text: Option<Bytes>,
}

fn read(session: &mut Session<'_>, metrics: &mut Metrics) -> Result<Report> {
    session.pad(SHORTEST_INTERVAL);
    let report = session.report(true)?;
    metrics.add(&report);
    session.renew()?;
    Ok(report)
}

impl<'a> Exporter<'a> {
    fn new(mut session: Session<'a>) -> Result<Self> {
        let mut metrics = Metrics::for_scrapes();
        let report = read(&mut session, &mut metrics)?;
        Ok(Self {
            session,
            metrics,
            report,
            read_at: Instant::now(),
            text: None,
        })
    }

    fn read(&mut self) -> Result<()> {
        self.report = read(&mut self.session, &mut self.metrics)?;
        (self.read_at, self.text) = (Instant::now(), None);
        Ok(())
    }

    fn scrape(&mut self) -> Result<Bytes> {
        if self.read_at.elapsed() >= SHORTEST_INTERVAL {
            self.read()?;
        }
        let tables = self.report.tables.iter();
        let texts = tables.map(|(topic, rows)| self.metrics.render(topic, rows.iter()));
        Ok(self
            .text
            .get_or_insert_with(|| String::from_iter(texts).into())
            .clone())
    }
}

pub fn run(sysfs: &Sysfs, options: &Export) -> Result<ExitCode> {
    let listener = TcpListener::bind(options.listen)
        .with_context(|| format!("cannot listen on {}", options.listen))?;
    let address = listener.local_addr()?;
    let (wanted, wiring) = match &options.tables[..] {
        [] => (&USUAL_TABLES[..], Wiring::of_server(sysfs)?),
        named => (named, Wiring::read(sysfs)?),
    };
    let workload = match Signals::hold()?.start(&[], false) {
        Ok(workload) => workload,
        Err(status) => return Ok(status),
    };
    // There is nothing to save or to undo.
    std::thread::spawn(move || workload.wait(None).map(|_| std::process::exit(0)));

    let tables = Tables::new(
        sysfs,
        &wiring,
        wanted,
        !options.tables.is_empty(),
        By::Command,
    )?;
    let planner = |wiring: &Wiring, meters: &mut Meters<'_>| tables.plan(wiring, meters);
    let mut exporter = Exporter::new(Session::start(sysfs, &wiring, &planner)?)?;
    if let Some(why) = &tables.no_tasks {
        warn(format_args!("processes and cgroups are left out: {why:#}"));
    }
    let scrapes = http::start(listener)?;
    let names = Vec::from_iter(exporter.report.tables.iter().map(|(topic, _)| topic.name));
    warn(format_args!(
        "serving {} at http://{address}/metrics",
        names.join(", ")
    ));
    loop {
        match scrapes.recv_timeout(LONGEST_INTERVAL.saturating_sub(exporter.read_at.elapsed())) {
            Ok(first) => {
                // However many have asked meanwhile, none waits for a second read.
                let text = exporter.scrape()?;
                for scrape in Vec::from_iter([first].into_iter().chain(scrapes.try_iter())) {
                    _ = scrape.send(text.clone());
                }
            }
            Err(RecvTimeoutError::Timeout) => exporter.read()?,
            Err(RecvTimeoutError::Disconnected) => bail!("the HTTP server has ended"),
        }
    }
}
