// SPDX-License-Identifier: GPL-2.0

//! What a driver must offer on the CPU that the test is on.
//!
//! The answers come from CPUID, an MSR and the tables here, and never from a driver's files. So a
//! driver that loses a feature fails that feature's tests, and cannot have them skipped.

use super::chip::{self, Chip};
use super::{model, os};
use crate::harness::require;
use rpmu_abi::cpuid::{self, Cpuid};
use std::fs::{exists, File};
use std::os::unix::fs::FileExt;
use std::sync::OnceLock;
use Core::*;

/// An Intel core's microarchitecture. Lion Cove and Crestmont stand for their successors too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Core {
    Haswell,
    Broadwell,
    Skylake,
    SunnyCove,
    GoldenCove,
    RedwoodCove,
    LionCove,
    PantherCove,
    Tremont,
    Gracemont,
    Crestmont,
    ArcticWolf,
}

/// `None` on AMD, and on real hardware that is not in the table.
pub fn core() -> Option<Core> {
    let chip = Chip::this();
    if !chip.intel {
        return None;
    }
    let (performance, efficient) = match (chip.family, chip.model) {
        (6, 0x3c | 0x3f | 0x45 | 0x46) => return Some(Haswell),
        (6, 0x3d | 0x47 | 0x4f | 0x56) => return Some(Broadwell),
        (6, 0x4e | 0x55 | 0x5e | 0x8e | 0x9e | 0xa5 | 0xa6) => return Some(Skylake),
        (6, 0x6a | 0x6c | 0x7d | 0x7e | 0x8c | 0x8d | 0xa7) => return Some(SunnyCove),
        (6, 0x86 | 0x96 | 0x9c) => return Some(Tremont),
        (6, 0xbe) => return Some(Gracemont),
        (6, 0xaf | 0xb6 | 0xdd) => return Some(Crestmont),
        (6, 0x8f | 0x97 | 0x9a | 0xb7 | 0xba | 0xbf | 0xcf | 0xd7) => (GoldenCove, Gracemont),
        (6, 0xaa | 0xac | 0xad | 0xae | 0xb5) => (RedwoodCove, Crestmont),
        (6, 0xbd | 0xc5 | 0xc6 | 0xcc | 0xd5 | 0xe5) => (LionCove, Crestmont),
        (18, 0x01 | 0x03) | (19, 0x01) => (PantherCove, ArcticWolf),
        _ => {
            assert!(!model::is_present(), "the table lacks this machine's core");
            return None;
        }
    };
    Some(if chip.is_atom { efficient } else { performance })
}

/// Where the model does not answer, through the `msr` module, which is loaded for the moment.
fn read_msr(msr: u64) -> u64 {
    const DEVICE: &str = "/dev/cpu/0/msr";
    if model::is_present() {
        return model::peek(msr);
    }
    let _remove = (!exists(DEVICE).unwrap()).then(|| {
        require(os::has_module("msr"), "the module msr");
        os::run(&["modprobe", "msr"]);
        os::Undo::new(|| _ = os::run(&["rmmod", "msr"]))
    });
    let mut bytes = [0; 8];
    File::open(DEVICE)
        .unwrap()
        .read_exact_at(&mut bytes, msr)
        .unwrap();
    u64::from_ne_bytes(bytes)
}

/// IA32_PERF_CAPABILITIES. The bits that matter here are alike on all kinds of core.
fn capabilities() -> u64 {
    static VALUE: OnceLock<u64> = OnceLock::new();
    *VALUE.get_or_init(|| {
        if chip::has(cpuid::PDCM) {
            read_msr(0x345)
        } else {
            0
        }
    })
}

/// How many branches the CPU records.
pub fn lbr_depth() -> usize {
    let cpuid = Cpuid::read();
    let depth = match core() {
        None if cpuid.has(cpuid::LBR_STACK) => cpuid.get(cpuid::LBR_STACK_SIZE),
        None => 0,
        Some(_) if cpuid.has(cpuid::ARCH_LBR) => 8 * (cpuid.get(cpuid::LBR_DEPTHS).ilog2() + 1),
        // A hypervisor hides the records by their format.
        Some(_) if capabilities() & 0x3f == 0 => 0,
        Some(Haswell | Broadwell) => 16,
        Some(_) => 32,
    };
    depth as usize
}

pub fn need_lbr() {
    require(lbr_depth() != 0, "branch records");
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pebs {
    /// Haswell's and Broadwell's records, which have no time and do not name their counter.
    Haswell,
    Skylake,
    /// Only the first group of an adaptive record, as KVM offers it.
    Basic,
    Adaptive,
    Architectural,
}

pub fn pebs() -> Option<Pebs> {
    const BASELINE: u64 = 1 << 14;
    core()?;
    match (capabilities() >> 8) & 0xf {
        0xf => Some(Pebs::Architectural),
        _ if !chip::has(cpuid::DEBUG_STORE) => None,
        2 => Some(Pebs::Haswell),
        3 => Some(Pebs::Skylake),
        4.. if capabilities() & BASELINE != 0 => Some(Pebs::Adaptive),
        4.. => Some(Pebs::Basic),
        _ => None,
    }
}

/// Whether a driver can choose what a record has, such as branches or XMM registers.
pub fn has_pebs_groups() -> bool {
    matches!(pebs(), Some(Pebs::Adaptive | Pebs::Architectural))
}

/// Whether a record can have the general registers, and the address of the data.
pub fn has_pebs_details() -> bool {
    pebs().is_some_and(|own| own != Pebs::Basic)
}

/// Whether only the events of retirement can be sampled, and on four counters.
pub fn has_fixed_records() -> bool {
    matches!(pebs(), Some(Pebs::Haswell | Pebs::Skylake))
}

pub fn has_debug_store() -> bool {
    pebs().is_some_and(|own| own != Pebs::Architectural)
}

/// Whether a record can have the counters' values.
pub fn has_snapshots() -> bool {
    has_pebs_groups() && (capabilities() >> 8) & 0xf >= 6
}

/// Whether `rdpmc` of the top-down metrics can clear them.
pub fn has_metrics_clear() -> bool {
    metrics() != 0 && (read_msr(0x345) >> 19) & 1 != 0
}

/// The highest `precise_ip` that a driver must serve by PEBS.
pub fn max_precise() -> u64 {
    pebs().map_or(0, |_| 3)
}

/// Whether PEBS tells a load's latency and data source, for the event `mem-loads`.
pub fn has_timed_loads() -> bool {
    has_pebs_details() && core() != Some(Tremont)
}

/// Whether `mem-loads-aux` must count beside that event.
pub fn has_loads_companion() -> bool {
    core() == Some(GoldenCove)
}

/// How many top-down metrics go with `slots`.
pub fn metrics() -> usize {
    const SLOTS_COUNTER: u32 = 1 << 3;
    const PERF_METRICS: u64 = 1 << 15;
    // Some hybrids have the metrics and do not say so, but a hypervisor's word counts.
    let is_hidden = || chip::has(cpuid::HYPERVISOR) && capabilities() & PERF_METRICS == 0;
    match core() {
        _ if Chip::this().fixed & SLOTS_COUNTER == 0 || is_hidden() => 0,
        Some(SunnyCove) => 4,
        Some(GoldenCove | RedwoodCove | LionCove | PantherCove) => 8,
        _ => 0,
    }
}

pub fn has_any_thread() -> bool {
    let chip = Chip::this();
    chip.intel && chip.version >= 3 && !chip::has(cpuid::ANY_THREAD_DEPRECATED)
}

/// The kernel may know of TSX where programs are not told of it.
pub fn has_tsx() -> bool {
    os::has_cpu_flag("rtm") && !Chip::this().is_atom
}

/// Whether a select has `eq` and the second unit mask.
pub fn has_wide_select() -> bool {
    chip::has(cpuid::ARCH_PERFMON_EXT) && chip::has(cpuid::EQUAL) && chip::has(cpuid::UMASK2)
}

/// An event whose `config1` goes into a register of its own.
#[derive(Clone, Copy)]
pub struct ExtraRegister {
    /// The name of `config1` in `format/`.
    pub field: &'static str,
    pub code: u64,
    /// The bits that the register takes for this event.
    pub bits: u64,
}

/// Those for off-core responses come first.
pub fn extra_registers() -> Vec<ExtraRegister> {
    const FRONT_END: u64 = 0x7f_ff1f;
    let Some(core) = core() else {
        return Vec::new();
    };
    let off_module =
        |event: u64, bits| Vec::from_iter((8..12).map(|bit| (event | (1 << bit), bits)));
    let off_core = match core {
        PantherCove => off_module(0x2a, 0x40ff_ffff_0000_ffff),
        ArcticWolf => off_module(0xb7, 0xc0ff_ffff_ffff_ffff),
        Haswell | Broadwell | Skylake => [0x01b7, 0x01bb].map(|code| (code, 0x3f_ffff_8fff)).into(),
        SunnyCove => [0x01b7, 0x01bb].map(|code| (code, 0x3f_ffff_bfff)).into(),
        GoldenCove | RedwoodCove => [0x012a, 0x012b].map(|code| (code, 0x3f_ffff_ffff)).into(),
        LionCove => [0x012a, 0x012b].map(|code| (code, 0xfff_ffff_ffff)).into(),
        Tremont => vec![
            (0x01b7, 0x800f_f0ff_ffff_9fff),
            (0x02b7, 0xf_f0ff_ffff_9fff),
        ],
        Gracemont => vec![
            (0x01b7, 0x8003_f03f_ffff_ffff),
            (0x02b7, 0x3_f03f_ffff_ffff),
        ],
        Crestmont => vec![
            (0x01b7, 0x800f_f3ff_ffff_ffff),
            (0x02b7, 0xf_f3ff_ffff_ffff),
        ],
    };
    let load_latency: &[_] = match core {
        Tremont => &[],
        Gracemont | Crestmont | ArcticWolf => &[(0x05d0, 0xffff)],
        _ => &[(0x01cd, 0xffff)],
    };
    let front_end: &[_] = match core {
        Skylake | SunnyCove => &[(0x01c6, 0x7f_ff17)],
        GoldenCove => &[(0x01c6, FRONT_END), (0x40ad, 0x7), (0x04c2, 0x8)],
        RedwoodCove => &[
            (0x03c6, FRONT_END),
            (0x02c6, 0x9),
            (0x40ad, 0x7),
            (0x04c2, 0x8),
        ],
        LionCove | PantherCove => &[
            (0x03c6, FRONT_END),
            (0x02c6, 0x9),
            (0x40ad, 0xf),
            (0x04c2, 0x8),
        ],
        _ => &[],
    };
    let snoop: &[_] = match core {
        Crestmont | ArcticWolf => &[(0x0127, u64::MAX), (0x0227, u64::MAX)],
        _ => &[],
    };
    let fields = [
        ("offcore_rsp", &off_core[..]),
        ("ldlat", load_latency),
        ("frontend", front_end),
        ("snoop_rsp", snoop),
    ];
    fields
        .into_iter()
        .flat_map(|(field, events)| {
            events
                .iter()
                .map(move |&(code, bits)| ExtraRegister { field, code, bits })
        })
        .collect()
}
