// SPDX-License-Identifier: GPL-2.0

//! One process of QEMU, and waiting for what it and its guest do.

use crate::failure::{self, Stop};
use crate::monitor::{self, Monitor, News};
use crate::notices::Notices;
use anyhow::{bail, Result};
use nix::fcntl::{fcntl, FcntlArg, FdFlag};
use rpmu_agent::{Report, CONTROL, STREAMS};
use std::fs;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::mpsc::{channel, Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

/// How often to look for a test's wish, and at the time.
const TICK: Duration = Duration::from_millis(100);

/// How long a guest that is late may take to show its registers.
const LAST_WORDS: Duration = Duration::from_secs(10);

pub enum Event {
    Agent(Report),
    Monitor(News),
    /// Standard output or error has been copied to its end.
    Drained,
    Exited,
}

/// When a guest is late.
#[derive(Clone, Copy)]
pub struct Limit {
    pub since: Instant,
    pub time: Option<Duration>,
}

/// It is killed when this is dropped.
pub struct Qemu {
    process: Child,
    /// The guest's `/run/vm`.
    run: PathBuf,
    events: Receiver<Event>,
    pub sender: Sender<Event>,
    pub monitor: Monitor,
    pub control: UnixStream,
    pub streams: Vec<UnixStream>,
    /// What the CPUs of a guest that was late were doing.
    pub registers: String,
    /// To be told while we wait.
    pub notices: Option<Notices>,
}

impl Qemu {
    /// `command` must run QEMU with the arguments that are added to it.
    pub fn start(mut command: Command, run: &Path) -> Result<Self> {
        let mut theirs = Vec::new();
        let mut connect = |id: &str| -> Result<UnixStream> {
            let (ours, other) = UnixStream::pair()?;
            fcntl(&other, FcntlArg::F_SETFD(FdFlag::empty()))?;
            command.args([
                "-chardev",
                &format!("socket,id={id},fd={}", other.as_raw_fd()),
            ]);
            theirs.push(other);
            Ok(ours)
        };
        let streams = STREAMS
            .into_iter()
            .map(&mut connect)
            .collect::<Result<_>>()?;
        let (control, qmp) = (connect(CONTROL)?, connect("qmp")?);
        command.args(["-qmp", "chardev:qmp"]);

        let (sender, events) = channel();
        let forward = |source: Box<dyn Iterator<Item = Event> + Send>| {
            let sender = sender.clone();
            thread::spawn(move || source.for_each(|event| _ = sender.send(event)));
        };
        let reports = control.try_clone()?;
        forward(Box::new(std::iter::from_fn(move || {
            rpmu_agent::receive(&reports).ok().map(Event::Agent)
        })));
        let news = monitor::listen(qmp.try_clone()?).map(Event::Monitor);
        forward(Box::new(news.chain([Event::Exited])));

        Ok(Self {
            process: command.spawn()?,
            run: run.to_owned(),
            events,
            sender,
            monitor: Monitor::new(qmp),
            control,
            streams,
            registers: String::new(),
            notices: None,
        })
    }

    /// A test can write "on" or "off" to `/run/vm/step` to have interrupts taken after any instruction.
    fn grant_stepping(&self) {
        let path = self.run.join("step");
        let wish = fs::read_to_string(&path).unwrap_or_default();
        if let state @ ("on" | "off") = wish.trim() {
            self.monitor.human(&format!("one-insn-per-tb {state}"));
            _ = fs::remove_file(path);
        }
    }

    fn ask_for_registers(&mut self) {
        self.monitor.human("info registers -a");
        let end = Instant::now() + LAST_WORDS;
        while let Ok(event) = self
            .events
            .recv_timeout(end.saturating_duration_since(Instant::now()))
        {
            if let Event::Monitor(News::Text(text)) = event {
                let is_general =
                    |line: &&str| line.starts_with(['R', 'E']) || line.starts_with("CPU#");
                self.registers.extend(
                    text.lines()
                        .filter(is_general)
                        .flat_map(|line| [line, "\n"]),
                );
                if !self.registers.is_empty() {
                    return;
                }
            }
        }
    }

    /// Waits until `wanted` gives something for an event. It is a failure if QEMU exits first.
    pub fn wait<T>(
        &mut self,
        limit: Limit,
        mut wanted: impl FnMut(&Event) -> Option<T>,
    ) -> Result<T> {
        loop {
            let event = self.events.recv_timeout(TICK).ok();
            failure::check_signals()?;
            self.notices.iter_mut().for_each(Notices::tell);
            if let Some(found) = event.as_ref().and_then(&mut wanted) {
                return Ok(found);
            }
            match event {
                Some(Event::Monitor(News::Failed(cause))) => bail!("QEMU says: {cause}"),
                // A test that has made `/run/vm/wake` is woken.
                Some(Event::Monitor(News::Suspended)) if self.run.join("wake").exists() => {
                    self.monitor.plain("system_wakeup");
                }
                Some(Event::Exited) => match self.process.wait()? {
                    status if status.success() => {
                        bail!("the guest stopped before its command had finished")
                    }
                    status => bail!("QEMU failed with {status}"),
                },
                _ => self.grant_stepping(),
            }
            if limit.time.is_some_and(|time| limit.since.elapsed() >= time) {
                let late = Stop::Late(limit.since.elapsed().as_secs());
                self.ask_for_registers();
                bail!(late);
            }
        }
    }

    /// Waits for QEMU to exit, as it has been asked to.
    pub fn wait_for_exit(&mut self, limit: Limit) -> Result<()> {
        self.wait(limit, |event| matches!(event, Event::Exited).then_some(()))?;
        match self.process.wait()? {
            status if status.success() => Ok(()),
            status => bail!("QEMU failed with {status}"),
        }
    }
}

impl Drop for Qemu {
    fn drop(&mut self) {
        // All in the build root ends with it.
        _ = self.process.kill();
        _ = self.process.wait();
    }
}
