// SPDX-License-Identifier: GPL-2.0

//! Where this thread runs.

use anyhow::{Context, Result};
use nix::sched::{sched_setaffinity, CpuSet};
use nix::unistd::Pid;

/// Keeps this thread on one CPU. It fails if the thread may not run there.
pub fn move_to(cpu: u16) -> nix::Result<()> {
    let mut set = CpuSet::new();
    set.set(cpu.into())?;
    sched_setaffinity(Pid::from_raw(0), &set)
}

/// Lets this thread run on every CPU that its cpuset has, isolated ones too.
pub fn allow_all() -> Result<()> {
    let mut set = CpuSet::new();
    (0..CpuSet::count()).try_for_each(|cpu| set.set(cpu))?;
    sched_setaffinity(Pid::from_raw(0), &set).context("cannot run on all CPUs")
}

/// As [`move_to`], with an error for the user.
pub fn pin(cpu: u16) -> Result<()> {
    move_to(cpu).with_context(|| format!("cannot run on CPU {cpu}"))
}
