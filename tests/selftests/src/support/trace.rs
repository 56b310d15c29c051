// SPDX-License-Identifier: GPL-2.0

//! A session of Intel PT.

use super::event::{Event, Options};
use perf_event_open_sys::bindings::perf_event_mmap_page;

const PAGE: usize = 4096;

/// It traces this thread until it is dropped.
pub struct Trace {
    _event: Event,
    page: *mut perf_event_mmap_page,
    buffer: *mut libc::c_void,
}

/// The control page and the least buffer for records.
const FIRST_MAPPING: usize = 2 * PAGE;

impl Trace {
    /// In bytes.
    pub const BUFFER: u64 = 16 * PAGE as u64;

    pub fn start(options: Options) -> Self {
        let event = options.with(|attr| attr.aux_watermark = PAGE as u32).open();
        let map = |length, offset| {
            let (access, nowhere) = (libc::PROT_READ | libc::PROT_WRITE, std::ptr::null_mut());
            // SAFETY: The kernel chooses the address.
            let address = unsafe {
                libc::mmap(
                    nowhere,
                    length,
                    access,
                    libc::MAP_SHARED,
                    event.fd(),
                    offset,
                )
            };
            assert_ne!(address, libc::MAP_FAILED);
            address
        };
        let page = map(FIRST_MAPPING, 0).cast::<perf_event_mmap_page>();
        // SAFETY: The page is mapped, and these fields are user space's to write.
        unsafe { ((*page).aux_offset, (*page).aux_size) = (FIRST_MAPPING as u64, Self::BUFFER) };
        let buffer = map(Self::BUFFER as usize, FIRST_MAPPING as i64);
        event.enable();
        Self {
            _event: event,
            page,
            buffer,
        }
    }

    /// Discards what the kernel has reported of the trace since the last call, and returns its length.
    pub fn take(&mut self) -> u64 {
        // SAFETY: The page is mapped, and the tails are user space's to write.
        unsafe {
            let (head, records) = (
                &raw const (*self.page).aux_head,
                &raw const (*self.page).data_head,
            );
            let (head, tail) = (head.read_volatile(), (*self.page).aux_tail);
            (&raw mut (*self.page).aux_tail).write_volatile(head);
            (&raw mut (*self.page).data_tail).write_volatile(records.read_volatile());
            head - tail
        }
    }
}

impl Drop for Trace {
    fn drop(&mut self) {
        // SAFETY: These are the mappings, and nothing uses them any more.
        unsafe {
            libc::munmap(self.buffer, Self::BUFFER as usize);
            libc::munmap(self.page.cast(), FIRST_MAPPING);
        }
    }
}
