// SPDX-License-Identifier: GPL-2.0

//! Gives a program the same addresses and the same random bytes on every run. Hash tables are
//! seeded from those, and take more or fewer instructions with each seed.
//!
//! The bytes come from `getrandom`, and from `AT_RANDOM` at each `exec`. A process is traced only
//! across that: a tracee is stopped by signals that it ignores, which would change its count.

use anyhow::{Context, Result};
use libc::{sock_filter, BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W};
use nix::sys::personality::{self, Persona};
use nix::sys::ptrace;
use nix::sys::uio::{process_vm_writev, RemoteIoVec};
use nix::unistd::Pid;
use rpmu_abi::check;
use std::io::{self, IoSlice};
use std::mem::{offset_of, zeroed};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

const AUDIT_ARCH_X86_64: u32 = 0xc000_003e;
/// `getrandom` may return fewer bytes than it is asked for.
const MOST_BYTES: u64 = 1 << 20;
const AT_RANDOM_BYTES: u64 = 16;

/// Hands each `getrandom` and `exec` of this thread, and of what it starts, to whoever has the result.
fn intercept() -> io::Result<OwnedFd> {
    let step = |code: u32, k, jt, jf| sock_filter {
        code: code as u16,
        jt,
        jf,
        k,
    };
    let load = |offset: usize| step(BPF_LD | BPF_W | BPF_ABS, offset as u32, 0, 0);
    let mut filter = [
        load(offset_of!(libc::seccomp_data, arch)),
        step(BPF_JMP | BPF_JEQ, AUDIT_ARCH_X86_64, 0, 5),
        load(offset_of!(libc::seccomp_data, nr)),
        step(BPF_JMP | BPF_JEQ, libc::SYS_getrandom as u32, 2, 0),
        step(BPF_JMP | BPF_JEQ, libc::SYS_execve as u32, 1, 0),
        step(BPF_JMP | BPF_JEQ, libc::SYS_execveat as u32, 0, 1),
        step(BPF_RET, libc::SECCOMP_RET_USER_NOTIF, 0, 0),
        step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0, 0),
    ];
    let program = libc::sock_fprog {
        len: filter.len() as u16,
        filter: filter.as_mut_ptr(),
    };
    nix::sys::prctl::set_no_new_privs()?;
    // SAFETY: The program is valid, and the descriptor is new.
    unsafe {
        let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
        let fd = check(libc::syscall(
            libc::SYS_seccomp,
            libc::SECCOMP_SET_MODE_FILTER,
            flags,
            &raw const program,
        ))?;
        Ok(OwnedFd::from_raw_fd(fd as i32))
    }
}

/// Where a process has the bytes of `AT_RANDOM`.
fn at_random(process: Pid) -> Option<u64> {
    let vector = std::fs::read(format!("/proc/{process}/auxv")).ok()?;
    let mut entries = vector.chunks_exact(16).map(|entry| entry.split_at(8));
    let (_, value) = entries.find(|(key, _)| *key == libc::AT_RANDOM.to_ne_bytes())?;
    value.try_into().map(u64::from_ne_bytes).ok()
}

/// Writes the first bytes of `random` to another process, and returns how many it has taken.
fn fill(random: &mut fastrand::Rng, process: Pid, address: u64, length: u64) -> nix::Result<usize> {
    let mut bytes = vec![0; length as usize];
    random.fill(&mut bytes);
    let theirs = RemoteIoVec {
        base: address as usize,
        len: bytes.len(),
    };
    process_vm_writev(process, &[IoSlice::new(&bytes)], &[theirs])
}

/// The calls that wait for an answer. It can be polled for the next.
pub struct Randomness {
    calls: OwnedFd,
    random: fastrand::Rng,
}

impl Randomness {
    /// Acts on this thread, and on the programs that it starts from now on.
    pub fn fix() -> Result<Self> {
        personality::get()
            .and_then(|persona| personality::set(persona | Persona::ADDR_NO_RANDOMIZE))
            .context("cannot turn address randomisation off")?;
        Ok(Self {
            calls: intercept().context("cannot take over getrandom with seccomp")?,
            random: fastrand::Rng::with_seed(0),
        })
    }

    /// `None` leaves the call to the kernel.
    fn result_of(&mut self, call: &libc::seccomp_notif) -> Option<usize> {
        let (caller, [address, length, ..]) = (Pid::from_raw(call.pid as i32), call.data.args);
        if i64::from(call.data.nr) == libc::SYS_getrandom {
            return fill(&mut self.random, caller, address, length.min(MOST_BYTES)).ok();
        }
        // This fails if it has a tracer: a debugger, or we since an `exec` that has failed.
        _ = ptrace::seize(caller, ptrace::Options::PTRACE_O_TRACEEXEC);
        None
    }

    fn exchange(&mut self) -> io::Result<()> {
        let calls = self.calls.as_raw_fd();
        // SAFETY: Each request is given its own structure, which may be all zeros.
        unsafe {
            let mut call: libc::seccomp_notif = zeroed();
            check(libc::ioctl(
                calls,
                libc::SECCOMP_IOCTL_NOTIF_RECV,
                &raw mut call,
            ))?;
            let mut reply = libc::seccomp_notif_resp {
                id: call.id,
                ..zeroed()
            };
            match self.result_of(&call) {
                None => reply.flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32,
                Some(written) => reply.val = written as i64,
            }
            check(libc::ioctl(
                calls,
                libc::SECCOMP_IOCTL_NOTIF_SEND,
                &raw mut reply,
            ))
            .map(drop)
        }
    }

    /// Answers one call.
    pub fn answer(&mut self) -> Result<()> {
        match self.exchange() {
            // A call that a signal has interrupted is gone, and will be made again.
            Err(error) if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::EINTR)) => {
                Ok(())
            }
            result => result.context("cannot answer the command's system call"),
        }
    }

    /// Lets `process` go on untraced if its `status` says that it has stopped.
    pub fn release(&self, process: Pid, status: ExitStatus) {
        let Some(signal) = status.stopped_signal() else {
            return;
        };
        let event = status.into_raw() >> 16;
        if let Some(address) = (event == libc::PTRACE_EVENT_EXEC)
            .then(|| at_random(process))
            .flatten()
        {
            // Not from the stream, whose order would depend on which process starts first.
            _ = fill(
                &mut fastrand::Rng::with_seed(1),
                process,
                address,
                AT_RANDOM_BYTES,
            );
        }
        let signal = if event == 0 { signal as usize } else { 0 };
        // SAFETY: The request takes a plain number. It fails only if the process has been killed.
        unsafe { libc::ptrace(libc::PTRACE_DETACH, process.as_raw(), 0usize, signal) };
    }
}

impl AsFd for Randomness {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.calls.as_fd()
    }
}
