// SPDX-License-Identifier: GPL-2.0

//! Where a command's processes have had their code.

use anyhow::{Context, Result};
use nix::unistd::Pid;
use perf_event_open_sys::bindings as perf;
use rpmu_abi::event::{self, Event, Target};
use rpmu_abi::ring::{Record, Ring};
use std::collections::BTreeSet;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

/// Room for ten thousand records.
const RING_ORDER: u8 = 8;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Mapping {
    pub path: PathBuf,
    pub start: u64,
    pub length: u64,
    /// In the file.
    pub offset: u64,
}

impl Mapping {
    fn of(record: Record) -> Option<Self> {
        let Record::Other(perf::PERF_RECORD_MMAP, words) = record else {
            return None;
        };
        let (&[_, start, length, offset], name) = words.split_first_chunk()?;
        let name = name.iter().flat_map(|word| word.to_ne_bytes());
        Some(Self {
            path: OsString::from_vec(name.take_while(|&byte| byte != 0).collect()).into(),
            start,
            length,
            offset,
        })
    }
}

#[derive(Default)]
pub struct Mappings {
    rings: Vec<Ring>,
    /// Of all commands so far: the model knows code by the address at which it first ran.
    pub all: BTreeSet<Mapping>,
}

impl Mappings {
    /// Follows `process` from its `exec` on, and all that it starts.
    pub fn watch(&mut self, process: Pid, cpus: &[u16]) -> Result<()> {
        let mut attr = event::user_attr(perf::PERF_TYPE_SOFTWARE, perf::PERF_COUNT_SW_DUMMY.into());
        attr.set_mmap(1);
        let ring = |&cpu| {
            let target = Target::TaskOn(process.as_raw() as u32, cpu);
            Ring::new(
                &Event::open(super::from_exec(attr), target, None)?,
                RING_ORDER,
            )
        };
        let rings: std::io::Result<_> = cpus.iter().map(ring).collect();
        self.rings = rings.context("cannot follow the command's mappings")?;
        Ok(())
    }

    /// Empties the rings.
    pub fn collect(&mut self) -> Result<()> {
        for ring in &mut self.rings {
            self.all
                .extend(ring.take_all()?.into_iter().filter_map(Mapping::of));
        }
        Ok(())
    }
}
