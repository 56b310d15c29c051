// SPDX-License-Identifier: GPL-2.0

//! Single instructions and branches, for the hardware that records them.

use crate::activity::Mode;
use crate::outcomes::{Outcomes, Source};

/// How control is transferred, in the order of an architectural LBR's types.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BranchKind {
    /// A near jump with a condition.
    Conditional,
    /// A near jump through a register or memory.
    IndirectJump,
    /// A near jump with a displacement.
    Jump,
    /// A near call through a register or memory.
    IndirectCall,
    /// A near call with a displacement.
    Call,
    /// A near return.
    Return,
    /// An interrupt, an exception, a system call, a return from one, or any other far transfer.
    Far,
}

impl BranchKind {
    /// All, in their order.
    pub const ALL: [Self; 7] = [
        Self::Conditional,
        Self::IndirectJump,
        Self::Jump,
        Self::IndirectCall,
        Self::Call,
        Self::Return,
        Self::Far,
    ];
}

/// A branch that has been taken.
#[derive(Clone, Copy, Debug)]
pub struct Branch {
    /// Its instruction, or the one that an interrupt has come before.
    pub from: u64,
    /// Where the CPU goes on.
    pub to: u64,
    /// What it is.
    pub kind: BranchKind,
    /// The length of its instruction.
    pub length: u64,
    /// For a conditional jump, the length of a `cmp` or `test` just before it.
    pub fused: u64,
    /// Whether the predictor has guessed wrong.
    pub is_mispredicted: bool,
}

/// An instruction that is about to run.
#[derive(Clone, Copy, Debug)]
pub struct Instruction {
    /// Where it is.
    pub address: u64,
    /// Whether it reads memory.
    pub loads: bool,
    /// Whether it writes memory.
    pub stores: bool,
    /// Whether it is a branch.
    pub branches: bool,
}

impl Instruction {
    pub(crate) fn mode(&self) -> Mode {
        Mode::at(self.address)
    }
}

/// A load or a store.
#[derive(Clone, Copy, Debug)]
pub struct Access {
    /// The address of its data.
    pub linear: u64,
    /// The same in memory.
    pub physical: u64,
    /// Whether it writes.
    pub is_store: bool,
}

/// A miss or a mispredicted branch, which may have made a counter overflow.
#[derive(Clone, Copy, Debug)]
pub struct Incident {
    /// The address of its instruction.
    pub(crate) address: u64,
    pub(crate) access: Option<Access>,
    pub(crate) outcomes: Outcomes,
}

/// An address in one of the CPU's two views of memory.
#[derive(Clone, Copy, Debug)]
pub enum Pointer {
    /// Through the current page tables.
    Linear(u64),
    /// Without them.
    Physical(u64),
}

/// The emulated CPU, between two instructions.
pub trait Core {
    /// The flags, and then the general registers as instructions number them.
    fn registers(&self) -> [u64; 17];
    /// The halves of the sixteen XMM registers.
    fn xmm(&self) -> [u64; 32];
    /// The linear address that the instruction at `address` is about to read or write.
    fn data_address(&self, address: u64, store: bool) -> Option<u64>;
    /// `None` if the page is not mapped, as for the next two.
    fn translate(&self, linear: u64) -> Option<u64>;
    /// Reads a quadword.
    fn read(&self, linear: u64) -> Option<u64>;
    /// Writes quadwords.
    fn write(&self, to: Pointer, words: &[u64]) -> Option<()>;
    /// The TSC that the kernel reads.
    fn tsc(&self) -> u64;
    /// The misses of the instruction that has just run, if one may have made a counter overflow.
    fn incidents(&self) -> Vec<Incident>;
    /// Where the data of the last load or store was.
    fn last_source(&self, is_store: bool) -> Source;
}
