// SPDX-License-Identifier: GPL-2.0

//! Process 1 of a guest, after `init` has put its root together.
//!
//! The host may save the guest while this waits for its job. So whatever differs from one run to the
//! next, and the module above all, comes after that.

mod command;
mod mounts;
mod perf;
mod ports;

use anyhow::{ensure, Context, Result};
use nix::sys::reboot::{reboot, RebootMode};
use nix::time::{clock_settime, ClockId};
use rpmu_agent::{receive, send, Job, Report, CONTROL, STREAMS};
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::path::Path;

nix::ioctl_none!(
    /// `RNDRESEEDCRNG`
    reseed,
    b'R',
    7
);

/// A saved guest has the time and the random numbers of the moment at which it was saved.
fn catch_up(job: &Job) -> Result<()> {
    clock_settime(ClockId::CLOCK_REALTIME, job.time.into()).context("cannot set the clock")?;
    let mut random = File::options().write(true).open("/dev/urandom")?;
    random.write_all(&job.entropy)?;
    // SAFETY: The request has no argument.
    unsafe { reseed(random.as_raw_fd()) }.context("cannot reseed the random numbers")?;
    Ok(())
}

fn serve() -> Result<()> {
    let control = ports::open(CONTROL)?;
    let [stdin, stdout, stderr] = STREAMS.map(ports::open);
    let streams = [stdin?, stdout?, stderr?];
    // Waits until the kernel has gathered its first entropy, without which it cannot reseed.
    File::open("/dev/random")?.read_exact(&mut [0])?;
    send(&control, &Report::Ready)?;

    let job: Job = receive(ports::Patient(&control))?;
    catch_up(&job)?;
    mounts::mount_host(&job)?;
    let status = command::run(&job, streams)?;
    nix::unistd::sync();
    send(&control, &Report::Finished(status))?;
    // The host answers once it has all the output. Until then some may be in the ports' queues.
    Ok(receive(ports::Patient(&control))?)
}

fn main() -> Result<()> {
    let mut arguments = std::env::args_os();
    if Path::new(&arguments.next().unwrap_or_default()).ends_with("perf") {
        return perf::run(arguments.collect());
    }
    ensure!(
        std::process::id() == 1,
        "this is only for a guest's process 1"
    );
    if let Err(error) = serve() {
        eprintln!("agent: {error:#}");
    }
    // This flushes the console. QEMU exits at a reset, which unlike ACPI's power-off still works
    // after a suspend.
    match reboot(RebootMode::RB_AUTOBOOT)? {}
}
