// SPDX-License-Identifier: GPL-2.0

//! Opening and controlling a perf event.

use crate::check;
use crate::reading::{self, Reading};
use perf_event_open_sys::{bindings as perf, ioctls, perf_event_open};
use std::ffi::CStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, RawFd};

pub use perf::perf_event_attr as Attr;

/// What an event observes.
#[derive(Clone, Copy)]
pub enum Target {
    /// The calling thread.
    ThisThread,
    /// The calling thread, while it is on this CPU.
    ThisThreadOn(u16),
    /// The task with this ID.
    Task(u32),
    /// That task, while it is on this CPU.
    TaskOn(u32, u16),
    /// Everything on a CPU.
    Cpu(u16),
    /// The tasks of the cgroup whose directory is open as this descriptor, on a CPU.
    Cgroup(RawFd, u16),
}

/// A disabled event of the PMU with this type, whose readings have their times.
pub fn attr(pmu_type: u32, config: u64) -> Attr {
    let mut attr = Attr {
        type_: pmu_type,
        size: size_of::<Attr>() as u32,
        config,
        read_format: (perf::PERF_FORMAT_TOTAL_TIME_ENABLED | perf::PERF_FORMAT_TOTAL_TIME_RUNNING)
            .into(),
        ..Default::default()
    };
    attr.set_disabled(1);
    attr
}

/// As [`attr`], for user mode alone.
pub fn user_attr(pmu_type: u32, config: u64) -> Attr {
    let mut attr = attr(pmu_type, config);
    attr.set_exclude_kernel(1);
    attr.set_exclude_hv(1);
    attr
}

/// An open event. It is closed on `exec`.
pub struct Event {
    file: File,
    attr: Attr,
}

impl Event {
    /// An event without a leader starts disabled, and one with a leader runs whenever that does.
    pub fn open(mut attr: Attr, target: Target, leader: Option<&Self>) -> io::Result<Self> {
        attr.set_disabled(leader.is_none().into());
        Self::open_verbatim(attr, target, leader.map(Self::as_raw_fd))
    }

    /// Hands `attr` to the kernel as it is, whether or not it makes sense.
    pub fn open_verbatim(
        mut attr: Attr,
        target: Target,
        leader: Option<RawFd>,
    ) -> io::Result<Self> {
        let (task, cpu, flags) = match target {
            Target::ThisThread => (0, -1, 0),
            Target::ThisThreadOn(cpu) => (0, cpu.into(), 0),
            Target::Task(id) => (id as i32, -1, 0),
            Target::TaskOn(id, cpu) => (id as i32, cpu.into(), 0),
            Target::Cpu(cpu) => (-1, cpu.into(), 0),
            Target::Cgroup(directory, cpu) => (directory, cpu.into(), perf::PERF_FLAG_PID_CGROUP),
        };
        let (leader, flags) = (leader.unwrap_or(-1), flags | perf::PERF_FLAG_FD_CLOEXEC);
        // SAFETY: Whatever `attr` holds, the kernel writes nothing but its `size` field.
        let fd = check(unsafe { perf_event_open(&mut attr, task, cpu, leader, flags.into()) })?;
        // SAFETY: The descriptor is new.
        let file = unsafe { File::from_raw_fd(fd) };
        Ok(Self { file, attr })
    }

    pub(crate) fn attr(&self) -> &Attr {
        &self.attr
    }

    /// Starts counting.
    pub fn enable(&self) -> io::Result<()> {
        // SAFETY: The request takes a plain number.
        check(unsafe { ioctls::ENABLE(self.as_raw_fd(), 0) }).map(drop)
    }

    /// Stops counting.
    pub fn disable(&self) -> io::Result<()> {
        // SAFETY: The request takes a plain number.
        check(unsafe { ioctls::DISABLE(self.as_raw_fd(), 0) }).map(drop)
    }

    /// Runs `work` with the event enabled.
    pub fn during(&self, work: impl FnOnce()) -> io::Result<()> {
        self.enable()?;
        work();
        self.disable()
    }

    /// Sets the count to 0.
    pub fn reset(&self) -> io::Result<()> {
        // SAFETY: The request takes a plain number.
        check(unsafe { ioctls::RESET(self.as_raw_fd(), 0) }).map(drop)
    }

    /// Enables the event for this many more samples.
    pub fn refresh(&self, samples: i32) -> io::Result<()> {
        // SAFETY: The request takes a plain number.
        check(unsafe { ioctls::REFRESH(self.as_raw_fd(), samples) }).map(drop)
    }

    /// Changes the sampling period.
    pub fn set_period(&self, period: u64) -> io::Result<()> {
        // SAFETY: The request reads one `u64`.
        check(unsafe { libc::ioctl(self.as_raw_fd(), perf::PERIOD.into(), &period) }).map(drop)
    }

    /// Sends its records to the ring of another event on the same CPU.
    pub fn set_output(&self, other: &Self) -> io::Result<()> {
        // SAFETY: The request takes a plain number.
        check(unsafe { ioctls::SET_OUTPUT(self.as_raw_fd(), other.as_raw_fd()) }).map(drop)
    }

    /// Has a BPF program decide on each sample.
    pub fn set_bpf(&self, program: &impl AsRawFd) -> io::Result<()> {
        // SAFETY: The request takes a plain number.
        check(unsafe { ioctls::SET_BPF(self.as_raw_fd(), program.as_raw_fd() as u32) }).map(drop)
    }

    /// Has a tracepoint's event count only what passes `filter`.
    pub fn set_filter(&self, filter: &CStr) -> io::Result<()> {
        // SAFETY: The request reads a C string, and does not write to it.
        check(unsafe { ioctls::SET_FILTER(self.as_raw_fd(), filter.as_ptr().cast_mut()) }).map(drop)
    }

    fn read_words<'a>(
        &self,
        buffer: &'a mut [[u8; 8]],
    ) -> io::Result<impl Iterator<Item = u64> + 'a> {
        let length = (&self.file).read(buffer.as_flattened_mut())?;
        Ok(buffer[..length / 8].iter().copied().map(u64::from_ne_bytes))
    }

    /// Reads an event that lacks `PERF_FORMAT_GROUP`. It fails with `UnexpectedEof` in perf's error
    /// state, as when a pinned event has lost its counter.
    pub fn read(&self) -> io::Result<Reading> {
        let mut buffer = [[0; 8]; reading::MOST_WORDS];
        let mut words = self.read_words(&mut buffer)?;
        reading::parse_one(self.attr.read_format, &mut words)
            .ok_or(io::ErrorKind::UnexpectedEof.into())
    }

    /// Reads, at one moment, each event of the group that this one leads with `PERF_FORMAT_GROUP`.
    /// There are none in perf's error state. `most` is how many there may be.
    pub fn read_group(&self, most: usize) -> io::Result<Vec<Reading>> {
        let mut buffer = vec![[0; 8]; reading::MOST_WORDS * (most + 1)];
        let mut words = self.read_words(&mut buffer)?;
        Ok(reading::parse(self.attr.read_format, &mut words).unwrap_or_default())
    }
}

impl AsFd for Event {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

impl AsRawFd for Event {
    fn as_raw_fd(&self) -> RawFd {
        self.file.as_raw_fd()
    }
}
