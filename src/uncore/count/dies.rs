// SPDX-License-Identifier: GPL-2.0

//! What all of the uncore's PMUs share.

use crate::notice::Notice;
use crate::sys::{
    local::Local,
    topology::{self, Die},
};
use kernel::{cpu::CpuId, prelude::*, sync::Arc};

const NO_CPU: u64 = u64::MAX;

#[pin_data]
pub(in crate::uncore) struct Dies {
    /// The CPU that has each die's events. Only hotplug callbacks change it.
    readers: KVec<Local<u64>>,
    /// A count has a hole in it.
    #[pin]
    pub(in crate::uncore) gap: Notice,
}

fn print_gap() {
    pr_warn!(
        "an uncore counter was reset or has stopped answering, so counts are too low; \
         intel_uncore and tools such as PCM reset them when they start\n"
    );
}

impl Dies {
    pub(in crate::uncore) fn new() -> Result<Arc<Self>> {
        let mut readers = KVec::new();
        for _ in 0..topology::die_count() {
            readers.push(Local::new(NO_CPU), GFP_KERNEL)?;
        }
        let dies = pin_init!(Self { readers, gap <- Notice::recurring(print_gap) });
        Arc::pin_init(dies, GFP_KERNEL)
    }

    pub(in crate::uncore) fn all(&self) -> impl Iterator<Item = Die> {
        (0..self.readers.len() as u32).map(Die)
    }

    pub(in crate::uncore) fn reader(&self, die: Die) -> Option<CpuId> {
        let cpu = self.readers.get(die.0 as usize)?.get();
        CpuId::from_u32(cpu.try_into().ok()?)
    }

    pub(in crate::uncore) fn set_reader(&self, die: Die, cpu: Option<CpuId>) {
        if let Some(reader) = self.readers.get(die.0 as usize) {
            reader.set(cpu.map_or(NO_CPU, |cpu| cpu.as_u32().into()));
        }
    }
}
