// SPDX-License-Identifier: GPL-2.0

//! What the model adds to the emulator's CPUID.

use crate::activity::Mode;
use crate::machine::{Machine, PmuSpec, Vendor};

const EAX: usize = 0;
const EBX: usize = 1;
const ECX: usize = 2;
const EDX: usize = 3;

/// Replaces the bits `mask` of one register of a leaf. Subleaves other than 0 are left alone.
#[derive(Clone, Copy)]
pub(crate) struct Patch {
    pub leaf: u32,
    pub register: usize,
    pub mask: u32,
    pub value: u32,
    /// Programs are not told, since they would use instructions that QEMU lacks.
    kernel_only: bool,
}

impl Patch {
    pub fn whole(leaf: u32, register: usize, value: u32) -> Self {
        Self {
            leaf,
            register,
            mask: u32::MAX,
            value,
            kernel_only: false,
        }
    }

    fn flag(leaf: u32, register: usize, bit: u32, on: bool) -> Self {
        Self {
            mask: 1 << bit,
            ..Self::whole(leaf, register, u32::from(on) << bit)
        }
    }

    pub fn applies(&self, mode: Mode, leaf: u32, subleaf: u32) -> bool {
        // Callers leave junk in ecx for the leaves that have no subleaves.
        self.leaf == leaf
            && (subleaf == 0 || !matches!(leaf, 4 | 7 | 0xb | 0xd | 0x1f | 0x23))
            && (mode == Mode::Kernel || !self.kernel_only)
    }
}

pub(crate) fn patches(machine: &Machine) -> Vec<Patch> {
    let mut patches = match (&machine.pmu, machine.cpu.vendor) {
        (None, _) => vec![],
        (Some(pmu), Vendor::Amd) => amd(pmu),
        (Some(pmu), Vendor::Intel) => intel(pmu),
    };
    for raw in &machine.overrides.cpuid {
        let values = [raw.eax, raw.ebx, raw.ecx, raw.edx].into_iter().enumerate();
        patches.extend(values.filter_map(|(register, value)| {
            let mask = raw.mask.map_or(u32::MAX, |masks| masks[register]);
            Some(Patch {
                mask,
                ..Patch::whole(raw.leaf, register, value? & mask)
            })
        }));
    }
    patches
}

fn amd(pmu: &PmuSpec) -> Vec<Patch> {
    let v2 = pmu.version >= 2;
    vec![
        // PerfCtrExtCore
        Patch::flag(0x8000_0001, ECX, 23, true),
        Patch::whole(0x8000_0022, EAX, v2.into()),
        Patch::whole(0x8000_0022, EBX, if v2 { pmu.counters as u32 } else { 0 }),
    ]
}

fn intel(pmu: &PmuSpec) -> Vec<Patch> {
    let (general, fixed) = (pmu.counters as u32, pmu.fixed_counters as u32);
    let v5 = pmu.version >= 5;
    let events = if v5 { 8 } else { 7 };
    vec![
        // PDCM: IA32_PERF_CAPABILITIES exists.
        Patch::flag(1, ECX, 15, true),
        // APERF and MPERF
        Patch::flag(6, ECX, 0, pmu.smm_freeze),
        // RTM
        Patch {
            kernel_only: true,
            ..Patch::flag(7, EBX, 11, pmu.tsx)
        },
        Patch::flag(7, EDX, 13, pmu.tsx_force_abort),
        Patch::whole(
            0xa,
            EAX,
            pmu.version | (general << 8) | (48 << 16) | (events << 24),
        ),
        Patch::whole(0xa, EBX, 0),
        Patch::whole(0xa, ECX, if v5 { (1 << fixed) - 1 } else { 0 }),
        // Bit 15: AnyThread is gone.
        Patch::whole(0xa, EDX, fixed | (48 << 5) | (u32::from(v5) << 15)),
    ]
}
