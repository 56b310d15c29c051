// SPDX-License-Identifier: GPL-2.0

//! Processes, CPUs and kernel settings.

use crate::harness::require;
use std::io::Error;
use std::panic::{catch_unwind, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

/// The errno of a system call that has failed.
pub fn errno(error: Error) -> i32 {
    error.raw_os_error().unwrap()
}

/// Turns the result of a system call into its value or its errno.
pub fn check<T: Into<i64>>(result: T) -> Result<i64, i32> {
    rpmu_abi::check(result.into()).map_err(errno)
}

pub fn read(path: impl AsRef<Path>) -> String {
    let path = path.as_ref();
    std::fs::read_to_string(path)
        .unwrap_or_else(|error| panic!("{path:?}: {error}"))
        .trim_end()
        .to_owned()
}

pub fn read_number(path: impl AsRef<Path>) -> u64 {
    read(path).parse().unwrap()
}

/// The numbers in a list such as `0-3,8`.
pub fn expand(list: &str) -> Vec<usize> {
    let ranges = list.split_terminator(',');
    let ends = ranges.map(|range| range.split_once('-').unwrap_or((range, range)));
    ends.flat_map(|(low, high)| low.parse::<usize>().unwrap()..=high.parse().unwrap())
        .collect()
}

pub fn write(path: impl AsRef<Path>, text: &str) {
    let path = path.as_ref();
    std::fs::write(path, text).unwrap_or_else(|error| panic!("{path:?}: {error}"));
}

/// The names in a directory, sorted.
pub fn list(directory: impl AsRef<Path>) -> Vec<String> {
    let entries = std::fs::read_dir(directory).unwrap();
    let mut names: Vec<_> = entries
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        .collect();
    names.sort();
    names
}

/// Runs a closure when it is dropped.
pub struct Undo(Option<Box<dyn FnOnce()>>);

impl Undo {
    pub fn new(action: impl FnOnce() + 'static) -> Self {
        Self(Some(Box::new(action)))
    }
}

impl Drop for Undo {
    fn drop(&mut self) {
        self.0.take().unwrap()();
    }
}

/// Changes a setting until the result is dropped.
pub fn set(path: impl Into<PathBuf>, value: &str) -> Undo {
    let path = path.into();
    let old = read(&path);
    write(&path, value);
    Undo::new(move || write(path, &old))
}

/// What ftrace prints of one of its events, such as `nmi/nmi_handler`, during `action`.
pub fn trace(event: &str, filter: &str, action: impl FnOnce()) -> String {
    const INSTANCE: &str = "/sys/kernel/tracing/instances/rpmu";
    let has_event = std::fs::exists(format!("/sys/kernel/tracing/events/{event}"));
    require(has_event.unwrap(), "a tracepoint that this kernel lacks");
    std::fs::create_dir(INSTANCE).unwrap();
    let _remove = Undo::new(|| std::fs::remove_dir(INSTANCE).unwrap());
    write(format!("{INSTANCE}/events/{event}/filter"), filter);
    write(format!("{INSTANCE}/events/{event}/enable"), "1");
    action();
    write(format!("{INSTANCE}/tracing_on"), "0");
    read(format!("{INSTANCE}/trace"))
}

pub fn has_lockdep() -> bool {
    std::fs::exists("/proc/lockdep").unwrap()
}

pub fn booted_with(argument: &str) -> bool {
    read("/proc/cmdline")
        .split(' ')
        .any(|word| word == argument)
}

/// Whether the kernel was told not to call one of its functions at boot.
pub fn is_initcall_blacklisted(function: &str) -> bool {
    let line = read("/proc/cmdline");
    let lists = line
        .split(' ')
        .filter_map(|word| word.strip_prefix("initcall_blacklist="));
    lists
        .flat_map(|list| list.split(','))
        .any(|name| name == function)
}

/// Whether the kernel shows a flag in `/proc/cpuinfo`.
pub fn has_cpu_flag(flag: &str) -> bool {
    let text = read("/proc/cpuinfo");
    let flags = text.lines().find(|line| line.starts_with("flags")).unwrap();
    flags.split(' ').any(|word| word == flag)
}

/// Whether a loadable module with this file name is installed.
pub fn has_module(name: &str) -> bool {
    let list = format!(
        "/lib/modules/{}/modules.dep",
        read("/proc/sys/kernel/osrelease")
    );
    std::fs::read_to_string(list).is_ok_and(|list| list.contains(&format!("{name}.ko")))
}

pub fn online_cpus() -> Vec<usize> {
    expand(&read("/sys/devices/system/cpu/online"))
}

pub fn sleep_ms(milliseconds: u64) {
    std::thread::sleep(Duration::from_millis(milliseconds));
}

/// Sleeps until the kernel's tick has been seen to advance so many times. However long a busy host
/// stops the guest, that counts as once.
pub fn sleep_ticks(ticks: usize) {
    let last_tick = || {
        let mut time = libc::timespec {
            tv_sec: 0,
            tv_nsec: 0,
        };
        // SAFETY: `time` is writable.
        check(unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC_COARSE, &mut time) }).unwrap();
        (time.tv_sec, time.tv_nsec)
    };
    for _ in 0..ticks {
        let before = last_tick();
        while last_tick() == before {
            sleep_ms(2);
        }
    }
}

/// Longer than anything that a test waits for takes, however busy the host.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// Returns once `condition` holds, and sleeps between tries.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "waited in vain until {what}");
        sleep_ms(4);
    }
}

pub fn cpu_count() -> usize {
    // SAFETY: No preconditions.
    unsafe { libc::sysconf(libc::_SC_NPROCESSORS_CONF) as usize }
}

/// Takes a CPU offline until the result is dropped, and then brings it online.
pub fn offline(cpu: usize) -> Undo {
    let path = format!("/sys/devices/system/cpu/cpu{cpu}/online");
    require(std::fs::exists(&path).unwrap(), "a CPU that can go offline");
    write(&path, "0");
    Undo::new(move || write(path, "1"))
}

/// Moves this process to one CPU.
pub fn pin(cpu: usize) {
    // SAFETY: Zeroes are an empty set, and its size is given.
    check(unsafe {
        let mut set = std::mem::zeroed();
        libc::CPU_SET(cpu, &mut set);
        libc::sched_setaffinity(0, size_of_val(&set), &set)
    })
    .unwrap();
}

/// Has this process and its children take turns, each running until it yields.
pub fn take_turns() {
    set_scheduler(libc::SCHED_FIFO, 1);
}

pub fn set_scheduler(policy: i32, sched_priority: i32) {
    // SAFETY: The parameter is valid.
    check(unsafe { libc::sched_setscheduler(0, policy, &libc::sched_param { sched_priority }) })
        .unwrap();
}

/// How often this process has been switched out while it could have gone on.
pub fn preemptions() -> usize {
    // SAFETY: Zeroes are a valid `rusage`, and the call may write to it.
    unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        check(libc::getrusage(libc::RUSAGE_SELF, &mut usage)).unwrap();
        usage.ru_nivcsw as usize
    }
}

pub fn this_cpu() -> usize {
    // SAFETY: No preconditions.
    check(unsafe { libc::sched_getcpu() }).unwrap() as usize
}

pub fn is_root() -> bool {
    // SAFETY: No preconditions.
    unsafe { libc::geteuid() == 0 }
}

/// Runs `action` in a child as the user nobody, who may count their own user-mode events.
pub fn as_nobody(action: impl FnOnce()) {
    let _paranoia = set("/proc/sys/kernel/perf_event_paranoid", "2");
    spawn(|| {
        // SAFETY: No preconditions.
        check(unsafe { libc::setuid(65534) }).unwrap();
        action();
    })
    .join();
}

pub fn exit(status: i32) -> ! {
    // SAFETY: No preconditions.
    unsafe { libc::_exit(status) }
}

pub struct Child(pub i32);

/// Starts the time anew after which this process counts as hung.
pub fn renew_time_limit() {
    set_time_limit(super::stress::size(300, 5400));
}

/// The same, for a test with a single step that is long.
pub fn set_time_limit(seconds: u32) {
    // SAFETY: No preconditions.
    unsafe { libc::alarm(seconds) };
}

/// Runs `action` in a copy of this process, which is killed if it hangs.
pub fn spawn(action: impl FnOnce()) -> Child {
    // SAFETY: The tests have one thread.
    match check(unsafe { libc::fork() }).unwrap() {
        0 => {
            renew_time_limit();
            exit(catch_unwind(AssertUnwindSafe(action)).is_err().into())
        }
        pid => Child(pid as i32),
    }
}

/// A test that fails or skips must leave nothing running, least of all with its events.
impl Drop for Child {
    fn drop(&mut self) {
        if std::thread::panicking() {
            // SAFETY: No preconditions. The child has not been waited for, so the number is its own.
            unsafe {
                libc::kill(self.0, libc::SIGKILL);
                libc::waitpid(self.0, std::ptr::null_mut(), 0);
            }
        }
    }
}

impl Child {
    /// Waits for the exit status, or 128 plus the fatal signal.
    pub fn status(self) -> i32 {
        let mut status = 0;
        // SAFETY: `status` is writable.
        check(unsafe { libc::waitpid(self.0, &mut status, 0) }).unwrap();
        if libc::WIFEXITED(status) {
            libc::WEXITSTATUS(status)
        } else {
            128 + libc::WTERMSIG(status)
        }
    }

    pub fn kill(self) {
        // SAFETY: No preconditions.
        check(unsafe { libc::kill(self.0, libc::SIGKILL) }).unwrap();
        self.status();
    }

    pub fn join(self) {
        assert_eq!(self.status(), 0, "a child failed");
    }
}

/// Runs `work` so many times, and after each lets another task have the CPU or moves to another.
pub fn with_switches(rounds: usize, mut work: impl FnMut(usize)) {
    for round in 0..rounds {
        work(round);
        match round % 3 {
            0 => pin(round % 2),
            1 => sleep_ms(1),
            _ => spawn(|| super::workload::spin(100_000)).join(),
        }
    }
    pin(0);
}

/// Whether a program is on `PATH`, or at an absolute path.
pub fn has_program(name: &str) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path).any(|directory| directory.join(name).exists())
}

/// Runs a program that must succeed, and returns its output and then its errors.
pub fn run(command: &[&str]) -> String {
    let output = Command::new(command[0]).args(&command[1..]).output();
    let output = output.unwrap_or_else(|error| panic!("{}: {error}", command[0]));
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{command:?} failed:\n{text}");
    text
}

/// Runs `modprobe` or `rmmod` for a module that is not under test. Most of its time would go to
/// waiting for RCU grace periods, so those are expedited.
pub fn run_expedited(command: &[&str]) {
    let _expedited = set("/sys/kernel/rcu_expedited", "1");
    run(command);
}

/// A file beside the test program.
pub fn sibling(name: &str) -> String {
    std::env::current_exe()
        .unwrap()
        .with_file_name(name)
        .to_str()
        .unwrap()
        .to_owned()
}

/// Gives this process the name that perf and `ps` show.
pub fn set_name(name: &str) {
    std::fs::write("/proc/self/comm", name).unwrap();
}
