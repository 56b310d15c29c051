// SPDX-License-Identifier: GPL-2.0

//! What the model adds to the emulator's CPUID.

use crate::activity::Mode;
use crate::machine::{Generation, Machine, PmuSpec};
use crate::pmu::{ibs, pebs};
use crate::uncore::zen;

const EAX: usize = 0;
const EBX: usize = 1;
const ECX: usize = 2;
pub(crate) const EDX: usize = 3;

const AMD_TOPOLOGY: u32 = 0x8000_0026;
const WITH_SUBLEAVES: [u32; 7] = [4, 7, 0xb, 0xd, 0x1f, 0x23, AMD_TOPOLOGY];

/// Replaces the bits `mask` of one register of a leaf.
#[derive(Clone, Copy)]
pub(crate) struct Patch {
    leaf: u32,
    subleaf: u32,
    register: usize,
    mask: u32,
    value: u32,
    /// The one mode that is told, if the other is not.
    only_in: Option<Mode>,
}

impl Patch {
    pub fn whole(leaf: u32, register: usize, value: u32) -> Self {
        Self {
            leaf,
            subleaf: 0,
            register,
            mask: u32::MAX,
            value,
            only_in: None,
        }
    }

    fn flag(leaf: u32, register: usize, bit: u32, on: bool) -> Self {
        Self {
            mask: 1 << bit,
            ..Self::whole(leaf, register, u32::from(on) << bit)
        }
    }

    pub fn of_subleaf(self, subleaf: u32) -> Self {
        Self { subleaf, ..self }
    }

    fn applies(&self, mode: Mode, leaf: u32, subleaf: u32) -> bool {
        // Callers leave junk in ecx for the leaves that have no subleaves.
        self.leaf == leaf
            && (subleaf == self.subleaf || !WITH_SUBLEAVES.contains(&leaf))
            && self.only_in.is_none_or(|only| only == mode)
    }
}

/// The bits of eax, ebx, ecx and edx that `patches` decide for a leaf, and their values.
pub(crate) fn answer(patches: &[Patch], mode: Mode, leaf: u32, subleaf: u32) -> [(u32, u32); 4] {
    let mut answer = [(0, 0); 4];
    for patch in patches.iter().filter(|p| p.applies(mode, leaf, subleaf)) {
        let (mask, value) = &mut answer[patch.register];
        *mask |= patch.mask;
        *value = (*value & !patch.mask) | patch.value;
    }
    answer
}

pub(crate) fn patches(machine: &Machine, cpu: usize) -> Vec<Patch> {
    let kind = machine.kind_of(cpu);
    let mut patches = match machine.pmu_of(cpu) {
        None => vec![],
        Some(pmu) if machine.is_intel() => intel(pmu, kind.is_some()),
        Some(pmu) => amd(pmu),
    };
    if machine.cpu.uncore == Some(Generation::Zen) {
        patches.extend(fabric(machine, cpu));
    }
    if machine.has_chiplets() {
        patches.extend(chiplets(machine, cpu));
    }
    // ERMS and FSRM. The kernel would clear each page with them, which QEMU does byte by byte.
    for ((register, bit), on) in [(EBX, 9), (EDX, 4)].into_iter().zip(machine.fast_strings()) {
        patches.push(Patch {
            only_in: Some(Mode::User),
            ..Patch::flag(7, register, bit, on)
        });
    }
    let overrides = machine.overrides.cpuid.iter();
    for raw in overrides.filter(|raw| raw.kind.is_none() || raw.kind == kind) {
        let values = [raw.eax, raw.ebx, raw.ecx, raw.edx].into_iter().enumerate();
        patches.extend(values.filter_map(|(register, value)| {
            let mask = raw.mask.map_or(u32::MAX, |masks| masks[register]);
            Some(Patch {
                mask,
                ..Patch::whole(raw.leaf, register, value? & mask).of_subleaf(raw.subleaf)
            })
        }));
    }
    patches
}

fn amd(pmu: &PmuSpec) -> Vec<Patch> {
    let v2 = pmu.version >= 2;
    let features =
        u32::from(v2) | (u32::from(pmu.lbr_depth != 0) << 1) | (u32::from(pmu.lbr_freeze) << 2);
    let sizes = (pmu.counters | (pmu.lbr_depth << 4)) as u32;
    vec![
        Patch::flag(0x8000_0001, ECX, 10, pmu.ibs),
        Patch::whole(
            0x8000_001b,
            EAX,
            if pmu.ibs { ibs::CAPABILITIES } else { 0 },
        ),
        // PerfCtrExtCore
        Patch::flag(0x8000_0001, ECX, 23, v2 || pmu.counters > 4),
        Patch::whole(0x8000_0022, EAX, features),
        Patch::whole(0x8000_0022, EBX, if v2 { sizes } else { 0 }),
    ]
}

fn fabric(machine: &Machine, cpu: usize) -> [Patch; 8] {
    let zen::Counters {
        fabric,
        controllers,
    } = zen::Counters::of(machine);
    let counts = match controllers {
        0 => 0,
        _ => (fabric << 10) | ((controllers * zen::PER_CONTROLLER) << 16),
    };
    [
        // TopologyExtensions and PerfCtrExtNB
        Patch::flag(0x8000_0001, ECX, 22, true),
        Patch::flag(0x8000_0001, ECX, 24, true),
        // PerfCtrExtLLC
        Patch::flag(0x8000_0001, ECX, 28, controllers != 0),
        // The APIC ID, the core and the node.
        Patch::whole(0x8000_001e, EAX, machine.apic_id(cpu)),
        Patch::whole(0x8000_001e, EBX, (cpu % machine.cpu.cores) as u32),
        Patch::whole(0x8000_001e, ECX, machine.socket_of(cpu) as u32),
        Patch {
            mask: 0x3f_fc00,
            ..Patch::whole(0x8000_0022, EBX, counts)
        },
        Patch::whole(0x8000_0022, ECX, (1 << controllers) - 1),
    ]
}

/// Each core is a complex and a chiplet of its own. Linux calls a chiplet a die.
fn chiplets(machine: &Machine, cpu: usize) -> impl Iterator<Item = Patch> {
    let (core, socket) = (machine.threads() as u32, machine.cpus_per_socket() as u32);
    let apic_id = machine.apic_id(cpu);
    // Each level's type and CPUs. Type 0 ends the list.
    let levels = [(1, core), (2, core), (3, core), (4, socket), (0, 0)];
    (0..).zip(levels).flat_map(move |(level, (kind, cpus))| {
        let shift = cpus.next_power_of_two().ilog2();
        let values = [shift, cpus, (kind << 8) | level, apic_id].into_iter();
        let patch = move |(register, value)| Patch::whole(AMD_TOPOLOGY, register, value);
        values
            .enumerate()
            .map(move |own| patch(own).of_subleaf(level))
    })
}

fn intel(pmu: &PmuSpec, is_hybrid: bool) -> Vec<Patch> {
    let (general, fixed) = (pmu.counters as u32, pmu.fixed_counters as u32);
    let v5 = pmu.version >= 5;
    let events = if v5 { 8 } else { 7 };
    let mut patches = vec![
        // PDCM: IA32_PERF_CAPABILITIES exists.
        Patch::flag(1, ECX, 15, true),
        // APERF and MPERF
        Patch::flag(6, ECX, 0, pmu.smm_freeze),
        // RTM. Programs would use it, and QEMU lacks it.
        Patch {
            only_in: Some(Mode::Kernel),
            ..Patch::flag(7, EBX, 11, pmu.tsx)
        },
        Patch::flag(7, EDX, 13, pmu.tsx_force_abort),
        Patch::flag(7, EDX, 15, is_hybrid),
        Patch::whole(
            0xa,
            EAX,
            pmu.version | (general << 8) | (48 << 16) | (events << 24),
        ),
        Patch::whole(0xa, EBX, 0),
        Patch::whole(0xa, ECX, if v5 { (1 << fixed) - 1 } else { 0 }),
        // Bit 15: AnyThread is gone.
        Patch::whole(0xa, EDX, fixed | (48 << 5) | (u32::from(v5) << 15)),
    ];
    if pmu.core_type != 0 {
        patches.push(Patch::whole(0x1a, EAX, pmu.core_type));
    }
    if pmu.extended_leaf {
        patches.extend([
            // Leaf 7 has a subleaf 1, which tells of leaf 0x23. So has that, with the counters.
            Patch::whole(7, EAX, 1),
            Patch::flag(7, EAX, 8, true).of_subleaf(1),
            Patch::whole(0x23, EAX, 0b11),
            Patch::whole(0x23, EBX, if pmu.second_umask { 0b11 } else { 0 }),
            Patch::flag(0x23, EBX, 2, pmu.rdpmc_user_disable),
            Patch::whole(0x23, EAX, pmu.general()).of_subleaf(1),
            Patch::whole(0x23, EBX, pmu.fixed()).of_subleaf(1),
        ]);
    }
    if pmu.reloading_counters != 0 {
        let halves = |mask: u64| [mask as u32, (mask >> 32) as u32];
        let masks = [pmu.reloaded_counters, pmu.reloading_counters].map(halves);
        let registers = masks.into_iter().flatten().enumerate();
        patches.extend(registers.map(|(own, mask)| Patch::whole(0x23, own, mask).of_subleaf(2)));
        patches.push(Patch::flag(0x23, EAX, 2, true));
    }
    patches.extend(recorders(pmu));
    patches
}

fn recorders(pmu: &PmuSpec) -> Vec<Patch> {
    let mut patches = Vec::new();
    if pmu.has_architectural_lbr() {
        let depths = [8, 16, 32]
            .into_iter()
            .filter(|&depth| depth <= pmu.lbr_depth);
        patches.extend([
            Patch::flag(7, EDX, 19, true),
            Patch::whole(0x1c, EAX, depths.map(|depth| 1 << (depth / 8 - 1)).sum()),
            // All three filters, and all three kinds of information.
            Patch::whole(0x1c, EBX, 7),
            Patch::whole(0x1c, ECX, 7 | (u32::from(pmu.branch_counters) << 16)),
        ]);
    }
    if pmu.pebs_format != 0 {
        // The debug store, with 64-bit addresses.
        patches.extend([Patch::flag(1, EDX, 21, true), Patch::flag(1, ECX, 2, true)]);
    }
    if pmu.pebs_format == PmuSpec::ARCHITECTURAL_PEBS {
        let (general, fixed) = (pmu.general(), pmu.fixed());
        // The counters that can sample, and those that can do so without bias.
        let counters = [
            (EAX, general),
            (EBX, general & 3),
            (ECX, fixed),
            (EDX, fixed & 1),
        ];
        patches.extend(
            counters.map(|(register, mask)| Patch::whole(0x23, register, mask).of_subleaf(5)),
        );
        patches.extend([
            Patch::flag(0x23, EAX, 4, true),
            Patch::flag(0x23, EAX, 5, true),
            Patch::whole(0x23, EBX, (pebs::ARCHITECTURAL_GROUPS >> 32) as u32).of_subleaf(4),
        ]);
    }
    patches
}
