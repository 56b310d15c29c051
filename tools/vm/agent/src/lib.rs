// SPDX-License-Identifier: GPL-2.0

//! What the host and a guest's agent say to each other, through virtio ports.
//!
//! On [`CONTROL`] the agent sends [`Report::Ready`], the host a [`Job`], and the agent
//! [`Report::Finished`]. Each of [`STREAMS`] carries a standard stream as frames, of which an empty one
//! is the last. A byte in the other direction says that the stream's reader has gone.

use serde::{de::DeserializeOwned, Deserialize, Serialize};
use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::time::Duration;

/// The name of the port for jobs and reports.
pub const CONTROL: &str = "control";

/// The names of the ports for the standard streams, by file descriptor.
pub const STREAMS: [&str; 3] = ["stdin", "stdout", "stderr"];

/// The exit status that tells our failures from the command's, as with `env` and `timeout`.
pub const FAILURE: u8 = 125;

/// Where a job that [`Job::sees_host`] has the host's root directory.
pub const HOST_ROOT: &str = "/run/host-root";

/// A virtio port takes this much in one write.
const LARGEST_WRITE: usize = 32 << 10;

/// What to load before the command runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Driver {
    /// rpmu.
    Rpmu,
    /// The kernel's uncore driver. Its core driver is built in.
    C,
    /// Nothing.
    None,
}

/// Where the guest's programs and modules are.
#[derive(Serialize, Deserialize)]
pub enum Programs {
    /// On its disk and in the checkout, but for the modules, which are in this directory of the build root.
    Own(String),
    /// In the user's system.
    System,
}

/// All that differs between two runs of one saved guest.
#[derive(Serialize, Deserialize)]
pub struct Job {
    /// Since the epoch.
    pub time: Duration,
    /// For the kernel's random numbers.
    pub entropy: [u8; 32],
    /// Where its programs are.
    pub programs: Programs,
    /// Whether to mount [`HOST_ROOT`].
    pub sees_host: bool,
    /// What to load.
    pub driver: Driver,
    /// Where to mount each shared directory. The command starts in the first.
    pub shares: Vec<OsString>,
    /// Empty for a shell on the console.
    pub command: Vec<OsString>,
}

/// From the agent.
#[derive(Serialize, Deserialize)]
pub enum Report {
    /// It has booted, and waits for its job.
    Ready,
    /// With this exit status.
    Finished(u8),
}

/// Sends one frame.
pub fn send_frame(mut port: impl Write, bytes: &[u8]) -> io::Result<()> {
    port.write_all(&[&(bytes.len() as u32).to_le_bytes(), bytes].concat())
}

/// Receives one frame.
pub fn receive_frame(mut port: impl Read) -> io::Result<Vec<u8>> {
    let mut length = [0; 4];
    port.read_exact(&mut length)?;
    let mut bytes = vec![0; u32::from_le_bytes(length) as usize];
    port.read_exact(&mut bytes)?;
    Ok(bytes)
}

/// Sends a value as a frame.
pub fn send(port: impl Write, value: &impl Serialize) -> io::Result<()> {
    send_frame(port, &postcard::to_stdvec(value).map_err(io::Error::other)?)
}

/// Receives what [`send`] has sent.
pub fn receive<T: DeserializeOwned>(port: impl Read) -> io::Result<T> {
    postcard::from_bytes(&receive_frame(port)?).map_err(io::Error::other)
}

/// Sends `source` until it ends or fails, and closes it.
pub fn send_stream(mut source: impl Read, mut port: impl Write) -> io::Result<()> {
    let mut buffer = vec![0; LARGEST_WRITE - size_of::<u32>()];
    while let Ok(length @ 1..) = source.read(&mut buffer) {
        send_frame(&mut port, &buffer[..length])?;
    }
    drop(source);
    send_frame(port, &[])
}

/// Copies a stream to `sink`. If that fails, it tells the sender and throws the rest away.
pub fn receive_stream(mut port: impl Read + Write, mut sink: impl Write) -> io::Result<()> {
    let mut has_reader = true;
    loop {
        let bytes = receive_frame(&mut port)?;
        if bytes.is_empty() {
            return Ok(());
        }
        if has_reader && sink.write_all(&bytes).and(sink.flush()).is_err() {
            has_reader = false;
            port.write_all(&[0])?;
        }
    }
}
