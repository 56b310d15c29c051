// SPDX-License-Identifier: GPL-2.0

//! Intel's architectural performance monitoring, versions 2 to 5.

use super::{extra, metrics, select, tsx, Pmu, Register, Wiring, FIXED_SHIFT, WRAP};
use crate::activity::{Category, Signal};
use crate::machine::{PmuSpec, Restriction};

/// Issue slots: four for each instruction.
const SLOTS: Signal = Signal::PerInstruction(4);

/// Status bits that report something other than a counter's overflow.
const INDICATORS: u64 = 0x1ff << 55;

/// The status bit that holds all counters.
pub(super) const CTR_FRZ: u64 = 1 << 59;

pub(super) fn register(spec: &PmuSpec, msr: u32) -> Option<Register> {
    let from = |base: u32| (msr - base) as usize;
    let only_if = |present: bool, register| if present { register } else { Register::Absent };
    if let Some(n) = extra::ADDRESSES.iter().position(|&address| address == msr) {
        return Some(Register::Extra(n));
    }
    Some(match msr {
        0x0c1..=0x0c8 => Register::NarrowCounter(from(0x0c1)),
        0x10f => only_if(spec.tsx_force_abort, Register::ForceAbort),
        0x186..=0x18d => Register::Select(from(0x186)),
        0x309..=0x30f => Register::FixedCounter(from(0x309)),
        0x329 => only_if(spec.has_metrics(), Register::Metrics),
        0x345 => Register::Capabilities,
        0x38d => Register::FixedControl,
        0x38e => Register::Status,
        0x38f => Register::GlobalControl,
        0x390 => Register::StatusClear,
        0x391 => only_if(spec.version >= 4, Register::StatusSet),
        0x4c1..=0x4c8 => only_if(spec.full_width_writes, Register::Counter(from(0x4c1))),
        _ => return None,
    })
}

/// IA32_PERF_CAPABILITIES
pub(super) fn capabilities(spec: &PmuSpec) -> u64 {
    (u64::from(spec.smm_freeze) << 12)
        | (u64::from(spec.full_width_writes) << 13)
        | (u64::from(spec.has_metrics()) << 15)
}

/// The bits that a write may set.
pub(super) fn writable(pmu: &Pmu, register: Register) -> Option<u64> {
    let any_thread = (3..5).contains(&pmu.spec.version);
    let only_if = |present: bool, bits: u64| if present { bits } else { 0 };
    let global = pmu.counter_bits() | only_if(pmu.spec.has_metrics(), metrics::BIT);
    Some(match register {
        Register::Select(n) => {
            let checkpoint = only_if(n == tsx::CHECKPOINTED_COUNTER, tsx::CHECKPOINTED);
            0xffdf_ffff
                | only_if(any_thread, 1 << 21)
                | only_if(pmu.spec.tsx, tsx::IN_TX | checkpoint)
        }
        Register::Extra(n) => pmu.extra[n].bits,
        Register::Metrics => u64::MAX,
        Register::NarrowCounter(_) => u64::MAX,
        Register::Counter(_) | Register::FixedCounter(_) => WRAP - 1,
        Register::FixedControl => {
            let fields = if any_thread { u64::MAX } else { 0xbbbb_bbbb };
            fields & ((1 << (4 * pmu.spec.fixed_counters)) - 1)
        }
        Register::GlobalControl => global,
        Register::StatusClear | Register::StatusSet => global | INDICATORS,
        Register::ForceAbort => 1,
        _ => return None,
    })
}

fn restriction(pmu: &Pmu, n: usize) -> Option<&Restriction> {
    let [event, umask, ..] = pmu.selects.get(n)?.to_le_bytes();
    let applies =
        |rule: &&Restriction| rule.event == event && rule.umask.is_none_or(|m| m == umask);
    pmu.spec.restrictions.iter().find(applies)
}

pub(super) fn wiring(pmu: &Pmu, bit: usize) -> Option<Wiring> {
    if let Some(n) = bit.checked_sub(FIXED_SHIFT) {
        let control = pmu.fixed_control >> (4 * n);
        return Some(Wiring {
            signal: *[
                Signal::Instructions,
                Signal::Cycles,
                Signal::RefCycles,
                SLOTS,
            ]
            .get(n)?,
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
    let signal = match select & select::EVENT {
        _ if misplaced || filtered => Signal::Nothing,
        code if code & 0xff == 0 => Signal::Nothing,
        0x003c => Signal::Cycles,
        0x013c => Signal::RefCycles,
        0x00c0 | 0x01c0 => Signal::Instructions,
        0x00c4 | 0x04c4 => Signal::Branches,
        0x00c5 | 0x04c5 => Signal::BranchMisses,
        0x01c4 | 0x11c4 => Signal::ConditionalBranches,
        0x01a4 if pmu.spec.version >= 5 => SLOTS,
        0x02c2 => Signal::Slots(Category::Retiring),
        0x010e => Signal::Issued,
        0x019c => Signal::Slots(Category::FrontendBound),
        0x81d0 => Signal::Loads,
        0x82d0 => Signal::Stores,
        code => Signal::synthetic(pmu.extra_value(bit).unwrap_or(code)),
    };
    Wiring::from_select(select, signal)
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
