// SPDX-License-Identifier: GPL-2.0

//! Replaces a file, so that a reader sees the old text or the new, and never a part.

use anyhow::{ensure, Context, Result};
use std::fs::Permissions;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use tempfile::NamedTempFile;

/// A file that can take the place of `file`, and that node_exporter does not read meanwhile.
fn beside(file: &Path) -> Result<NamedTempFile> {
    let directory = file.parent().unwrap_or(file);
    let mut builder = tempfile::Builder::new();
    builder
        .prefix(".rpmu")
        .permissions(Permissions::from_mode(0o644));
    builder
        .tempfile_in(directory)
        .with_context(|| format!("cannot write beside {file:?}"))
}

/// Fails now if [`write`] would.
pub fn check(file: &Path) -> Result<()> {
    let is_other = file.symlink_metadata().is_ok_and(|found| !found.is_file());
    ensure!(
        !is_other && file.file_name().is_some(),
        "{file:?} would be replaced, and is not a plain file"
    );
    beside(file).map(drop)
}

pub fn write(file: &Path, text: &str) -> Result<()> {
    let mut new = beside(file)?;
    let result = new
        .write_all(text.as_bytes())
        .and_then(|()| Ok(new.persist(file)?));
    result
        .map(drop)
        .with_context(|| format!("cannot write {file:?}"))
}
