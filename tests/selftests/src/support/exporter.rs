// SPDX-License-Identifier: GPL-2.0

//! `rpmu export`, in a network that has nothing but a loopback.

use super::{command, os};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpStream, UdpSocket};
use std::os::fd::AsRawFd;
use std::process::{Child, Command, Stdio};

pub const ADDRESS: &str = "127.0.0.1:9747";

/// A process that is killed when this is dropped.
pub struct Server(pub Child);

impl Drop for Server {
    fn drop(&mut self) {
        _ = (self.0.kill(), self.0.wait());
    }
}

fn enter_own_network() {
    // SAFETY: No preconditions.
    os::check(unsafe { libc::unshare(libc::CLONE_NEWNET) }).unwrap();
    let socket = UdpSocket::bind("0.0.0.0:0").unwrap();
    // SAFETY: Zeroes are a valid request, and the call only reads it.
    os::check(unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        request.ifr_name[..2].copy_from_slice(&b"lo".map(|letter| letter as i8));
        request.ifr_ifru.ifru_flags = libc::IFF_UP as i16;
        libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS, &request)
    })
    .unwrap();
}

/// Returns once it says that it serves.
pub fn start(arguments: &[&str]) -> Server {
    command::need("rpmu");
    enter_own_network();
    let mut child = Command::new("rpmu")
        .arg("export")
        .args(arguments)
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let lines = BufReader::new(child.stderr.take().unwrap())
        .lines()
        .map(Result::unwrap);
    let is_serving = lines
        .inspect(|line| crate::harness::note(line))
        .any(|line| line.ends_with(&format!("at http://{ADDRESS}/metrics")));
    assert!(is_serving);
    Server(child)
}

/// The whole response, or None if nobody listens.
pub fn request(address: &str, line: &str) -> Option<String> {
    let (mut stream, mut response) = (TcpStream::connect(address).ok()?, String::new());
    stream
        .write_all(format!("{line} HTTP/1.0\r\n\r\n").as_bytes())
        .unwrap();
    stream.read_to_string(&mut response).unwrap();
    Some(response)
}

pub fn scrape() -> String {
    let response = request(ADDRESS, "GET /metrics").unwrap();
    assert!(response.starts_with("HTTP/1.0 200"), "{response}");
    response.split_once("\r\n\r\n").unwrap().1.to_owned()
}

/// The sum of the series whose lines start so.
pub fn sum(metrics: &str, start: &str) -> Option<f64> {
    let own = metrics.lines().filter(|line| line.starts_with(start));
    own.map(|line| line.rsplit_once(' ').unwrap().1.parse::<f64>().unwrap())
        .reduce(|sum, own| sum + own)
}
