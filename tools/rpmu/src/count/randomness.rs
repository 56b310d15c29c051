// SPDX-License-Identifier: GPL-2.0

//! Gives a program the same addresses and the same random bytes on every run. Hash tables are
//! seeded from those, and take more or fewer instructions with each seed.

use anyhow::{Context, Result};
use libc::{sock_filter, BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W};
use nix::sys::personality::{self, Persona};
use rpmu_abi::check;
use std::mem::{offset_of, zeroed};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

const AUDIT_ARCH_X86_64: u32 = 0xc000_003e;
/// `getrandom` may return fewer bytes than it is asked for.
const MOST_BYTES: u64 = 1 << 20;

/// Hands each `getrandom` of this thread, and of what it starts, to whoever has the result.
fn intercept_getrandom() -> std::io::Result<OwnedFd> {
    let step = |code: u32, k, jf| sock_filter {
        code: code as u16,
        jt: 0,
        jf,
        k,
    };
    let load = |offset: usize| step(BPF_LD | BPF_W | BPF_ABS, offset as u32, 0);
    let mut filter = [
        load(offset_of!(libc::seccomp_data, arch)),
        step(BPF_JMP | BPF_JEQ, AUDIT_ARCH_X86_64, 3),
        load(offset_of!(libc::seccomp_data, nr)),
        step(BPF_JMP | BPF_JEQ, libc::SYS_getrandom as u32, 1),
        step(BPF_RET, libc::SECCOMP_RET_USER_NOTIF, 0),
        step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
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

/// Answers one call with the next bytes of `random`.
fn answer(calls: &OwnedFd, random: &mut fastrand::Rng) -> std::io::Result<()> {
    // SAFETY: Each request is given its own structure, which may be all zeros. The first vector
    // describes `bytes`, and the kernel checks the second, which is the other process's.
    unsafe {
        let mut call: libc::seccomp_notif = zeroed();
        check(libc::ioctl(
            calls.as_raw_fd(),
            libc::SECCOMP_IOCTL_NOTIF_RECV,
            &raw mut call,
        ))?;
        let [address, length, ..] = call.data.args;
        let mut bytes = vec![0; length.min(MOST_BYTES) as usize];
        random.fill(&mut bytes);
        let iov_len = bytes.len();
        let [ours, theirs] = [bytes.as_mut_ptr().cast(), address as *mut _]
            .map(|iov_base| libc::iovec { iov_base, iov_len });
        let mut reply = libc::seccomp_notif_resp {
            id: call.id,
            ..zeroed()
        };
        match libc::process_vm_writev(call.pid as i32, &ours, 1, &theirs, 1, 0) {
            // Let the kernel give its own answer to a bad address.
            ..0 => reply.flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32,
            written => reply.val = written as i64,
        }
        check(libc::ioctl(
            calls.as_raw_fd(),
            libc::SECCOMP_IOCTL_NOTIF_SEND,
            &raw mut reply,
        ))
        .map(drop)
    }
}

/// Acts on the programs that this thread starts from now on.
pub fn fix() -> Result<()> {
    personality::get()
        .and_then(|persona| personality::set(persona | Persona::ADDR_NO_RANDOMIZE))
        .context("cannot turn address randomisation off")?;
    // Started first, so that the filter is not this thread's too.
    let (sender, receiver) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        let (Ok(calls), mut random) = (receiver.recv(), fastrand::Rng::with_seed(0)) else {
            return;
        };
        // A call that a signal has interrupted is gone, and will be made again.
        let is_gone = |error: std::io::Error| {
            matches!(error.raw_os_error(), Some(libc::ENOENT | libc::EINTR))
        };
        while answer(&calls, &mut random).map_or_else(is_gone, |()| true) {}
    });
    Ok(sender.send(intercept_getrandom().context("cannot take over getrandom with seccomp")?)?)
}
