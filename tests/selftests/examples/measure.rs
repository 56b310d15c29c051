// SPDX-License-Identifier: GPL-2.0

//! Measures two functions in core cycles and in ticks of the TSC.

use perf_event_open_sys::{bindings::perf_event_attr, perf_event_open};
use std::fs::{read_to_string, File};
use std::io::{Error, Read, Result};
use std::os::fd::FromRawFd;
use std::time::Duration;

/// Opens a counter of this thread's user-mode cycles.
fn open_cycles() -> Result<File> {
    let mut attr = perf_event_attr {
        size: size_of::<perf_event_attr>() as u32,
        ..Default::default()
    };
    // Beside the built-in driver, name the PMU and its raw event. In drop-in mode the
    // zeroes already say PERF_TYPE_HARDWARE and PERF_COUNT_HW_CPU_CYCLES.
    // On a hybrid, this counts only on a P-core.
    let mut pmus = ["/sys/devices/rpmu", "/sys/devices/rpmu_core"].into_iter();
    if let Some(pmu) = pmus.find(|pmu| std::path::Path::new(pmu).exists()) {
        let kind = read_to_string(format!("{pmu}/type"))?;
        let event = read_to_string(format!("{pmu}/events/cycles"))?;
        let code = event.trim().trim_start_matches("event=0x");
        attr.type_ = kind.trim().parse().map_err(Error::other)?;
        attr.config = u64::from_str_radix(code, 16).map_err(Error::other)?;
    }
    attr.set_exclude_kernel(1);
    // Fail, instead of sharing a counter and counting part of the time.
    attr.set_pinned(1);
    // SAFETY: `attr` is valid, and the new descriptor has no other owner.
    match unsafe { perf_event_open(&mut attr, 0, -1, -1, 0) } {
        -1 => Err(Error::last_os_error()),
        // SAFETY: As above.
        fd => Ok(unsafe { File::from_raw_fd(fd) }),
    }
}

fn measure(name: &str, mut counter: &File, function: impl Fn()) -> Result<()> {
    let mut read = || -> Result<(u64, u64)> {
        let mut count = [0; 8];
        counter.read_exact(&mut count)?;
        // SAFETY: Every x86-64 CPU has the instruction.
        Ok((u64::from_ne_bytes(count), unsafe {
            std::arch::x86_64::_rdtsc()
        }))
    };
    // Once beforehand, to take the page faults and fill the caches.
    function();
    let before = read()?;
    function();
    let after = read()?;
    println!(
        "{name}: {} cycles, {} ticks",
        after.0 - before.0,
        after.1 - before.1
    );
    Ok(())
}

fn main() -> Result<()> {
    let counter = open_cycles()?;
    measure("sum", &counter, || {
        std::hint::black_box((0..10_000_000u64).map(std::hint::black_box).sum::<u64>());
    })?;
    measure("sleep", &counter, || {
        std::thread::sleep(Duration::from_millis(50))
    })
}
