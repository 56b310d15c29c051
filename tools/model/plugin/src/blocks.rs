// SPDX-License-Identifier: GPL-2.0

//! Counts the instructions of each block of user-mode code, inside the translated code.
//!
//! A block adds all of its instructions as it begins. An exception takes back those that have not run.

use crate::ffi;
use crate::meter::Meter;
use crate::vcpu::{Vcpu, PAGE_OFFSET};
use rpmu_control::Block;
use std::sync::Mutex;

const BLOCKS_PER_SCOREBOARD: usize = 4096;

struct Translated {
    block: Block,
    /// Of its instructions, in their page.
    offsets: Box<[u16]>,
}

#[derive(Default)]
struct Table {
    /// Their addresses.
    scoreboards: Vec<usize>,
    blocks: Vec<Translated>,
}

impl Table {
    fn word(&self, number: usize) -> ffi::ScoreboardU64 {
        ffi::ScoreboardU64 {
            scoreboard: self.scoreboards[number / BLOCKS_PER_SCOREBOARD] as ffi::Opaque,
            offset: 8 * (number % BLOCKS_PER_SCOREBOARD),
        }
    }
}

#[derive(Default)]
pub struct Blocks(Mutex<Table>);

impl Blocks {
    /// Counts the block of `instructions`.
    ///
    /// # Safety
    ///
    /// It must be the one that is being translated.
    pub unsafe fn instrument(&self, meter: &Meter, instructions: &[ffi::Instruction]) {
        let (mut table, first) = (self.0.lock().unwrap(), &instructions[0]);
        let number = table.blocks.len();
        if number % BLOCKS_PER_SCOREBOARD == 0 {
            // SAFETY: No preconditions. The scoreboard is never freed.
            let scoreboard = unsafe { ffi::qemu_plugin_scoreboard_new(8 * BLOCKS_PER_SCOREBOARD) };
            table.scoreboards.push(scoreboard as usize);
        }
        let bytes = Vec::from_iter(instructions.iter().flat_map(|own| own.bytes()).copied());
        let offset = |own: &ffi::Instruction| (own.address & PAGE_OFFSET) as u16;
        table.blocks.push(Translated {
            block: Block::new(first.address, &bytes),
            offsets: instructions.iter().map(offset).collect(),
        });
        // SAFETY: By the contract, and the word is inside its scoreboard.
        unsafe {
            ffi::qemu_plugin_register_vcpu_insn_exec_inline_per_vcpu(
                first.handle,
                ffi::INLINE_ADD_U64,
                table.word(number),
                instructions.len() as u64,
            );
            meter.mark_block(first.handle, number);
        }
    }

    /// The instruction at `address` has raised an exception, in the block that `cpu` has begun last.
    pub fn take_back(&self, meter: &Meter, cpu: usize, address: u64) {
        let (table, number) = (self.0.lock().unwrap(), meter.last_block(cpu));
        let offsets = table.blocks.get(number).map_or(&[][..], |own| &own.offsets);
        let Some(done) = offsets
            .iter()
            .position(|&own| u64::from(own) == address & PAGE_OFFSET)
        else {
            return;
        };
        let less = ((offsets.len() - done) as u64).wrapping_neg();
        // SAFETY: The word is inside its scoreboard, and QEMU checks the CPU's number.
        unsafe { ffi::qemu_plugin_u64_add(table.word(number), cpu as u32, less) };
    }

    /// Carries out [`rpmu_control::Op::TakeBlocks`] on a machine of so many `cpus`.
    pub fn hand_over(&self, vcpu: &Vcpu, cpus: usize, address: u64, room: u64) -> Option<u64> {
        let table = self.0.lock().unwrap();
        if room == 0 {
            return Some(table.blocks.len() as u64);
        }
        let take = |(number, own): (usize, &Translated)| {
            let (word, mut block) = (table.word(number), own.block);
            for cpu in 0..cpus as u32 {
                // SAFETY: The word is inside its scoreboard, and QEMU checks the CPU's number.
                unsafe {
                    let count = ffi::qemu_plugin_u64_get(word, cpu);
                    block.instructions = block.instructions.wrapping_add(count);
                    ffi::qemu_plugin_u64_set(word, cpu, 0);
                }
            }
            // Below 0 if a block was taken while it ran, and has faulted since.
            (block.instructions as i64 > 0).then(|| block.to_bytes())
        };
        let taken = table.blocks.iter().enumerate().filter_map(take);
        let taken = Vec::from_iter(taken.take(room as usize));
        vcpu.poke(address, &taken.concat())?;
        Some(taken.len() as u64)
    }
}
