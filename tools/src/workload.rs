// SPDX-License-Identifier: GPL-2.0

//! Waits for the end of a measurement: the command's exit, or without one a signal.

use crate::launch;
use anyhow::{Context, Result};
use nix::sys::signal::{self, SigHandler, SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::{errno::Errno, poll, unistd::Pid};
use std::ffi::OsString;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitCode};
use std::time::Instant;

pub struct Workload {
    signals: SignalFd,
    mask_before: SigSet,
    child: Option<Child>,
}

impl Workload {
    /// From now on, signals wait for [`Self::wait`].
    pub fn prepare() -> Result<Self> {
        // If our parent ignores this one, so do we, and the kernel would keep the status from us.
        // SAFETY: No handler is installed.
        unsafe { signal::signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
        let wanted = SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM, Signal::SIGCHLD]);
        Ok(Self {
            mask_before: wanted.thread_swap_mask(signal::SigmaskHow::SIG_BLOCK)?,
            signals: SignalFd::with_flags(&wanted, SfdFlags::SFD_CLOEXEC)?,
            child: None,
        })
    }

    /// If the command cannot be run, says why and returns the status that a shell would.
    pub fn start(&mut self, words: &[OsString], output_to_stderr: bool) -> Result<(), ExitCode> {
        let Some((program, arguments)) = words.split_first() else {
            return Ok(());
        };
        let (mut command, mask) = (Command::new(program), self.mask_before);
        command.args(arguments);
        if output_to_stderr {
            command.stdout(io::stderr());
        }
        // SAFETY: The closure makes one system call, and does not allocate.
        unsafe { command.pre_exec(move || Ok(mask.thread_set_mask()?)) };
        self.child = Some(
            command
                .spawn()
                .map_err(|error| launch::failure(program, &error))?,
        );
        Ok(())
    }

    /// Returns our exit status, or `None` at the deadline.
    pub fn wait(&mut self, deadline: Option<Instant>) -> Result<Option<ExitCode>> {
        loop {
            let left =
                deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()).into());
            match poll::ppoll(
                &mut [poll::PollFd::new(
                    self.signals.as_fd(),
                    poll::PollFlags::POLLIN,
                )],
                left,
                None,
            ) {
                Ok(0) => return Ok(None),
                Err(Errno::EINTR) => continue,
                other => other.context("cannot wait for a signal")?,
            };
            let Some(info) = self.signals.read_signal()? else {
                continue;
            };
            let signal = Signal::try_from(info.ssi_signo as i32)?;
            match &mut self.child {
                None if signal == Signal::SIGCHLD => {}
                None => return Ok(Some(ExitCode::SUCCESS)),
                Some(child) if signal == Signal::SIGCHLD => {
                    if let Some(status) = child.try_wait()? {
                        let code = status.code().or(status.signal().map(|signal| 128 + signal));
                        return Ok(Some(ExitCode::from(code.unwrap_or(1) as u8)));
                    }
                }
                // The terminal has sent its Ctrl-C to the command too.
                Some(_) if info.ssi_code == libc::SI_KERNEL => {}
                // One that may not be signalled is left to end by itself.
                Some(child) => _ = signal::kill(Pid::from_raw(child.id() as i32), signal),
            }
        }
    }
}
