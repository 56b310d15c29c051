// SPDX-License-Identifier: GPL-2.0

//! The kernel's log.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::os::unix::fs::OpenOptionsExt;
use std::time::Duration;

/// One message of the log.
#[derive(Debug, PartialEq, Eq)]
pub struct Message {
    /// When it was logged, since boot.
    pub time: Duration,
    /// Its text, in which the kernel has escaped what is not printable.
    pub text: String,
}

impl Message {
    fn parse(record: &str) -> Option<Self> {
        let (header, text) = record.split_once(';')?;
        Some(Self {
            time: Duration::from_micros(header.split(',').nth(2)?.parse().ok()?),
            text: text.lines().next()?.to_owned(),
        })
    }
}

/// A reader of `/dev/kmsg`.
pub struct Kmsg(File);

impl Kmsg {
    /// Starts at the oldest message that the kernel still has.
    pub fn from_start() -> io::Result<Self> {
        let file = File::options()
            .read(true)
            .custom_flags(libc::O_NONBLOCK)
            .open("/dev/kmsg");
        file.map(Self)
    }

    /// Starts at the next message to be logged.
    pub fn from_now() -> io::Result<Self> {
        let mut this = Self::from_start()?;
        this.0.seek(SeekFrom::End(0))?;
        Ok(this)
    }

    /// The messages since the last call. It fails if the kernel has overwritten any of them.
    pub fn take(&self) -> io::Result<Vec<Message>> {
        let (mut record, mut messages) = ([0; 8192], Vec::new());
        loop {
            let length = match (&self.0).read(&mut record) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(messages),
                other => other?,
            };
            messages.extend(Message::parse(&String::from_utf8_lossy(&record[..length])));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_has_its_time_and_its_first_line() {
        let message =
            Message::parse("6,339,5140900,-,caller=T1;rpmu: a; b\n SUBSYSTEM=pci\n").unwrap();
        assert_eq!(
            (message.time.as_micros(), &*message.text),
            (5_140_900, "rpmu: a; b")
        );
        assert_eq!(Message::parse("no header"), None);
    }
}
