// SPDX-License-Identifier: GPL-2.0

//! A hybrid's kinds of core.

use super::affinity::move_to;
use super::support;
use rpmu_abi::cpuid::{Cpuid, Masks, CORE_TYPE, HYBRID, HYPERVISOR};

/// What a hybrid's PMUs have after "cpu" or "rpmu".
pub const SUFFIXES: [&str; 3] = ["_core", "_atom", "_lowpower"];

pub struct Kind {
    /// That of the first of `cpus`.
    pub cpuid: Cpuid,
    pub cpus: Vec<u16>,
}

/// The kinds of some CPUs, in the order of their first ones.
pub fn group(cpus: impl Iterator<Item = (u16, Cpuid)>) -> Vec<Kind> {
    let mut kinds: Vec<Kind> = Vec::new();
    for (cpu, cpuid) in cpus {
        let is_same = |kind: &&mut Kind| kind.cpuid.get(CORE_TYPE) == cpuid.get(CORE_TYPE);
        match kinds.iter_mut().find(is_same) {
            Some(kind) => kind.cpus.push(cpu),
            None => kinds.push(Kind {
                cpuid,
                cpus: vec![cpu],
            }),
        }
    }
    kinds
}

/// Asks each CPU that this process may run on, from a thread of its own.
pub fn read() -> Vec<Kind> {
    let cpus = (0..libc::CPU_SETSIZE as u16).filter(|&cpu| move_to(cpu).is_ok());
    let visit = move || group(cpus.map(|cpu| (cpu, Cpuid::read())));
    std::thread::spawn(visit).join().unwrap_or_default()
}

/// The counters that one CPU has.
pub fn masks(cpuid: &Cpuid) -> Masks {
    const ALDER_LAKE_P_CORE: Masks = (0xff, 0xf);

    // Before leaf 0x23, a hybrid tells only of its E-cores' counters.
    let has_more = cpuid.has(HYBRID)
        && support::has_kinds(cpuid.identity())
        && !cpuid.has(HYPERVISOR)
        && !cpuid.is_atom();
    let hidden = has_more.then_some(ALDER_LAKE_P_CORE);
    let own = cpuid.enumerated_masks().or(hidden);
    own.unwrap_or_else(|| cpuid.common_masks())
}
