// SPDX-License-Identifier: GPL-2.0

//! The kernel's complaints.

use anyhow::{Context, Result};
use std::fs::File;
use std::io::{ErrorKind, Read, Seek, SeekFrom};
use std::os::unix::fs::OpenOptionsExt;

/// What the kernel or either driver logs when the PMU is mishandled.
const COMPLAINTS: [&str; 5] = [
    "NMI received for unknown reason",
    "WARNING:",
    "unchecked MSR access",
    "irq loop stuck",
    "status bit does not clear",
];

/// The log, from when this was made.
pub struct Log(File);

impl Log {
    pub fn start() -> Result<Self> {
        let mut options = File::options();
        let file = options
            .read(true)
            .custom_flags(libc::O_NONBLOCK)
            .open("/dev/kmsg");
        let at_end = file.and_then(|mut file| file.seek(SeekFrom::End(0)).map(|_| file));
        at_end
            .map(Self)
            .context("only root can read the kernel's log")
    }

    /// Those since the last call.
    pub fn complaints(&self) -> Result<Vec<String>> {
        let (mut record, mut found) = ([0; 8192], Vec::new());
        loop {
            let length = match (&self.0).read(&mut record) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(found),
                other => other.context("cannot read all of the kernel's log")?,
            };
            let record = String::from_utf8_lossy(&record[..length]);
            let text = record
                .split_once(';')
                .and_then(|(_, text)| text.lines().next());
            let is_complaint = |text: &&str| COMPLAINTS.iter().any(|words| text.contains(words));
            found.extend(text.filter(is_complaint).map(str::to_owned));
        }
    }
}
