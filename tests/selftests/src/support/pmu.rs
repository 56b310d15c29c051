// SPDX-License-Identifier: GPL-2.0

//! PMUs in sysfs.

use super::{driver, event::Options, os};
use crate::harness::{note, require};
use std::path::{Path, PathBuf};

pub const DEVICES: &str = "/sys/bus/event_source/devices";

pub struct Pmu {
    pub name: &'static str,
    pub is_ours: bool,
}

pub fn exists(name: &str) -> bool {
    Path::new(DEVICES).join(name).exists()
}

/// Whether the kernel was told to leave its own driver out.
pub fn is_drop_in() -> bool {
    os::read("/proc/cmdline").contains("initcall_blacklist=init_hw_perf_events")
}

/// Runs a test on rpmu, and on the kernel's own driver if that is there.
pub fn both<T: PartialEq + std::fmt::Debug>(test: impl Fn(&Pmu) -> T) {
    let ours = Pmu::ours();
    // First, so that a test which is wrong about perf fails here.
    let expected = (!is_drop_in()).then(|| test(&Pmu::built_in()));
    note("rpmu:");
    let found = test(&ours);
    if let Some(expected) = expected {
        assert_eq!(found, expected, "rpmu against the built-in driver");
    }
}

impl Pmu {
    pub fn find_ours() -> Option<Self> {
        let name = if is_drop_in() { "cpu" } else { "rpmu" };
        (driver::is_loaded() && exists(name)).then_some(Self {
            name,
            is_ours: true,
        })
    }

    pub fn ours() -> Self {
        let pmu = Self::find_ours();
        require(pmu.is_some(), "rpmu loaded, on a CPU that it supports");
        pmu.unwrap()
    }

    pub fn built_in() -> Self {
        require(!is_drop_in() && exists("cpu"), "the built-in driver");
        Self {
            name: "cpu",
            is_ours: false,
        }
    }

    pub fn path(&self, file: &str) -> PathBuf {
        [DEVICES, self.name, file].iter().collect()
    }

    pub fn raw(&self, config: u64) -> Options {
        Options::new(os::read_number(self.path("type")) as u32, config)
    }

    /// The bits of a field of `config`, lowest first.
    pub fn field_bits(&self, name: &str) -> Vec<usize> {
        let format = os::read(self.path(&format!("format/{name}")));
        os::expand(format.strip_prefix("config:").unwrap())
    }

    pub fn has_event(&self, name: &str) -> bool {
        self.path(&format!("events/{name}")).exists()
    }

    /// A named event, encoded as the perf tool would.
    pub fn event(&self, name: &str) -> Options {
        let text = os::read(self.path(&format!("events/{name}")));
        let terms = text.split(',').map(|term| term.split_once("=0x").unwrap());
        self.encode(terms.map(|(field, value)| (field, u64::from_str_radix(value, 16).unwrap())))
    }

    pub fn encode<'a>(&self, terms: impl IntoIterator<Item = (&'a str, u64)>) -> Options {
        let mut config = 0;
        for (field, value) in terms {
            for (from, to) in self.field_bits(field).into_iter().enumerate() {
                config |= ((value >> from) & 1) << to;
            }
        }
        self.raw(config)
    }

    pub fn instructions(&self) -> Options {
        self.event("instructions")
    }

    /// An event that no fixed counter can take.
    pub fn branches(&self) -> Options {
        self.event("branch-instructions")
    }
}
