// SPDX-License-Identifier: GPL-2.0

//! A group of perf events.

use anyhow::{anyhow, Context, Result};
use perf_event_open_sys::{bindings as perf, ioctls, perf_event_open};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, FromRawFd};

/// Everything since the group was opened.
pub struct Totals {
    pub enabled_ns: u64,
    pub running_ns: u64,
    pub counts: Vec<u64>,
    /// How often the driver has found that a counter was not counting.
    pub gaps: u64,
}

/// The leader, and then any others.
pub struct Group(Vec<File>);

/// Puts an error of [`Group::open`] in words.
pub fn explain(error: &io::Error, pmu: &str, cpu: u16) -> anyhow::Error {
    let cure = match error.raw_os_error() {
        Some(libc::EACCES | libc::EPERM) => {
            "; run as root, or set the sysctl kernel.perf_event_paranoid to 0"
        }
        Some(libc::EMFILE) => "; raise ulimit -n",
        _ => "",
    };
    anyhow!("cannot count on {pmu} (CPU {cpu}): {error}{cure}")
}

impl Group {
    /// Opens and starts events of the PMU whose type is `kind`.
    pub fn open(kind: u32, cpu: u16, configs: &[u64]) -> io::Result<Self> {
        let mut events = Vec::<File>::new();
        for &config in configs {
            let mut attr = perf::perf_event_attr {
                type_: kind,
                size: size_of::<perf::perf_event_attr>() as u32,
                config,
                read_format: (perf::PERF_FORMAT_GROUP
                    | perf::PERF_FORMAT_TOTAL_TIME_ENABLED
                    | perf::PERF_FORMAT_TOTAL_TIME_RUNNING
                    | perf::PERF_FORMAT_LOST)
                    .into(),
                ..Default::default()
            };
            attr.set_disabled(events.is_empty().into());
            let leader = events.first().map_or(-1, File::as_raw_fd);
            // SAFETY: The attributes are valid.
            let fd = unsafe {
                perf_event_open(
                    &mut attr,
                    -1,
                    cpu.into(),
                    leader,
                    perf::PERF_FLAG_FD_CLOEXEC.into(),
                )
            };
            if fd < 0 {
                return Err(io::Error::last_os_error());
            }
            // SAFETY: The descriptor is new.
            events.push(unsafe { File::from_raw_fd(fd) });
        }
        let leader = events.first().map_or(-1, File::as_raw_fd);
        // SAFETY: The request takes a plain number.
        match unsafe { ioctls::ENABLE(leader, 0) } {
            0 => Ok(Self(events)),
            _ => Err(io::Error::last_os_error()),
        }
    }

    /// `None` once the group has broken up, as it does when its socket's last CPU goes offline.
    pub fn read(&self) -> Result<Option<Totals>> {
        let mut bytes = vec![0; 8 * (3 + 2 * self.0.len())];
        let length = (&self.0[0])
            .read(&mut bytes)
            .context("cannot read a counter")?;
        let word = |bytes: &[u8]| bytes.try_into().map_or(0, u64::from_ne_bytes);
        let words: Vec<_> = bytes.chunks(8).map(word).collect();
        Ok(match words[..] {
            [_, enabled_ns, running_ns, ref events @ ..] if length == bytes.len() => Some(Totals {
                enabled_ns,
                running_ns,
                counts: events.iter().step_by(2).copied().collect(),
                gaps: events.iter().skip(1).step_by(2).sum(),
            }),
            _ => None,
        })
    }
}
