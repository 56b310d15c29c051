// SPDX-License-Identifier: GPL-2.0

//! A perf event.

use perf_event_open_sys::{bindings as perf, ioctls, perf_event_open};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, FromRawFd};

pub use perf::perf_event_attr as Attr;

/// What an event observes.
#[derive(Clone, Copy)]
pub enum Target {
    ThisThread,
    Cpu(u16),
}

pub struct Event(pub File);

/// What an event has counted since it was opened.
#[derive(Clone, Copy)]
pub struct Reading {
    pub count: u64,
    pub enabled_ns: u64,
    pub running_ns: u64,
}

/// An event of the PMU whose type is `kind`, which gives a [`Reading`].
pub fn attr(kind: u32, config: u64) -> Attr {
    Attr {
        type_: kind,
        size: size_of::<Attr>() as u32,
        config,
        read_format: (perf::PERF_FORMAT_TOTAL_TIME_ENABLED | perf::PERF_FORMAT_TOTAL_TIME_RUNNING)
            .into(),
        ..Default::default()
    }
}

/// The same, for user mode alone.
pub fn user_attr(kind: u32, config: u64) -> Attr {
    let mut attr = attr(kind, config);
    attr.set_exclude_kernel(1);
    attr.set_exclude_hv(1);
    attr
}

/// The result of a system call that sets `errno`.
pub fn check<T: PartialOrd + Default>(result: T) -> io::Result<T> {
    match result < T::default() {
        true => Err(io::Error::last_os_error()),
        false => Ok(result),
    }
}

impl Event {
    /// An event without a leader starts disabled, and one with a leader runs whenever that does.
    pub fn open(mut attr: Attr, target: Target, leader: Option<&Self>) -> io::Result<Self> {
        attr.set_disabled(leader.is_none().into());
        let (task, cpu) = match target {
            Target::ThisThread => (0, -1),
            Target::Cpu(cpu) => (-1, cpu.into()),
        };
        let leader = leader.map_or(-1, |leader| leader.0.as_raw_fd());
        let flags = perf::PERF_FLAG_FD_CLOEXEC.into();
        // SAFETY: The attributes are valid.
        let fd = check(unsafe { perf_event_open(&mut attr, task, cpu, leader, flags) })?;
        // SAFETY: The descriptor is new.
        Ok(Self(unsafe { File::from_raw_fd(fd) }))
    }

    pub fn enable(&self) -> io::Result<()> {
        // SAFETY: The request takes a plain number.
        check(unsafe { ioctls::ENABLE(self.0.as_raw_fd(), 0) }).map(drop)
    }

    pub fn disable(&self) -> io::Result<()> {
        // SAFETY: The request takes a plain number.
        check(unsafe { ioctls::DISABLE(self.0.as_raw_fd(), 0) }).map(drop)
    }

    /// Runs `work` with the event enabled.
    pub fn during(&self, work: impl FnOnce()) -> io::Result<()> {
        self.enable()?;
        work();
        self.disable()
    }

    pub fn read(&self) -> io::Result<Reading> {
        let mut words = [[0; 8]; 3];
        // A pinned event that has lost its counter gives no bytes.
        (&self.0).read_exact(words.as_flattened_mut())?;
        let [count, enabled_ns, running_ns] = words.map(u64::from_ne_bytes);
        Ok(Reading {
            count,
            enabled_ns,
            running_ns,
        })
    }
}
