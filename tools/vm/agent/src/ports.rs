// SPDX-License-Identifier: GPL-2.0

//! The virtio ports to the host.

use anyhow::{Context, Result};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

const RETRY: Duration = Duration::from_millis(5);

fn find(name: &str) -> Option<File> {
    let is_named = |port: &fs::DirEntry| {
        fs::read_to_string(port.path().join("name")).is_ok_and(|found| found.trim_end() == name)
    };
    let mut ports = fs::read_dir("/sys/class/virtio-ports").ok()?.flatten();
    let device = Path::new("/dev").join(ports.find(is_named)?.file_name());
    File::options().read(true).write(true).open(device).ok()
}

/// Ports appear a little after their bus. The host stops a guest in which they never do.
pub fn open(name: &str) -> Result<File> {
    fs::metadata("/sys/class/virtio-ports").context("the kernel has no virtio console")?;
    loop {
        match find(name) {
            Some(port) => return Ok(port),
            None => sleep(RETRY),
        }
    }
}

/// A port that has no end. A plain one reads as empty while the host is not connected, as just
/// after a boot or a suspend.
pub struct Patient<'a>(pub &'a File);

impl Read for Patient<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            match self.0.read(buffer)? {
                0 if !buffer.is_empty() => sleep(RETRY),
                length => return Ok(length),
            }
        }
    }
}

impl Write for Patient<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
