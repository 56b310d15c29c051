// SPDX-License-Identifier: GPL-2.0

//! Monitoring registers in physical memory that no BAR describes.
//!
//! The kernel crate maps memory only for the driver of the device that has it.

use super::bindings::rpmu_is_unclaimed_memory;
use core::ptr::NonNull;
use kernel::{bindings, ffi::c_void};

/// Whether [`Window::map`] accepts a range: it is aligned, and is neither RAM nor any driver's.
pub(crate) fn is_mappable(address: u64, size: u32) -> bool {
    let is_aligned = address % 8 == 0 && size % 8 == 0 && size != 0;
    // SAFETY: Any range may be asked about.
    is_aligned && unsafe { rpmu_is_unclaimed_memory(address, size.into()) }
}

/// The registers of one box, or a discovery table.
///
/// # Invariants
///
/// It owns a mapping of `size` bytes at `base`, both aligned to 8, for which [`is_mappable`] held when it was made.
pub(crate) struct Window {
    base: NonNull<c_void>,
    size: u32,
}

// SAFETY: Any thread may remove the mapping.
unsafe impl Send for Window {}
// SAFETY: Each access is one instruction, and is to a device.
unsafe impl Sync for Window {}

impl Window {
    /// Maps the box that the processor's own registers or tables say is at `address`. May sleep.
    pub(crate) fn map(address: u64, size: u32) -> Option<Self> {
        if !is_mappable(address, size) {
            return None;
        }
        // SAFETY: The range is not RAM, so that no Rust object is reached through the mapping. That it is a
        // box, and no device that could write to RAM, is not checked but taken on trust from firmware.
        let base = unsafe { bindings::ioremap(address, size as usize) };
        // INVARIANT: Just checked and mapped.
        NonNull::new(base).map(|base| Self { base, size })
    }

    /// Where the `T` at `offset` is, if it is aligned and inside.
    fn at<T>(&self, offset: u32) -> Option<*mut c_void> {
        let is_inside = offset < self.size && offset as usize % size_of::<T>() == 0;
        is_inside.then(|| self.base.as_ptr().wrapping_byte_add(offset as usize))
    }

    /// Reads a quadword.
    pub(crate) fn read64(&self, offset: u32) -> Option<u64> {
        let register = self.at::<u64>(offset)?;
        // SAFETY: By the invariant the register is mapped. On x86 this is `readq()`, less a call.
        Some(unsafe { register.cast::<u64>().read_volatile() })
    }

    /// Reads a dword.
    pub(crate) fn read32(&self, offset: u32) -> Option<u32> {
        let register = self.at::<u32>(offset)?;
        // SAFETY: By the invariant the register is mapped. On x86 this is `readl()`, less a call.
        Some(unsafe { register.cast::<u32>().read_volatile() })
    }

    /// Writes a dword.
    pub(crate) fn write32(&self, offset: u32, value: u32) {
        if let Some(register) = self.at::<u32>(offset) {
            // SAFETY: By the invariant the register is mapped, and is not RAM or a driver's.
            unsafe { bindings::writel(value, register) };
        }
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        // SAFETY: By the invariant the mapping is ours.
        unsafe { bindings::iounmap(self.base.as_ptr()) };
    }
}
