// SPDX-License-Identifier: GPL-2.0

//! Waits for the end of a measurement: the command's exit, or without one a signal.
//!
//! A thread of its own takes the signals, so that they work while the output is stalled.

use crate::{launch, output};
use anyhow::{bail, Result};
use nix::sys::resource::{getrlimit, setrlimit, Resource::RLIMIT_NOFILE};
use nix::sys::signal::{self, SigHandler, SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::{errno::Errno, unistd::Pid};
use std::ffi::OsString;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitCode};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

/// After a signal, how long one write may take before the last report is given up.
const PATIENCE: Duration = Duration::from_secs(1);

/// Signals that wait for a [`Workload`].
pub struct Signals {
    queue: SignalFd,
    mask_before: SigSet,
    /// The soft and the hard limit on open files, which the command gets back.
    files_before: (u64, u64),
}

pub struct Workload {
    end: Receiver<ExitCode>,
}

/// Each event is a file, and a large host has thousands. Returns the limits as they were.
pub fn allow_many_files() -> Result<(u64, u64)> {
    let before = getrlimit(RLIMIT_NOFILE)?;
    _ = setrlimit(RLIMIT_NOFILE, before.1, before.1);
    Ok(before)
}

impl Signals {
    pub fn hold() -> Result<Self> {
        // If our parent ignores this one, so do we, and the kernel would keep the status from us.
        // SAFETY: No handler is installed.
        unsafe { signal::signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
        let wanted = SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM, Signal::SIGCHLD]);
        Ok(Self {
            files_before: allow_many_files()?,
            mask_before: wanted.thread_swap_mask(signal::SigmaskHow::SIG_BLOCK)?,
            queue: SignalFd::with_flags(&wanted, SfdFlags::SFD_CLOEXEC)?,
        })
    }

    /// Runs a command, if there are `words`. If it cannot, says why and returns the status that a
    /// shell would.
    pub fn start(self, words: &[OsString], output_to_stderr: bool) -> Result<Workload, ExitCode> {
        let spawn = |(program, arguments): (&OsString, &[OsString])| {
            let (mut command, mask) = (Command::new(program), self.mask_before);
            command.args(arguments);
            if output_to_stderr {
                command.stdout(io::stderr());
            }
            let (soft, hard) = self.files_before;
            let restore = move || {
                setrlimit(RLIMIT_NOFILE, soft, hard)?;
                Ok(mask.thread_set_mask()?)
            };
            // SAFETY: The closure makes two system calls, and does not allocate.
            unsafe { command.pre_exec(restore) };
            command
                .spawn()
                .map_err(|error| ExitCode::from(launch::failure(program, &error)))
        };
        let child = words.split_first().map(spawn).transpose()?;
        let (sender, end) = mpsc::channel();
        std::thread::spawn(move || self.watch(child, &sender));
        Ok(Workload { end })
    }

    /// The next signal, and whether it is from the terminal.
    fn next(&self) -> Result<(Signal, bool)> {
        loop {
            match self.queue.read_signal() {
                Ok(None) | Err(Errno::EINTR) => {}
                Ok(Some(info)) => {
                    return Ok((
                        (info.ssi_signo as i32).try_into()?,
                        info.ssi_code == libc::SI_KERNEL,
                    ))
                }
                Err(error) => return Err(error.into()),
            }
        }
    }

    fn watch(&self, mut child: Option<Child>, end: &Sender<ExitCode>) -> Result<()> {
        let mut request = None;
        let signal = loop {
            let (signal, is_from_terminal) = self.next()?;
            request = request.or((signal != Signal::SIGCHLD).then_some(signal));
            match &mut child {
                None if request.is_some() => _ = end.send(ExitCode::SUCCESS),
                None => {}
                Some(running) if signal == Signal::SIGCHLD => {
                    if let Some(status) = running.try_wait()? {
                        _ = end.send(launch::exit_code(status).into());
                        child = None;
                    }
                }
                // The terminal has sent its Ctrl-C to the command too.
                Some(_) if is_from_terminal => {}
                // One that may not be signalled is left to end by itself.
                Some(running) => _ = signal::kill(Pid::from_raw(running.id() as i32), signal),
            }
            if let (Some(signal), None) = (request, &child) {
                break signal;
            }
        };
        loop {
            let write = output::current_write();
            std::thread::sleep(PATIENCE);
            if write.is_some() && output::current_write() == write {
                // SAFETY: No preconditions. `exit` would try to flush the stalled output.
                unsafe { libc::_exit(128 + signal as i32) };
            }
        }
    }
}

impl Workload {
    /// Returns our exit status, or `None` at the deadline.
    pub fn wait(&self, deadline: Option<Instant>) -> Result<Option<ExitCode>> {
        let left = deadline.map_or(Duration::MAX, |deadline| {
            deadline.saturating_duration_since(Instant::now())
        });
        match self.end.recv_timeout(left) {
            Ok(status) => Ok(Some(status)),
            Err(RecvTimeoutError::Timeout) => Ok(None),
            Err(RecvTimeoutError::Disconnected) => bail!("cannot wait for a signal"),
        }
    }
}
