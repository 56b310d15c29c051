// SPDX-License-Identifier: GPL-2.0

//! Counting the signals that events send.

use super::{event::Event, os};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub const POLL_IN: usize = 1;
pub const POLL_HUP: usize = 6;
pub const TRAP_PERF: usize = 6;

/// After this many signals of one kind, the task's events are disabled.
const LIMIT: u64 = 100;

const F_SETSIG: i32 = 10;

/// By `si_code`.
static SEEN: [AtomicU64; 8] = [const { AtomicU64::new(0) }; 8];

static LAST_ADDRESS: AtomicU64 = AtomicU64::new(0);

extern "C" fn count(_: i32, info: &libc::siginfo_t, _: *mut libc::c_void) {
    // SAFETY: Any bits will do for an address that is not followed.
    LAST_ADDRESS.store(unsafe { info.si_addr() } as u64, Relaxed);
    let seen = SEEN.get(info.si_code as usize).unwrap_or(&SEEN[0]);
    // With a short period this handler causes the next signal, and the program never gets on.
    if seen.fetch_add(1, Relaxed) >= LIMIT {
        // SAFETY: No preconditions.
        unsafe { libc::prctl(libc::PR_TASK_PERF_EVENTS_DISABLE) };
    }
}

/// Counts `signal` from now on, starting at 0.
pub fn catch(signal: i32) {
    SEEN.iter().for_each(|seen| seen.store(0, Relaxed));
    // SAFETY: Zeroes are a valid action, and the handler has the signature for `SA_SIGINFO`.
    os::check(unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = count as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
        libc::sigaction(signal, &action, std::ptr::null_mut())
    })
    .unwrap();
}

/// Has an event send SIGIO to this process, and counts that.
pub fn catch_sigio(event: &Event) {
    catch(libc::SIGIO);
    let pid = std::process::id() as i32;
    for (command, argument) in [
        (libc::F_SETOWN, pid),
        (F_SETSIG, libc::SIGIO),
        (libc::F_SETFL, libc::O_ASYNC),
    ] {
        // SAFETY: These commands take a plain number.
        os::check(unsafe { libc::fcntl(event.fd(), command, argument) }).unwrap();
    }
}

/// The `si_addr` of the last one.
pub fn last_address() -> u64 {
    LAST_ADDRESS.load(Relaxed)
}

pub fn seen(code: usize) -> u64 {
    SEEN[code].load(Relaxed)
}
