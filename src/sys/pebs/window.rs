// SPDX-License-Identifier: GPL-2.0

//! Where a CPU can reach its buffer while page tables are isolated.
//!
//! PEBS writes through the page tables of the mode that it samples. Those of user mode have nothing of the
//! kernel but the CPU entry area, which keeps a *window* for each CPU's buffer. The built-in driver uses that
//! only while it has the counters, and maps it anew each time.

use crate::sys::{bindings, percpu::ThisCpu, smp};
use core::arch::asm;
use kernel::{
    cpu::CpuId,
    page::PAGE_SIZE,
    sync::atomic::{Atomic, Full},
};

pub(super) const BYTES: usize = 16 * PAGE_SIZE;

/// Whether user mode runs with page tables that lack the kernel's memory.
pub(super) fn is_needed() -> bool {
    // SAFETY: No preconditions.
    unsafe { bindings::rpmu_has_pti() }
}

/// One CPU's window.
///
/// # Invariants
///
/// The address is that of the window, and each of its pages has an entry in a page table that is never freed.
#[derive(Clone, Copy)]
pub(super) struct Window(usize);

fn flush(address: usize) {
    // SAFETY: This only drops a translation. It does so for all address spaces, since the page is global.
    unsafe { asm!("invlpg [{}]", in(reg) address, options(nostack, preserves_flags)) };
}

impl Window {
    /// `None` in a kernel that has no support for Intel's CPUs.
    pub(super) fn of(cpu: CpuId) -> Option<Self> {
        // SAFETY: A `CpuId` is in range.
        let this = Self(unsafe { bindings::rpmu_pebs_window(cpu.into()) });
        // INVARIANT: Checked here. The kernel makes the tables of the entry area as it boots.
        this.pages()
            .all(|(_, entry)| !entry.is_null())
            .then_some(this)
    }

    pub(super) fn address(self) -> usize {
        self.0
    }

    /// Each page's address, and its entry.
    fn pages(self) -> impl Iterator<Item = (usize, *mut u64)> {
        (0..BYTES / PAGE_SIZE).map(move |number| {
            let page = self.0.wrapping_add(number.wrapping_mul(PAGE_SIZE));
            // SAFETY: This only walks the kernel's page tables.
            (page, unsafe { bindings::rpmu_page_table_entry(page) })
        })
    }

    /// Each page's address and entry, and what that is while the window shows the memory at `physical`.
    fn showing(self, physical: u64) -> impl Iterator<Item = (usize, *mut u64, u64)> {
        // SAFETY: No preconditions.
        let first = physical | unsafe { bindings::rpmu_debug_store_protection() };
        self.pages().map(move |(page, entry)| {
            let offset = page.wrapping_sub(self.0) as u64;
            (page, entry, first.wrapping_add(offset))
        })
    }

    /// Has it show the memory at `physical`. No other CPU uses the window, so none need be told.
    ///
    /// # Safety
    ///
    /// The window must be this CPU's. The memory must be [`BYTES`] of whole pages that hold nothing but records
    /// and their description, and not be freed before [`Self::close`].
    pub(super) unsafe fn open(self, _cpu: &ThisCpu, physical: u64) {
        for (page, entry, value) in self.showing(physical) {
            // SAFETY: By the invariant the entry is there, and by the contract the page may be mapped.
            unsafe { entry.write_volatile(value) };
            flush(page);
        }
    }

    /// Undoes [`Self::open`], unless the built-in driver has the window by now. May sleep.
    pub(super) fn close(self, physical: u64) {
        for (_, entry, value) in self.showing(physical) {
            // SAFETY: By the invariant the entry is there. The kernel writes it whole.
            let _ = unsafe { Atomic::from_ptr(entry) }.cmpxchg(value, 0, Full);
        }
        // Speculation can have left a translation on any CPU, through which Meltdown would read the
        // pages' next contents.
        smp::on_each_cpu(|_| self.pages().for_each(|(page, _)| flush(page)));
    }
}
