// SPDX-License-Identifier: GPL-2.0

//! Intel's branch records: a ring up to Ice Lake and Tremont, and after them an architectural stack,
//! whose newest branch is always in its first registers.

use super::{cores::kind::Kind, regs::*};
use crate::counter::CounterMask;
use crate::cpu::hw::{
    lbr::{Freezing, Lbr, RawStack, Selection},
    refusal::Refusal,
    registers::{Registers, DEBUG_CONTROL, FREEZE_LBRS_ON_PMI},
    trial,
};
use crate::sys::{
    local::Local,
    perf::{Branch, BranchFlags, BranchRequest, BranchType, BranchType::*},
};

/// In the debug control register.
const RING_ON: u64 = 1 << 0;

/// The information of a branch that has its flags in the top bits of its source.
const FLAGS: u64 = 0b111 << 61;

/// A branch's flags by the top byte of its information, with all ones for cycles that are there. The
/// first table is for hardware that tells no type. A sample has up to 32 branches, and this halves their cost.
static TEMPLATES: [[u32; 256]; 2] = [templates(false), templates(true)];

const fn templates(has_type: bool) -> [u32; 256] {
    const NEAR: [BranchType; 6] = [Conditional, IndirectJump, Jump, IndirectCall, Call, Return];
    const fn choose(info: u64, bit: u64, flag: u64, otherwise: u64) -> u64 {
        if info & bit != 0 {
            flag
        } else {
            otherwise
        }
    }

    let (mut all, mut byte) = ([0; 256], 0);
    while byte < all.len() {
        let (info, number) = ((byte as u64) << 56, byte % 16);
        let is_typed = has_type && number < NEAR.len();
        let branch_type = if is_typed { NEAR[number] } else { Unknown };
        let (wrong, right) = (BranchFlags::MISPREDICTED_MASK, BranchFlags::PREDICTED_MASK);
        all[byte] = (choose(info, BranchInfo::MISPREDICTED_MASK, wrong, right)
            | choose(info, BranchInfo::IN_TX_MASK, BranchFlags::IN_TX_MASK, 0)
            | choose(info, BranchInfo::ABORT_MASK, BranchFlags::ABORT_MASK, 0)
            | choose(
                info,
                BranchInfo::HAS_CYCLES_MASK,
                BranchFlags::CYCLES_MASK,
                0,
            )
            | ((branch_type as u64) << BranchFlags::BRANCH_TYPE_MASK.trailing_zeros()))
            as u32;
        byte += 1;
    }
    all
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Format {
    /// Haswell's and Broadwell's ring.
    FlagsInSource,
    Ring,
    Architectural,
}

pub(in crate::cpu) struct IntelLbr {
    format: Format,
    /// For a ring, a power of two.
    depth: u32,
    addresses: &'static LbrAddresses,
    /// The bits of a branch's information that mean something.
    info_bits: u64,
    has_tsx: bool,
    exclude_tracing: bool,
    /// Whether an abort has a second record, without the flag.
    doubles_aborts: bool,
    freezing: Freezing,
    counters: CounterMask,
}

impl IntelLbr {
    pub(super) fn find(
        cpu: &impl Registers,
        kind: &Kind,
        capabilities: PerfCapabilities,
        (version, has_tsx): (u32, bool),
    ) -> Option<Self> {
        if ExtendedFeatures::from_raw(cpu.cpuid(7)[3]).arch_lbr() {
            return Self::architectural(cpu);
        }
        let (format, info_bits) = match capabilities.lbr_format().get() {
            4 => (Format::FlagsInSource, FLAGS),
            5 => (Format::Ring, FLAGS | BranchInfo::CYCLES_MASK),
            7 => (
                Format::Ring,
                BranchInfo::MISPREDICTED_MASK | BranchInfo::CYCLES_MASK,
            ),
            _ => return None,
        };
        kind.lbr_depth.is_power_of_two().then_some(Self {
            format,
            depth: kind.lbr_depth,
            addresses: &RING,
            info_bits: info_bits & if has_tsx { u64::MAX } else { !(0b11 << 61) },
            has_tsx,
            // The cores that have adaptive PEBS are the ones that can do both.
            exclude_tracing: kind.sampling.is_none_or(|own| own.retirement.is_some()),
            doubles_aborts: has_tsx && kind.doubles_aborts,
            freezing: if version >= 4 {
                Freezing::ByStatus
            } else {
                Freezing::ByStopping
            },
            counters: CounterMask::EMPTY,
        })
    }

    fn architectural(cpu: &impl Registers) -> Option<Self> {
        /// The filters by privilege and by type, and call stacks. Every CPU so far has all three.
        const FILTERS: u32 = 0b111;

        let [depths, filters, information, _] = cpu.cpuid(0x1c);
        let has = |bit: u32, mask: u64| if information >> bit & 1 != 0 { mask } else { 0 };
        // Bit n stands for a depth of 8 * (n + 1).
        let depth = 8 * ((depths & 0xf).checked_ilog2()? + 1);
        (filters & FILTERS == FILTERS).then_some(Self {
            format: Format::Architectural,
            depth,
            addresses: &ARCHITECTURAL,
            info_bits: BranchInfo::IN_TX_MASK
                | BranchInfo::ABORT_MASK
                | has(0, BranchInfo::MISPREDICTED_MASK)
                | has(1, BranchInfo::CYCLES_MASK | BranchInfo::HAS_CYCLES_MASK)
                | has(2, BranchInfo::BRANCH_TYPE_MASK),
            has_tsx: true,
            exclude_tracing: false,
            doubles_aborts: false,
            freezing: Freezing::ByStatus,
            counters: CounterMask::new((information >> 16) & 0xf, 0),
        })
    }

    /// The number of the registers of the branch with so many newer ones.
    #[inline(always)]
    fn place(&self, top: u64, age: u32) -> u32 {
        match self.format {
            Format::Architectural => age,
            _ => (top as u32).wrapping_sub(age) & self.depth.wrapping_sub(1),
        }
    }

    fn has_info(&self, selection: Selection) -> bool {
        selection.info() && self.format != Format::FlagsInSource
    }

    /// Without TSX, a branch leaves two bits of its source clear, but a write must extend the sign
    /// into them.
    fn writable_source(&self, from: u64) -> u64 {
        match self.format == Format::FlagsInSource && !self.has_tsx {
            true => from | ((from & (0b11 << 59)) << 2),
            false => from,
        }
    }
}

impl Lbr for IntelLbr {
    const FUSES: bool = false;
    const CAN_COUNT: bool = true;

    fn pass_a_trial(&self, cpu: &impl Registers) -> bool {
        let (addresses, is_ring) = (self.addresses, self.format != Format::Architectural);
        let are_there = |msr| cpu.try_rdmsr(msr).is_ok();
        let controls = if is_ring {
            [LBR_SELECT, LBR_TOP]
        } else {
            [LBR_CONTROL, LBR_DEPTH]
        };
        let works = |place| {
            let has_info =
                self.format == Format::FlagsInSource || are_there(addresses.info.at(place));
            has_info
                && are_there(addresses.from.at(place))
                && trial::keeps_a_write(cpu, addresses.to.at(place), 1)
        };
        // The built-in driver may be recording.
        controls.into_iter().all(are_there) && (self.is_on(cpu) || (0..self.depth).all(works))
    }

    fn depth(&self) -> u32 {
        self.depth
    }

    fn freezing(&self) -> Freezing {
        self.freezing
    }

    fn exclude_tracing(&self) -> bool {
        self.exclude_tracing
    }

    fn has_call_stack(&self) -> bool {
        true
    }

    fn counters(&self) -> CounterMask {
        self.counters
    }

    fn counts(&self, [.., info]: [u64; 3]) -> u8 {
        BranchInfo::from_raw(info).counts()
    }

    fn check(&self, _request: BranchRequest) -> Result<(), Refusal> {
        Ok(())
    }

    fn select(&self, cpu: &impl Registers, selection: Selection) {
        if self.format != Format::Architectural {
            cpu.wrmsr(LBR_SELECT, selection.as_suppressors());
        }
    }

    fn start(&self, cpu: &impl Registers, selection: Selection) {
        let freeze = if selection.call_stack() {
            0
        } else {
            FREEZE_LBRS_ON_PMI
        };
        if self.format != Format::Architectural {
            return cpu.set_shared(DEBUG_CONTROL, freeze | RING_ON);
        }
        let control = LbrControl::from_raw(0)
            .with_on(true)
            .with_kernel(selection.kernel())
            .with_user(selection.user())
            .with_call_stack(selection.call_stack())
            .with_conditional(selection.conditional())
            .with_jump(selection.jump())
            .with_indirect_jump(selection.indirect_jump())
            .with_call(selection.call())
            .with_indirect_call(selection.indirect_call())
            .with_near_return(selection.near_return())
            .with_other(selection.far());
        cpu.set_shared(DEBUG_CONTROL, freeze);
        cpu.wrmsr(LBR_CONTROL, control.into_raw());
    }

    fn stop(&self, cpu: &impl Registers) {
        match self.format {
            Format::Architectural => cpu.wrmsr(LBR_CONTROL, 0),
            _ => cpu.set_shared(DEBUG_CONTROL, 0),
        }
    }

    fn is_on(&self, cpu: &impl Registers) -> bool {
        match self.format {
            Format::Architectural => LbrControl::from_raw(cpu.rdmsr(LBR_CONTROL)).on(),
            _ => cpu.shared(DEBUG_CONTROL) & RING_ON != 0,
        }
    }

    /// Nothing is read of a branch whose source is 0, nor of any older one.
    fn clear(&self, cpu: &impl Registers) {
        match self.format {
            Format::Architectural => cpu.wrmsr(LBR_DEPTH, self.depth.into()),
            _ => (0..self.depth).for_each(|place| cpu.wrmsr(RING.from.at(place), 0)),
        }
    }

    fn top(&self, cpu: &impl Registers) -> u64 {
        match self.format {
            Format::Architectural => u64::MAX,
            _ => cpu.rdmsr(LBR_TOP) & u64::from(self.depth.wrapping_sub(1)),
        }
    }

    fn read(&self, cpu: &impl Registers, selection: Selection, into: &RawStack) {
        let (top, has_info, addresses) = (self.top(cpu), self.has_info(selection), self.addresses);
        into.top.set(top);
        into.fill(self.depth, |age| {
            let place = self.place(top, age);
            let from = Some(cpu.rdmsr(addresses.from.at(place))).filter(|&from| from != 0)?;
            let info = if has_info {
                cpu.rdmsr(addresses.info.at(place))
            } else {
                0
            };
            Some([from, cpu.rdmsr(addresses.to.at(place)), info])
        });
        if self.doubles_aborts && !selection.call_stack() {
            into.drop_each_after(|from| BranchInfo::from_raw(from).abort());
        }
    }

    fn restore(&self, cpu: &impl Registers, selection: Selection, from: &RawStack) {
        let (top, addresses, mut age) = (from.top.get(), self.addresses, 0);
        if self.format == Format::Architectural {
            self.clear(cpu);
        }
        for entry in from.words().chunks_exact(3).take(self.depth as usize) {
            let place = self.place(top, age);
            cpu.wrmsr(
                addresses.from.at(place),
                self.writable_source(entry[0].get()),
            );
            cpu.wrmsr(addresses.to.at(place), entry[1].get());
            if self.has_info(selection) {
                cpu.wrmsr(addresses.info.at(place), entry[2].get());
            }
            age = age.wrapping_add(1);
        }
        if self.format != Format::Architectural {
            (age..self.depth).for_each(|age| cpu.wrmsr(RING.from.at(self.place(top, age)), 0));
            cpu.wrmsr(LBR_TOP, self.place(top, 0).into());
        }
    }

    fn still_has(&self, cpu: &impl Registers, stack: &RawStack) -> bool {
        let newest = cpu.rdmsr(self.addresses.from.at(self.place(stack.top.get(), 0)));
        newest == stack.words().first().map_or(0, Local::get)
    }

    #[inline(always)]
    fn decoder(&self, has_info: bool) -> impl Fn([u64; 3]) -> Option<Branch> {
        let is_in_source = self.format == Format::FlagsInSource;
        let info_bits = match has_info || is_in_source {
            true => self.info_bits,
            false => 0,
        };
        let templates = &TEMPLATES[usize::from(info_bits & BranchInfo::BRANCH_TYPE_MASK != 0)];
        // A ring has no bit that tells whether the cycles are there.
        let implied = u64::from(self.format != Format::Architectural) * BranchInfo::HAS_CYCLES_MASK;
        move |[mut from, to, mut info]| {
            if is_in_source {
                (info, from) = (from, ((from << 3) as i64 >> 3) as u64);
            }
            let known = (info & info_bits) | implied;
            let all_but_cycles = !BranchFlags::CYCLES_MASK as u32;
            let flags = templates[(known >> 56) as usize] & ((known as u32) << 4 | all_but_cycles);
            let flags = BranchFlags::from_raw(flags.into());
            // An end in a mode that is not recorded reads as all ones.
            (from != u64::MAX && to != u64::MAX).then_some(Branch { from, to, flags })
        }
    }
}
