// SPDX-License-Identifier: GPL-2.0

//! What sysfs, the kernel and CPUID say about this machine.

pub mod affinity;
pub mod cgroups;
pub mod cores;
pub mod cpus;
pub mod devices;
pub mod dimms;
pub mod distribution;
#[cfg(test)]
pub mod fake;
pub mod kept;
pub mod kinds;
pub mod memory;
pub mod pci;
pub mod pmu;
pub mod support;
pub mod system;

pub mod wiring;

use anyhow::{anyhow, Context, Result};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::str::FromStr;

/// Where sysfs is.
#[derive(Clone)]
pub struct Sysfs(PathBuf);

impl Sysfs {
    /// perf knows the same variable.
    pub fn from_environment() -> Self {
        let root = std::env::var_os("SYSFS_PATH").filter(|root| !root.is_empty());
        Self(root.unwrap_or_else(|| "/sys".into()).into())
    }

    pub fn path(&self, below: &str) -> PathBuf {
        self.0.join(below)
    }

    pub fn has_module(&self, name: &str) -> bool {
        self.path("module").join(name).exists()
    }
}

/// Reads a file's one line. `expected` says what `parse` takes.
pub fn read<T>(path: &Path, expected: &str, parse: impl FnOnce(&str) -> Option<T>) -> Result<T> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let text = String::from_utf8_lossy(&bytes);
    // On a hybrid the built-in driver pads the files of some events with NULs.
    let text = text.trim_end_matches('\0').trim();
    let shown = || text.chars().take(60).collect::<String>();
    parse(text).ok_or_else(|| {
        anyhow!(
            "{} holds {:?}, which is not {expected}",
            path.display(),
            shown()
        )
    })
}

/// The names in a directory, sorted; none if it is not there.
pub fn names(directory: &Path) -> Result<Vec<String>> {
    let entries = match std::fs::read_dir(directory) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        other => other.with_context(|| format!("cannot list {}", directory.display()))?,
    };
    let mut names: Vec<_> = entries
        .filter_map(|entry| entry.ok()?.file_name().into_string().ok())
        .collect();
    names.sort();
    Ok(names)
}

/// Digits and nothing else.
pub fn decimal<T: FromStr>(text: &str) -> Option<T> {
    text.bytes()
        .all(|byte| byte.is_ascii_digit())
        .then(|| text.parse().ok())?
}

/// The entries of a directory that are `prefix` and a number, by that number.
pub fn numbered<T: FromStr + Ord>(directory: &Path, prefix: &str) -> Result<Vec<(T, PathBuf)>> {
    let entry = |name: String| Some((decimal(name.strip_prefix(prefix)?)?, directory.join(name)));
    let mut entries: Vec<_> = names(directory)?.into_iter().filter_map(entry).collect();
    entries.sort();
    Ok(entries)
}

/// The numbers in a list such as `0-3,8`, in its order.
pub fn list(text: &str) -> Option<Vec<u16>> {
    let mut numbers = Vec::new();
    for range in text.split(',').filter(|_| !text.is_empty()) {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (first, last): (u16, u16) = (decimal(first)?, decimal(last)?);
        if first > last || numbers.last() >= Some(&first) {
            return None;
        }
        numbers.extend(first..=last);
    }
    Some(numbers)
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn lists_are_as_the_kernel_prints_them() {
        assert_eq!(list("0-2,28"), Some(vec![0, 1, 2, 28]));
        assert_eq!(list(""), Some(vec![]));
        for bad in ["1,", "-1", "3-1", "1,1", "+1", "0-99999999999", "a"] {
            assert_eq!(list(bad), None, "{bad}");
        }
    }

    proptest! {
        #[test]
        fn any_list_that_is_accepted_ascends(text in "[0-9,-]{0,12}") {
            let numbers = list(&text).unwrap_or_default();
            prop_assert!(numbers.windows(2).all(|pair| pair[0] < pair[1]));
        }
    }
}
