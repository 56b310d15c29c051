// SPDX-License-Identifier: GPL-2.0

//! Starts the command that is counted, and sees all of its processes to their end.

use super::randomness::Randomness;
use crate::host::affinity::pin;
use crate::{launch, output};
use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::mount::{mount, MsFlags};
use nix::poll::{poll, PollFd, PollFlags};
use nix::sched::{unshare, CloneFlags};
use nix::sys::signal::{kill, signal, SigHandler, SigSet, SigmaskHow, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{chdir, chroot, fork, getcwd, ForkResult, Pid};
use std::os::fd::AsFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

/// How often [`Child::wait`] calls back at least, in milliseconds.
const TICK: u8 = 200;

/// How long processes may outlive the command before the user is told why we wait.
const PATIENCE: Duration = Duration::from_secs(5);

/// The signals that end a program, and that for a child. They wait for [`Child::wait`].
pub struct Signals {
    queue: SignalFd,
    mask_before: SigSet,
}

impl Signals {
    pub fn hold() -> Result<Self> {
        let mut wanted = SigSet::empty();
        for kind in [
            Signal::SIGHUP,
            Signal::SIGINT,
            Signal::SIGTERM,
            Signal::SIGCHLD,
        ] {
            // SAFETY: No handler is installed, and there was none.
            unsafe {
                match signal(kind, SigHandler::SigDfl)? {
                    // As under nohup.
                    SigHandler::SigIgn if kind != Signal::SIGCHLD => {
                        _ = signal(kind, SigHandler::SigIgn)?
                    }
                    _ => wanted.add(kind),
                }
            }
        }
        Ok(Self {
            mask_before: wanted.thread_swap_mask(SigmaskHow::SIG_BLOCK)?,
            queue: SignalFd::with_flags(&wanted, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?,
        })
    }

    /// The next that asks us to stop.
    fn take(&self) -> Result<Option<Signal>> {
        while let Some(info) = self.queue.read_signal()? {
            if info.ssi_signo != Signal::SIGCHLD as u32 {
                return Ok(Some((info.ssi_signo as i32).try_into()?));
            }
        }
        Ok(None)
    }
}

/// Not by `chroot` alone: below that, a process may not make a user namespace.
fn change_root(root: &Path) -> nix::Result<()> {
    let (here, none) = (getcwd()?, None::<&str>);
    unshare(CloneFlags::CLONE_NEWNS)?;
    chdir(root)?;
    mount(Some("."), "/", none, MsFlags::MS_MOVE, none)?;
    chroot(".")?;
    chdir(&here)
}

/// In the new process.
fn become_command(mut command: Command, root: Option<&Path>, mask: SigSet) -> ! {
    let ready = root.map_or(Ok(()), change_root).and(mask.thread_set_mask());
    let error = ready.map_or_else(Into::into, |()| command.exec());
    // SAFETY: No preconditions.
    unsafe { libc::_exit(launch::failure(command.get_program(), &error).into()) }
}

/// Our next child or tracee that has ended or stopped. nix knows no real-time signals.
fn next_change() -> nix::Result<Option<(Pid, ExitStatus)>> {
    let mut status = 0;
    // SAFETY: `status` is writable.
    let id = unsafe { libc::waitpid(-1, &mut status, libc::WNOHANG | libc::__WALL) };
    let id = Errno::result(id)?;
    Ok((id != 0).then(|| (Pid::from_raw(id), ExitStatus::from_raw(status))))
}

/// It is killed if this is dropped before it has ended.
pub struct Child {
    pub id: Pid,
    randomness: Randomness,
    status: Option<ExitStatus>,
}

impl Child {
    /// The process stands before its `exec` until [`Self::wait`]. This must be the only thread.
    pub fn start(
        command: Command,
        root: Option<&Path>,
        cpu: u16,
        signals: &Signals,
    ) -> Result<Self> {
        nix::sys::prctl::set_child_subreaper(true).context("cannot adopt orphans")?;
        let start = || {
            pin(cpu)?;
            let randomness = Randomness::fix()?;
            // SAFETY: The one other thread waits for this one, and holds no lock.
            match unsafe { fork() }.context("cannot start a process")? {
                ForkResult::Child => {
                    drop(randomness);
                    become_command(command, root, signals.mask_before)
                }
                ForkResult::Parent { child } => Ok(Self {
                    id: child,
                    randomness,
                    status: None,
                }),
            }
        };
        // A thread cannot undo its filter, and so is used once.
        std::thread::scope(|scope| scope.spawn(start).join().expect("a thread has panicked"))
    }

    /// Returns whether any process is left.
    fn reap(&mut self) -> Result<bool> {
        loop {
            match next_change() {
                Ok(Some((id, status))) => {
                    self.randomness.release(id, status);
                    if id == self.id && status.stopped_signal().is_none() {
                        self.status.get_or_insert(status);
                    }
                }
                Ok(None) => return Ok(true),
                Err(Errno::ECHILD) => return Ok(false),
                Err(error) => return Err(error).context("cannot wait for the command"),
            }
        }
    }

    /// Waits until the command fails, or until all that it has started has ended. A signal to us is
    /// passed on, and is taken for the command's end.
    pub fn wait(
        &mut self,
        signals: &Signals,
        mut tick: impl FnMut() -> Result<()>,
    ) -> Result<ExitStatus> {
        let (mut ended, mut has_explained) = (None, false);
        loop {
            let sources = [self.randomness.as_fd(), signals.queue.as_fd()];
            let mut sources = sources.map(|fd| PollFd::new(fd, PollFlags::POLLIN));
            if poll(&mut sources, TICK) == Err(Errno::EINTR) {
                continue;
            }
            if sources[0].all() == Some(true) {
                self.randomness.answer()?;
            }
            if let Some(signal) = signals.take()? {
                if self.status.is_none() {
                    _ = kill(self.id, signal);
                }
                return Ok(*self.status.insert(ExitStatus::from_raw(signal as i32)));
            }
            let is_any_left = self.reap()?;
            tick()?;
            match self.status {
                Some(status) if !is_any_left || !status.success() => return Ok(status),
                Some(_)
                    if !has_explained
                        && ended.get_or_insert_with(Instant::now).elapsed() > PATIENCE =>
                {
                    output::warn("waiting for what the command has left running, which counts too");
                    has_explained = true;
                }
                _ => {}
            }
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        if self.status.is_none() {
            _ = kill(self.id, Signal::SIGKILL);
        }
    }
}
