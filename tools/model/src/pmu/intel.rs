// SPDX-License-Identifier: GPL-2.0

//! Intel's architectural performance monitoring, versions 2 to 6.

use super::{
    design::Design, extra, metrics, pebs, precise, select, tsx, Pmu, Register, Wiring, FIXED_SHIFT,
    WRAP,
};
use crate::activity::{Category, Signal};
use crate::machine::Restriction;

/// Issue slots: four for each instruction.
const SLOTS: Signal = Signal::PerInstruction(4);

/// In a select: compare with the count mask for equality, and the second unit mask.
const EQ_AND_UMASK2: u64 = (1 << 36) | (0xff << 40);

/// The bits of a select that say what is counted.
pub(super) const EVENT: u64 = select::EVENT | EQ_AND_UMASK2;

/// In a select, and in a fixed counter's four bits: `rdpmc` in user mode reads 0.
pub(super) const USER_DISABLE: u64 = 1 << 37;
pub(super) const FIXED_USER_DISABLE: u64 = 1 << 33;

/// In the same two: count for both threads of the core.
const ANY_THREAD: u64 = 1 << 21;
const FIXED_ANY_THREAD: u64 = 1 << 2;

/// In the fixed counters' control: `rdpmc` of the metrics clears them and the slots.
pub(super) const METRICS_CLEAR: u64 = 1 << 14;

/// For each fixed counter, the code with which a general one counts the same.
pub(super) const FIXED_CODES: [u64; 7] = [0xc0, 0x3c, 0x013c, 0x01a4, 0x73, 0x019c, 0x02c2];

/// Status bits that report something other than a counter's overflow.
const INDICATORS: u64 = 0x1ff << 55;

/// The status bit that holds all counters.
pub(super) const CTR_FRZ: u64 = 1 << 59;

pub(super) fn register(pmu: &Pmu, msr: u32) -> Option<Register> {
    let spec = &pmu.spec;
    let from = |base: u32| (msr - base) as usize;
    let only_if = |present: bool, register| if present { register } else { Register::Absent };
    if let Some(n) = extra::ADDRESSES.iter().position(|&address| address == msr) {
        return Some(Register::Extra(n));
    }
    Some(match msr {
        0x0c1..=0x0ca => Register::NarrowCounter(from(0x0c1)),
        0x10f => only_if(pmu.tsx.force_abort_bits != 0, Register::ForceAbort),
        0x186..=0x18f => Register::Select(from(0x186)),
        0x309..=0x30f => Register::FixedCounter(from(0x309)),
        0x329 => only_if(spec.has_metrics(), Register::Metrics),
        0x345 => Register::Capabilities,
        0x38d => Register::FixedControl,
        0x38e => Register::Status,
        0x38f => Register::GlobalControl,
        0x390 => Register::StatusClear,
        0x391 => only_if(spec.version >= 4, Register::StatusSet),
        0x4c1..=0x4ca => only_if(spec.full_width_writes, Register::Counter(from(0x4c1))),
        // Version 6 has four addresses for each counter. PEBS shares the last.
        0x1900..=0x19bf => match (from(0x1900) / 4, msr % 4) {
            _ if spec.version < 6 => Register::Absent,
            (n @ ..32, 0) => Register::Counter(n),
            (n @ ..32, 1) => Register::Select(n),
            (n, 0) => Register::FixedCounter(n - 32),
            (n, 2) if (spec.reloaded_counters >> n) & 1 != 0 => Register::ReloadCauses(n),
            (n, 3) if (spec.reloaded_counters >> n) & 1 != 0 => Register::ReloadValue(n),
            _ => Register::Absent,
        },
        _ => return None,
    })
}

/// IA32_PERF_CAPABILITIES
pub(super) fn capabilities(pmu: &Pmu) -> u64 {
    // Erratum RPL018, of Raptor Lake and Meteor Lake.
    let hides_metrics = matches!(pmu.model, 0xb7 | 0xba | 0xbf | 0xaa | 0xac);
    let spec = &pmu.spec;
    (u64::from(spec.smm_freeze) << 12)
        | u64::from(spec.lbr_format)
        | (u64::from(spec.pebs_format) << 8)
        // Its records are written after the instruction, with its registers.
        | (u64::from(spec.pebs_format != 0) * (0b11 << 6))
        | (u64::from(spec.has_adaptive_records()) << 14)
        | (u64::from(spec.metrics_clear && spec.has_metrics()) << 19)
        | (u64::from(pmu.has_retire_latency()) << 17)
        | (u64::from(spec.full_width_writes) << 13)
        | (u64::from(spec.has_metrics() && !hides_metrics) << 15)
}

/// The bits that a write may set.
pub(super) fn writable(pmu: &Pmu, register: Register) -> Option<u64> {
    let any_thread = (3..5).contains(&pmu.spec.version);
    let only_if = |present: bool, bits: u64| if present { bits } else { 0 };
    let global = pmu.counter_bits() | only_if(pmu.spec.has_metrics(), metrics::BIT);
    let is_architectural = pmu.pebs.as_ref().map(|pebs| pebs.is_architectural());
    let (adaptive, hides) = (pmu.spec.has_adaptive_records(), pmu.spec.rdpmc_user_disable);
    let threshold = only_if(
        is_architectural == Some(true),
        pebs::ARCHITECTURAL_THRESHOLD,
    );
    Some(match register {
        Register::Select(n) => {
            let checkpoint = only_if(n == tsx::CHECKPOINTED_COUNTER, tsx::CHECKPOINTED);
            0xffdf_ffff
                | only_if(any_thread, ANY_THREAD)
                | only_if(adaptive, precise::ADAPTIVE)
                | only_if(hides, USER_DISABLE)
                | only_if(
                    (u32::from(pmu.spec.branch_counters) >> n) & 1 != 0,
                    precise::BETWEEN_BRANCHES,
                )
                | only_if(pmu.spec.second_umask, EQ_AND_UMASK2)
                | only_if(pmu.spec.tsx, tsx::IN_TX | checkpoint)
        }
        Register::Extra(n) => pmu.extra[n].bits,
        Register::ReloadCauses(_) => pmu.spec.reloading_counters,
        Register::ReloadValue(_) => u32::MAX.into(),
        Register::Metrics => u64::MAX,
        Register::NarrowCounter(_) => u64::MAX,
        Register::Counter(_) | Register::FixedCounter(_) => WRAP - 1,
        Register::FixedControl => {
            let fields = 0xb
                | only_if(any_thread, FIXED_ANY_THREAD)
                | only_if(adaptive, precise::FIXED_ADAPTIVE)
                | only_if(hides, FIXED_USER_DISABLE);
            let present = (0..FIXED_CODES.len()).filter(|&n| pmu.spec.has_fixed(n));
            let clear = only_if(
                pmu.spec.metrics_clear && pmu.spec.has_metrics(),
                METRICS_CLEAR,
            );
            present.map(|n| fields << (4 * n)).sum::<u64>() | clear
        }
        Register::GlobalControl => global,
        Register::StatusClear | Register::StatusSet => global | INDICATORS | threshold,
        Register::ForceAbort => pmu.tsx.force_abort_bits,
        _ => return None,
    })
}

fn restriction(pmu: &Pmu, n: usize) -> Option<&Restriction> {
    let [event, umask, ..] = pmu.selects.get(n)?.to_le_bytes();
    let applies =
        |rule: &&Restriction| rule.event == event && rule.umask.is_none_or(|m| m == umask);
    pmu.spec.restrictions.iter().find(applies)
}

/// The events that differ on an Atom whose cycles have `width` slots.
fn atom_signal(code: u64, width: u64) -> Option<Signal> {
    Some(match code {
        0x0072 | 0x00c2 => Signal::Slots(Category::Retiring),
        0x0073 | 0x0673 => Signal::Slots(Category::BadSpeculation),
        0x0071 => Signal::Slots(Category::FrontendBound),
        0x0074 | 0x02a4 => Signal::BackendOfWidth(width),
        0x7ec4 => Signal::ConditionalBranches,
        _ => return None,
    })
}

/// The off-core responses for all that a core reads from memory, as Intel's lists have them for each Xeon.
fn response(design: Design, value: u64) -> Option<Signal> {
    use Design::*;
    match (design, value) {
        (Haswell, 0x6_0040_07f7)
        | (Haswell | Skylake, 0x6_0400_07f7)
        | (SunnyCove, 0x7_0c00_0477)
        | (GoldenCove | RedwoodCove, 0x7_0c00_4477)
        | (Crestmont, 0x1_8400_0001) => Some(Signal::LocalReads),
        (Haswell, 0x6_3f80_07f7 | 0x6_3bc0_07f7)
        | (Skylake, 0x6_3b80_07f7)
        | (SunnyCove, 0x7_3000_0477)
        | (GoldenCove | RedwoodCove, 0x7_3000_4477)
        | (Crestmont, 0x7_3000_0001) => Some(Signal::RemoteReads),
        _ => None,
    }
}

/// What a code stands for, if it has a rule of its own.
fn signal(pmu: &Pmu, design: Design, code: u64) -> Option<Signal> {
    let own = atom_signal(code, design.width().into()).filter(|_| design.is_atom());
    Some(match code {
        _ if own.is_some() => return own,
        _ if code & 0xff == 0 => Signal::Nothing,
        // The others count the cycles in which fewer than sixteen instructions or operations retire.
        0x003c | 0x1080_00c0 | 0x1080_01c0 | 0x1080_01c2 => Signal::Cycles,
        0x013c => Signal::RefCycles,
        0x00c0 | 0x01c0 => Signal::Instructions,
        0x00c4 | 0x04c4 => Signal::Branches,
        0x00c5 | 0x04c5 => Signal::BranchMisses,
        0x01c4 | 0x11c4 | 0x0100_0000_11c4 => Signal::ConditionalBranches,
        0x01a4 if pmu.spec.version >= 5 => SLOTS,
        0x02c2 => Signal::Slots(Category::Retiring),
        0x010e => Signal::Issued,
        0x019c => Signal::Slots(Category::FrontendBound),
        0x81d0 => Signal::Loads,
        0x82d0 => Signal::Stores,
        _ => return None,
    })
}

/// Both threads of a core count its cycles if they are asked to, and perf halves the sum. Here each
/// thread runs like a core of its own, and so counts for two.
fn of_core(pmu: &Pmu, signal: Signal, any_thread: bool) -> Signal {
    let is_doubled =
        any_thread && pmu.has_sibling && !pmu.is_synthetic && signal != Signal::RefCycles;
    let effect = signal.effect().filter(|_| is_doubled);
    effect.map_or(signal, |effect| Signal::Effect(effect.times(2)))
}

pub(super) fn wiring(pmu: &Pmu, design: Design, bit: usize) -> Option<Wiring> {
    if let Some(n) = bit.checked_sub(FIXED_SHIFT) {
        let control = pmu.fixed_control >> (4 * n);
        let code = *FIXED_CODES.get(n)?;
        let signal = match n {
            3 => SLOTS,
            4 => Signal::Slots(Category::BadSpeculation),
            _ => signal(pmu, design, code)?,
        };
        return Some(Wiring {
            signal: of_core(
                pmu,
                pmu.signal(bit, code, signal),
                control & FIXED_ANY_THREAD != 0,
            ),
            modes: [control & 2 != 0, control & 1 != 0],
            interrupts: control & 8 != 0,
        });
    }

    let select = pmu.selects[bit];
    let is_not_among = |counters: &Vec<usize>| !counters.contains(&bit);
    let misplaced = restriction(pmu, bit)
        .and_then(|rule| rule.counters.as_ref())
        .is_some_and(is_not_among)
        || (select & select::KERNEL == 0
            && pmu
                .spec
                .user_only_counters
                .as_ref()
                .is_some_and(is_not_among));
    let filtered = select & tsx::IN_TX != 0 && !pmu.tsx.in_transaction;
    let code = select & EVENT;
    let signal = match signal(pmu, design, code) {
        _ if misplaced || filtered => Signal::Nothing,
        Some(signal) => signal,
        None => match pmu.extra_value(bit) {
            Some(value) => response(design, value).unwrap_or(Signal::synthetic(value)),
            None => Signal::synthetic(code),
        },
    };
    let signal = match code {
        // The reference cycles in which the other thread rests, and this thread's share of them.
        0x023c | 0x083c if !pmu.is_synthetic => Signal::RefCycles,
        _ => pmu.signal(bit, code, signal),
    };
    Wiring::from_select(select, of_core(pmu, signal, select & ANY_THREAD != 0))
}

/// The erratum, if any, that a freshly loaded counter runs into as it starts to count.
pub(super) fn erratum(pmu: &Pmu, bit: usize) -> Option<String> {
    if bit == tsx::CORRUPTED_COUNTER && pmu.tsx.exposed {
        return Some(format!(
            "counter {bit} is loaded or runs without TSX force-abort"
        ));
    }
    let period = WRAP - pmu.values[bit];
    let floor = restriction(pmu, bit)
        .map_or(0, |rule| rule.min_period)
        .max(pmu.spec.min_period);
    (period < floor).then(|| format!("counter {bit} has a period of {period}, below {floor}"))
}
