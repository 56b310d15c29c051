// SPDX-License-Identifier: GPL-2.0

//! The user's directories.

use crate::failure::with_cure;
use anyhow::{ensure, Result};
use std::path::{Path, PathBuf};

/// The guest has directories of its own at and below these.
const TAKEN: [&str; 15] = [
    "/bin",
    "/cache",
    "/dev",
    "/etc",
    "/lib",
    "/lib64",
    "/proc",
    "/run/bin",
    "/run/shares",
    "/run/vm",
    "/sbin",
    "/share",
    "/src",
    "/sys",
    "/usr",
];

pub struct Share {
    pub on_host: PathBuf,
    pub in_guest: PathBuf,
}

fn is_taken(path: &Path) -> bool {
    ["/", "/run"].iter().any(|whole| path == Path::new(whole))
        || TAKEN.iter().any(|taken| path.starts_with(taken))
}

/// The current directory, and then `others`.
pub fn resolve(others: &[PathBuf]) -> Result<Vec<Share>> {
    let mut shares = Vec::new();
    for directory in [PathBuf::from(".")].iter().chain(others) {
        let shown = directory.display();
        ensure!(
            directory.is_dir(),
            "cannot share '{shown}': it is not a directory"
        );
        let on_host = directory.canonicalize()?;
        let in_guest = match (is_taken(&on_host), shares.is_empty()) {
            (false, _) => on_host.clone(),
            (true, true) => "/share".into(),
            (true, false) => {
                return Err(with_cure(
                    format_args!(
                        "cannot share {}: the guest needs that path itself",
                        on_host.display()
                    ),
                    "Copy the files to another directory.",
                ))
            }
        };
        shares.push(Share { on_host, in_guest });
    }
    Ok(shares)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_guests_own_directories_are_taken() {
        for path in ["/", "/run", "/usr", "/usr/lib", "/run/vm/x", "/lib64"] {
            assert!(is_taken(Path::new(path)), "{path}");
        }
        for path in ["/tmp", "/run/user/1", "/usr2", "/home/usr", "/library"] {
            assert!(!is_taken(Path::new(path)), "{path}");
        }
    }
}
