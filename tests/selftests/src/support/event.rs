// SPDX-License-Identifier: GPL-2.0

//! perf events, whose failures fail the test.

use super::{os, ring::Ring};
use crate::harness::require;
use perf_event_open_sys::bindings as perf;
use rpmu_abi::event::{self, Attr, Target};
use rpmu_abi::reading::Reading;
use std::ffi::CString;
use std::fs::File;
use std::io::ErrorKind;
use std::os::fd::{AsRawFd, RawFd};

/// An event to be opened. Until changed: disabled, user mode only, for this process.
#[derive(Clone, Copy)]
pub struct Options {
    pub attr: Attr,
    target: Target,
    leader: Option<RawFd>,
    is_asynchronous: bool,
}

impl Options {
    pub fn new(pmu_type: u32, config: u64) -> Self {
        let mut attr = event::attr(pmu_type, config);
        attr.read_format |= u64::from(perf::PERF_FORMAT_LOST);
        attr.set_exclude_kernel(1);
        Self {
            attr,
            target: Target::ThisThread,
            leader: None,
            is_asynchronous: false,
        }
    }

    pub fn software(config: u32) -> Self {
        Self::new(perf::PERF_TYPE_SOFTWARE, config.into())
    }

    /// A tracepoint such as `msr/write_msr`. Skips the test if the kernel lacks it.
    pub fn tracepoint(name: &str) -> Self {
        let id = format!("/sys/kernel/tracing/events/{name}/id");
        require(
            std::fs::exists(&id).unwrap(),
            "a tracepoint that this kernel lacks",
        );
        Self::new(perf::PERF_TYPE_TRACEPOINT, os::read_number(id)).and_kernel()
    }

    pub fn with(mut self, change: impl FnOnce(&mut Attr)) -> Self {
        change(&mut self.attr);
        self
    }

    pub fn config1(self, value: u64) -> Self {
        self.with(|attr| attr.__bindgen_anon_3.config1 = value)
    }

    pub fn config2(self, value: u64) -> Self {
        self.with(|attr| attr.__bindgen_anon_4.config2 = value)
    }

    /// For a leader whose counts are to be read with [`Event::read_group`].
    pub fn read_as_group(self) -> Self {
        self.with(|attr| attr.read_format = perf::PERF_FORMAT_GROUP.into())
    }

    pub fn and_kernel(self) -> Self {
        self.with(|attr| attr.set_exclude_kernel(0))
    }

    pub fn kernel_only(self) -> Self {
        self.and_kernel().with(|attr| attr.set_exclude_user(1))
    }

    pub fn host_only(self) -> Self {
        self.with(|attr| attr.set_exclude_guest(1))
    }

    pub fn guest_only(self) -> Self {
        self.with(|attr| attr.set_exclude_host(1))
    }

    /// Samples the address, the process and the period.
    pub fn every(mut self, period: u64) -> Self {
        self.attr.__bindgen_anon_1.sample_period = period;
        self.sampling(perf::PERF_SAMPLE_IP | perf::PERF_SAMPLE_TID | perf::PERF_SAMPLE_PERIOD)
    }

    pub fn at_frequency(self, hertz: u64) -> Self {
        self.every(hertz).with(|attr| attr.set_freq(1))
    }

    pub fn sampling(self, more: impl Into<u64>) -> Self {
        self.with(|attr| attr.sample_type |= more.into())
    }

    pub fn precise(self, level: u64) -> Self {
        self.with(|attr| attr.set_precise_ip(level))
    }

    /// Has either driver take an NMI for each precise sample. It asks for wake-ups, but for hardly any.
    pub fn unbatched(self) -> Self {
        self.with(|attr| attr.__bindgen_anon_2.wakeup_events = 1 << 20)
    }

    /// Samples branches by these bits of `branch_sample_type`, in the modes that the event counts
    /// unless they name any.
    pub fn branch_stack(self, filter: u32) -> Self {
        self.sampling(perf::PERF_SAMPLE_BRANCH_STACK).with(|attr| {
            attr.branch_sample_type = filter.into();
            // A hypervisor's branches would need privilege.
            attr.set_exclude_hv(1);
        })
    }

    fn observing(self, target: Target) -> Self {
        Self { target, ..self }
    }

    /// This process, but only on one CPU.
    pub fn while_on(self, cpu: usize) -> Self {
        self.observing(Target::ThisThreadOn(cpu as u16))
    }

    pub fn of_task(self, pid: u32) -> Self {
        self.observing(Target::Task(pid))
    }

    /// Everything on one CPU.
    pub fn all_on(self, cpu: usize) -> Self {
        self.observing(Target::Cpu(cpu as u16))
    }

    pub fn cgroup_on(self, cgroup: &File, cpu: usize) -> Self {
        self.observing(Target::Cgroup(cgroup.as_raw_fd(), cpu as u16))
    }

    /// In a group, so that it counts whenever the leader does.
    pub fn beside(self, leader: &Event) -> Self {
        Self {
            leader: Some(leader.fd()),
            ..self
        }
        .with(|attr| attr.set_disabled(0))
    }

    /// These options, and the same with `O_ASYNC`. That sends no signal while the file has no owner,
    /// but rpmu then delivers samples in its other way.
    pub fn in_both_ways(self) -> [Self; 2] {
        [false, true].map(|is_asynchronous| Self {
            is_asynchronous,
            ..self
        })
    }

    pub fn try_open(self) -> Result<Event, i32> {
        let event =
            event::Event::open_verbatim(self.attr, self.target, self.leader).map_err(os::errno)?;
        if self.is_asynchronous {
            // SAFETY: This command takes a plain number.
            os::check(unsafe { libc::fcntl(event.as_raw_fd(), libc::F_SETFL, libc::O_ASYNC) })?;
        }
        Ok(Event(event))
    }

    #[track_caller]
    pub fn open(self) -> Event {
        self.try_open().expect("perf_event_open")
    }

    /// The errno with which it fails to open, if it does.
    pub fn error(self) -> Option<i32> {
        self.try_open().err()
    }
}

/// Opens events as one group. The first leads it.
#[track_caller]
pub fn group(members: impl IntoIterator<Item = Options>) -> Vec<Event> {
    let mut events = Vec::new();
    for options in members {
        events.push(
            events
                .first()
                .map_or(options, |leader| options.beside(leader))
                .open(),
        );
    }
    events
}

pub struct Event(event::Event);

impl Event {
    pub fn fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }

    pub fn enable(&self) {
        self.0.enable().unwrap();
    }

    pub fn disable(&self) {
        self.0.disable().unwrap();
    }

    pub fn reset(&self) {
        self.0.reset().unwrap();
    }

    /// Enables the event for this many more samples.
    pub fn refresh(&self, samples: i32) {
        self.0.refresh(samples).unwrap();
    }

    pub fn attach(&self, program: &File) {
        self.0.set_bpf(program).unwrap();
    }

    /// Has a tracepoint's event count only what passes `filter`.
    pub fn set_filter(&self, filter: &str) {
        self.0.set_filter(&CString::new(filter).unwrap()).unwrap();
    }

    pub fn set_period(&self, period: u64) -> Result<(), i32> {
        self.0.set_period(period).map_err(os::errno)
    }

    /// `None` if the event is pinned and could not be scheduled.
    pub fn try_read(&self) -> Option<Reading> {
        match self.0.read() {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => None,
            other => Some(other.unwrap()),
        }
    }

    pub fn read(&self) -> Reading {
        self.try_read().expect("the event is in its error state")
    }

    /// The count of each member, at one moment.
    pub fn read_group(&self) -> Vec<u64> {
        let readings = self.0.read_group(32).unwrap();
        assert!(!readings.is_empty(), "the group is in its error state");
        readings.iter().map(|reading| reading.count).collect()
    }

    pub fn count(&self) -> u64 {
        self.read().count
    }

    /// Has the event enabled for the length of `work`.
    pub fn during(&self, work: impl FnOnce()) {
        self.enable();
        work();
        self.disable();
    }

    /// What `work` adds to the count.
    pub fn measure(&self, work: impl FnOnce()) -> u64 {
        let before = self.count();
        self.during(work);
        self.count() - before
    }

    /// With a buffer of 64 pages.
    pub fn map(&self) -> Ring {
        self.map_order(6)
    }

    pub fn map_order(&self, order: u8) -> Ring {
        Ring::new(&self.0, order)
    }
}
