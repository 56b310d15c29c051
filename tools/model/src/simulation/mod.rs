// SPDX-License-Identifier: GPL-2.0

//! The caches and the branch predictor, which see each access and each block of code.

mod cache;
mod hierarchy;
mod predictor;
mod rivalry;

pub use hierarchy::Hierarchy;

use crate::activity::Mode;
use crate::outcomes::{stall, Guess, Outcomes, Request, Source, RECOVERY};
use crate::stream::{Access, BranchKind, Incident};
use cache::LINE_SHIFT;
use hierarchy::Private;
use predictor::Predictor;

const PAGE_OFFSET: u64 = 0xfff;

/// Instructions that follow one another, with no branch but the last. All but `length` is in one page.
pub struct Block {
    /// The privilege level.
    pub mode: Mode,
    /// The physical address of the first.
    pub physical: u64,
    /// The bytes of all.
    pub length: u16,
    /// What the last is if it is a branch, and where in the block it begins.
    pub branch: Option<(BranchKind, u16)>,
}

/// The branch that ends the block that is running.
#[derive(Clone, Copy)]
struct Pending {
    kind: BranchKind,
    physical: u64,
    /// The page offset of the instruction after it.
    next: u16,
    /// Its linear address, if that was given.
    address: Option<u64>,
}

/// One CPU's part. The methods that return a `bool` say whether the model must look at the CPU now.
pub struct Simulator {
    caches: Private,
    predictor: Predictor,
    /// Since [`Self::restart`], by [`Mode`].
    outcomes: [Outcomes; 2],
    /// For how many more cycles it can stall before the model must look, by [`Mode`].
    patience: [u64; 2],
    /// Since that has run out.
    incidents: Vec<Incident>,
    pending: Option<Pending>,
    is_last_branch_wrong: bool,
    /// Of the last load and the last store.
    sources: [Source; 2],
    /// Their instructions and lines, if they were in this block.
    last: [Option<(u16, u32)>; 2],
}

impl Simulator {
    /// With empty caches.
    pub fn new(cpu: usize) -> Self {
        Self {
            caches: Private::new(cpu),
            predictor: Predictor::new(),
            outcomes: Default::default(),
            patience: [0; 2],
            incidents: Vec::new(),
            pending: None,
            is_last_branch_wrong: false,
            sources: [Source::L1; 2],
            last: [None; 2],
        }
    }

    /// Returns whether the model must look.
    fn wait(&mut self, mode: Mode, cycles: u64) -> bool {
        let patience = &mut self.patience[mode as usize];
        *patience = patience.saturating_sub(cycles);
        *patience == 0
    }

    /// An instruction at `offset` in its page makes an access. `page` gives that page's linear
    /// address, if the PMU records single instructions.
    #[inline]
    pub fn access(
        &mut self,
        all: &Hierarchy,
        (mode, offset): (Mode, u16),
        access: Access,
        page: impl FnOnce() -> Option<u64>,
    ) -> bool {
        let (line, side) = (
            (access.physical >> LINE_SHIFT) as u32,
            usize::from(access.is_store),
        );
        // The emulator makes a wide access in parts.
        if self.last[side].replace((offset, line)) == Some((offset, line)) {
            return false;
        }
        let request = [Request::Load, Request::Store][side];
        let mut source = match (mode, request) {
            (Mode::User, _) => self.caches.contend(all, line, access.is_store),
            // It spins on its locks for as long as the host has stopped their holder.
            (Mode::Kernel, Request::Store) => self.caches.write(all, line),
            (Mode::Kernel, _) => self.caches.read(all, line, false),
        };
        if source == Source::L1 {
            self.sources[side] = source;
            self.outcomes[mode as usize].served[request as usize][source as usize] += 1;
            return false;
        }
        let mut outcomes = Outcomes::default();
        let is_prefetched = matches!(source, Source::L3 | Source::Memory | Source::RemoteMemory);
        if is_prefetched && self.caches.is_in_stream(line) {
            outcomes.served[Request::Prefetch as usize][source as usize] = 1;
            source = Source::L2;
        }
        outcomes.served[request as usize][source as usize] = 1;
        self.sources[side] = source;
        self.outcomes[mode as usize] += outcomes;
        let is_due = self.wait(mode, stall(request as usize, source as usize));
        if let Some(page) = is_due.then(page).flatten() {
            self.note(page | u64::from(offset), Some(access), outcomes);
        }
        is_due
    }

    fn note(&mut self, address: u64, access: Option<Access>, outcomes: Outcomes) {
        /// A string instruction can have any number.
        const MOST: usize = 4;
        if self.incidents.len() < MOST {
            self.incidents.push(Incident {
                address,
                access,
                outcomes,
            });
        }
    }

    /// What the predictor has guessed wrong of a branch that has led to the physical address `target`.
    fn predict(&mut self, branch: Pending, target: u64) -> Option<Guess> {
        use BranchKind::*;
        let (predictor, offset) = (&mut self.predictor, (target & PAGE_OFFSET) as u16);
        if matches!(branch.kind, Call | IndirectCall) {
            predictor.call(branch.next);
        }
        match branch.kind {
            Conditional => predictor
                .direction(branch.physical, offset != branch.next)
                .then_some(Guess::Direction),
            IndirectJump | IndirectCall => predictor
                .target(branch.physical, target)
                .then_some(Guess::Target),
            Return => predictor.return_to(offset).then_some(Guess::Return),
            Jump | Call | Far => None,
        }
    }

    /// The CPU begins a block. `page` is as for [`Self::access`].
    #[inline]
    pub fn enter(
        &mut self,
        all: &Hierarchy,
        block: &Block,
        page: impl FnOnce() -> Option<u64>,
    ) -> bool {
        let (mode, mut is_due) = (block.mode, false);
        self.caches.advance(all);
        // It is dear, and needed only if this block's branch can use the patience up after the last one.
        let page = (self.patience[mode as usize] <= 2 * RECOVERY)
            .then(page)
            .flatten();
        let branch = block.branch.map(|(kind, start)| Pending {
            kind,
            physical: block.physical + u64::from(start),
            next: ((block.physical + u64::from(block.length)) & PAGE_OFFSET) as u16,
            address: page.map(|page| page | ((block.physical + u64::from(start)) & PAGE_OFFSET)),
        });
        let last = std::mem::replace(&mut self.pending, branch);
        let wrong = last.and_then(|last| self.predict(last, block.physical));
        (self.is_last_branch_wrong, self.last) = (wrong.is_some(), [None; 2]);
        if let Some(guess) = wrong {
            self.outcomes[mode as usize].mispredicted[guess as usize] += 1;
            is_due = self.wait(mode, RECOVERY);
            if let Some(address) = last.and_then(|last| last.address).filter(|_| is_due) {
                let mut outcomes = Outcomes::default();
                outcomes.mispredicted[guess as usize] = 1;
                self.note(address, None, outcomes);
            }
        }
        let end = (block.physical + u64::from(block.length) - 1).min(block.physical | PAGE_OFFSET);
        for line in (block.physical >> LINE_SHIFT)..(end >> LINE_SHIFT) + 1 {
            let source = self.caches.read(all, line as u32, true);
            self.outcomes[mode as usize].served[Request::Fetch as usize][source as usize] += 1;
            if source != Source::L1 {
                is_due |= self.wait(mode, stall(Request::Fetch as usize, source as usize));
            }
        }
        is_due
    }

    /// An interrupt or an exception has come, so the next block does not tell where a branch has led.
    pub fn divert(&mut self, has_finished_block: bool) {
        if let Some(branch) = self.pending.take().filter(|_| has_finished_block) {
            // The stack of calls must stay in step.
            match branch.kind {
                BranchKind::Call | BranchKind::IndirectCall => self.predictor.call(branch.next),
                BranchKind::Return => _ = self.predictor.return_to(0),
                _ => {}
            }
        }
        self.is_last_branch_wrong = false;
        self.incidents.clear();
    }

    /// What has come of the instructions in `mode` since [`Self::restart`].
    pub fn outcomes(&self, mode: Mode) -> Outcomes {
        self.outcomes[mode as usize]
    }

    /// The model has looked, and can wait for so many cycles of stalls in each mode.
    pub fn restart(&mut self, patience: [u64; 2]) {
        (self.outcomes, self.patience) = (Default::default(), patience);
        self.incidents.clear();
    }

    /// Those of the instruction that has just run.
    pub fn incidents(&self) -> &[Incident] {
        &self.incidents
    }

    /// Where the data of the last load or store was.
    pub fn last_source(&self, is_store: bool) -> Source {
        self.sources[usize::from(is_store)]
    }

    /// Whether the branch that has led to this block was mispredicted.
    pub fn is_last_branch_wrong(&self) -> bool {
        self.is_last_branch_wrong
    }
}
