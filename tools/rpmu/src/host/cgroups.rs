// SPDX-License-Identifier: GPL-2.0

//! The paths of the cgroups, by the IDs that perf gives them.

use super::Sysfs;
use std::collections::HashMap;
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::PathBuf;

/// All that there are now. An ID is the number of its directory's inode.
pub fn paths(sysfs: &Sysfs) -> HashMap<u64, String> {
    // perf follows its own controller if that is mounted, and otherwise version 2.
    let roots = ["perf_event", "unified", ""].map(|name| sysfs.path("fs/cgroup").join(name));
    let is_mounted = |root: &PathBuf| {
        let is_a_child = root.with_file_name("cgroup.procs").exists();
        root.join("cgroup.procs").exists() && !is_a_child
    };
    let Some(root) = roots.into_iter().find(is_mounted) else {
        return HashMap::new();
    };
    let mut paths = HashMap::from_iter(root.metadata().map(|own| (own.ino(), "/".to_owned())));
    let mut waiting = vec![(root, String::new())];
    while let Some((directory, path)) = waiting.pop() {
        // It may have been removed since.
        for entry in directory.read_dir().into_iter().flatten().flatten() {
            if entry.file_type().is_ok_and(|own| own.is_dir()) {
                let path = format!("{path}/{}", entry.file_name().to_string_lossy());
                paths.insert(entry.ino(), path.clone());
                waiting.push((entry.path(), path));
            }
        }
    }
    paths
}
