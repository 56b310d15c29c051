// SPDX-License-Identifier: GPL-2.0

//! Code whose every branch and access to memory is known. None of it has a frame pointer.

use std::ops::Range;
use std::time::{Duration, Instant};

std::arch::global_asm!(
    ".text",
    ".macro label name; .globl \\name; \\name: ; .endm",
    ".macro function name; .type \\name, @function; label \\name; .endm",
    ".macro end name; .size \\name, . - \\name; .endm",
    // One branch of each type, over and over. The loop's jump can be fused with its comparison.
    "function tour",
    "lea rcx, [rip + tour_callee]; lea rdx, [rip + tour_landing]",
    "label tour_top; .fill 20, 1, 0x90",
    "label tour_call; call tour_first",
    "label tour_after_call; dec rdi; cmp rdi, 0",
    "label tour_loop; jne tour_top; ret",
    "label tour_first; nop",
    "label tour_jump; jmp tour_second; int3",
    "label tour_second; nop",
    "label tour_indirect_call; call rcx",
    "label tour_after_indirect_call; nop",
    "label tour_indirect_jump; jmp rdx; int3",
    "label tour_landing; nop",
    "label tour_return; ret",
    "label tour_callee; nop",
    "label tour_callee_return; ret",
    "end tour",
    // Two chains of calls to one loop, which yields the CPU between its rounds.
    ".macro link name, callee; function \\name; call \\callee; ret; end \\name; .endm",
    "link chain_outer, chain_middle; link chain_middle, chain_inner; link chain_inner, chain_loop",
    "link other_outer, other_inner; link other_inner, chain_loop",
    "function chain_loop",
    "2: mov eax, 24; syscall; mov rax, rsi",
    "3: dec rax; jnz 3b",
    // A precise sample of the return has one call less.
    "dec rdi; jnz 2b; label chain_loop_end; ret",
    "end chain_loop",
    // Each step has four bytes, and leaves its number in r8.
    "function stairs",
    "2: xor r8d, r8d; movq xmm3, rsi",
    "label stairs_first; .rept 250; lea r8, [r8 + 1]; .endr",
    "label stairs_last; dec rdi; jnz 2b; ret",
    "end stairs",
    "function accesses",
    "2: .fill 10, 1, 0x90",
    "label the_load; mov rax, [rsi]; .fill 10, 1, 0x90",
    "label the_store; mov [rsi + 8], rax; .fill 10, 1, 0x90",
    "dec rdi; jnz 2b; ret",
    "end accesses",
);

macro_rules! labels {
    ($($name:ident)*) => {
        extern "C" {
            $(fn $name(times: u64, argument: u64);)*
        }
    };
}

labels! {
    tour tour_top tour_call tour_after_call tour_loop tour_first tour_jump tour_second
    tour_indirect_call tour_after_indirect_call tour_indirect_jump tour_landing tour_return
    tour_callee tour_callee_return
    chain_outer chain_middle chain_inner other_outer other_inner chain_loop chain_loop_end
    stairs stairs_first stairs_last accesses the_load the_store
}

type Label = unsafe extern "C" fn(u64, u64);

fn at(label: Label) -> u64 {
    label as usize as u64
}

/// A branch's source and target, and its type as perf numbers them.
pub type Known = (u64, u64, u64);

pub const CONDITIONAL: u64 = 1;
pub const JUMP: u64 = 2;
pub const INDIRECT_JUMP: u64 = 3;
pub const CALL: u64 = 4;
pub const INDIRECT_CALL: u64 = 5;
pub const RETURN: u64 = 6;

/// One round of [`run_tour`], which has [`TOUR_INSTRUCTIONS`].
pub fn tour_branches() -> [Known; 7] {
    let branches: [(Label, Label, u64); 7] = [
        (tour_call, tour_first, CALL),
        (tour_jump, tour_second, JUMP),
        (tour_indirect_call, tour_callee, INDIRECT_CALL),
        (tour_callee_return, tour_after_indirect_call, RETURN),
        (tour_indirect_jump, tour_landing, INDIRECT_JUMP),
        (tour_return, tour_after_call, RETURN),
        (tour_loop, tour_top, CONDITIONAL),
    ];
    branches.map(|(from, to, branch_type)| (at(from), at(to), branch_type))
}

pub const TOUR_INSTRUCTIONS: u64 = 34;

pub fn tour_code() -> Range<u64> {
    at(tour)..at(tour_callee_return) + 1
}

pub fn run_tour(instructions: u64) {
    // SAFETY: The function follows the C calling convention, as do the others here.
    unsafe { tour(instructions.div_ceil(TOUR_INSTRUCTIONS), 0) }
}

/// One of two chains of calls, which end in the same loop.
#[derive(Clone, Copy)]
pub struct Chain(pub bool);

impl Chain {
    /// Yields the CPU so many times, and after each runs so many instructions.
    pub fn run(self, rounds: u64, instructions: u64) {
        let outer = if self.0 { chain_outer } else { other_outer };
        // SAFETY: As in `run_tour`.
        unsafe { outer(rounds, instructions / 2) }
    }

    /// The addresses of its calls, innermost first.
    pub fn calls(self) -> Vec<u64> {
        match self.0 {
            true => vec![at(chain_inner), at(chain_middle), at(chain_outer)],
            false => vec![at(other_inner), at(other_outer)],
        }
    }

    pub fn loop_code() -> Range<u64> {
        at(chain_loop)..at(chain_loop_end)
    }
}

/// The cycles of one round of [`climb_stairs`] on the model.
pub const STAIRS_CYCLES: u64 = 255;

/// Keeps `mark` in `xmm3`.
pub fn climb_stairs(instructions: u64, mark: u64) {
    // SAFETY: As in `run_tour`.
    unsafe { stairs(instructions / 254, mark) }
}

/// The number of the step at an address, from 1.
pub fn step_at(address: u64) -> Option<u64> {
    let steps = at(stairs_first)..at(stairs_last);
    steps
        .contains(&address)
        .then(|| (address - steps.start) / 4 + 1)
}

pub fn stairs_code() -> Range<u64> {
    at(stairs)..at(accesses)
}

/// A mebibyte, with each of the bits above a cache line's offset free to be chosen.
#[repr(C, align(4096))]
pub struct Table([u64; 2 << 17]);

static mut THE_TABLE: Table = Table([0; 2 << 17]);

/// `perf mem report` finds it by this name, since it is not zeros and so is part of the file.
#[no_mangle]
static mut THE_ARRAY: [u64; 2] = [1; 2];

/// The address of a cache line of the table, whose own bits from the seventh on are `line`.
pub fn line_of_table(line: u64) -> u64 {
    (&raw const THE_TABLE as u64).next_multiple_of(1 << 20) + 64 * (line % (1 << 14))
}

/// Loads from that line, and stores eight bytes further on, so many times in 34 instructions each.
pub fn access_table(line: u64, times: u64) {
    // SAFETY: As in `run_tour`. The line is inside the table, which nothing else uses.
    unsafe { accesses(times, line_of_table(line)) }
}

/// The addresses of that load and that store.
pub fn load_and_store() -> [u64; 2] {
    [at(the_load), at(the_store)]
}

/// The workloads of the perf tool, by name. perf samples by time, so on a fast host they are repeated.
pub fn run(name: &str) {
    let once: fn() = match name {
        "tour" => || run_tour(5_000_000),
        "chain" => || Chain(true).run(10, 200_000),
        "stairs" => || climb_stairs(60_000_000, 0),
        // SAFETY: As in `run_tour`. Nothing else uses the array.
        _ => || unsafe { accesses(5_000_000, &raw mut THE_ARRAY as u64) },
    };
    let start = Instant::now();
    once();
    while start.elapsed() < Duration::from_millis(200) {
        once();
    }
}
