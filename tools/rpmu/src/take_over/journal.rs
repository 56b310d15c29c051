// SPDX-License-Identifier: GPL-2.0

//! What a take-over must put back, kept in `/run` until the next boot.

use anyhow::{Context, Result};
use nix::fcntl::{Flock, FlockArg};
use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

/// A file whose presence says what its name does.
#[derive(Clone, Copy)]
pub enum Mark {
    /// It outlasts the command only if that is killed outright.
    WatchdogPaused,
    IntelUncoreRemoved,
}

/// The directory. One command has it at a time.
pub struct Journal {
    directory: PathBuf,
    _lock: Flock<File>,
}

impl Journal {
    pub fn open(root: &Path) -> Result<Self> {
        let directory = root.join("run/rpmu");
        let lock = fs::create_dir_all(&directory)
            .and_then(|()| File::open(&directory))
            .and_then(|file| {
                Flock::lock(file, FlockArg::LockExclusive).map_err(|(_, errno)| errno.into())
            });
        Ok(Self {
            _lock: lock.with_context(|| format!("cannot lock {}", directory.display()))?,
            directory,
        })
    }

    pub fn path(&self, mark: Mark) -> PathBuf {
        self.directory.join(match mark {
            Mark::WatchdogPaused => "watchdog-paused",
            Mark::IntelUncoreRemoved => "intel_uncore-removed",
        })
    }

    pub fn has(&self, mark: Mark) -> bool {
        self.path(mark).exists()
    }

    pub fn set(&self, mark: Mark, is_so: bool) -> Result<()> {
        let path = self.path(mark);
        match is_so {
            true => fs::write(&path, ""),
            false => remove(&path),
        }
        .with_context(|| format!("cannot change {}", path.display()))
    }

    /// The file that the module was loaded from, unless that was the installed one.
    pub fn module(&self) -> Option<PathBuf> {
        fs::read_link(self.directory.join("rpmu.ko")).ok()
    }

    pub fn set_module(&self, file: Option<&Path>) -> Result<()> {
        let link = self.directory.join("rpmu.ko");
        remove(&link)
            .and_then(|()| file.map_or(Ok(()), |file| symlink(file, &link)))
            .with_context(|| format!("cannot change {}", link.display()))
    }
}

fn remove(path: &Path) -> std::io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        other => other,
    }
}
