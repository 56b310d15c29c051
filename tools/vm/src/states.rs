// SPDX-License-Identifier: GPL-2.0

//! The cache of saved guests.
//!
//! A state's name is a hash of all that it depends on, so none is ever stale. Its file has QEMU's
//! migration stream in LZ4, then a [`Rest`], and then where that begins.

use anyhow::{Context, Result};
use lz4_flex::frame::{BlockSize, FrameDecoder, FrameEncoder, FrameInfo};
use serde::{Deserialize, Serialize};
use std::ffi::OsString;
use std::fs::{self, File};
use std::hash::Hash;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use tempfile::NamedTempFile;
use xxhash_rust::xxh3::Xxh3;

/// The bytes of states that are kept, which is room for those of `make test-all`.
const CAPACITY: u64 = 8 << 30;

/// What QEMU's stream lacks.
#[derive(Default, Serialize, Deserialize)]
pub struct Rest {
    /// The model's.
    pub journal: Vec<u8>,
    /// What the boot has printed on the console.
    pub console: Vec<u8>,
    /// What QEMU and the model have printed meanwhile.
    pub messages: Vec<u8>,
}

/// The guest has measured the host's TSC, which it reads as its own.
fn host_clock() -> Result<Vec<String>> {
    let first_cpu = io::BufRead::lines(io::BufReader::new(File::open("/proc/cpuinfo")?));
    let lines = first_cpu
        .map_while(Result::ok)
        .take_while(|line| !line.is_empty());
    Ok(lines
        .filter(|line| line.starts_with("model name") || line.starts_with("bogomips"))
        .collect())
}

/// Deletes the states that have gone unused for longest, until the others fit.
fn evict(directory: &Path, capacity: u64) -> io::Result<()> {
    let describe = |entry: fs::DirEntry| {
        let metadata = entry.metadata().ok()?;
        Some((metadata.modified().ok()?, metadata.len(), entry.path()))
    };
    let mut states = Vec::from_iter(fs::read_dir(directory)?.flatten().filter_map(describe));
    states.sort();
    let mut total = 0;
    for (_, length, path) in states.into_iter().rev() {
        total += length;
        if total > capacity {
            // Another run may have been quicker, or may still be reading it.
            _ = fs::remove_file(path);
        }
    }
    Ok(())
}

/// The place of one state.
pub struct Slot {
    directory: PathBuf,
    path: PathBuf,
}

impl Slot {
    /// For a guest with these files, this machine file and these arguments of QEMU.
    pub fn new(
        cache: &Path,
        identity: &str,
        machine: &[u8],
        arguments: &[OsString],
    ) -> Result<Self> {
        let mut hasher = Xxh3::new();
        (identity, machine, arguments, host_clock()?).hash(&mut hasher);
        let directory = cache.join("states");
        let path = directory.join(format!("{:032x}", hasher.digest128()));
        Ok(Self { directory, path })
    }

    pub fn open(&self) -> Option<State> {
        let file = File::open(&self.path).ok()?;
        _ = file.set_modified(SystemTime::now());
        State::of(file).ok()
    }

    /// Takes a stream until it ends. The result is not in the cache yet.
    pub fn receive(&self, mut stream: impl Read) -> Result<Draft> {
        let mut write = || -> io::Result<_> {
            fs::create_dir_all(&self.directory)?;
            let info = FrameInfo::new()
                .block_size(BlockSize::Max256KB)
                .content_checksum(true);
            let mut encoder =
                FrameEncoder::with_frame_info(info, NamedTempFile::new_in(&self.directory)?);
            io::copy(&mut stream, &mut encoder)?;
            Ok(encoder.finish()?)
        };
        write().map(Draft).with_context(|| self.refusal())
    }

    /// Completes a state, and if it is worth keeping puts it in the cache.
    pub fn complete(&self, Draft(mut file): Draft, rest: &Rest, keep: bool) -> Result<State> {
        let write = || -> io::Result<_> {
            let start = file.stream_position()?;
            rpmu_agent::send(&mut file, rest)?;
            file.write_all(&start.to_le_bytes())?;
            let file = if keep {
                file.persist(&self.path)?
            } else {
                file.into_file()
            };
            evict(&self.directory, CAPACITY)?;
            State::of(file)
        };
        write().with_context(|| self.refusal())
    }

    fn refusal(&self) -> String {
        format!("cannot save the guest in {}", self.directory.display())
    }
}

pub struct Draft(NamedTempFile);

pub struct State {
    stream: io::Take<File>,
    pub rest: Rest,
}

impl State {
    fn of(mut file: File) -> io::Result<Self> {
        let mut start = [0; 8];
        file.seek(SeekFrom::End(-8))?;
        file.read_exact(&mut start)?;
        let start = file.seek(SeekFrom::Start(u64::from_le_bytes(start)))?;
        let rest = rpmu_agent::receive(&file)?;
        file.rewind()?;
        Ok(Self {
            stream: file.take(start),
            rest,
        })
    }

    /// Writes QEMU's stream, and fails at its end if it is damaged.
    pub fn send(self, mut to: impl Write) -> io::Result<()> {
        let mut decoder = FrameDecoder::new(self.stream);
        loop {
            let block = io::BufRead::fill_buf(&mut decoder)?;
            if block.is_empty() {
                return Ok(());
            }
            to.write_all(block)?;
            let length = block.len();
            io::BufRead::consume(&mut decoder, length);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::time::Duration;

    #[test]
    fn the_states_that_have_gone_unused_for_longest_make_room() {
        let directory = tempfile::tempdir().unwrap();
        for (name, seconds) in [("b", 1), ("c", 2), ("a", 3)] {
            let file = File::create(directory.path().join(name)).unwrap();
            file.set_len(10).unwrap();
            file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(seconds))
                .unwrap();
        }
        evict(directory.path(), 20).unwrap();
        let kept = ["a", "b", "c"].map(|name| directory.path().join(name).exists());
        assert_eq!(kept, [true, false, true]);
    }

    #[test]
    fn a_state_is_found_only_if_it_was_kept_and_all_else_is_the_same() {
        let cache = tempfile::tempdir().unwrap();
        let slot = |files, machine: &str, argument: &str| {
            Slot::new(cache.path(), files, machine.as_bytes(), &[argument.into()]).unwrap()
        };
        let save = |keep| {
            let slot = slot("f", "m", "a");
            let draft = slot.receive(&b"stream"[..]).unwrap();
            slot.complete(draft, &Rest::default(), keep).unwrap();
            slot.open()
        };
        assert!(save(false).is_none());
        let mut stream = Vec::new();
        save(true).unwrap().send(&mut stream).unwrap();
        assert_eq!(stream, b"stream");
        for other in [
            slot("g", "m", "a"),
            slot("f", "n", "a"),
            slot("f", "m", "b"),
            slot("fm", "", "a"),
        ] {
            assert!(other.open().is_none());
        }
    }
}
