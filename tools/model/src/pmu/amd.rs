// SPDX-License-Identifier: GPL-2.0

//! The core PMU of AMD Zen and Hygon: version 1 has no global registers, version 2 is PerfMonV2.
//! With four counters, version 1 has only the addresses that K7 had.

use super::{select, Pmu, Register, Wiring};
use crate::activity::{Category, Signal};
use crate::machine::{Machine, PmuSpec};

pub(super) const EVENT_HIGH: u64 = 0xf << 32;
const GUEST_ONLY: u64 = 1 << 40;
const HOST_ONLY: u64 = 1 << 41;

/// Selected on an odd counter, it joins that counter to the one below.
const MERGE: u64 = EVENT_HIGH | 0xff;

/// The floating-point operations of one instruction, and the most that a lone counter can add.
const FLOPS: u64 = 20;
const MAX_INCREMENT: u64 = 15;

const EFER: u32 = 0xc000_0080;
const SVME: u64 = 1 << 12;

/// What the host and guest filters go by.
pub(crate) struct Svm {
    is_on: bool,
    pub in_guest: bool,
}

impl Svm {
    pub(super) fn new(machine: &Machine) -> Self {
        let mut fixed = machine
            .overrides
            .msr
            .iter()
            .filter(|raw| raw.address == EFER);
        Self {
            is_on: fixed.any(|raw| raw.value & SVME != 0),
            in_guest: false,
        }
    }

    /// Takes note of a write, which QEMU carries out.
    pub fn wrmsr(&mut self, msr: u32, value: u64) {
        if msr == EFER {
            self.is_on = value & SVME != 0;
        }
    }

    /// While SVM is off, either filter stops the counter. Both together are as good as none.
    fn lets_count(&self, select: u64) -> bool {
        match select & (GUEST_ONLY | HOST_ONLY) {
            GUEST_ONLY => self.is_on && self.in_guest,
            HOST_ONLY => self.is_on && !self.in_guest,
            _ => true,
        }
    }
}

pub(super) fn register(spec: &PmuSpec, msr: u32) -> Option<Register> {
    let n = msr as usize & 0x1f;
    Some(match msr {
        0xc001_0000..=0xc001_0003 => Register::Select(n),
        0xc001_0004..=0xc001_0007 => Register::Counter(n - 4),
        0xc001_0200..=0xc001_021f if spec.version < 2 && !spec.has_general(4) => Register::Absent,
        0xc001_0200..=0xc001_021f if n % 2 == 0 => Register::Select(n / 2),
        0xc001_0200..=0xc001_021f => Register::Counter(n / 2),
        0xc000_0300..=0xc000_0303 if spec.version < 2 => Register::Absent,
        0xc000_0300 => Register::Status,
        0xc000_0301 => Register::GlobalControl,
        0xc000_0302 => Register::StatusClear,
        0xc000_0303 => Register::StatusSet,
        _ => return None,
    })
}

/// The bits that a write may set.
pub(super) fn writable(pmu: &Pmu, register: Register) -> Option<u64> {
    Some(match register {
        Register::Select(_) => 0xffd7_ffff | EVENT_HIGH | GUEST_ONLY | HOST_ONLY,
        Register::GlobalControl => pmu.counter_bits(),
        // These ignore the bits that they do not have.
        Register::Counter(_) | Register::StatusClear | Register::StatusSet => u64::MAX,
        _ => return None,
    })
}

pub(super) fn is_merged(pmu: &Pmu, n: usize) -> bool {
    n % 2 == 0 && pmu.selects[n + 1] & (MERGE | select::ENABLE) == MERGE | select::ENABLE
}

pub(super) fn wiring(pmu: &Pmu, n: usize) -> Option<Wiring> {
    let select = pmu.selects[n];
    if !pmu.svm.lets_count(select) {
        return None;
    }
    let code = select & (select::EVENT | EVENT_HIGH);
    let signal = match code {
        0 | MERGE => Signal::Nothing,
        // Locks that were taken speculatively, and slots that went to the other thread.
        0x0825 | 0x1_0000_60a0 => Signal::Nothing,
        0x76 => Signal::Cycles,
        0xc0 => Signal::Instructions,
        0xc2 => Signal::Branches,
        0xc3 => Signal::BranchMisses,
        0xd1 => Signal::ConditionalBranches,
        0xc1 => Signal::Slots(Category::Retiring),
        0x07aa => Signal::Issued,
        0x1_0000_01a0 => Signal::Slots(Category::FrontendBound),
        0x1_0000_1ea0 => Signal::BackendOfWidth(pmu.width().into()),
        0x0129 => Signal::Loads,
        0x0229 => Signal::Stores,
        // Fills of the first-level cache on demand, all of its fills, and the second level's.
        0x0843 => Signal::LocalReads,
        0x4043 => Signal::RemoteReads,
        0x0844 if pmu.family >= 0x19 => Signal::LocalReads,
        0x4044 if pmu.family >= 0x19 => Signal::RemoteReads,
        0x1_0000_0865 if pmu.family >= 0x1a => Signal::LocalReads,
        0x1_0000_4065 if pmu.family >= 0x1a => Signal::RemoteReads,
        0x1_0000_0120 if pmu.has_status() => Signal::RefCycles,
        code if code & MERGE == 0x03 && is_merged(pmu, n) => Signal::PerInstruction(FLOPS),
        code if code & MERGE == 0x03 => Signal::PerInstruction(MAX_INCREMENT),
        code => Signal::synthetic(code),
    };
    Wiring::from_select(select, pmu.signal(n, code, signal))
}
