// SPDX-License-Identifier: GPL-2.0

//! Standard output and standard error.

use anyhow::Result;
use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Goes up at the start of each write and at its end.
static STEPS: AtomicU64 = AtomicU64::new(0);

fn write(mut out: impl Write, bytes: &[u8]) -> io::Result<()> {
    // In pieces, so that a slow reader can be told from one that has stopped.
    bytes.chunks(libc::PIPE_BUF).try_for_each(|piece| {
        STEPS.fetch_add(1, Relaxed);
        let result = out.write_all(piece).and_then(|()| out.flush());
        STEPS.fetch_add(1, Relaxed);
        result
    })
}

/// The number of the write that is under way, if one is.
pub fn current_write() -> Option<u64> {
    Some(STEPS.load(Relaxed)).filter(|steps| steps % 2 == 1)
}

/// Tells the user something that is not part of the output.
pub fn warn(message: impl std::fmt::Display) {
    // With standard error gone, there is nobody to tell.
    let _ = write(io::stderr().lock(), format!("rpmu: {message}\n").as_bytes());
}

pub fn print(text: impl AsRef<[u8]>) -> Result<()> {
    Ok(write(io::stdout().lock(), text.as_ref())?)
}

/// Whether the reader of our output has seen enough.
pub fn is_broken_pipe(error: &anyhow::Error) -> bool {
    let kind = error.downcast_ref().map(io::Error::kind);
    kind == Some(ErrorKind::BrokenPipe)
}

/// The status holds whether or not anybody reads the text.
pub fn print_and_exit_with(text: String, status: u8) -> Result<ExitCode> {
    match print(text) {
        Err(error) if !is_broken_pipe(&error) => Err(error),
        _ => Ok(status.into()),
    }
}
