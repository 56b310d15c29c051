// SPDX-License-Identifier: GPL-2.0

//! Memory in one NUMA node, and accesses to it that no cache serves.

use crate::host::affinity::pin;
use anyhow::{Context, Result};
use memmap2::MmapMut;
use rpmu_abi::check;
use std::arch::asm;

/// Every access goes to memory, so it need not be larger than a cache.
const SIZE: usize = 256 << 10;

pub struct Buffer(MmapMut);

impl Buffer {
    /// In a CPU's node, where balancing leaves it. The thread stays on that CPU.
    pub fn near(cpu: u16) -> Result<Self> {
        pin(cpu)?;
        let (memory, mut node) = (MmapMut::map_anon(SIZE)?, 0u32);
        // SAFETY: The call writes one number, to `node`.
        check(unsafe { libc::syscall(libc::SYS_getcpu, 0usize, &raw mut node, 0usize) })?;
        let mut nodes = vec![0u64; node as usize / 64 + 1];
        nodes[node as usize / 64] = 1 << (node % 64);
        // SAFETY: The mapping has that length, and the kernel reads one bit less than it is told.
        check(unsafe {
            libc::syscall(
                libc::SYS_mbind,
                memory.as_ptr(),
                SIZE,
                libc::MPOL_BIND,
                nodes.as_ptr(),
                64 * nodes.len() + 1,
                0,
            )
        })
        .with_context(|| format!("cannot have memory in node {node}"))?;
        let mut buffer = Self(memory);
        buffer.write();
        Ok(buffer)
    }

    /// Writes all of it with non-temporal stores, which leave none of it in a cache. Returns its size.
    pub fn write(&mut self) -> f64 {
        let range = self.0.as_mut_ptr_range();
        // SAFETY: The stores stay in the mapping, which is aligned, and are fenced.
        unsafe {
            asm!(
                "pcmpeqd {ones}, {ones}",
                "2: movntdq [{next}], {ones}",
                "add {next}, 16",
                "cmp {next}, {end}",
                "jb 2b",
                "sfence",
                next = inout(reg) range.start => _,
                end = in(reg) range.end,
                ones = out(xmm_reg) _,
                options(nostack),
            );
        }
        SIZE as f64
    }

    /// Reads all of it, which is from memory after [`Self::write`], and then writes it again.
    pub fn read_and_write(&mut self) -> f64 {
        let range = self.0.as_ptr_range();
        // SAFETY: The loads stay in the mapping, which is aligned. Every CPU with these counters has SSE4.1.
        unsafe {
            asm!(
                "2: movntdqa {data}, [{next}]",
                "add {next}, 16",
                "cmp {next}, {end}",
                "jb 2b",
                next = inout(reg) range.start => _,
                end = in(reg) range.end,
                data = out(xmm_reg) _,
                options(nostack, readonly),
            );
        }
        self.write()
    }
}
