// SPDX-License-Identifier: GPL-2.0

//! Errors, in the form that the scripts give theirs.

use anyhow::{anyhow, Error, Result};
use nix::sys::signal::{raise, signal, SigHandler, Signal};
use rpmu_agent::FAILURE;
use std::fmt::{self, Display};
use std::io::{stderr, Write};
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

/// As with `timeout`.
const LATE: u8 = 124;

/// The failures that have more to them than their text.
#[derive(Debug)]
pub enum Stop {
    /// Time has run out, after so many seconds.
    Late(u64),
    Signal(Signal),
    /// A script has failed, and has said why.
    Explained,
}

impl Display for Stop {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Late(seconds) => write!(f, "the guest was still running after {seconds}s"),
            Self::Signal(signal) => write!(f, "stopped by {signal}"),
            Self::Explained => write!(f, "a script has failed"),
        }
    }
}

impl std::error::Error for Stop {}

static SIGNAL: AtomicI32 = AtomicI32::new(0);

extern "C" fn note(signal: i32) {
    SIGNAL.store(signal, Relaxed);
}

/// Has the signals that end a program make [`check_signals`] fail, so that the log is still written.
pub fn defer_signals() -> Result<()> {
    for kind in [Signal::SIGHUP, Signal::SIGINT, Signal::SIGTERM] {
        // SAFETY: The handler only stores a number, and there was none before.
        unsafe {
            // As under nohup.
            if signal(kind, SigHandler::Handler(note))? == SigHandler::SigIgn {
                signal(kind, SigHandler::SigIgn)?;
            }
        }
    }
    Ok(())
}

pub fn check_signals() -> Result<()> {
    Signal::try_from(SIGNAL.load(Relaxed)).map_or(Ok(()), |signal| Err(Stop::Signal(signal).into()))
}

pub fn with_cure(cause: impl Display, cure: impl Display) -> Error {
    anyhow!("{cause}\n      {cure}")
}

/// Prints a line, whether or not anybody reads it.
pub fn say(text: impl Display) {
    _ = writeln!(stderr(), "rpmu: {text}");
}

/// Prints a failure, and returns the status to exit with.
pub fn report(error: Error) -> u8 {
    match error.downcast_ref() {
        // Dying of it ends a shell's loop around this too.
        Some(&Stop::Signal(kind)) => {
            // SAFETY: This installs no handler.
            _ = unsafe { signal(kind, SigHandler::SigDfl) }.and_then(|_| raise(kind));
            128 + kind as u8
        }
        Some(Stop::Explained) => FAILURE,
        Some(Stop::Late(_)) => {
            say(format_args!("error: {error}"));
            LATE
        }
        None => {
            say(format_args!("error: {error:#}"));
            FAILURE
        }
    }
}
