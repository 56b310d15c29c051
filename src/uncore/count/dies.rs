// SPDX-License-Identifier: GPL-2.0

//! What all of the uncore's PMUs share.

use super::refusal::Refusal;
use crate::notice::Notice;
use crate::sys::{
    local::{Local, LocalByte},
    topology::{self, Die},
};
use kernel::{cpu::CpuId, prelude::*, sync::Arc};

const NO_CPU: u64 = u64::MAX;

struct State {
    /// The CPU that has the die's events. Only hotplug callbacks change it.
    reader: Local<u64>,
    /// How often the whole die has been found frozen by another tool.
    freezes: Local<u64>,
}

#[pin_data]
pub(in crate::uncore) struct Dies {
    states: KVec<State>,
    /// The latest of any box.
    pub(in crate::uncore) refusal: LocalByte<Option<Refusal>>,
    /// A count has a hole in it.
    #[pin]
    pub(in crate::uncore) gap: Notice,
}

fn print_gap() {
    pr_warn!(
        "an uncore counter was reset or has stopped answering, or was frozen or reprogrammed, so \
         counts are wrong; tools such as PCM and LIKWID do that\n"
    );
}

impl Dies {
    pub(in crate::uncore) fn new() -> Result<Arc<Self>> {
        let mut states = KVec::new();
        for _ in 0..topology::die_count() {
            states.push(
                State {
                    reader: Local::new(NO_CPU),
                    freezes: Local::new(0),
                },
                GFP_KERNEL,
            )?;
        }
        let dies = pin_init!(Self { states, refusal: LocalByte::default(), gap <- Notice::recurring(print_gap) });
        Arc::pin_init(dies, GFP_KERNEL)
    }

    pub(in crate::uncore) fn all(&self) -> impl Iterator<Item = Die> {
        (0..self.states.len() as u32).map(Die)
    }

    pub(in crate::uncore) fn reader(&self, die: Die) -> Option<CpuId> {
        let cpu = self.states.get(die.0 as usize)?.reader.get();
        CpuId::from_u32(cpu.try_into().ok()?)
    }

    pub(in crate::uncore) fn set_reader(&self, die: Die, cpu: Option<CpuId>) {
        if let Some(state) = self.states.get(die.0 as usize) {
            state
                .reader
                .set(cpu.map_or(NO_CPU, |cpu| cpu.as_u32().into()));
        }
    }

    pub(in crate::uncore) fn freezes(&self, die: Die) -> Option<&Local<u64>> {
        Some(&self.states.get(die.0 as usize)?.freezes)
    }
}
