// SPDX-License-Identifier: GPL-2.0

//! Whether others use the counters meanwhile, which can fail a driver that works.

use super::counting::PmuUnderTest;
use super::loops::spin;
use anyhow::{ensure, Context, Result};
use perf_event_open_sys::bindings::PERF_COUNT_HW_BRANCH_INSTRUCTIONS as BRANCHES;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

/// Keeps a second `rpmu verify` from starting, until the result is dropped. Any user can take the name.
pub fn keep_others_out() -> Result<UnixDatagram> {
    UnixDatagram::bind_addr(&SocketAddr::from_abstract_name("rpmu verify")?)
        .context("another rpmu verify is running")
}

/// Fails if somebody but the NMI watchdog has an event. This process must have none.
pub fn ensure_none(tested: &PmuUnderTest<'_>) -> Result<()> {
    // Only root can read that, and only of rpmu.
    let holders = tested.pmu.file("holders").unwrap_or_default();
    ensure!(
        !holders.contains("(pid "),
        "the counters are in use by {holders}"
    );
    let mut group = Vec::new();
    for _ in 0..tested.general_counters() {
        // A driver that has too few counters is at fault itself.
        group.extend(tested.open(tested.pmu.generic(BRANCHES), group.first()));
    }
    let Some(leader) = group.first() else {
        return Ok(());
    };
    leader.during(|| spin(1000))?;
    let reading = leader.read()?;
    ensure!(
        reading.running_ns == reading.enabled_ns,
        "other events hold counters"
    );
    Ok(())
}
