// SPDX-License-Identifier: GPL-2.0

//! Monitoring registers in physical memory that no BAR describes.
//!
//! The kernel crate maps memory only for the driver of the device that has it.

use super::bindings::rpmu_is_unclaimed_memory;
use core::ptr::NonNull;
use kernel::{bindings, ffi::c_void};

/// The bytes of a [`Window`].
const SIZE: u32 = 0x200;

/// Whether [`Window::map`] accepts an address: it is aligned, and is neither RAM nor any driver's.
pub(crate) fn is_mappable(address: u64) -> bool {
    // SAFETY: Any range may be asked about.
    address % 8 == 0 && unsafe { rpmu_is_unclaimed_memory(address, SIZE.into()) }
}

/// The registers of one box.
///
/// # Invariants
///
/// It owns a mapping of [`SIZE`] bytes, aligned to 8, for which [`is_mappable`] held when it was made.
pub(crate) struct Window(NonNull<c_void>);

// SAFETY: Any thread may remove the mapping.
unsafe impl Send for Window {}
// SAFETY: Each access is one instruction, and is to a device.
unsafe impl Sync for Window {}

impl Window {
    /// Maps the box that the processor's own registers or tables say is at `address`. May sleep.
    pub(crate) fn map(address: u64) -> Option<Self> {
        if !is_mappable(address) {
            return None;
        }
        // SAFETY: The range is not RAM, so that no Rust object is reached through the mapping. That it is a
        // box, and no device that could write to RAM, is not checked but taken on trust from firmware.
        let base = unsafe { bindings::ioremap(address, SIZE as usize) };
        // INVARIANT: Just checked and mapped.
        NonNull::new(base).map(Self)
    }

    /// Where the `T` at `offset` is, if it is aligned and inside.
    fn at<T>(&self, offset: u32) -> Option<*mut c_void> {
        let is_inside = offset < SIZE && offset as usize % size_of::<T>() == 0;
        is_inside.then(|| self.0.as_ptr().wrapping_byte_add(offset as usize))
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
        unsafe { bindings::iounmap(self.0.as_ptr()) };
    }
}
