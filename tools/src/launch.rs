// SPDX-License-Identifier: GPL-2.0

//! A user's command that cannot be run.

use std::ffi::OsStr;
use std::io::{Error, ErrorKind};
use std::process::ExitCode;

/// Says why, and returns the status that a shell would.
pub fn failure(program: &OsStr, error: &Error) -> ExitCode {
    crate::output::warn(format_args!("cannot run {program:?}: {error}"));
    ExitCode::from(match error.kind() {
        ErrorKind::NotFound => 127,
        _ => 126,
    })
}
