// SPDX-License-Identifier: GPL-2.0

//! The kernel's log.

use super::{model, os};
use std::fs::{File, OpenOptions};
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::fs::OpenOptionsExt;
use std::time::Duration;

const UNKNOWN_NMI: &str = "NMI received";
const ANNOUNCEMENT: &str = "selftest: the next unknown NMI is intended";

/// Reads what is logged from now on.
pub struct Log {
    file: File,
    overdue_at_start: u64,
}

impl Log {
    pub fn start() -> Self {
        let mut file = OpenOptions::new()
            .read(true)
            .custom_flags(libc::O_NONBLOCK)
            .open("/dev/kmsg")
            .unwrap();
        file.seek(SeekFrom::End(0)).unwrap();
        Self {
            file,
            overdue_at_start: model::overdue_nmis(),
        }
    }

    /// The new lines and their times, less the kernel's remark that an NMI was slow, as any can be
    /// when emulated.
    fn records(&mut self) -> Vec<(Duration, String)> {
        let mut record = [0; 8192];
        let next = || {
            let length = self.file.read(&mut record).ok()?;
            let record = String::from_utf8_lossy(&record[..length]);
            let (header, text) = record.split_once(';')?;
            let time = Duration::from_micros(header.split(',').nth(2)?.parse().ok()?);
            Some((time, text.lines().next()?.to_owned()))
        };
        std::iter::from_fn(next)
            .filter(|(_, line)| !line.contains("took too long"))
            .collect()
    }

    pub fn lines(&mut self) -> Vec<String> {
        self.records().into_iter().map(|(_, line)| line).collect()
    }

    /// If an NMI has gone unclaimed since the last look, how long after [`announce_unknown_nmi`].
    pub fn unknown_nmi_delay(&mut self) -> Option<Duration> {
        let records = self.records();
        let time = |text| Some(records.iter().find(|(_, line)| line.contains(text))?.0);
        Some(time(UNKNOWN_NMI)? - time(ANNOUNCEMENT).unwrap())
    }

    /// Asserts that every NMI since the start has been claimed, unless the host has held it up.
    pub fn expect_no_unknown_nmi(mut self) {
        // The model judges an interrupt when the CPU next halts.
        os::sleep_ms(20);
        let mut unknown = self.lines();
        unknown.retain(|line| line.contains(UNKNOWN_NMI));
        let overdue = model::overdue_nmis() - self.overdue_at_start;
        assert!(
            unknown.len() as u64 <= overdue,
            "{overdue} overdue, but {unknown:?}"
        );
    }

    /// The new lines from the driver.
    pub fn driver_lines(&mut self) -> Vec<String> {
        self.lines()
            .into_iter()
            .filter(|line| line.starts_with("rpmu: "))
            .collect()
    }

    /// Asserts that exactly one new line of the driver's has `text` in it, and returns the others.
    pub fn expect_once(&mut self, text: &str) -> Vec<String> {
        let (found, others): (Vec<_>, _) = self
            .driver_lines()
            .into_iter()
            .partition(|line| line.contains(text));
        assert_eq!(found.len(), 1, "{text:?} in {found:?} and {others:?}");
        others
    }
}

/// Tells whoever reads the console that the next unknown NMI is the test's doing.
pub fn announce_unknown_nmi() {
    os::write("/dev/kmsg", &format!("{ANNOUNCEMENT}\n"));
}

/// Tells whoever reads the console that so many of this test's unknown NMIs are the host's doing.
pub fn report_overdue_nmis(count: u64) {
    if count != 0 && os::is_root() {
        os::write("/dev/kmsg", &format!("selftest: overdue NMIs: {count}\n"));
    }
}
