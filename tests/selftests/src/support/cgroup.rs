// SPDX-License-Identifier: GPL-2.0

//! A cgroup for one test.

use super::os;
use crate::harness::require;
use std::fs::{self, File};

const PATH: &str = "/sys/fs/cgroup/rpmu-selftest";

/// It must be empty when it is dropped.
pub struct Cgroup(pub File);

impl Cgroup {
    pub fn new() -> Self {
        require(
            fs::exists("/sys/fs/cgroup/cgroup.procs").unwrap(),
            "cgroup v2",
        );
        fs::create_dir(PATH).unwrap();
        Self(File::open(PATH).unwrap())
    }

    pub fn path(&self, file: &str) -> String {
        format!("{PATH}/{file}")
    }

    /// Moves this process into it.
    pub fn join(&self) {
        os::write(self.path("cgroup.procs"), "0");
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        fs::remove_dir(PATH).unwrap();
    }
}
