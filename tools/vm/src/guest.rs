// SPDX-License-Identifier: GPL-2.0

//! A guest's life: it is booted and saved unless the cache has it, resumed, and given its job.

use crate::checkout::{Checkout, GuestFiles};
use crate::failure::{defer_signals, say, with_cure, Stop};
use crate::hardware::{self, RUN};
use crate::monitor::News;
use crate::notices::{self, Notices};
use crate::options::Options;
use crate::qemu::{Event, Limit, Qemu};
use crate::shares::{self, Share};
use crate::states::{Rest, Slot, State};
use anyhow::{anyhow, ensure, Context, Result};
use rpmu_agent::{receive_stream, send, send_stream, Job, Programs, Report};
use rpmu_model::machine::Machine;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::thread;
use std::time::{Duration, Instant, SystemTime};
use tempfile::TempDir;

const BOOT_LIMIT: Duration = Duration::from_secs(240);
/// With kmemleak on, a slow host needs four minutes.
const KASAN_BOOT_LIMIT: Duration = Duration::from_secs(900);

/// Enough to be refused as too large.
const LONGEST_MACHINE: u64 = 2 << 20;

const LINES_SHOWN: usize = 25;

/// What a boot prints if it has gone wrong, perhaps only because the host was busy.
const MISHAPS: [&str; 3] = ["Call Trace:", "Marking TSC unstable", "APIC timer disabled"];

struct Guest<'a> {
    checkout: &'a Checkout,
    options: &'a Options,
    shares: Vec<Share>,
    files: GuestFiles,
    hardware: Vec<OsString>,
    run: TempDir,
    limit: Limit,
    /// What its boot has printed, if it was resumed.
    earlier: Rest,
    qemu: Option<Qemu>,
}

fn is_migrated(event: &Event) -> Option<()> {
    matches!(event, Event::Monitor(News::Migrated)).then_some(())
}

impl Guest<'_> {
    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.run.path().join(name)).unwrap_or_default()
    }

    fn start(&mut self, plugin_options: &str, more: &[&str]) -> Result<&mut Qemu> {
        self.qemu = None;
        let mut command = self.checkout.build_root();
        for share in &self.shares {
            command.arg("--share").arg(&share.on_host);
        }
        if let Some(system) = &self.options.system {
            command.arg("--system").arg(system);
        }
        if self.options.sees_host {
            command.args(["--host", "/"]);
        }
        command.arg("--run").arg(self.run.path());
        command
            .arg("qemu-system-x86_64")
            .args(&self.hardware)
            .args(more);
        let plugin = format!(
            "{},machine={RUN}/machine.toml{plugin_options}",
            self.files.plugin
        );
        command.args(["-plugin", &plugin, "-chardev"]);
        match self.options.command.is_empty() && !plugin_options.contains(",save=") {
            true => command
                .arg("stdio,id=shell,signal=off")
                .stdin(Stdio::inherit()),
            false => command.arg("null,id=shell"),
        };
        command.stderr(File::create(self.run.path().join("messages"))?);
        Ok(self.qemu.insert(Qemu::start(command, self.run.path())?))
    }

    /// The plugin's options that a saved guest does not depend on.
    fn behaviour(&self) -> String {
        let all = [
            self.options.noise.map(|seed| format!(",noise={seed}")),
            self.options.synthetic.then(|| ",synthetic=on".to_owned()),
            self.options.counts_blocks.then(|| ",blocks=on".to_owned()),
        ];
        all.into_iter().flatten().collect()
    }

    fn boot_limit(&self) -> Limit {
        let most = if self.options.kernel == "kasan" {
            KASAN_BOOT_LIMIT
        } else {
            BOOT_LIMIT
        };
        let time = Some(self.limit.time.map_or(most, |time| time.min(most)));
        Limit { time, ..self.limit }
    }

    fn boot(&mut self, plugin_options: &str) -> Result<&mut Qemu> {
        let limit = self.boot_limit();
        let qemu = self.start(plugin_options, &[])?;
        qemu.wait(limit, |event| {
            matches!(event, Event::Agent(Report::Ready)).then_some(())
        })?;
        Ok(qemu)
    }

    fn save(&mut self, slot: &Slot) -> Result<State> {
        let limit = self.boot_limit();
        let qemu = self.boot(&format!(",save={RUN}/journal"))?;
        let draft = slot.receive(qemu.monitor.save()?)?;
        qemu.wait(limit, is_migrated)?;
        qemu.monitor.plain("quit");
        qemu.wait_for_exit(limit)?;
        let [journal, console, messages] =
            ["journal", "console", "messages"].map(|name| self.read(name));
        let log = String::from_utf8_lossy(&console);
        let keep = !MISHAPS.iter().any(|text| log.contains(text));
        slot.complete(
            draft,
            &Rest {
                journal,
                console,
                messages,
            },
            keep,
        )
    }

    fn resume(&mut self, mut state: State) -> Result<()> {
        self.earlier = std::mem::take(&mut state.rest);
        fs::write(self.run.path().join("journal"), &self.earlier.journal)?;
        let (limit, behaviour) = (self.boot_limit(), self.behaviour());
        let qemu = self.start(
            &format!(",resume={RUN}/journal{behaviour}"),
            &["-incoming", "defer"],
        )?;
        let sent = state.send(qemu.monitor.load()?);
        // If QEMU has failed, that is the cause.
        qemu.wait(limit, is_migrated)?;
        sent.context("the saved guest is damaged")?;
        qemu.monitor.plain("cont");
        Ok(())
    }

    /// Leaves the agent waiting for its job. A guest that has just booted is resumed too, so that
    /// its first run is like any other.
    fn bring_up(&mut self, machine: &[u8]) -> Result<()> {
        if self.options.boot || self.files.disk.is_none() {
            return self.boot(&self.behaviour()).map(drop);
        }
        let slot = Slot::new(
            &self.files.cache,
            &self.files.identity,
            machine,
            &self.hardware,
        )?;
        if let Some(state) = slot.open() {
            match self.resume(state) {
                // The file is damaged.
                Err(error) if !error.is::<Stop>() => self.earlier = Rest::default(),
                result => return result,
            }
        }
        let state = self.save(&slot)?;
        self.resume(state)
    }

    fn job(&self) -> Result<Job> {
        let mut entropy = [0; 32];
        File::open("/dev/urandom")?.read_exact(&mut entropy)?;
        Ok(Job {
            time: SystemTime::UNIX_EPOCH.elapsed()?,
            entropy,
            programs: match self.files.disk {
                Some(_) => Programs::Own(self.files.modules.clone()),
                None => Programs::System,
            },
            sees_host: self.options.sees_host,
            driver: self.options.driver,
            shares: self
                .shares
                .iter()
                .map(|share| share.in_guest.clone().into())
                .collect(),
            command: self.options.command.clone(),
        })
    }

    fn work(&mut self) -> Result<u8> {
        let (job, limit) = (self.job()?, self.limit);
        let qemu = self.qemu.as_mut().context("there is no guest")?;
        send(&qemu.control, &job)?;
        let mut open_streams = 0;
        // At a shell they cannot wait for the end.
        let mut notices = Some(Notices::new(self.run.path().join("messages")));
        if job.command.is_empty() {
            qemu.notices = notices.take();
        } else {
            let (port, has_input) = (qemu.streams[0].try_clone()?, self.options.has_input);
            thread::spawn(move || match has_input {
                true => send_stream(io::stdin(), port),
                false => send_stream(io::empty(), port),
            });
            for (port, sink) in qemu.streams[1..]
                .iter()
                .zip([io::stdout().as_fd(), io::stderr().as_fd()])
            {
                let (port, sender) = (port.try_clone()?, qemu.sender.clone());
                let sink = File::from(sink.try_clone_to_owned()?);
                thread::spawn(move || {
                    receive_stream(port, sink).map(|()| _ = sender.send(Event::Drained))
                });
                open_streams += 1;
            }
        }
        let mut status = None;
        let status = qemu.wait(limit, |event| {
            match event {
                Event::Agent(Report::Finished(code)) => status = Some(*code),
                Event::Drained => open_streams -= 1,
                _ => {}
            }
            status.filter(|_| open_streams == 0)
        })?;
        notices.iter_mut().for_each(Notices::tell);
        send(&qemu.control, &())?;
        qemu.wait_for_exit(limit)?;
        Ok(status)
    }

    /// Stops QEMU and writes the log. Returns the console's part of it.
    fn end(&mut self, log: &Path) -> Result<String> {
        let registers = self
            .qemu
            .take()
            .map(|mut qemu| std::mem::take(&mut qemu.registers));
        let text = |earlier: &[u8], name| {
            String::from_utf8_lossy(&[earlier, &self.read(name)].concat()).replace('\r', "")
        };
        let (console, messages) = (
            text(&self.earlier.console, "console"),
            text(&self.earlier.messages, "messages"),
        );
        let others = messages
            .split_inclusive('\n')
            .filter(|line| !line.starts_with(notices::PREFIX));
        _ = io::stderr().write_all(others.collect::<String>().as_bytes());
        fs::write(
            log,
            [&console, &messages, &registers.unwrap_or_default()]
                .map(String::as_str)
                .concat(),
        )
        .with_context(|| format!("cannot write the log {}", log.display()))?;
        Ok(console)
    }
}

/// Copies the machine file to `run`, since it may be a pipe. Returns its text too.
fn load_machine(checkout: &Checkout, name: &OsStr, run: &Path) -> Result<(Machine, Vec<u8>)> {
    let (path, copy, mut text) = (
        checkout.machine(name)?,
        run.join("machine.toml"),
        Vec::new(),
    );
    let name = name.to_string_lossy();
    File::open(path)
        .and_then(|file| file.take(LONGEST_MACHINE).read_to_end(&mut text))
        .context(name.to_string())?;
    fs::write(&copy, &text)?;
    let machine = Machine::load(&copy).map_err(|error| anyhow!("{name}: {}", error.trim_end()))?;
    if let Some(table) = machine.acpi_table() {
        fs::write(run.join("ssdt"), table)?;
    }
    Ok((machine, text))
}

fn guest_files(checkout: &Checkout, options: &Options, run: &Path) -> Result<GuestFiles> {
    let script = OsStr::new("scripts/guest-files");
    match &options.system {
        None => checkout.guest_files(&[script, &options.kernel]),
        Some(system) => {
            let is_kernel = |entry: fs::DirEntry| {
                entry.file_name().to_string_lossy().starts_with("vmlinuz-")
                    && File::open(entry.path()).is_ok()
            };
            let has_kernel =
                fs::read_dir(system.join("boot")).is_ok_and(|all| all.flatten().any(is_kernel));
            ensure!(
                has_kernel,
                "'{}' has no readable boot/vmlinuz-*",
                system.display()
            );
            let [with_system, with_run] = ["--system", "--run"].map(OsStr::new);
            checkout.guest_files(&[with_system, system.as_ref(), with_run, run.as_ref(), script])
        }
    }
}

/// Returns the command's exit status.
pub fn run(checkout: &Checkout, options: &Options) -> Result<u8> {
    let build = checkout.0.join("build");
    defer_signals()?;
    let run = TempDir::with_prefix_in("run.", &build)?;
    let (machine, text) = load_machine(checkout, &options.machine, run.path())?;
    let shares = shares::resolve(&options.shares)?;
    let log = options
        .log
        .clone()
        .unwrap_or_else(|| build.join("console.log"));
    File::options()
        .append(true)
        .create(true)
        .open(&log)
        .with_context(|| format!("cannot write the log {}", log.display()))?;
    let files = guest_files(checkout, options, run.path())?;
    if options.command.is_empty() {
        say(format_args!(
            "starting {}; leave the shell to stop the guest",
            options.machine.to_string_lossy()
        ));
    }

    let mut guest = Guest {
        checkout,
        options,
        shares,
        hardware: hardware::arguments(&machine, &files, &options.append),
        files,
        run,
        limit: Limit {
            since: Instant::now(),
            time: options.timeout(),
        },
        earlier: Rest::default(),
        qemu: None,
    };
    let result = guest.bring_up(&text).and_then(|()| guest.work());
    let console = guest.end(&log);
    let is_empty = |path: &&PathBuf| path.metadata().is_ok_and(|file| file.len() == 0);
    _ = options
        .new_file
        .iter()
        .filter(is_empty)
        .try_for_each(fs::remove_file);
    let console = console?;
    result.map_err(|error| {
        if !matches!(error.downcast_ref(), Some(Stop::Signal(_))) {
            let lines = Vec::from_iter(console.split_inclusive('\n'));
            _ = io::stderr().write_all(
                lines[lines.len().saturating_sub(LINES_SHOWN)..]
                    .concat()
                    .as_bytes(),
            );
        }
        let explained = with_cure(
            format_args!("{error:#}"),
            format_args!("Its log is {}", log.display()),
        );
        match error.is::<Stop>() {
            true => error.context(explained),
            false => explained,
        }
    })
}
