// SPDX-License-Identifier: GPL-2.0

//! How often each piece of user-mode code has run.

use crate::{request, Op};

/// Instructions that follow one another, with no branch but the last.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Block {
    /// Where it was in the first process that ran it.
    pub address: u64,
    /// How many of its instructions have run, in all processes.
    pub instructions: u64,
    length: u8,
    code: [u8; 31],
}

impl Block {
    /// One that has not run.
    pub fn new(address: u64, bytes: &[u8]) -> Self {
        let mut code = [0; 31];
        let length = bytes.len().min(code.len());
        code[..length].copy_from_slice(&bytes[..length]);
        Self {
            address,
            instructions: 0,
            length: length as u8,
            code,
        }
    }

    /// Its first bytes.
    pub fn code(&self) -> &[u8] {
        &self.code[..self.length.into()]
    }

    /// As it is in memory.
    pub fn to_bytes(&self) -> Vec<u8> {
        let [address, instructions] = [self.address, self.instructions].map(u64::to_le_bytes);
        [&address[..], &instructions, &[self.length], &self.code].concat()
    }
}

/// Whether there is a model, and it does.
pub fn counts_blocks() -> bool {
    request(Op::TakeBlocks, [0; 3]).is_some()
}

/// The blocks that have run since the last call.
pub fn take_blocks() -> Vec<Block> {
    /// For the code that runs between the two requests.
    const MARGIN: u64 = 1000;
    let room = request(Op::TakeBlocks, [0; 3]).unwrap_or(0) + MARGIN;
    // Not zeros, for which there would be no pages yet.
    let mut blocks = vec![Block::new(1, &[]); room as usize];
    let taken = request(Op::TakeBlocks, [blocks.as_mut_ptr() as u64, room, 0]);
    blocks.truncate(taken.unwrap_or(0) as usize);
    blocks
}
