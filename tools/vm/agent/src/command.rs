// SPDX-License-Identifier: GPL-2.0

//! Loads the driver, and runs the user's command or a shell.

use crate::ports::Patient;
use crate::{mounts, perf};
use anyhow::{bail, Context, Result};
use nix::errno::Errno;
use nix::poll::{poll, PollFd, PollFlags, PollTimeout};
use nix::sys::signal::{kill, Signal};
use nix::sys::stat::{fchmod, Mode};
use nix::unistd::{pipe2, Pid};
use nix::{fcntl::OFlag, libc};
use rpmu_agent::{receive_stream, send_stream, Driver, Job, FAILURE};
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::process::{Command, Stdio};
use std::thread;

/// A pipe from the command, which ends early once the host says that nobody reads it.
struct Output<'a> {
    pipe: File,
    port: &'a File,
}

impl Read for Output<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut both = [&self.pipe, self.port].map(|f| PollFd::new(f.as_fd(), PollFlags::POLLIN));
        while poll(&mut both, PollTimeout::NONE) == Err(Errno::EINTR) {}
        match both[1].all() {
            Some(true) => Ok(0),
            _ => self.pipe.read(buffer),
        }
    }
}

fn load(driver: Driver, stderr: &File) -> Result<()> {
    let modprobe = |name, stderr| Command::new("modprobe").arg(name).stderr(stderr).status();
    match driver {
        Driver::Rpmu if !modprobe("rpmu", Stdio::from(stderr.try_clone()?))?.success() => {
            let log = Command::new("/run/busybox").arg("dmesg").output()?.stdout;
            let log = String::from_utf8_lossy(&log);
            let lines = Vec::from_iter(log.lines().filter(|line| line.contains("rpmu: ")));
            bail!(lines[lines.len().saturating_sub(3)..].join("\n"));
        }
        // Most machines have no uncore.
        Driver::C => _ = modprobe("intel-uncore", Stdio::null())?,
        _ => {}
    }
    Ok(())
}

/// Process 1 inherits orphans, and so must wait for whatever ends.
fn wait_for(child: u32) -> u8 {
    let mut status = 0;
    // SAFETY: `status` is writable.
    while unsafe { libc::wait(&mut status) } != child as i32 {}
    match libc::WIFSIGNALED(status) {
        true => 128 + libc::WTERMSIG(status) as u8,
        false => libc::WEXITSTATUS(status) as u8,
    }
}

fn execute(job: &Job, mut command: Command, [stdin, stdout, stderr]: [File; 3]) -> Result<u8> {
    let ready = load(job.driver, &stderr).and_then(|()| mounts::mount_shares(job));
    if let Err(error) = ready {
        writeln!(&stderr, "{error:#}")?;
        return Ok(FAILURE);
    }
    // As a shell would set them. The counts that users have stored depend on every byte.
    let directory = &job.shares[0];
    command.current_dir(directory).env("PWD", directory);
    command.envs([("OLDPWD", "/"), ("SHLVL", "1"), ("_", "/run/busybox")]);
    let child = command.stdin(stdin).stdout(stdout).stderr(stderr).spawn();
    let child = child.with_context(|| format!("cannot run {:?}", command.get_program()))?;
    drop(command);
    Ok(wait_for(child.id()))
}

fn run_shell(job: &Job) -> Result<u8> {
    let console = || File::options().read(true).write(true).open("/dev/hvc0");
    let mut shell = Command::new("setsid");
    shell.args(["--ctty", "--wait", "bash", "-i"]);
    execute(job, shell, [console()?, console()?, console()?])
}

/// The ends to read and to write. Any user may open them again, as `/dev/stdout`.
fn pipe() -> Result<(File, File)> {
    let (reader, writer) = pipe2(OFlag::O_CLOEXEC)?;
    fchmod(&reader, Mode::from_bits_truncate(0o666))?;
    Ok((reader.into(), writer.into()))
}

/// A port can be opened only once, so the command gets pipes.
fn run_command(job: &Job, [input, output, errors]: [File; 3]) -> Result<u8> {
    let [(stdin, to_stdin), (from_stdout, stdout), (from_stderr, stderr)] =
        [pipe()?, pipe()?, pipe()?];
    let pipes = [stdin, stdout, stderr];
    perf::register(&pipes)?;
    thread::spawn(move || receive_stream(Patient(&input), to_stdin));
    let senders = [(from_stdout, output), (from_stderr, errors)].map(|(pipe, port)| {
        thread::spawn(move || send_stream(Output { pipe, port: &port }, &port))
    });

    let mut command = Command::new("env");
    command.arg("--").args(&job.command);
    command.env("PATH", format!("/run/bin:{}", std::env::var("PATH")?));
    let status = execute(job, command, pipes)?;
    // What it has left running would keep the pipes open.
    _ = kill(Pid::from_raw(-1), Signal::SIGKILL);
    for sender in senders {
        sender.join().expect("a sender has panicked")?;
    }
    Ok(status)
}

/// Returns the exit status.
pub fn run(job: &Job, streams: [File; 3]) -> Result<u8> {
    match job.command.is_empty() {
        true => run_shell(job),
        false => run_command(job, streams),
    }
}
