// SPDX-License-Identifier: GPL-2.0

//! What all of the uncore's PMUs share.

use crate::sys::{
    irq_work::IrqWork,
    local::Local,
    topology::{self, Die},
    x86,
};
use kernel::{cpu::CpuId, prelude::*, sync::Arc, time::NSEC_PER_SEC};

const NO_CPU: u64 = u64::MAX;

/// The least time from one report to the next.
const QUIET_NS: u64 = 10 * NSEC_PER_SEC as u64;

#[pin_data]
pub(super) struct Dies {
    /// The CPU that has each die's events. Only hotplug callbacks change it.
    readers: KVec<Local<u64>>,
    reported: Local<u64>,
    /// perf holds locks under which nothing may print.
    #[pin]
    report: IrqWork,
}

fn print_gap() {
    pr_warn!(
        "an uncore counter was reset or has stopped answering, so counts are too low; \
         intel_uncore and tools such as PCM reset them when they start\n"
    );
}

impl Dies {
    pub(super) fn new() -> Result<Arc<Self>> {
        let mut readers = KVec::new();
        for _ in 0..topology::die_count() {
            readers.push(Local::new(NO_CPU), GFP_KERNEL)?;
        }
        let dies = pin_init!(Self { readers, reported: Local::new(u64::MAX), report <- IrqWork::new(print_gap) });
        Arc::pin_init(dies, GFP_KERNEL)
    }

    pub(super) fn all(&self) -> impl Iterator<Item = Die> {
        (0..self.readers.len() as u32).map(Die)
    }

    pub(super) fn reader(&self, die: Die) -> Option<CpuId> {
        let cpu = self.readers.get(die.0 as usize)?.get();
        CpuId::from_u32(cpu.try_into().ok()?)
    }

    pub(super) fn set_reader(&self, die: Die, cpu: Option<CpuId>) {
        if let Some(reader) = self.readers.get(die.0 as usize) {
            reader.set(cpu.map_or(NO_CPU, |cpu| cpu.as_u32().into()));
        }
    }

    /// Logs that a count has a hole in it. May be called in any context.
    pub(super) fn report_gap(&self) {
        let now = x86::clock();
        if now.abs_diff(self.reported.get()) >= QUIET_NS {
            self.reported.set(now);
            self.report.queue();
        }
    }
}
