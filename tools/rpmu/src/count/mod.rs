// SPDX-License-Identifier: GPL-2.0

//! `rpmu count`

mod baseline;
mod child;
mod functions;
mod mappings;
mod randomness;
mod report;

use crate::host::cores::{CorePmu, Driver};
use crate::host::{cpus, system::System};
use crate::{cli, launch, output, table};
use anyhow::{ensure, Context, Result};
use baseline::{Count, Counts, Update};
use child::{Child, Signals};
use mappings::Mappings;
use perf_event_open_sys::bindings as perf;
use report::Report;
use rpmu_abi::event::{self, Attr, Event, Target};
use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::File;
use std::process::{Command, ExitCode, ExitStatus, Stdio};

/// The exit status.
const GROWN: u8 = 3;

/// A command, with its name if it has one.
type Job = (Option<String>, Vec<OsString>);

fn jobs(options: &cli::Count) -> Result<Vec<Job>> {
    let mut names = BTreeSet::new();
    let mut jobs = Vec::new();
    for (name, line) in &options.run {
        ensure!(names.insert(name), "two commands have the name {name:?}");
        jobs.push((
            Some(name.clone()),
            ["/bin/sh", "-c", line].map(OsString::from).into(),
        ));
    }
    jobs.extend((!options.command.is_empty()).then(|| (None, options.command.clone())));
    Ok(jobs)
}

/// An event for a process from its `exec` on, and for all that it starts.
fn from_exec(mut attr: Attr) -> Attr {
    attr.set_inherit(1);
    attr.set_enable_on_exec(1);
    attr
}

struct Counter<'a> {
    system: &'a System,
    options: &'a cli::Count,
    signals: Signals,
    mappings: Mappings,
}

impl Counter<'_> {
    fn command(&self, words: &[OsString]) -> Result<Command> {
        let input = match &self.options.input {
            Some(path) => File::open(path)
                .with_context(|| format!("cannot read {path:?}"))?
                .into(),
            None => Stdio::null(),
        };
        let mut command = Command::new(&words[0]);
        command
            .args(&words[1..])
            // Or the second run would find what the first has compiled.
            .env("PYTHONDONTWRITEBYTECODE", "1")
            .envs(self.options.env.chunks(2).map(|pair| (&pair[0], &pair[1])))
            .stdin(input)
            .stdout(std::io::stderr());
        Ok(command)
    }

    /// What a command has run, or else how it has failed.
    fn measure(&mut self, words: &[OsString]) -> Result<Result<Count, ExitStatus>> {
        let (command, root) = (self.command(words)?, self.options.root.as_deref());
        let driver = if self.system.has_our_pmu() {
            Driver::Rpmu
        } else {
            Driver::BuiltIn
        };
        let pmus = CorePmu::all(self.system, driver)?;
        let pmu = pmus
            .first()
            .context("there are no core counters here; scripts/count has some in QEMU")?;
        let mut child = Child::start(command, root, pmu.cpus[0], &self.signals)?;
        let open = |attr| {
            Event::open(
                from_exec(attr),
                Target::Task(child.id.as_raw() as u32),
                None,
            )
        };
        let instructions = open(pmu.generic(perf::PERF_COUNT_HW_INSTRUCTIONS))
            .map_err(|error| pmu.explain(error))?;
        // Each counts as an instruction, and how many there are depends on the page cache.
        let faults = open(event::user_attr(
            perf::PERF_TYPE_SOFTWARE,
            perf::PERF_COUNT_SW_PAGE_FAULTS.into(),
        ))
        .context("cannot count page faults")?;
        // Only below another root is no code of the command's also ours.
        let profiled = root.filter(|_| rpmu_control::counts_blocks());
        if profiled.is_some() {
            self.mappings
                .watch(child.id, &cpus::online(&self.system.sysfs)?)?;
        }

        let status = child.wait(&self.signals, || self.mappings.collect())?;
        if !status.success() {
            return Ok(Err(status));
        }
        let (instructions, faults) = (instructions.read()?, faults.read()?);
        ensure!(instructions.running_ns == instructions.enabled_ns, "the command did not have a counter all the time: other events hold them, or it has moved to another kind of core");
        let functions =
            |root| functions::count(rpmu_control::take_blocks(), &self.mappings.all, root);
        Ok(Ok(Count {
            instructions: instructions.count.saturating_sub(faults.count),
            functions: profiled.map(functions).unwrap_or_default(),
        }))
    }
}

/// The counts to compare with, which has one for each job.
fn baselines(options: &cli::Count, jobs: &[Job]) -> Result<Counts> {
    let Some(path) = options.baseline.as_deref().filter(|_| !options.update) else {
        return Ok(Counts::new());
    };
    let counts = baseline::read(path)?;
    ensure!(
        !counts.is_empty(),
        "there is no baseline {path:?}; --update makes it"
    );
    for (name, _) in jobs {
        ensure!(
            counts.contains_key(name),
            "the baseline {path:?} has no count for {}; --update adds it",
            name.as_ref()
                .map_or("a command without a name".to_owned(), |name| format!(
                    "{name:?}"
                ))
        );
    }
    Ok(counts)
}

fn fail((name, words): &Job, status: ExitStatus) -> ExitCode {
    let name = name
        .as_ref()
        .map_or(words[0].as_os_str(), |name| name.as_ref());
    output::warn(format_args!(
        "{name:?} has failed, so it has no count ({status})"
    ));
    match launch::exit_code(status) {
        GROWN => ExitCode::FAILURE,
        code => code.into(),
    }
}

pub fn run(system: &System, options: &cli::Count) -> Result<ExitCode> {
    let jobs = jobs(options)?;
    let baselines = baselines(options, &jobs)?;
    let mut counter = Counter {
        system,
        options,
        signals: Signals::hold()?,
        mappings: Mappings::default(),
    };
    let update = options.baseline.as_deref().filter(|_| options.update);
    let update = update.map(Update::begin).transpose()?;
    let (mut counts, mut text, mut status) = (Counts::new(), String::new(), 0);
    for job @ (name, words) in &jobs {
        let count = match counter.measure(words)? {
            Ok(count) => count,
            Err(status) => return Ok(fail(job, status)),
        };
        let report = Report::new(
            name.as_deref(),
            &count,
            baselines.get(name),
            options.tolerance,
        );
        if report.grown {
            output::warn(report.warning());
            status = GROWN;
        }
        text += &match options.json {
            true => table::json(&report)?,
            false => report.text(),
        };
        counts.insert(name.clone(), count);
    }
    update.map(|update| update.finish(counts)).transpose()?;
    output::print_and_exit_with(text, status)
}
