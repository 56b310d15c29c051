// SPDX-License-Identifier: GPL-2.0

//! Last branch records: Intel's ring, Intel's architectural stack, and AMD's LbrExtV2.

use crate::activity::Mode;
use crate::machine::PmuSpec;
use crate::stream::{Branch, BranchKind, BranchKind::*};
use crate::Fault;

/// In the global status register.
pub(super) const FROZEN: u64 = 1 << 58;

/// In DEBUGCTL.
const RING_ON: u64 = 1 << 0;
const FREEZE_ON_PMI: u64 = 1 << 11;
/// In the ring's select register.
const RING_CALL_STACK: u64 = 1 << 9;
/// In the architectural control register.
const ARCHITECTURAL_ON: u64 = 1 << 0;
const ARCHITECTURAL_CALL_STACK: u64 = 1 << 3;
const ARCHITECTURAL_BITS: u64 = 0x7f_000f;
/// In AMD's DebugExtnCfg.
const AMD_ON: u64 = 1 << 6;

const FROM: usize = 0;
const TO: usize = 1;
const INFO: usize = 2;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Style {
    /// A ring with its flags in the top bits of each source.
    FlaggedRing,
    /// A ring with a third register for each branch.
    Ring,
    Architectural,
    Amd,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Register {
    DebugControl,
    Select,
    Control,
    Depth,
    Top,
    /// One word of one record.
    Record(usize, usize),
}

pub(crate) struct Lbr {
    style: Style,
    most: usize,
    /// Whether an interrupt freezes it by a status bit, by turning it off, or not at all.
    freezes: Option<bool>,
    has_tsx: bool,
    records: Vec<[u64; 3]>,
    top: usize,
    debug_control: u64,
    select: u64,
    control: u64,
    cycles_at_last: u64,
}

/// The bit of Intel's ring and of AMD that leaves such branches out.
fn suppressor(kind: BranchKind) -> u64 {
    1 << match kind {
        Conditional => 2,
        Call => 3,
        IndirectCall => 4,
        Return => 5,
        IndirectJump => 6,
        Jump => 7,
        Far => 8,
    }
}

/// The bit of the architectural control register that lets such branches in.
fn admitter(kind: BranchKind) -> u64 {
    1 << match kind {
        Conditional => 16,
        Jump => 17,
        IndirectJump => 18,
        Call => 19,
        IndirectCall => 20,
        Return => 21,
        Far => 22,
    }
}

impl Lbr {
    pub fn new(spec: &PmuSpec, is_intel: bool) -> Option<Self> {
        let style = match spec.lbr_format {
            _ if spec.lbr_depth == 0 => return None,
            _ if !is_intel => Style::Amd,
            _ if spec.has_architectural_lbr() => Style::Architectural,
            4 => Style::FlaggedRing,
            _ => Style::Ring,
        };
        Some(Self {
            style,
            most: spec.lbr_depth,
            freezes: match style {
                Style::Amd => spec.lbr_freeze.then_some(true),
                _ => Some(spec.version >= 4 || style == Style::Architectural),
            },
            has_tsx: spec.tsx,
            records: vec![[0; 3]; spec.lbr_depth],
            top: 0,
            debug_control: 0,
            select: 0,
            control: 0,
            cycles_at_last: 0,
        })
    }

    fn is_ring(&self) -> bool {
        matches!(self.style, Style::Ring | Style::FlaggedRing)
    }

    pub fn register(&self, msr: u32) -> Option<Register> {
        let record = |first: u32, word| Register::Record((msr - first) as usize, word);
        Some(match (self.style, msr) {
            (_, 0x1d9) => Register::DebugControl,
            (Style::Amd, 0xc000_010e) => Register::Select,
            (Style::Amd, 0xc000_010f) => Register::Control,
            (Style::Amd, 0xc001_0300..=0xc001_031f) => {
                Register::Record((msr as usize & 0x1f) / 2, msr as usize % 2)
            }
            (Style::Architectural, 0x14ce) => Register::Control,
            (Style::Architectural, 0x14cf) => Register::Depth,
            (Style::Architectural, 0x1200..=0x121f) => record(0x1200, INFO),
            (Style::Architectural, 0x1500..=0x151f) => record(0x1500, FROM),
            (Style::Architectural, 0x1600..=0x161f) => record(0x1600, TO),
            (Style::Ring, 0xdc0..=0xddf) => record(0xdc0, INFO),
            _ if !self.is_ring() => return None,
            (_, 0x1c8) => Register::Select,
            (_, 0x1c9) => Register::Top,
            (_, 0x680..=0x69f) => record(0x680, FROM),
            (_, 0x6c0..=0x6df) => record(0x6c0, TO),
            _ => return None,
        })
    }

    pub fn read(&self, register: Register) -> Result<u64, Fault> {
        Ok(match register {
            Register::DebugControl => self.debug_control,
            Register::Select => self.select,
            Register::Control => self.control,
            Register::Depth => self.records.len() as u64,
            Register::Top => self.top as u64,
            Register::Record(n, word) => self.records.get(n).ok_or(Fault)?[word],
        })
    }

    pub fn write(&mut self, register: Register, value: u64) -> Result<(), Fault> {
        let within = |bits: u64| (value & !bits == 0).then_some(value).ok_or(Fault);
        match register {
            Register::DebugControl => self.debug_control = value,
            Register::Select if self.is_ring() => self.select = within(0x3ff)?,
            Register::Select => self.select = within(0x1ff)?,
            Register::Control if self.style == Style::Amd => self.control = value,
            Register::Control => self.control = within(ARCHITECTURAL_BITS)?,
            Register::Depth if [8, 16, 32].contains(&value) && value as usize <= self.most => {
                self.records = vec![[0; 3]; value as usize];
            }
            Register::Depth => return Err(Fault),
            Register::Top => self.top = within(self.most as u64 - 1)? as usize,
            Register::Record(n, word) => {
                // Without TSX, a write must extend the sign into the bits that a branch leaves clear.
                let is_odd = !matches!((value >> 60) & 7, 0 | 7);
                if self.style == Style::FlaggedRing && word == FROM && !self.has_tsx && is_odd {
                    return Err(Fault);
                }
                self.records.get_mut(n).ok_or(Fault)?[word] = value;
            }
        }
        Ok(())
    }

    pub fn is_on(&self) -> bool {
        match self.style {
            Style::Architectural => self.control & ARCHITECTURAL_ON != 0,
            Style::Amd => self.control & AMD_ON != 0,
            _ => self.debug_control & RING_ON != 0,
        }
    }

    /// Whether it records branches that stay in `mode`.
    pub fn follows(&self, mode: Mode) -> bool {
        let bit = 1 << u64::from(mode == Mode::User);
        match self.style {
            Style::Architectural => self.control & (bit << 1) != 0,
            _ => self.select & bit == 0,
        }
    }

    /// The counters have interrupted. Returns the status bit that this sets, if any.
    pub fn freeze(&mut self) -> u64 {
        match self.freezes {
            _ if self.debug_control & FREEZE_ON_PMI == 0 => {}
            Some(true) => return FROZEN,
            Some(false) => self.debug_control &= !RING_ON,
            None => {}
        }
        0
    }

    /// On Intel, that turns them off.
    pub fn debug_exception(&mut self) {
        match self.style {
            Style::Architectural => self.control &= !ARCHITECTURAL_ON,
            Style::Ring | Style::FlaggedRing => self.debug_control &= !RING_ON,
            Style::Amd => {}
        }
    }

    /// Records the abort of a transaction in a ring, as a branch from the newest target to itself. If
    /// it is `doubled`, a second record follows without the flag.
    pub fn record_abort(&mut self, doubled: bool) {
        const ABORT: u64 = 1 << 61;
        if !(self.is_ring()
            && self.is_on()
            && self.follows(Mode::User)
            && self.select & suppressor(Far) == 0)
        {
            return;
        }
        let here = self.records[self.top][TO];
        for flag in [ABORT, 0].into_iter().take(1 + usize::from(doubled)) {
            self.top = (self.top + 1) % self.most;
            self.records[self.top] = match self.style {
                Style::FlaggedRing => [flag | here, here, 0],
                _ => [here, here, flag],
            };
        }
    }

    /// The records, newest first.
    pub fn newest_first(&self) -> impl Iterator<Item = [u64; 3]> + '_ {
        let depth = self.records.len();
        (0..depth).map(move |age| match self.is_ring() {
            true => self.records[(self.top + depth - age) % depth],
            false => self.records[age],
        })
    }

    fn words(&self, branch: &Branch, cycles: u64) -> [u64; 3] {
        let missed = u64::from(branch.is_mispredicted) << 63;
        let Branch { from, to, .. } = *branch;
        match self.style {
            Style::FlaggedRing => [missed | (from & (u64::MAX >> 3)), to, 0],
            Style::Ring => [from, to, missed | cycles],
            Style::Architectural => {
                let kind = if branch.kind == Far {
                    8
                } else {
                    branch.kind as u64
                };
                // An end in a mode that is not recorded is hidden.
                let show = |end| match self.follows(Mode::at(end)) {
                    true => end,
                    false => u64::MAX,
                };
                let has_cycles = 1 << 60;
                [
                    show(from),
                    show(to),
                    missed | has_cycles | (kind << 56) | cycles,
                ]
            }
            // The top bits of the target say that it is valid, and was predicted. Nothing promises more
            // of an address than the 48 bits that the emulated CPU has.
            Style::Amd => [
                missed | ((from - branch.fused) & (u64::MAX >> 16)),
                (0b11 << 62) | (to & (u64::MAX >> 16)),
                0,
            ],
        }
    }

    /// Takes note of a branch, when the CPU has run so many cycles in all. `counts` has two bits for each
    /// counter's events since the last. Returns whether it has been recorded.
    pub fn record(&mut self, branch: &Branch, cycles: u64, counts: u64) -> bool {
        let (ends_inside, kind) = (self.follows(Mode::at(branch.to)), branch.kind);
        let (is_wanted, is_call_stack) = match self.style {
            Style::Architectural => (
                self.control & admitter(kind) != 0
                    && (ends_inside || self.follows(Mode::at(branch.from))),
                self.control & ARCHITECTURAL_CALL_STACK != 0,
            ),
            _ => (
                self.select & suppressor(kind) == 0 && ends_inside,
                self.select & RING_CALL_STACK != 0,
            ),
        };
        let only_pushes = kind == Call && branch.to == branch.from + branch.length;
        if !self.is_on() || !is_wanted || (is_call_stack && only_pushes) {
            return false;
        }
        if is_call_stack && kind == Return {
            self.pop();
            return false;
        }
        let since = cycles - std::mem::replace(&mut self.cycles_at_last, cycles).min(cycles);
        let mut words = self.words(branch, since.min(0xffff));
        words[INFO] |= counts << 32;
        if self.is_ring() {
            self.top = (self.top + 1) % self.most;
        } else {
            self.records.rotate_right(1);
        }
        self.records[self.top] = words;
        true
    }

    fn pop(&mut self) {
        self.records[self.top] = [0; 3];
        if self.is_ring() {
            self.top = (self.top + self.most - 1) % self.most;
        } else {
            self.records.rotate_left(1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::machine::shipped;

    const KERNEL: u64 = 0xffff_ffff_8100_0000;

    fn lbr(machine: &str, writes: &[(u32, u64)]) -> Lbr {
        let machine = shipped(machine);
        let mut lbr = Lbr::new(machine.pmu_of(0).unwrap(), machine.is_intel()).unwrap();
        for &(msr, value) in writes {
            lbr.write(lbr.register(msr).unwrap(), value).unwrap();
        }
        lbr
    }

    fn run(lbr: &mut Lbr, branches: &[(BranchKind, u64, u64)]) -> Vec<[u64; 2]> {
        for &(kind, from, to) in branches {
            let (length, fused) = (5, 0);
            lbr.record(
                &Branch {
                    is_mispredicted: false,
                    from,
                    to,
                    kind,
                    length,
                    fused,
                },
                0,
                0,
            );
        }
        let all = lbr.newest_first().map(|[from, to, _]| [from, to]);
        all.take_while(|&[from, _]| from != 0).collect()
    }

    #[test]
    fn a_call_stack_forgets_what_has_returned() {
        let calls = [
            (Call, 0x10, 0x100),
            (Call, 0x110, 0x200),
            (Jump, 0x210, 0x220),
            (Return, 0x230, 0x115),
            (Call, 0x120, 0x125),
            (IndirectCall, 0x130, 0x300),
        ];
        for mut lbr in [
            lbr("skx-2s", &[(0x1c8, 0x3c5), (0x1d9, 1)]),
            lbr("spr-4s", &[(0x14ce, 0x38_000d)]),
        ] {
            assert_eq!(run(&mut lbr, &calls), [[0x130, 0x300], [0x10, 0x100]]);
        }
    }

    #[test]
    fn a_ring_shows_where_the_kernel_returns_from_and_the_architectural_stack_hides_it() {
        let system_call = [(Far, 0x10, KERNEL), (Far, KERNEL, 0x12)];
        let mut ring = lbr("skx-2s", &[(0x1c8, 1), (0x1d9, 1)]);
        assert_eq!(run(&mut ring, &system_call), [[KERNEL, 0x12]]);
        let mut stack = lbr("spr-4s", &[(0x14ce, 0x7f_0005)]);
        let hidden = [[u64::MAX, 0x12], [0x10, u64::MAX]];
        assert_eq!(run(&mut stack, &system_call), hidden);
    }

    #[test]
    fn an_interrupt_turns_haswells_off_and_freezes_skylakes() {
        for (machine, expected) in [("haswell", (0, false)), ("skx-2s", (FROZEN, true))] {
            let mut lbr = lbr(machine, &[(0x1d9, RING_ON | FREEZE_ON_PMI)]);
            assert_eq!((lbr.freeze(), lbr.is_on()), expected);
        }
    }
}
