// SPDX-License-Identifier: GPL-2.0

//! The checkout: its machines, and the scripts that build what a guest needs.

use crate::failure::{with_cure, Stop};
use anyhow::{ensure, Context, Result};
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// The top of it.
pub struct Checkout(pub PathBuf);

impl Checkout {
    pub fn script(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.join("scripts").join(name)
    }

    /// Its arguments are those of `scripts/buildroot`.
    pub fn build_root(&self) -> Command {
        let mut command = Command::new(self.script("buildroot"));
        command.stdin(Stdio::null());
        command
    }

    /// The file of a machine that the user has named.
    pub fn machine(&self, name: &OsStr) -> Result<PathBuf> {
        let directory = self.0.join("tools/model/machines");
        let mut shipped = directory.join(name).into_os_string();
        shipped.push(".toml");
        let (shipped, own) = (PathBuf::from(shipped), Path::new(name));
        if !name.as_bytes().contains(&b'/') && shipped.is_file() {
            return Ok(shipped);
        } else if own.exists() && !own.is_dir() {
            return Ok(own.to_owned());
        }
        let stem = |entry: fs::DirEntry| Some(entry.path().file_stem()?.to_str()?.to_owned());
        let mut names = Vec::from_iter(fs::read_dir(directory)?.flatten().filter_map(stem));
        names.sort();
        Err(with_cure(
            format_args!(
                "'{}' is neither a machine nor a readable file",
                own.display()
            ),
            format_args!("The machines are: {}", names.join(" ")),
        ))
    }

    /// Brings the model and a guest's files up to date. Returns what `scripts/guest-files` prints.
    pub fn guest_files(&self, arguments: &[&OsStr]) -> Result<GuestFiles> {
        let mut command = self.build_root();
        let output = command.args(arguments).stderr(Stdio::inherit()).output()?;
        ensure!(output.status.success(), Stop::Explained);
        let mut lines = output
            .stdout
            .split(|&byte| byte == 0)
            .map(OsStr::from_bytes);
        let mut next = || {
            lines
                .next()
                .context("scripts/guest-files has printed too little")
        };
        let cache = PathBuf::from(next()?);
        let mut text = || Ok::<_, anyhow::Error>(next()?.to_string_lossy().into_owned());
        Ok(GuestFiles {
            cache,
            plugin: text()?,
            kernel: text()?,
            initramfs: text()?,
            disk: Some(text()?).filter(|path| !path.is_empty()),
            modules: text()?,
            identity: text()?,
        })
    }
}

/// But for the cache, these are paths in the build root.
pub struct GuestFiles {
    pub cache: PathBuf,
    pub plugin: String,
    pub kernel: String,
    pub initramfs: String,
    /// A guest that runs the user's own system has none.
    pub disk: Option<String>,
    pub modules: String,
    /// Changes with QEMU, and with any of these files but the modules.
    pub identity: String,
}
