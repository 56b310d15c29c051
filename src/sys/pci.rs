// SPDX-License-Identifier: GPL-2.0

//! PCI functions that are looked up instead of bound to.

use super::bindings::rpmu_pci_domain_nr;
use core::ptr::{self, NonNull};
use kernel::bindings;

/// Where a function is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Location {
    pub(crate) segment: u32,
    pub(crate) bus: u8,
    pub(crate) device: u8,
    pub(crate) function: u8,
}

/// # Invariants
///
/// This holds a reference to the `pci_dev`.
pub(crate) struct Function(NonNull<bindings::pci_dev>);

impl Function {
    pub(crate) fn at(location: Location) -> Option<Self> {
        let Location {
            segment,
            bus,
            device,
            function,
        } = location;
        let devfn = (u32::from(device) << 3) | u32::from(function);
        // SAFETY: No preconditions.
        let raw =
            unsafe { bindings::pci_get_domain_bus_and_slot(segment as i32, bus.into(), devfn) };
        // INVARIANT: The lookup takes a reference.
        NonNull::new(raw).map(Self)
    }

    /// Every function with these IDs.
    pub(crate) fn find(vendor: u16, device: u16) -> impl Iterator<Item = Location> {
        let next = move |previous: Option<Self>| {
            // The lookup drops the reference to the previous one.
            let from = previous.map_or(ptr::null_mut(), |f| {
                core::mem::ManuallyDrop::new(f).0.as_ptr()
            });
            // SAFETY: `from` is null or carries a reference.
            let raw = unsafe { bindings::pci_get_device(vendor.into(), device.into(), from) };
            // INVARIANT: The lookup takes a reference.
            NonNull::new(raw).map(Self)
        };
        let mut current = None;
        core::iter::from_fn(move || {
            current = next(current.take());
            current.as_ref().map(Self::location)
        })
        .fuse()
    }

    fn location(&self) -> Location {
        let raw = self.0.as_ptr();
        // SAFETY: By the invariant the function is alive, and it keeps its bus so.
        let (segment, bus, devfn) = unsafe {
            (
                rpmu_pci_domain_nr(raw.cast()),
                (*(*raw).bus).number,
                (*raw).devfn as u8,
            )
        };
        Location {
            segment: segment as u32,
            bus,
            device: devfn >> 3,
            function: devfn & 7,
        }
    }

    /// Reads a dword of configuration space.
    pub(crate) fn read(&self, offset: u16) -> Option<u32> {
        let mut value = 0;
        // SAFETY: By the invariant the function is alive, and `value` is writable.
        let status =
            unsafe { bindings::pci_read_config_dword(self.0.as_ptr(), offset.into(), &mut value) };
        (status == 0).then_some(value)
    }
}

impl Drop for Function {
    fn drop(&mut self) {
        // SAFETY: By the invariant there is a reference to drop.
        unsafe { bindings::pci_dev_put(self.0.as_ptr()) };
    }
}
