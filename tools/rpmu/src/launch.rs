// SPDX-License-Identifier: GPL-2.0

//! The exit status that stands for a user's command.

use std::ffi::OsStr;
use std::io::{Error, ErrorKind};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

/// Says why a command cannot be run, and returns the status that a shell would.
pub fn failure(program: &OsStr, error: &Error) -> u8 {
    crate::output::warn(format_args!("cannot run {program:?}: {error}"));
    match error.kind() {
        ErrorKind::NotFound => 127,
        _ => 126,
    }
}

/// The status that a shell would give a command that has ended so.
pub fn exit_code(status: ExitStatus) -> u8 {
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    code.unwrap_or(1) as u8
}
