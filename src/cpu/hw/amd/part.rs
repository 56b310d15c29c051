// SPDX-License-Identifier: GPL-2.0

//! What an AMD CPU's PMU has, by CPUID and by the kind of core.

use super::{
    cores::{self, Kind},
    counters::AmdCounters,
    lbr::AmdLbr,
    regs::*,
};
use crate::counter::CounterMask;
use crate::cpu::hw::{
    counters::Layout,
    lbr::Lbr,
    probe::{Environment, Unsupported},
    registers::Registers,
    trial,
};
use crate::sys::x86::Identity;

macro_rules! amd {
    ($($family:literal [$($models:pat),*] => $kind:ident;)*) => {
        fn listed(identity: &Identity) -> Option<&'static Kind> {
            match (identity.family, identity.model) {
                $(($family, $($models)|*) => Some(&cores::$kind),)*
                _ => None,
            }
        }
    };
}
include!("../../../supported/amd.rs");

const FIRST_ZEN_FAMILY: u32 = 0x17;

pub(in crate::cpu) struct Amd {
    pub(super) counters: AmdCounters,
    /// `None` for an unlisted model.
    pub(super) listed: Option<&'static Kind>,
    pub(super) lbr: Option<AmdLbr>,
    pub(super) ibs_type: Option<u32>,
}

impl Amd {
    pub(super) fn new(
        cpu: &impl Registers,
        environment: &Environment,
    ) -> Result<Self, Unsupported> {
        let identity = &environment.identity;
        // A guest may be shown any old model. Its host sees to the errata of the true one.
        if identity.family < FIRST_ZEN_FAMILY && !identity.is_virtual {
            return Err(Unsupported::TooOld);
        }
        let is_extended = Features::from_raw(cpu.cpuid(0x8000_0001)[2]).perf_ctr_ext_core();
        let [features, sizes, ..] = cpu.cpuid(0x8000_0022);
        let (features, sizes) = (
            PerfMonFeatures::from_raw(features),
            PerfMonSizes::from_raw(sizes),
        );
        let has_global_registers = is_extended
            && features.perf_mon_v2()
            && trial::is_there(cpu, environment, GLOBAL_STATUS);
        let count = match is_extended {
            _ if has_global_registers => sizes.num_perf_ctr_core().get(),
            true => LEGACY_COUNTERS as u32,
            false => K7_COUNTERS,
        };
        if count == 0 {
            return Err(Unsupported::NoCounters);
        }
        Ok(Self {
            counters: AmdCounters {
                has_global_registers,
                has_pairs: is_extended,
                addresses: if is_extended { EXTENDED } else { K7 },
                layout: Layout {
                    counters: CounterMask::new((1 << count) - 1, 0),
                    unused_bits: u64::BITS - WIDTH,
                    leaks_to_sibling: false,
                },
            },
            listed: listed(identity),
            lbr: AmdLbr::new(cpu, features, sizes).filter(|lbr| {
                has_global_registers && (!identity.is_virtual || lbr.pass_a_trial(cpu))
            }),
            ibs_type: environment.ibs_type,
        })
    }

    pub(super) fn kind(&self) -> &'static Kind {
        self.listed.unwrap_or(&cores::UNLISTED)
    }
}
