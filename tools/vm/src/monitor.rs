// SPDX-License-Identifier: GPL-2.0

//! QEMU's machine protocol, QMP.

use nix::sys::socket::{sendmsg, ControlMessage, MsgFlags};
use serde_json::{json, Value};
use std::io::{self, BufRead, BufReader, IoSlice, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;

const CHANNEL: &str = "fd:state";

/// What QEMU says of itself.
pub enum News {
    /// The guest has gone to sleep in RAM.
    Suspended,
    /// A state has been saved or loaded.
    Migrated,
    /// What a command of the human monitor has printed.
    Text(String),
    Failed(String),
}

fn news(line: &str) -> Option<News> {
    let message: Value = serde_json::from_str(line).ok()?;
    let text = |pointer| message.pointer(pointer).and_then(Value::as_str);
    Some(match (text("/event"), text("/data/status")) {
        (Some("SUSPEND"), _) => News::Suspended,
        (Some("MIGRATION"), Some("completed")) => News::Migrated,
        (Some("MIGRATION"), Some("failed")) => News::Failed("the migration has failed".to_owned()),
        _ => match text("/error/desc") {
            Some(error) => News::Failed(error.to_owned()),
            None => News::Text(text("/return")?.to_owned()),
        },
    })
}

/// Ends when QEMU does.
pub fn listen(socket: UnixStream) -> impl Iterator<Item = News> {
    let lines = BufReader::new(socket).lines().map_while(Result::ok);
    lines.filter_map(|line| news(&line))
}

fn request(command: &str, arguments: Value) -> String {
    json!({ "execute": command, "arguments": arguments }).to_string()
}

/// Commands are not waited for. One that fails becomes [`News::Failed`].
pub struct Monitor(UnixStream);

impl Monitor {
    pub fn new(socket: UnixStream) -> Self {
        let monitor = Self(socket);
        monitor.execute("qmp_capabilities", json!({}));
        let events = json!({ "capability": "events", "state": true });
        monitor.execute(
            "migrate-set-capabilities",
            json!({ "capabilities": [events] }),
        );
        monitor
    }

    /// If QEMU has gone, its exit tells.
    fn execute(&self, command: &str, arguments: Value) {
        _ = (&self.0).write_all(request(command, arguments).as_bytes());
    }

    pub fn plain(&self, command: &str) {
        self.execute(command, json!({}));
    }

    pub fn human(&self, line: &str) {
        self.execute("human-monitor-command", json!({ "command-line": line }));
    }

    /// Gives QEMU one end of a socket, by the name in [`CHANNEL`], and returns the other.
    fn open_channel(&self) -> io::Result<UnixStream> {
        let (ours, theirs) = UnixStream::pair()?;
        let line = request("getfd", json!({ "fdname": "state" }));
        let descriptors = [theirs.as_raw_fd()];
        let rights = [ControlMessage::ScmRights(&descriptors)];
        _ = sendmsg::<()>(
            self.0.as_raw_fd(),
            &[IoSlice::new(line.as_bytes())],
            &rights,
            MsgFlags::empty(),
            None,
        );
        Ok(ours)
    }

    /// Stops the guest. Returns a socket from which to read its state.
    pub fn save(&self) -> io::Result<UnixStream> {
        self.plain("stop");
        self.execute(
            "migrate-set-parameters",
            json!({ "max-bandwidth": 1u64 << 40 }),
        );
        let socket = self.open_channel()?;
        self.execute("migrate", json!({ "uri": CHANNEL }));
        Ok(socket)
    }

    /// Returns a socket to which to write a state. The guest stays stopped.
    pub fn load(&self) -> io::Result<UnixStream> {
        let socket = self.open_channel()?;
        self.execute("migrate-incoming", json!({ "uri": CHANNEL }));
        Ok(socket)
    }
}
