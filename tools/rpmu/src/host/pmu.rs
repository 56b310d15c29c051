// SPDX-License-Identifier: GPL-2.0

//! A PMU's directory.

use super::{decimal, list, names, numbered, pci::hex, read, Sysfs};
use anyhow::{ensure, Result};
use std::path::{Path, PathBuf};

/// Keeps a malformed name from asking for a matrix without end.
pub type Socket = u8;

#[derive(Clone)]
pub struct Pmu {
    pub name: String,
    pub number: u8,
    directory: PathBuf,
}

/// Whether the uncore PMU with this directory in sysfs is rpmu's, and not `intel_uncore`'s.
pub fn is_ours(directory: &Path) -> bool {
    directory.join("provider").exists()
}

impl Pmu {
    /// The PMUs that are `prefix` and a number, by that number.
    pub fn all(sysfs: &Sysfs, prefix: &str) -> Result<Vec<Self>> {
        let found = numbered(&sysfs.path("bus/event_source/devices"), prefix)?;
        let pmu = |(number, directory)| Self {
            name: format!("{prefix}{number}"),
            number,
            directory,
        };
        Ok(found.into_iter().map(pmu).collect())
    }

    /// The PMU with this name, if there is one. Its number is 0.
    pub fn named(sysfs: &Sysfs, name: &str) -> Option<Self> {
        let directory = sysfs.path("bus/event_source/devices").join(name);
        directory.exists().then(|| Self {
            name: name.to_owned(),
            number: 0,
            directory,
        })
    }

    /// The PMUs of a type of box. The only one of its type has no number.
    pub fn of_type(sysfs: &Sysfs, name: &str) -> Result<Vec<Self>> {
        let mut all = Self::all(sysfs, &format!("{name}_"))?;
        all.extend(Self::named(sysfs, name));
        Ok(all)
    }

    /// The event select and unit mask of each of its named events that begin with `prefix`.
    pub fn events(&self, prefix: &str) -> Result<Vec<(u64, u64)>> {
        let directory = self.directory.join("events");
        let parse = |text: &str| {
            let (event, umask) = text.strip_prefix("event=0x")?.split_once(",umask=0x")?;
            Some((hex::<u8>(event)?.into(), hex::<u8>(umask)?.into()))
        };
        let is_wanted = |name: &&String| name.starts_with(prefix) && !name.contains('.');
        let read = |name| read(&directory.join(name), "like event=0x04,umask=0x03", parse);
        names(&directory)?
            .iter()
            .filter(is_wanted)
            .map(read)
            .collect()
    }

    /// The sockets on which rpmu finds its link untrained.
    pub fn untrained(&self) -> Result<Vec<u16>> {
        let file = self.directory.join("untrained");
        match file.exists() {
            true => read(&file, "a list of dies", list),
            false => Ok(Vec::new()),
        }
    }

    /// What `perf_event_open` calls it.
    pub fn pmu_type(&self) -> Result<u32> {
        read(&self.directory.join("type"), "a number", decimal)
    }

    /// One CPU of each socket on which it counts.
    pub fn cpus(&self) -> Result<Vec<u16>> {
        read(&self.directory.join("cpumask"), "a list of CPUs", list)
    }

    /// Whether rpmu has it, and not `intel_uncore`.
    pub fn is_ours(&self) -> bool {
        is_ours(&self.directory)
    }

    pub fn die_files(&self) -> Result<Vec<(Socket, PathBuf)>> {
        numbered(&self.directory, "die")
    }

    /// The bits of `config` that a field takes, lowest first.
    pub fn field(&self, name: &str) -> Result<Vec<u16>> {
        let bits = |text: &str| {
            list(text.strip_prefix("config:")?).filter(|bits| bits.iter().all(|&bit| bit < 64))
        };
        read(
            &self.directory.join("format").join(name),
            "some bits of config",
            bits,
        )
    }

    pub fn encode(&self, terms: &[(&str, u64)]) -> Result<u64> {
        let mut config = 0;
        for &(name, value) in terms {
            let bits = self.field(name)?;
            let needed = (u64::BITS - value.leading_zeros()) as usize;
            ensure!(
                needed <= bits.len(),
                "the {name} field of {} is too narrow for {value:#x}",
                self.name
            );
            for (from, to) in bits.into_iter().enumerate() {
                config |= ((value >> from) & 1) << to;
            }
        }
        Ok(config)
    }
}
