// SPDX-License-Identifier: GPL-2.0

//! Runs a change to the host so that no signal can stop it half way.
//!
//! The work is done by a child in a session of its own, which blocks every signal. Whatever ends this
//! process, even SIGKILL, reaches the child as a request to turn back.

use anyhow::{bail, Context, Result};
use nix::sys::prctl;
use nix::sys::signal::{kill, SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::wait::{waitpid, WaitPidFlag, WaitStatus};
use nix::unistd::{fork, getpid, getppid, setsid, ForkResult, Pid};
use std::process::ExitCode;

/// Those that would end a process.
fn fatal_signals() -> SigSet {
    use Signal::*;
    let mut signals = SigSet::all();
    let others = [
        SIGCHLD, SIGCONT, SIGPIPE, SIGTSTP, SIGTTIN, SIGTTOU, SIGURG, SIGWINCH,
    ];
    others.into_iter().for_each(|signal| signals.remove(signal));
    signals
}

/// Tells the child whether it is to turn back.
pub struct Guard(SignalFd);

impl Guard {
    /// Fails once a signal has come.
    pub fn check(&self) -> Result<()> {
        match self.0.read_signal()? {
            Some(_) => bail!("interrupted by a signal"),
            None => Ok(()),
        }
    }
}

fn wait_for(child: Pid, signals: &SignalFd) -> Result<ExitCode> {
    let mut fatal = None;
    loop {
        let number = signals
            .read_signal()?
            .map_or(0, |signal| signal.ssi_signo as i32);
        if number != Signal::SIGCHLD as i32 {
            fatal = Some(number);
            kill(child, Signal::SIGTERM)?;
        }
        return Ok(ExitCode::from(
            match waitpid(child, Some(WaitPidFlag::WNOHANG))? {
                WaitStatus::Exited(_, 0) => 0,
                WaitStatus::Exited(_, status) => fatal.map_or(status, |number| 128 + number) as u8,
                WaitStatus::Signaled(_, signal, _) => {
                    bail!("{signal} has ended the work half way; run the command again")
                }
                _ => continue,
            },
        ));
    }
}

/// Returns in both processes. The caller must have one thread.
pub fn run(work: impl FnOnce(&Guard) -> Result<()>) -> Result<ExitCode> {
    let (parent, mut signals) = (getpid(), fatal_signals());
    signals.add(Signal::SIGCHLD);
    signals.thread_block()?;
    // SAFETY: No other thread can hold a lock. Children are waited for, even if the caller ignores them.
    let forked = unsafe {
        libc::signal(libc::SIGCHLD, libc::SIG_DFL);
        fork()
    };
    if let ForkResult::Parent { child } = forked.context("cannot start a process")? {
        return wait_for(child, &SignalFd::new(&signals)?);
    }
    setsid()?;
    prctl::set_pdeathsig(Signal::SIGTERM)?;
    if getppid() != parent {
        return Ok(ExitCode::FAILURE);
    }
    let flags = SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC;
    work(&Guard(SignalFd::with_flags(&fatal_signals(), flags)?))?;
    Ok(ExitCode::SUCCESS)
}
