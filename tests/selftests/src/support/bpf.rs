// SPDX-License-Identifier: GPL-2.0

//! BPF programs that let a sample through only if they see what they expect.

use super::os;
use std::fs::File;
use std::os::fd::FromRawFd;

/// Offsets in `struct bpf_perf_event_data`.
pub const IP: i16 = 128;
pub const SAMPLE_PERIOD: i16 = 168;

const LOAD_64: u8 = 0x79;
const MOVE: u8 = 0xb7;
/// The constant's upper half is in the next instruction.
const MOVE_64: u8 = 0x18;
const JUMP_UNLESS_EQUAL: u8 = 0x5d;
const EXIT: u8 = 0x95;

const PROG_LOAD: i64 = 5;
const PROG_TYPE_PERF_EVENT: u64 = 7;

/// A program that returns whether the word at `offset` equals `expected`.
pub fn expecting(offset: i16, expected: u64) -> File {
    // Opcode, destination, source, offset and constant.
    let program = [
        (LOAD_64, 2, 1, offset, 0),
        (MOVE_64, 3, 0, 0, expected as i32),
        (0, 0, 0, 0, (expected >> 32) as i32),
        (MOVE, 0, 0, 0, 0),
        (JUMP_UNLESS_EQUAL, 2, 3, 1, 0),
        (MOVE, 0, 0, 0, 1),
        (EXIT, 0, 0, 0, 0),
    ]
    .map(
        |(code, to, from, offset, constant): (u8, u64, u64, i16, i32)| {
            u64::from(code)
                | (to << 8)
                | (from << 12)
                | ((offset as u64) << 16)
                | ((constant as u64) << 32)
        },
    );
    let attr = [
        PROG_TYPE_PERF_EVENT | ((program.len() as u64) << 32),
        program.as_ptr() as u64,
        c"GPL".as_ptr() as u64,
    ];
    // SAFETY: `attr` is the start of a `union bpf_attr`, and what it points to is alive.
    let fd = os::check(unsafe {
        libc::syscall(libc::SYS_bpf, PROG_LOAD, attr.as_ptr(), size_of_val(&attr))
    });
    // SAFETY: The descriptor is new.
    unsafe { File::from_raw_fd(fd.expect("BPF_PROG_LOAD") as i32) }
}
